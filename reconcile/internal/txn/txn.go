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
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/system"
)

// Txn is a transaction. Whatever happens, its caller ends with Finish or Undo.
type Txn struct {
	Journal
	// Differences holds what Undo has not put back, or the actions that a rollback has gone on without.
	Differences []Difference
	// Lenient has the commit go on after an action fails, as a rollback must.
	Lenient bool

	sys    *system.System
	actor  system.Actor
	oldEnv func(context.Context) system.Env
	phase  string
	// committed counts the changes of the earlier rounds, and acted the actions that may have run.
	committed, acted int
	// rounds counts the rounds that are committed, and marks holds the names that say how far an undo has come.
	rounds int
	marks  map[string]bool
}

// Setting is what a transaction's actions need, and the journal does not store.
type Setting struct {
	// NewEnv goes with the new files.
	NewEnv system.Env
	// OldEnv is asked in an undo once the old files are back, since those hold secrets too.
	OldEnv func(context.Context) system.Env
	// Enabling is as in a system.Actor.
	Enabling map[string]bool
}

func (t *Txn) use(setting Setting) {
	t.actor.Env = setting.NewEnv
	t.actor.Enabling = setting.Enabling
	t.oldEnv = setting.OldEnv
}

// New returns a transaction that has no changes yet.
func New(sys *system.System) *Txn {
	return &Txn{sys: sys, actor: system.Actor{Sys: sys}, phase: staging, marks: map[string]bool{}}
}

// Committing reports whether any target may have been changed.
func (t *Txn) Committing() bool { return t.phase != staging }

// Stage adds a round to the journal, and prepares its changes without touching
// their targets. A failure comes with the index of the change that caused it, or -1.
func (t *Txn) Stage(ctx context.Context, round Journal, setting Setting) (failed int, err error) {
	t.use(setting)
	changes := round.Changes
	if i := t.firstRepeat(changes); i >= 0 {
		return i, fmt.Errorf("%s did not stay as this converge set it", changes[i].Target)
	}
	for i, c := range changes {
		c.index = len(t.Changes) + i
		c.Staged = t.Committing()
		c.Round = t.rounds
	}
	round.Changes = slices.Concat(t.Changes, changes)
	t.Journal = round
	if err := t.write(t.sys, t.phase); err != nil {
		return -1, err
	}
	for i, err := range stageAll(ctx, changes) {
		if err != nil {
			return i, err
		}
	}
	return -1, nil
}

// firstRepeat returns the index of the first change that repeats one of an earlier round, or -1.
//
// Only one old copy can be kept beside a path, so a path may change only once in a converge.
// Any other change that is planned a second time did not take effect, and would be planned for ever.
func (t *Txn) firstRepeat(changes []*Change) int {
	earlier := map[string][]*Change{}
	for _, made := range t.Changes {
		earlier[made.Target] = append(earlier[made.Target], made)
	}
	for i, c := range changes {
		for _, made := range earlier[c.Target] {
			same := made.Old == c.Old && bytes.Equal(made.Detail, c.Detail)
			if same || c.Target[0] == '/' {
				return i
			}
		}
	}
	return -1
}

// stageAll stages the changes, side by side where they allow it, and returns the error of each.
func stageAll(ctx context.Context, changes []*Change) []error {
	errs := make([]error, len(changes))
	var group errgroup.Group
	group.SetLimit(durable.Parallel)
	for i, c := range changes {
		stage := func() error {
			report.Step(ctx, "staging", time.Minute)
			errs[i] = c.By.Stage(ctx, c)
			return errs[i]
		}
		if c.Alone {
			if err := stage(); err != nil {
				break
			}
		} else if !c.Late {
			group.Go(stage)
		}
	}
	_ = group.Wait() // errs has every failure
	return errs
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
	t.rounds++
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
	g, ok := c.By.(Group)
	if !ok {
		return nil, nil
	}
	all := withGroup(changes, c)
	if all[0] != c {
		return nil, nil
	}
	return g, all
}

// act does the next actions, for as long as they are due.
func (t *Txn) act(ctx context.Context, due func(system.Action) bool) error {
	for t.acted < len(t.Actions) && due(t.Actions[t.acted]) {
		action := t.Actions[t.acted]
		t.acted++
		err := t.actor.Act(ctx, action, t.Units)
		if err != nil && !t.Lenient {
			return &ActionError{action, err}
		}
		if err != nil {
			t.goOnWithout(action, err)
		}
	}
	return nil
}

// goOnWithout reports an action that has failed. A service that it was aimed at may still run as it did.
func (t *Txn) goOnWithout(action system.Action, err error) {
	t.sys.Note(report.FromError(report.Warning, "rollback-action", fmt.Errorf("in the rollback, %w", err)))
	differs := Difference{Message: action.String() + " failed"}
	switch {
	case action.Op == system.OpCompose && !report.ReleaseAtFault(err): // its image may be had later
		differs.Action = &action
	case action.Unit() != "":
		differs.Unit = action.Unit()
	case action.Op != system.OpCompose:
		return
	}
	t.Differences = append(t.Differences, differs)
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
		const untidy = "the changes are made, but tidying up failed, and is left to the next converge: %v"
		t.sys.Note(report.Warnf("leftovers", untidy, err))
	}
	return nil
}

// enter moves the journal to a phase by renaming it. If it is in that phase
// already, as in a later round, it is written again.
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
		dir := filepath.Dir(PathOf(c.Target))
		if seen[dir] {
			continue
		}
		seen[dir] = true
		group.Go(func() error {
			err := durable.SyncDir(t.sys.Host.Path(dir))
			if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
				return nil
			}
			return err
		})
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
	if err := t.syncDirs(changes); err != nil {
		return err
	}
	neverWritten := t.Format == 0
	if t.phase == committing || neverWritten {
		return nil
	}
	if err := t.removeMarks(); err != nil {
		return err
	}
	// This is not synced: if the journal comes back, cleaning again does no harm.
	return durable.RemoveIfThere(journalPath(t.sys, t.phase))
}
