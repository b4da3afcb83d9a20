package txn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"holdfast/internal/durable"
	"holdfast/internal/report"
	"holdfast/internal/stored"
	"holdfast/reconcile/internal/system"
)

// journalLimit is far above what the limit on surfaces allows.
const journalLimit = 1 << 30

// Committing reports whether any target may have been changed.
func (t *Txn) Committing() bool { return t.phase != staging }

// Undo sets every old state, and brings the services back to them. If it fails,
// the journal stays, and the next converge tries again.
func (t *Txn) Undo(ctx context.Context) error {
	// Ctrl-C must not leave half an undo.
	ctx = context.WithoutCancel(ctx)
	if t.phase == done { // Finish renamed the journal, but could not sync it
		if err := t.rename(committing); err != nil {
			return err
		}
	}
	if t.phase == staging {
		return t.clean()
	}
	t.sys.Env = slices.Concat(t.sys.Env, t.Env)
	t.sys.Undoing = true
	defer func() { t.sys.Undoing = false }()
	ran := t.Actions[:t.acted]
	troubles := []error{t.sys.UndoEnables(ctx, ran, t.Units)}
	// One target that cannot go back must not hold up the others.
	var errs []error
	for _, c := range slices.Backward(t.Changes) {
		report.Step(ctx, "undoing", stallLimit)
		errs = append(errs, driverFor(t.sys, c.Driver).restore(ctx, c))
		if g, changes := t.groupAt(c); g != nil {
			errs = append(errs, g.restoreAll(ctx, changes))
		}
	}
	for _, a := range ran {
		if !slices.Contains([]string{system.OpVerify, system.OpEnable, system.OpDisable}, a.Op) {
			troubles = append(troubles, t.sys.Act(ctx, a, t.Units))
		}
	}
	// An action that fails on the old files will not do better next time, so it does not keep the journal.
	if err := errors.Join(append(troubles, t.sys.RestoreUnits(ctx, t.Units))...); err != nil {
		t.sys.Note(report.FromError(report.Warning, "undo-action", fmt.Errorf("after the undo: %w", err)))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := t.advance(staging); err != nil {
		return err
	}
	return t.clean()
}

// Recover ends a transaction that another run left.
func (t *Txn) Recover(ctx context.Context) error {
	// The run may have died before its last change of phase reached the disk.
	if err := durable.SyncDir(t.path("")); err != nil {
		return err
	}
	if t.phase == done {
		return t.clean()
	}
	if t.phase == committing {
		t.sys.Note(report.Warnf("recovered", "an earlier converge did not finish, so it was undone first"))
	}
	// Even if none had run, a service may have started on the new files since.
	t.acted = len(t.Actions)
	for _, c := range t.Changes {
		if c.Private && OnDisk(c.Driver) {
			target, _, kept := file{t.sys}.paths(c)
			t.sys.HideFile(target)
			t.sys.HideFile(kept)
		}
	}
	return t.Undo(ctx)
}

// Unfinished returns the transaction that another run left, or nil. The caller holds the lock.
func Unfinished(sys *system.System) (*Txn, error) {
	t := &Txn{sys: sys}
	// The last commit changed this directory, so a plain listing would write its access time.
	dir, err := os.OpenFile(t.path(""), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOATIME, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	files, err := dir.ReadDir(0)
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		if slices.Contains([]string{staging, committing, done}, f.Name()) {
			t.phase = f.Name()
		} else if f.Name()[0] == '.' { // a journal that was killed while being written
			if err := durable.Remove(t.path(f.Name())); err != nil {
				return nil, err
			}
		}
	}
	if t.phase == "" {
		return nil, nil
	}
	data, err := durable.ReadFile(t.path(t.phase), journalLimit)
	if err != nil {
		return nil, err
	}
	if err := stored.Unmarshal(data, &t.Journal); err != nil {
		// Refusing to go on would strand the host. The converge makes the files all new.
		sys.Note(report.Warnf("journal-damaged", "the journal of an unfinished converge is damaged, and is now %s", t.path("damaged")).
			Then("restart the services whose files were being changed"))
		return nil, durable.Rename(t.path(t.phase), t.path("damaged"))
	}
	t.Changes = slices.DeleteFunc(t.Changes, func(c *Change) bool {
		if c != nil && !Known(c.Driver) {
			sys.Note(report.Warnf("unknown-driver", "a later holdfast was changing %s, and this one cannot undo a change of kind %s", c.Target, c.Driver))
		}
		return c == nil || !Known(c.Driver)
	})
	return t, nil
}

// Pending reports whether a commit is under way or was interrupted. It needs no lock.
func Pending(sys *system.System) bool {
	_, err := os.Stat((&Txn{sys: sys}).path(committing))
	return err == nil
}
