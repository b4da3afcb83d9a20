package paths

import (
	"context"
	"fmt"

	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/txn"
)

// nodes makes every change in which a link or a directory takes part, and so sees them all together.
type nodes struct{ node.Base }

// Complete refuses paths that lie inside each other and do not agree.
func (n nodes) Complete(_ context.Context, d driver.Draft) (driver.Addition, error) {
	changed := map[string]driver.Step{}
	for st := range d.Steps() {
		if st.Driver == driver.Node && !node.OnlyAttrs(&st.Change) {
			changed[st.Target] = st
		}
	}
	for _, obstacle := range n.Places.Obstacles() {
		becomes := changed[obstacle].New
		if n.Places.MustBecomeDir(obstacle) && (!becomes.Exists || driver.IsFile(becomes)) {
			const format = "a surface needs %s to be a directory, and holdfast still manages it as something else"
			return driver.Addition{}, fmt.Errorf(format, obstacle)
		}
	}
	if len(changed) == 0 {
		return driver.Addition{}, nil
	}
	for target, id := range n.Claims() {
		for dir := range driver.DirsAbove(txn.PathOf(target)) {
			if above := changed[dir]; above.Old.IsDir() {
				const format = "%s: %s is inside %s, which the surface %s replaces"
				err := fmt.Errorf(format, id, target, dir, above.SurfaceID)
				return driver.Addition{}, report.BlameRelease(err)
			}
		}
	}
	return driver.Addition{}, nil
}
