package driver

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"holdfast/internal/report"
	"holdfast/reconcile/internal/txn"
)

// nodes makes every change in which a link or a directory takes part, and so sees them all together.
type nodes struct{ node }

func init() { register(nodeName, func(v *View) Driver { return nodes{newNode(v)} }) }

// Complete orders the steps of paths that lie inside each other.
func (n nodes) Complete(_ context.Context, d *Draft) error {
	changed := map[string]*Step{}
	for _, st := range d.Steps {
		if st.Driver == nodeName && !onlyAttrs(&st.Change) {
			changed[st.Target] = st
		}
	}
	for _, way := range slices.Sorted(maps.Keys(n.Places.ways)) {
		if st := changed[way]; n.Places.ways[way] && (st == nil || !st.New.Exists || isFile(st.New)) {
			return fmt.Errorf("a surface needs %s to be a directory, and holdfast still manages it as something else", way)
		}
	}
	for _, st := range d.Steps {
		for dir := filepath.Dir(txn.PathOf(st.Target)); len(changed) > 0 && len(dir) > 1; dir = filepath.Dir(dir) {
			switch above := changed[dir]; {
			case above == nil:
			case above.New.IsDir():
				// The step waits for a later round, in which its directory is there.
				st.Stage = max(st.Stage, Ways+1)
				n.Places.present[dir] = true
			case above.Old.IsDir() && st.Surface == nil:
				// What is dropped from a directory goes with that directory.
				st.Driver, st.Candidate, st.Stage = "", "", above.Stage
			}
		}
	}
	for target, id := range n.Claimed {
		for dir := filepath.Dir(txn.PathOf(target)); len(changed) > 0 && len(dir) > 1; dir = filepath.Dir(dir) {
			if above := changed[dir]; above != nil && above.Old.IsDir() {
				return report.BlameRelease(fmt.Errorf("%s: %s is inside %s, which the surface %s replaces", id, target, dir, above.SurfaceID))
			}
		}
	}
	return nil
}
