// Package txn makes a set of changes all or nothing, across a kill or a power cut.
//
// The journal is one JSON file, written once, whose name in the state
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
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/durable"
	"holdfast/internal/report"
	"holdfast/internal/stored"
	"holdfast/reconcile/internal/system"
)

const (
	staging    = "staging.json"
	committing = "committing.json"
	done       = "done.json"

	journalFormat = 1
)

// Journal is all that undo needs.
type Journal struct {
	Format  int             `json:"format"`
	Changes []*Change       `json:"changes"`
	Actions []system.Action `json:"actions"`
	// Units holds the state that each unit had before.
	Units map[string]system.UnitState `json:"units"`
	// Release is the directory that the actions run in.
	Release string `json:"release"`
	// Env holds the values, hidden ones aside, that went with the old files.
	Env []string `json:"env"`
	// SecretKeys names the keys of state.env that are secrets.
	SecretKeys []string `json:"secret_keys"`
}

// Txn is a journal in progress.
type Txn struct {
	Journal
	sys   *system.System
	phase string
	// acted counts the actions that may have run.
	acted int
}

func (t *Txn) path(phase string) string { return t.sys.Host.State("journal", phase) }

// Begin writes the journal. Whatever happens next, the caller ends with Finish or Undo.
func Begin(sys *system.System, j Journal) (*Txn, error) {
	j.Format = journalFormat
	t := &Txn{Journal: j, sys: sys, phase: staging}
	data, err := stored.Marshal(&j)
	if err != nil {
		return t, err
	}
	if err := durable.MkdirAll(t.path(""), 0o700); err != nil {
		return t, err
	}
	return t, durable.WriteFile(t.path(staging), data, 0o600)
}

// Stage prepares every change without touching its target. A failure comes
// with the change that caused it.
func (t *Txn) Stage(ctx context.Context) (failed *Change, err error) {
	errs := make([]error, len(t.Changes))
	var group errgroup.Group
	group.SetLimit(durable.Parallel)
	for i, c := range t.Changes {
		stage := func() error {
			report.Step(ctx, "staging", stallLimit)
			errs[i] = driverFor(t.sys, c.Driver).stage(ctx, c)
			return errs[i]
		}
		if c.Driver == Directory {
			// Before the files that go inside it, which follow it.
			if stage() != nil {
				break
			}
		} else if !c.Late {
			group.Go(stage)
		}
	}
	_ = group.Wait() // errs has every failure
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return t.Changes[i], errs[i]
	}
	return nil, nil
}

// Commit sets every new state, and then does the actions.
func (t *Txn) Commit(ctx context.Context) error {
	for _, c := range t.Changes {
		if err := driverFor(t.sys, c.Driver).keep(ctx, c); err != nil {
			return err
		}
	}
	// The kept files must be on the disk before the journal says that they are needed.
	if err := t.advance(committing); err != nil {
		return err
	}
	// A unit is stopped while its file is still there.
	if err := t.act(ctx, func(a system.Action) bool { return a.Op == system.OpDisable }); err != nil {
		return err
	}
	for _, c := range t.Changes {
		report.Step(ctx, "committing", stallLimit)
		d := driverFor(t.sys, c.Driver)
		if c.Late {
			if err := d.stage(ctx, c); err != nil {
				return err
			}
		}
		if err := d.set(ctx, c); err != nil {
			return err
		}
		if g, changes := t.groupAt(c); g != nil {
			if err := g.setAll(ctx, changes); err != nil {
				return err
			}
		}
	}
	if err := t.syncDirs(); err != nil {
		return err
	}
	return t.act(ctx, func(system.Action) bool { return true })
}

// groupAt returns the changes of c's driver, if that takes them together and c is the first.
func (t *Txn) groupAt(c *Change) (group, []*Change) {
	g, ok := driverFor(t.sys, c.Driver).(group)
	if !ok {
		return nil, nil
	}
	changes := slices.DeleteFunc(slices.Clone(t.Changes), func(other *Change) bool { return other.Driver != c.Driver })
	if changes[0] != c {
		return nil, nil
	}
	return g, changes
}

// act does the next actions, for as long as they are due.
func (t *Txn) act(ctx context.Context, due func(system.Action) bool) error {
	for t.acted < len(t.Actions) && due(t.Actions[t.acted]) {
		t.acted++
		if err := t.sys.Act(ctx, t.Actions[t.acted-1], t.Units); err != nil {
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

// Finish makes the changes stand. If it fails, they must be undone.
func (t *Txn) Finish() error {
	if err := t.rename(done); err != nil {
		return err
	}
	if err := t.clean(); err != nil {
		t.sys.Note(report.Warnf("leftovers", "the changes are made, but tidying up failed, and is left to the next converge: %v", err))
	}
	return nil
}

// advance syncs what the phase did, and then enters the next.
func (t *Txn) advance(phase string) error {
	if err := t.syncDirs(); err != nil {
		return err
	}
	return t.rename(phase)
}

func (t *Txn) rename(phase string) error {
	if err := durable.Rename(t.path(t.phase), t.path(phase)); err != nil {
		return err
	}
	t.phase = phase
	return durable.SyncDir(t.path(""))
}

// syncDirs syncs, once each, the directories that hold a target.
func (t *Txn) syncDirs() error {
	var group errgroup.Group
	group.SetLimit(durable.Parallel)
	seen := map[string]bool{}
	for _, c := range t.Changes {
		if dir := filepath.Dir(c.Target); OnDisk(c.Driver) && !seen[dir] {
			seen[dir] = true
			group.Go(func() error {
				if err := durable.SyncDir(t.sys.Host.Path(dir)); !errors.Is(err, fs.ErrNotExist) {
					return err
				}
				return nil
			})
		}
	}
	return group.Wait()
}

// clean removes what the transaction left, and then its journal.
func (t *Txn) clean() error {
	// In reverse, so that a directory is empty when its turn comes.
	for _, c := range slices.Backward(t.Changes) {
		final := c.Old
		if t.phase == done {
			final = c.New
		}
		if err := driverFor(t.sys, c.Driver).clean(c, final); err != nil {
			return err
		}
	}
	if err := t.syncDirs(); err != nil {
		return err
	}
	// Not synced: if the journal comes back, cleaning again does no harm.
	return removeIfThere(t.path(t.phase))
}
