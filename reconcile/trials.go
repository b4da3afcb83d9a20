package reconcile

import (
	"context"
	"errors"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/host/snapshot"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
)

// Standing says how a release stands among the others on its host. The zero value is a host that has no trials.
type Standing struct {
	// OnTrial is set if the release has yet to come through its trial.
	OnTrial bool
	// LastTrial is a text that changes each time that a release comes through one.
	LastTrial string
	// Newer holds the directories of the releases that came to the host after this one.
	// A converge from one of them is a rollback.
	Newer []string
	// Failed holds those of the releases that have failed their trials, while the host has another to
	// roll back to. The checks that such a release broke are not excused for the one that replaces it.
	Failed []string
}

// Equal reports whether two standings say the same.
func (s Standing) Equal(other Standing) bool {
	sameTrial := s.OnTrial == other.OnTrial && s.LastTrial == other.LastTrial
	return sameTrial && slices.Equal(s.Newer, other.Newer) && slices.Equal(s.Failed, other.Failed)
}

// among reports whether dir is one of the directories, under any name.
func among(dirs []string, dir string) bool {
	return slices.ContainsFunc(dirs, func(other string) bool { return durable.SameFile(other, dir) })
}

// trials returns what drivers are told of the release's standing.
func (o Options) trials() driver.Trials {
	standing := o.Supervisor.Standing
	t := driver.Trials{OnTrial: standing.OnTrial, LastTrial: standing.LastTrial, Newer: o.Newer, Restore: o.RestoreData}
	if len(standing.Newer) > 0 {
		t.Newer = func(dir string) bool { return among(standing.Newer, dir) }
	}
	if o.Trial != nil {
		t.OnTrial, t.LastTrial = o.Trial()
	}
	return t
}

// TrialPassed tells the engine that a release has come through its trial, which o.Supervisor.Standing
// shows. From then on, no rollback takes that release's migrations back by itself.
//
// A converge learns the same from its own Standing. So nothing is lost if the caller is killed before
// this call, or if a converge is under way, in which case it does nothing.
func TrialPassed(ctx context.Context, o Options) error {
	return unlessBusy(ctx, o, func(s *session) error {
		if txn.Pending(s.sys) {
			return nil
		}
		now := snapshot.TrialState{LastTrial: s.request.Trials.LastTrial}
		all, _ := snapshot.All(s.sys.Host) // a converge reports a record that cannot be read
		var errs []error
		for _, held := range all {
			if held.Trial != "" && !held.OnTrial(now) && !held.Unfinished {
				errs = append(errs, held.EndTrial())
			}
		}
		return errors.Join(errs...)
	})
}
