package txn

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/system"
)

// Undo sets every old state, and brings the services back to them. It then looks at the host, and lists
// what is not as it was in Differences. If it fails, the journal stays, and the next converge tries again.
func (t *Txn) Undo(ctx context.Context) error {
	// Ctrl-C must not leave half an undo.
	ctx = context.WithoutCancel(ctx)
	if t.phase == done { // Finish renamed the journal, but could not sync it
		if err := t.enter(committing); err != nil {
			return err
		}
	}
	if t.phase == staging {
		return t.clean(t.Changes)
	}
	var differing []*Change
	var err error
	failed := t.actor.Undo(ctx, t.Actions, t.acted, t.Units, func() system.Env {
		differing, err = t.restore(ctx)
		return t.oldEnv(ctx)
	})
	if err != nil {
		return err
	}
	t.Changes = t.reachable()
	if err := t.syncDirs(t.Changes); err != nil {
		return err
	}
	if err := t.enter(staging); err != nil {
		return err
	}
	if err := t.clean(t.Changes); err != nil {
		return err
	}
	t.look(ctx, differing)
	for _, action := range failed {
		t.Differences = append(t.Differences, Difference{Message: action.String() + " failed"})
	}
	return nil
}

// restoring is one try at taking the changes back.
type restoring struct {
	*Txn
	made []*Change
	// earlier holds the changes that an earlier try has taken back.
	earlier map[*Change]bool
	// failure joins all errors, since one target that cannot go back must not hold up the others.
	failure error
	// differing lists the changes whose targets were not as before, and noted what their drivers said of that.
	differing []*Change
	noted     map[report.Finding]bool
	// overruled holds each finding about a path that an earlier change has too, with the first such change.
	overruled map[report.Finding]*Change
}

// restore takes the changes back, the last one first. It returns those whose targets were not as before afterwards.
func (t *Txn) restore(ctx context.Context) ([]*Change, error) {
	made := slices.DeleteFunc(t.reachable(), func(c *Change) bool { return c.Staged })
	r := restoring{Txn: t, made: made, earlier: t.restoredEarlier(made), noted: map[report.Finding]bool{}}
	r.overruled = map[report.Finding]*Change{}
	for i, round := range slices.Backward(inRounds(made)) {
		var owed []*Change
		for _, c := range slices.Backward(round) {
			if !r.takeBack(ctx, c) {
				owed = append(owed, withGroup(round, c)...)
			}
		}
		if i > 0 {
			_ = t.markUndone(round, owed) // without the mark, a further try only does more
		}
	}
	if r.failure != nil {
		return nil, r.failure
	}
	// What failed beside the new state may work beside the old, as a package's script may once its data is back.
	t.sys.Findings = slices.DeleteFunc(t.sys.Findings, func(f report.Finding) bool { return r.noted[f] })
	for _, c := range r.differing {
		report.Step(ctx, "undoing", time.Minute)
		r.failure = errors.Join(r.failure, c.By.Restore(ctx, c))
	}
	// A further try meets a path as an earlier change's undo has left it, which is no difference.
	t.sys.Findings = slices.DeleteFunc(t.sys.Findings, func(f report.Finding) bool {
		first := r.overruled[f]
		return first != nil && first.By.Look(ctx, first) == ""
	})
	return r.differing, r.failure
}

// noteOverruled looks among the findings of a change's undo for those about a path that an earlier change has.
func (r *restoring) noteOverruled(c *Change, findings []report.Finding) {
	for _, f := range findings {
		earlier := r.made[:slices.Index(r.made, c)]
		hasPath := func(other *Change) bool { return other.Target == report.PathOf(f) }
		if i := slices.IndexFunc(earlier, hasPath); i >= 0 {
			r.overruled[f] = earlier[i]
		}
	}
}

// takeBack restores one change. It reports false if a further try would have to do that again.
func (r *restoring) takeBack(ctx context.Context, c *Change) bool {
	if r.earlier[c] {
		return true
	}
	if c.OnlyWhole && r.failure != nil {
		return false
	}
	report.Step(ctx, "undoing", time.Minute)
	firstFinding := len(r.sys.Findings)
	err := c.By.Restore(ctx, c)
	if g, all := groupAt(r.made, c); g != nil {
		err = errors.Join(err, g.RestoreAll(ctx, all))
	}
	r.failure = errors.Join(r.failure, err)
	r.noteOverruled(c, r.sys.Findings[firstFinding:])
	if c.By.Look(ctx, c) == "" {
		return err == nil
	}
	r.differing = append(r.differing, c)
	for _, f := range r.sys.Findings[firstFinding:] {
		r.noted[f] = f.Code == report.StillDiffers
	}
	return err == nil && c.makesDirectory()
}

// withGroup returns a change together with those that its driver can only take back along with it.
func withGroup(changes []*Change, c *Change) []*Change {
	if _, isGroup := c.By.(Group); !isGroup {
		return []*Change{c}
	}
	return slices.DeleteFunc(slices.Clone(changes), func(other *Change) bool { return other.Driver != c.Driver })
}

// look notes what is not as it was, once all else is done.
func (t *Txn) look(ctx context.Context, differing []*Change) {
	for _, c := range differing {
		if differs := c.By.Look(ctx, c); differs != "" {
			t.Differences = append(t.Differences, Difference{Message: differs, Target: c.Target, Change: c})
		}
	}
	for _, unit := range system.NoLongerRunning(ctx, t.sys, t.Units) {
		t.Differences = append(t.Differences, Difference{Message: unit + " was running, and is not", Unit: unit})
	}
}

// reachable leaves out the changes inside a new directory that is not there, because
// an undo has put back the file or link that it replaced. Their paths now lead elsewhere.
func (t *Txn) reachable() []*Change {
	gone := map[string]bool{}
	for _, dir := range t.Changes {
		if !dir.New.IsDir() {
			continue
		}
		if info, err := os.Lstat(t.sys.Host.Path(dir.Target)); err == nil && !info.IsDir() {
			gone[dir.Target] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(t.Changes), func(c *Change) bool {
		for dir := filepath.Dir(PathOf(c.Target)); len(gone) > 0 && len(dir) > 1; dir = filepath.Dir(dir) {
			if gone[dir] {
				return true
			}
		}
		return false
	})
}

// Recover ends the transaction that another run left, if there is one. The caller holds
// the lock. It returns what an undo has not put back. drivers gives nil for an unknown
// name, and setting is asked before anything changes.
func Recover(
	ctx context.Context, sys *system.System, drivers func(name string) Driver, setting func(*Journal) Setting,
) (_ []Difference, err error) {
	t := New(sys)
	if err := t.read(); err != nil || t.phase == "" {
		return nil, err
	}
	t.Changes = slices.DeleteFunc(t.Changes, func(c *Change) bool { return c == nil })
	for i, c := range t.Changes {
		c.index = i
	}
	t.Changes = slices.DeleteFunc(t.Changes, func(c *Change) bool {
		c.By = drivers(c.Driver)
		if c.By == nil {
			const unknown = "a later holdfast was changing %s, and this one cannot undo a change of kind %s"
			sys.Note(report.Warnf("unknown-driver", unknown, c.Target, c.Driver))
		}
		return c.By == nil
	})
	t.use(setting(&t.Journal))
	// The run may have died before its last change of phase reached the disk.
	if err := durable.SyncDir(journalPath(sys, "")); err != nil {
		return nil, err
	}
	switch t.phase {
	case done:
		return nil, t.clean(t.Changes)
	case committing:
		sys.Note(report.Warnf("recovered", "an earlier converge did not finish, so it was undone first"))
	}
	t.Changes = t.reachable()
	// Even if no action had run, a service may have started on the new files since.
	t.acted = len(t.Actions)
	err = t.Undo(ctx)
	return t.Differences, err
}
