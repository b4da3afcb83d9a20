package packages

import (
	"context"
	"slices"

	"holdfast/internal/host/units"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// deferRestarts keeps the scripts of the runs from restarting a service on the files of the release before.
// Each restart that they ask for becomes an action, and so follows the files.
func (p *packages) deferRestarts(d driver.Draft, runs []*driver.Step) {
	p.waiting = waitingUnits(d)
	if len(p.waiting) == 0 {
		return
	}
	for _, run := range runs {
		if !run.Stage.Early() {
			continue
		}
		run.Settle = func(context.Context, *record.Entry) error {
			deferred, err := p.host().Deferred()
			for _, unit := range deferred {
				run.Actions = append(run.Actions, system.Action{Op: system.OpRestart, Name: unit})
			}
			return err
		}
	}
}

// waitingUnits returns the units that read something which changes only after a run of dpkg.
func waitingUnits(d driver.Draft) (waiting []string) {
	reads := []string{system.OpRestart, system.OpReload, system.OpSignalUnit}
	for st := range d.Steps() {
		if st.Op == "" || st.Ordering().Gives(order.Packages) {
			continue
		}
		if unit := units.OfFile(txn.PathOf(st.Target)); unit != "" {
			waiting = append(waiting, unit)
		}
		for _, a := range st.Actions {
			if slices.Contains(reads, a.Op) {
				waiting = append(waiting, a.Name)
			}
		}
	}
	slices.Sort(waiting)
	return slices.Compact(waiting)
}
