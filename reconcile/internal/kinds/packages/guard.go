package packages

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"holdfast/internal/apt"
	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/txn"
)

// guard protects a managed path while packages change. It changes nothing in a commit. An undo
// reinstalls the old packages, which write their own files again, and guard then puts back what holdfast had there.
type guard struct {
	driver.Idle
	swap node.Swap
}

// Guard is the stored name of the guards' driver.
const Guard = "guard"

// NewGuard returns the guards' driver.
func NewGuard(v driver.View) driver.Driver { return guard{swap: node.Swap{View: v}} }

// aroundPackages has the runs of dpkg wait for the dropped paths that packages ship, and returns a guard for each managed one.
func aroundPackages(ctx context.Context, v driver.View, d driver.Draft, runs []*driver.Step) (guards []*driver.Step, err error) {
	changes := slices.ContainsFunc(runs, func(st *driver.Step) bool { return st.Op != "" })
	guarded := v.Made().Any(func(st driver.Step) bool { return st.Driver == Guard })
	if !changes || guarded {
		return nil, nil
	}
	shipped := map[string]bool{}
	for e := range v.InstalledEntries() {
		shipped[txn.PathOf(e.Target)] = false
	}
	err = apt.EachShipped(func(path string) {
		// dpkg may still list under /lib or /bin what has moved to /usr.
		for _, name := range []string{path, "/usr" + path} {
			if _, managed := shipped[name]; managed && path != "" {
				shipped[name] = true
			}
		}
	})
	givenBack := toGiveBack(v, d, shipped)
	for _, st := range runs {
		st.Needs = slices.Concat(st.Needs, givenBack)
	}
	for e := range v.InstalledEntries() {
		// A maintainer script may also bring what has to be absent.
		if e.Driver != manifest.Absent && (!shipped[e.Target] || e.Stays || e.Driver == driver.Directory) {
			continue
		}
		if live, err := driver.ReadPath(ctx, v.Sys.Host.Path(e.Target)); err == nil && driver.Mark(live) == e.SHA256 {
			guards = append(guards, &driver.Step{
				Change:   txn.Change{Driver: Guard, Target: Guard + ":" + e.Target, Old: live},
				Stage:    order.BeforeFiles,
				Provides: []order.Thing{{Sort: order.Guard, Name: e.Target}},
			})
		}
	}
	return guards, err
}

// toGiveBack returns the dropped paths that packages ship. It also returns the dropped
// links: a maintainer script may have made one, and can only remove it if it is there.
func toGiveBack(v driver.View, d driver.Draft, shipped map[string]bool) (paths []order.Thing) {
	stillManaged := map[string]bool{}
	for e := range d.Entries() {
		stillManaged[txn.PathOf(e.Target)] = true
	}
	for st := range d.Steps() {
		path, e := txn.PathOf(st.Target), v.Known(st.Target)
		if e == nil || stillManaged[path] {
			continue
		}
		link := driver.IsLink(st.New) && (driver.IsLink(st.Old) || !st.Old.Exists)
		comesBack := e.Driver == manifest.Block || (st.Op == "restore" && st.Driver != "")
		inTheWay := v.Places.InTheWay(path)
		reachable := !inTheWay && !v.Places.BehindAWay(path) && node.Exists(v.Sys.Host.Path(filepath.Dir(path)))
		if (shipped[path] || link) && comesBack && reachable {
			paths = append(paths, order.Thing{Sort: order.Path, Name: path})
		}
	}
	return paths
}

func (g guard) paths(c *txn.Change) (target, kept string) {
	target = g.swap.Sys.Host.Path(txn.PathOf(c.Target))
	return target, node.Sibling(target, Guard)
}

func (g guard) Keep(_ context.Context, c *txn.Change) error {
	target, kept := g.paths(c)
	err := durable.RemoveIfThere(kept)
	if err == nil && c.Old.Exists {
		// What is mounted or immutable cannot be linked, and dpkg cannot replace it either.
		if err = durable.Link(target, kept); !durable.Full(err) {
			return nil
		}
	}
	return err
}

func (g guard) Restore(ctx context.Context, c *txn.Change) error {
	target, kept := g.paths(c)
	path := txn.PathOf(c.Target)
	now, err := driver.ReadPath(ctx, target)
	switch {
	case errors.Is(err, durable.ErrNotRegular), now == c.Old, c.Old.Exists && !node.Exists(kept):
		return nil
	case err != nil:
		return err
	case now.IsDir():
		err = g.swap.ClearDir(ctx, path)
	case now.Exists:
		if _, err = driver.Save(ctx, g.swap.Sys.Host, path, now, driver.SavedEdit); err == nil && !c.Old.Exists {
			err = durable.Remove(target)
		}
	}
	if err != nil || !c.Old.Exists {
		return err
	}
	return durable.Rename(kept, target)
}

func (g guard) Look(ctx context.Context, c *txn.Change) string {
	return driver.LookAtPath(ctx, g.swap.Sys.Host, txn.PathOf(c.Target), c.Old)
}

func (g guard) Clean(c *txn.Change, _ bool) error {
	target, kept := g.paths(c)
	return errors.Join(durable.RemoveIfThere(kept), node.RemoveSibling(node.Sibling(target, "new")))
}
