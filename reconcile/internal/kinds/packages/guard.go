package packages

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/host/apt"
	"holdfast/internal/release/manifest"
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

// aroundPackages has the runs of dpkg wait for the dropped paths that packages ship,
// and returns a guard for each managed one.
func aroundPackages(ctx context.Context, v driver.View, d driver.Draft, runs []*driver.Step) ([]*driver.Step, error) {
	changes := slices.ContainsFunc(runs, func(st *driver.Step) bool { return st.Op != "" })
	guarded := v.Made().Any(func(st driver.Step) bool { return st.Driver == Guard })
	if !changes || guarded {
		return nil, nil
	}
	shipped, err := shippedPaths(v)
	if err != nil {
		return nil, err
	}
	givenBack := toGiveBack(v, d, shipped)
	for _, st := range runs {
		st.Needs = slices.Concat(st.Needs, givenBack)
	}
	var guards []*driver.Step
	for e := range v.InstalledEntries() {
		// A maintainer script may also bring what has to be absent.
		dpkgWrites := shipped[e.Target] && !e.Stays && e.Driver != driver.Directory
		if !dpkgWrites && e.Driver != manifest.Absent {
			continue
		}
		live, err := driver.ReadPath(ctx, v.Sys.Host.Path(e.Target))
		if err == nil && driver.Recorded(&e).Matches(live) {
			guards = append(guards, &driver.Step{
				Change:   txn.Change{Driver: Guard, Target: Guard + ":" + e.Target, Old: live},
				Stage:    order.BeforeFiles,
				Provides: []order.Thing{{Sort: order.Guard, Name: e.Target}},
			})
		}
	}
	return guards, nil
}

// shippedPaths says of each path in the record whether an installed package ships it.
func shippedPaths(v driver.View) (map[string]bool, error) {
	shipped := map[string]bool{}
	for e := range v.InstalledEntries() {
		shipped[txn.PathOf(e.Target)] = false
	}
	err := apt.EachShipped(func(path string) {
		// dpkg may still list under /lib or /bin what has moved to /usr.
		for _, name := range []string{path, "/usr" + path} {
			if _, managed := shipped[name]; managed && path != "" {
				shipped[name] = true
			}
		}
	})
	return shipped, err
}

// toGiveBack returns the dropped paths that packages ship. It also returns the dropped
// links: a maintainer script may have made one, and can only remove it if it is there.
func toGiveBack(v driver.View, d driver.Draft, shipped map[string]bool) (paths []order.Thing) {
	stillManaged := map[string]bool{}
	for e := range d.Entries() {
		stillManaged[txn.PathOf(e.Target)] = true
	}
	for st := range d.Steps() {
		path := txn.PathOf(st.Target)
		e := v.Known(st.Target)
		if e == nil || stillManaged[path] {
			continue
		}
		link := driver.IsLink(st.New) && (driver.IsLink(st.Old) || !st.Old.Exists)
		comesBack := e.Driver == manifest.Block || (st.Op == "restore" && st.Driver != "")
		obstructed := v.Places.IsObstacle(path) || v.Places.BehindObstacle(path)
		reachable := !obstructed && durable.Present(v.Sys.Host.Path(filepath.Dir(path)))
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
	if err := durable.RemoveIfThere(kept); err != nil {
		return err
	}
	if !c.Old.Exists {
		return nil
	}
	// What is mounted or immutable cannot be linked, and dpkg cannot replace it either. So only a full disk counts.
	if err := durable.Link(target, kept); durable.Full(err) {
		return err
	}
	return nil
}

func (g guard) Restore(ctx context.Context, c *txn.Change) error {
	target, kept := g.paths(c)
	now, err := driver.ReadPath(ctx, target)
	if errors.Is(err, durable.ErrNotRegular) || now == c.Old {
		return nil
	}
	if c.Old.Exists && !durable.Present(kept) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := g.setAside(ctx, c, now); err != nil {
		return err
	}
	if !c.Old.Exists {
		return nil
	}
	return putBack(kept, target)
}

// putBack leaves the kept file for a further try of the undo, in which dpkg may write the target again.
func putBack(kept, target string) error {
	staged := node.Staged(target)
	if err := durable.RemoveIfThere(staged); err != nil {
		return err
	}
	if durable.Link(kept, staged) != nil { // a full disk may have no room for a name
		staged = kept
	}
	return durable.Rename(staged, target)
}

// setAside saves what dpkg has left at a path, and removes it unless a rename will replace it.
func (g guard) setAside(ctx context.Context, c *txn.Change, now txn.State) error {
	host := g.swap.Sys.Host
	path := txn.PathOf(c.Target)
	if now.IsDir() {
		return g.swap.ClearDir(ctx, path)
	}
	if !now.Exists {
		return nil
	}
	if _, err := driver.Save(ctx, host, path, now, driver.SavedEdit); err != nil {
		return err
	}
	if c.Old.Exists {
		return nil
	}
	return durable.Remove(host.Path(path))
}

func (g guard) Look(ctx context.Context, c *txn.Change) string {
	return driver.LookAtPath(ctx, g.swap.Sys.Host, txn.PathOf(c.Target), c.Old)
}

func (g guard) Clean(c *txn.Change, _ bool) error {
	target, kept := g.paths(c)
	// Each goes, even if the other cannot.
	keptErr := durable.RemoveIfThere(kept)
	stagedErr := node.RemoveSibling(node.Staged(target))
	return errors.Join(keptErr, stagedErr)
}
