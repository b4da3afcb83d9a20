package node

import (
	"cmp"
	"context"
	"errors"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Drop gives a path back what it had before holdfast, if it still holds what holdfast left.
func (n Base) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	next, back := n.afterDrop(e)
	o := driver.Outcome{Entry: next}
	left := driver.Recorded(&e)
	live, err := n.Live(ctx, e.Target)
	wasFile := e.Driver == "" || e.Driver == driver.InPlace
	hasOtherType := left.Exists() && live.Exists && driver.IsFile(live) != wasFile
	if errors.Is(err, durable.ErrNotRegular) || hasOtherType {
		return n.Leave(e.Target, "it is no longer what holdfast made")
	}
	if err != nil || back.State == live {
		return o, err
	}
	if left.Exists() && !live.Exists {
		if back.Saved != "" {
			const format = "%s is no longer managed, and someone has removed it; its original is %s"
			n.Note(report.Infof("original-saved", format, e.Target, n.Sys.Host.Path(back.Saved)))
		}
		return o, nil
	}
	if !left.Matches(live) {
		return n.Leave(e.Target, "someone has changed it")
	}
	if !back.Exists && driver.IsFile(live) && n.Places.MountedAt(e.Target) != "" {
		return n.Leave(e.Target, "it is mounted")
	}
	if !n.canRestore(ctx, back) {
		return n.Leave(e.Target, "its original, "+back.Saved+", is missing or damaged")
	}
	st, err := n.dropStep(ctx, e, live, back)
	if err != nil && ctx.Err() == nil {
		return n.Leave(e.Target, err.Error())
	}
	if back.Exists && next.Driver != driver.Directory {
		st.Op = "restore"
	}
	o.Steps = []*driver.Step{st}
	return o, err
}

// afterDrop returns the entry that a dropped path keeps, if any, and what is to be at the path.
func (n Base) afterDrop(e record.Entry) (next record.Entry, back record.Original) {
	if e.Original != nil {
		back = *e.Original
	}
	if back.Stayed && !n.Places.MustBecomeDir(e.Target) {
		next = record.Entry{Surface: e.Surface, Target: e.Target, SHA256: back.SHA256}
		next.Private = true
		next.Stays = true
		next.Dropped = true
		return next, back
	}
	if !n.Places.MustBecomeDir(e.Target) || driver.IsLink(back.State) || back.IsDir() {
		return record.Entry{}, back
	}
	// Files are to go inside it, so it becomes a directory that holdfast made.
	next = record.Entry{Surface: e.Surface, Driver: driver.Directory, Target: e.Target, Original: e.Original}
	driver.Identity{Dir: true}.Store(&next)
	return next, record.Original{State: driver.NewDir()}
}

// canRestore reports whether an original has its saved copy, if it needs one.
func (n Base) canRestore(ctx context.Context, original record.Original) bool {
	if original.Saved == "" {
		return !driver.IsFile(original.State)
	}
	if driver.IsLink(original.State) { // the record has all of it
		return true
	}
	copied, err := driver.ReadPath(ctx, n.Sys.Host.Path(original.Saved))
	return err == nil && driver.SameContent(copied, original.State)
}

// dropStep returns the step that takes a dropped path from its live state to back. It returns one with an error too.
func (n Base) dropStep(
	ctx context.Context,
	e record.Entry,
	live txn.State,
	back record.Original,
) (*driver.Step, error) {
	st := driver.NewStep(driver.File, e.Target, live, back.State)
	st.Private = e.Private || back.Private
	st.Content = driver.Opener(n.Sys.Host.Path(back.Saved))
	n.PathStep(st)

	var err error
	onlyFiles := driver.IsFile(live) && (!back.Exists || driver.IsFile(back.State))
	if !onlyFiles {
		o := driver.Outcome{Entry: record.Entry{Original: &back}, Steps: []*driver.Step{st}}
		err = n.Replace(ctx, &o, &e, false)
	} else if back.Exists {
		st.Driver = cmp.Or(e.Driver, driver.File)
	}
	if n.Places.IsObstacle(e.Target) {
		st.Stage = order.Directories
	}
	return st, err
}
