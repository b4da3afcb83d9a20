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

// Complete refuses paths that lie inside each other and do not agree.
func (n nodes) Complete(_ context.Context, d Draft) (Addition, error) {
	changed := map[string]Step{}
	for st := range d.Steps() {
		if st.Driver == nodeName && !onlyAttrs(&st.Change) {
			changed[st.Target] = st
		}
	}
	for _, way := range slices.Sorted(maps.Keys(n.Places.ways)) {
		becomes := changed[way].New
		if n.Places.ways[way] && (!becomes.Exists || isFile(becomes)) {
			return Addition{}, fmt.Errorf("a surface needs %s to be a directory, and holdfast still manages it as something else", way)
		}
	}
	if len(changed) == 0 {
		return Addition{}, nil
	}
	for target, id := range n.Claimed {
		for dir := filepath.Dir(txn.PathOf(target)); len(dir) > 1; dir = filepath.Dir(dir) {
			if above := changed[dir]; above.Old.IsDir() {
				err := fmt.Errorf("%s: %s is inside %s, which the surface %s replaces", id, target, dir, above.SurfaceID)
				return Addition{}, report.BlameRelease(err)
			}
		}
	}
	return Addition{}, nil
}
