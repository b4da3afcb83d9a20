package reconcile

import (
	"context"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/kinds"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// session is one call of the package.
type session struct {
	sys     *system.System
	request plan.Request
	past    *plan.Progress
	// bootUnsaved is why what this boot has shown could not be stored before the converge.
	bootUnsaved error
	// fellBack is as in a Reboot.
	fellBack string
	// witness is nil unless a failure is to leave evidence.
	witness *witness
}

func open(o Options) (*session, error) {
	host, err := layout.New(o.Root)
	sys := system.New(host, o.NoActions)
	request := plan.Request{
		Sys:      sys,
		Release:  o.Release,
		Checkout: o.Checkout,
		From:     o.From,
		Edits:    values.Edits{State: o.Set, Secrets: o.SetSecrets, Site: o.Site},
		Trials:   o.trials(),
	}
	return &session{sys: sys, past: &plan.Progress{}, request: request}, err
}

// begin reads the release and the record.
func (s *session) begin() (err error) {
	s.past, err = plan.Begin(s.request)
	return err
}

// driversFor returns drivers for changes that come from a file, with no plan at hand.
func driversFor(sys *system.System) driver.Set {
	recovery := driver.Planning{Sys: sys, Places: driver.NewPlaces(sys.Host)}
	return kinds.Drivers(recovery.View())
}

// recoverEarlier undoes what an earlier run left unfinished. It comes before the
// release is read, so that a broken release cannot stand in its way.
func recoverEarlier(ctx context.Context, sys *system.System) ([]txn.Difference, error) {
	drivers := driversFor(sys)
	named := func(name string) txn.Driver { return drivers[name] }
	setting := func(j *txn.Journal) txn.Setting {
		// A broken state.env or record may be just what the undo is about to mend.
		installed, _ := record.Read(sys)
		env, _ := installedEnv(ctx, sys, &installed, j.Release, j.SecretKeys)
		oldEnv := func(ctx context.Context) system.Env { return withOldValues(ctx, sys, env, j) }
		return txn.Setting{NewEnv: env, OldEnv: oldEnv}
	}
	differences, err := txn.Recover(ctx, sys, named, setting)
	return differences, report.BlameHost(err)
}
