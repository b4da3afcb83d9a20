package data

import (
	"context"
	"fmt"

	"holdfast/internal/host/snapshot"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// Restore takes a step back. The users are stopped first, and migrated data comes back after the
// packages, whose scripts may write to it. The users may start only once all else is back.
func (d *dataSteps) Restore(ctx context.Context, c *txn.Change) error {
	change, err := driver.DetailOf[dataChange](c)
	if err != nil {
		return err
	}
	held := change.held(d.sys.Host)
	changed := change.Op != snapshot.Unchanged && (held.Changed() || held.MayStay())
	switch {
	case change.Phase == admitUsers && changed:
		_, err = d.sys.Users.BlockAndStop(ctx, change.Users)
	case change.Phase == admitUsers:
		err = d.sys.Users.Block(ctx, change.Users, change.Server)
	case change.Phase == changeData && change.Op == snapshot.Restore:
		// The newer packages are about to come back, and their scripts must not write to the snapshot.
		err = d.undoChange(ctx, held, change)
	case change.Phase == changeData && changed:
		err = d.unchange(ctx, change)
	case change.Phase == stopForData, change.Phase == recoverData:
		err = d.bringBack(ctx, held, change)
	case change.Phase == blockUsers:
		err = d.admit(ctx, change)
	}
	return about(change.Want, err)
}

// halt ends all that may be writing to the data.
func (d *dataSteps) halt(ctx context.Context, change dataChange) error {
	run := system.Migration{Dir: d.sys.Host.Path(change.Dir), To: change.Want.Number}
	if err := system.EndMigration(ctx, run); err != nil {
		return err
	}
	_, err := d.sys.Users.BlockAndStop(ctx, change.Users)
	return err
}

// unchange ends a migration, and leaves the server as the scripts of packages found it.
func (d *dataSteps) unchange(ctx context.Context, change dataChange) error {
	if err := d.halt(ctx, change); err != nil {
		return err
	}
	if change.Served && change.Op == snapshot.Migrate {
		// The data is about to be replaced or judged, so it is no failure if the server cannot run on it.
		_ = d.sys.Users.StartServer(ctx, change.Users, change.Server, true)
	}
	return nil
}

// undoChange gives the directory the data that it had before the change, if it has other data now.
func (d *dataSteps) undoChange(ctx context.Context, held *snapshot.Data, change dataChange) error {
	if !held.Changed() {
		return nil
	}
	err := d.halt(ctx, change)
	if err == nil {
		err = held.Undo(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot restore the data in %s: %w", change.Want.Out, err)
	}
	return nil
}

// bringBack restores the data as it was before the change. If that fails, the users stay stopped.
func (d *dataSteps) bringBack(ctx context.Context, held *snapshot.Data, change dataChange) error {
	if err := d.undoChange(ctx, held, change); err != nil {
		return err
	}
	// The data is back, so a failure to tidy up must not keep its users from starting. Clean tries again.
	_ = d.tidy(held, false)
	if change.AfterBlock {
		return nil
	}
	return d.admit(ctx, change)
}

func (d *dataSteps) admit(ctx context.Context, change dataChange) error {
	defer d.sys.Users.ForgetBlocks(ctx, change.Users)
	return d.sys.Users.Admit(ctx, change.Users)
}
