// Package txn makes a set of changes all or nothing, across a kill or a power cut.
//
// The changes come in rounds, so that files can be planned against the packages
// and accounts that an earlier round has set. All rounds share one journal, and a
// failure undoes them all. The journal is one JSON file, whose name in the state
// directory's journal/ is its phase. Moving on is a rename, which a full disk allows.
//
//	staging.json     No target is changed. Recovery removes the hidden siblings.
//	committing.json  Any target may be changed, and any action may have run.
//	                 Recovery undoes them all, and goes back to staging.
//	done.json        The changes stand. Recovery removes the hidden siblings.
//
// Whichever version finds a journal recovers it, so fields are only ever added.
package txn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/durable"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/system"
)

// Txn is a transaction. Whatever happens, its caller ends with Finish or Undo.
type Txn struct {
	Journal
	sys   *system.System
	actor system.Actor
	phase string
	// committed counts the changes of the earlier rounds, and acted the actions that may have run.
	committed, acted int
}

// New returns a transaction that has no changes yet.
func New(sys *system.System) *Txn {
	return &Txn{sys: sys, actor: system.Actor{Sys: sys}, phase: staging}
}

// Committing reports whether any target may have been changed.
func (t *Txn) Committing() bool { return t.phase != staging }

// Stage adds a round to the journal, and prepares its changes without touching
// their targets. A failure comes with the index of the change that caused it, or -1.
func (t *Txn) Stage(ctx context.Context, round Journal) (failed int, err error) {
	changes, earlier := round.Changes, map[string][]*Change{}
	for _, made := range t.Changes {
		earlier[made.Target] = append(earlier[made.Target], made)
	}
	for i, c := range changes {
		// Only one old copy can be kept beside a path, so a path may change only once in a converge.
		// Any other change that is planned a second time did not take effect, and would be planned for ever.
		if slices.ContainsFunc(earlier[c.Target], func(made *Change) bool {
			return c.Target[0] == '/' || made.Old == c.Old && bytes.Equal(made.Detail, c.Detail)
		}) {
			return i, fmt.Errorf("%s did not stay as this converge set it", c.Target)
		}
		c.Staged = t.Committing()
	}
	round.Changes = slices.Concat(t.Changes, changes)
	t.Journal = round
	if err := t.write(t.sys, t.phase); err != nil {
		return -1, err
	}
	errs := make([]error, len(changes))
	var group errgroup.Group
	group.SetLimit(durable.Parallel)
	for i, c := range changes {
		stage := func() error {
			report.Step(ctx, "staging", time.Minute)
			errs[i] = c.By.Stage(ctx, c)
			return errs[i]
		}
		if c.Alone && stage() != nil {
			break
		} else if !c.Alone && !c.Late {
			group.Go(stage)
		}
	}
	_ = group.Wait() // errs has every failure
	return slices.IndexFunc(errs, func(err error) bool { return err != nil }), cmp.Or(errs...)
}

// Unstage takes back the round that is staged, if there is one.
func (t *Txn) Unstage() error {
	err := t.clean(t.Changes[t.committed:])
	if err == nil {
		t.Changes = t.Changes[:t.committed]
	}
	return err
}

// Commit sets the new states of the staged round. The last round also does the actions.
func (t *Txn) Commit(ctx context.Context, last bool) error {
	changes := t.Changes[t.committed:]
	for _, c := range changes {
		if err := c.By.Keep(ctx, c); err != nil {
			return err
		}
	}
	// What is kept must be on the disk before the journal says that it is needed.
	if err := t.syncDirs(changes); err != nil {
		return err
	}
	for _, c := range changes {
		c.Staged = false
	}
	if err := t.enter(committing); err != nil {
		return err
	}
	t.committed = len(t.Changes)
	// Units are disabled and stopped first, while their files still exist.
	if err := t.act(ctx, func(a system.Action) bool { return last && a.Op == system.OpDisable }); err != nil {
		return err
	}
	for _, c := range changes {
		report.Step(ctx, "committing", time.Minute)
		if c.Late {
			if err := c.By.Stage(ctx, c); err != nil {
				return err
			}
		}
		if err := c.By.Set(ctx, c); err != nil {
			return err
		}
		if g, all := groupAt(changes, c); g != nil {
			if err := g.SetAll(ctx, all); err != nil {
				return err
			}
		}
	}
	if err := t.syncDirs(changes); err != nil {
		return err
	}
	return t.act(ctx, func(system.Action) bool { return last })
}

// groupAt returns the changes of c's driver, if that takes them together and c is the first.
func groupAt(changes []*Change, c *Change) (Group, []*Change) {
	if g, ok := c.By.(Group); ok {
		if all := slices.DeleteFunc(slices.Clone(changes), func(other *Change) bool { return other.Driver != c.Driver }); all[0] == c {
			return g, all
		}
	}
	return nil, nil
}

// act does the next actions, for as long as they are due.
func (t *Txn) act(ctx context.Context, due func(system.Action) bool) error {
	for t.acted < len(t.Actions) && due(t.Actions[t.acted]) {
		t.acted++
		if err := t.actor.Act(ctx, t.Actions[t.acted-1], t.Units); err != nil {
			return &ActionError{t.Actions[t.acted-1], err}
		}
	}
	return nil
}

// ActionError is the failure of an action during a commit.
type ActionError struct {
	Action system.Action
	error
}

func (e *ActionError) Unwrap() error { return e.error }

// Finish makes the changes permanent. If it fails, the caller must undo them.
func (t *Txn) Finish() error {
	if err := t.enter(done); err != nil {
		return err
	}
	if err := t.clean(t.Changes); err != nil {
		t.sys.Note(report.Warnf("leftovers", "the changes are made, but tidying up failed, and is left to the next converge: %v", err))
	}
	return nil
}

// Undo sets every old state, and brings the services back to them. If it fails,
// the journal stays, and the next converge tries again.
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
	t.sys.Env = slices.Concat(t.sys.Env, t.Env)
	// One target that cannot go back must not hold up the others.
	var errs []error
	t.actor.Undo(ctx, t.Actions, t.acted, t.Units, func() {
		made := slices.DeleteFunc(t.reachable(), func(c *Change) bool { return c.Staged })
		for _, c := range slices.Backward(made) {
			if c.OnlyWhole && errors.Join(errs...) != nil {
				continue
			}
			report.Step(ctx, "undoing", time.Minute)
			errs = append(errs, c.By.Restore(ctx, c))
			if g, all := groupAt(made, c); g != nil {
				errs = append(errs, g.RestoreAll(ctx, all))
			}
		}
	})
	if err := errors.Join(errs...); err != nil {
		return err
	}
	t.Changes = t.reachable()
	if err := t.syncDirs(t.Changes); err != nil {
		return err
	}
	if err := t.enter(staging); err != nil {
		return err
	}
	return t.clean(t.Changes)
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
// the lock. ready is called before any command runs, and drivers gives nil for an unknown name.
func Recover(ctx context.Context, sys *system.System, drivers func(name string) Driver, ready func(*Journal)) (err error) {
	t := New(sys)
	if t.phase, err = t.read(sys); t.phase == "" || err != nil {
		return err
	}
	t.Changes = slices.DeleteFunc(t.Changes, func(c *Change) bool {
		if c == nil {
			return true
		}
		if c.By = drivers(c.Driver); c.By == nil {
			sys.Note(report.Warnf("unknown-driver", "a later holdfast was changing %s, and this one cannot undo a change of kind %s", c.Target, c.Driver))
		}
		return c.By == nil
	})
	ready(&t.Journal)
	// The run may have died before its last change of phase reached the disk.
	if err := durable.SyncDir(journalPath(sys, "")); err != nil {
		return err
	}
	switch t.phase {
	case done:
		return t.clean(t.Changes)
	case committing:
		sys.Note(report.Warnf("recovered", "an earlier converge did not finish, so it was undone first"))
	}
	// Even if no action had run, a service may have started on the new files since.
	t.Changes, t.acted = t.reachable(), len(t.Actions)
	return t.Undo(ctx)
}

// enter moves the journal to a phase by renaming it. If it is in that phase already, as in a later round, it is written again.
func (t *Txn) enter(phase string) error {
	if phase == t.phase {
		return t.write(t.sys, phase)
	}
	if err := durable.Rename(journalPath(t.sys, t.phase), journalPath(t.sys, phase)); err != nil {
		return err
	}
	t.phase = phase
	return durable.SyncDir(journalPath(t.sys, ""))
}

// syncDirs syncs, once each, the directories that hold a target.
func (t *Txn) syncDirs(changes []*Change) error {
	var group errgroup.Group
	group.SetLimit(durable.Parallel)
	seen := map[string]bool{".": true}
	for _, c := range changes {
		if dir := filepath.Dir(PathOf(c.Target)); !seen[dir] {
			seen[dir] = true
			group.Go(func() error {
				if err := durable.SyncDir(t.sys.Host.Path(dir)); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
					return err
				}
				return nil
			})
		}
	}
	return group.Wait()
}

// clean removes what the changes left, and then the journal, unless an undo still needs it.
func (t *Txn) clean(changes []*Change) error {
	// In reverse, so that a directory is empty when its turn comes.
	order := slices.Clone(changes)
	if t.phase == done {
		// A directory that the last round removes may still hold what an earlier round kept for an undo.
		slices.SortStableFunc(order, func(a, b *Change) int { return cmp.Compare(a.removalDepth(), b.removalDepth()) })
	}
	for _, c := range slices.Backward(order) {
		if err := c.By.Clean(c, t.phase == done); err != nil {
			return err
		}
	}
	if err := t.syncDirs(changes); err != nil || t.phase == committing || t.Format == 0 {
		return err
	}
	// This is not synced: if the journal comes back, cleaning again does no harm.
	return durable.RemoveIfThere(journalPath(t.sys, t.phase))
}
