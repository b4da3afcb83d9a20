package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/containers"
	"holdfast/supervisor/internal/control"
	"holdfast/supervisor/internal/deliver"
	"holdfast/supervisor/internal/loop/trial"
)

// converge converges once or, during a pause, only reports. If insist is set, it tries even a
// change that was undone before. It returns false if it was interrupted, or must be repeated.
func (s *supervisor) converge(ctx context.Context, insist bool) bool {
	began := time.Now()
	o := s.options()
	o.Supervisor.Unattended = true
	if !insist {
		o.Supervisor.Refuse = s.converges.undone.Fingerprint
	}
	firstTry := s.markers.onTrial() && !s.markers.wentBack() && !s.trial.Worked
	if firstTry && s.settings.Feed != nil {
		o.Supervisor.Reachable, o.Supervisor.Reached = feed.Followable(s.host)
	}
	o.Supervisor.BootHealthy = s.boot.judge.Healthy
	asked := s.inputs.asked || insist
	s.inputs.asked = false
	if asked {
		s.converges.backoff = 0
	}
	permission := newPermission(s.settings.Config, s.out, s.uplink)
	o.Supervisor.Permit = permission.Permit
	r, err := s.apply(ctx, o)
	if errors.Is(err, control.ErrStopping) {
		return false
	}
	if putOff := permission.putsOff(ctx, err); putOff {
		return false
	}
	if s.trial.State == trial.Paused {
		s.converges.result = r
		s.converges.next = time.Now().Add(s.settings.Interval)
		return true
	}
	return s.conclude(ctx, attempt{began: began, result: r, err: err}, asked)
}

// apply runs the engine. If that is interrupted, the error is control.ErrStopping.
func (s *supervisor) apply(ctx context.Context, o reconcile.Options) (r reconcile.Result, err error) {
	interrupted := s.work(ctx, converging, func(ctx context.Context) {
		paused := s.trial.State == trial.Paused
		mayNeedBridge := !s.markers.bridged && !paused && s.inputs.source == ""
		err = s.settings.err
		if err == nil && mayNeedBridge {
			err = deliver.Bridge(ctx, s.host, s.markers.self.Name)
			s.markers.bridged = err == nil
			o.Release = s.options().Release
		}
		s.inputs.seen = takeStamps(s.inputs.inputs())
		o.Supervisor.Watch = s.watchForWork
		if err == nil {
			r, err = s.inputs.apply(ctx, o, paused)
		}
		if errors.Is(err, deliver.ErrProgramFirst) {
			err = cmp.Or(deliver.AddBridge(ctx, s.host, s.markers.self.Name), versions.ErrNotSelected)
		}
	})
	if (interrupted && err != nil) || errors.Is(err, versions.ErrNotSelected) {
		s.inputs.asked = true
		return r, control.ErrStopping
	}
	return r, err
}

// watchForWork returns a test of whether something calls for another converge. It is
// used while the loop waits for the engine.
func (s *supervisor) watchForWork(managed []string) (due func() bool) {
	files, trees := s.inputs.inputsWith(managed)
	before := takeStamps(files, trees)
	return func() bool {
		asked := s.askers.Load() > 0 || len(s.hangup) > 0
		return asked || !maps.Equal(before, takeStamps(files, trees))
	}
}

// conclude tells the trial how a converge has ended, and records that.
// It returns false if the converge must be repeated first.
func (s *supervisor) conclude(ctx context.Context, a attempt, asked bool) bool {
	first := s.trial.State == trial.Starting
	changed := len(a.result.Changes) > 0
	a.goingBack = a.err != nil && s.markers.rollingBack()
	isVersion := s.markers.self.Name != "" && s.inputs.source == ""
	effect := s.decide(trial.Converged{
		Err:       s.converges.explain(a),
		HeldBack:  errors.Is(a.err, reconcile.ErrRepeat),
		Changed:   asked || changed,
		RebootDue: isVersion && a.result.Reboot.Due && a.result.Reboot.ForRelease,
	})
	if effect == trial.Diagnose {
		answer := s.diagnose(ctx, a)
		a.err = answer.Err
		effect = s.decide(answer)
	}
	if effect == trial.ConvergeAgain {
		return false
	}
	if effect == trial.RollBack {
		s.carryOut(ctx, effect)
		return true
	}

	// The converge is recorded before its effect, which may be a reboot.
	s.watchdog.begin("recording the converge", stepLimit)
	s.converges.conclude(a, s.settings.Interval)
	if a.err != nil || changed {
		s.markers.dataNoted = false
	}
	if last, _ := s.poller.status(nil); first && last.Error != "" {
		proc.Ring(s.poller.nudge) // this converge may have mended the way to the feed
	}
	s.carryOut(ctx, effect)
	if (changed && a.err == nil) || time.Since(s.containersSeen) > containersEvery {
		o := s.options()
		s.containers = containers.Findings(ctx, s.host, o.Release, o.Checkout, s.inputs.managed)
		s.containersSeen = time.Now()
	}
	return true
}

// diagnose answers trial.Diagnose.
func (s *supervisor) diagnose(ctx context.Context, a attempt) trial.Diagnosed {
	if s.wayBackFailsToo(ctx, a) {
		const hint = "the known-good version fails on this host's values and overrides too, so mend those first"
		return trial.Diagnosed{Err: report.BlameHost(report.Hint(a.err, hint))}
	}
	return trial.Diagnosed{Err: withUndoTrouble(a.err, a.result), InputsChanged: s.inputs.disturbed()}
}

// wayBackFailsToo reports whether the version to roll back to also fails on the host's present
// values: neither release can be planned, or its plan is a change that it has already had to undo.
func (s *supervisor) wayBackFailsToo(ctx context.Context, a attempt) bool {
	back, _ := s.markers.state.WayBack(s.markers.self.Name)
	plan, err := reconcile.Plan(ctx, EngineOptions(s.host, s.settings.Config, s.markers.store.Read(), back))
	if err == nil {
		return plan.Fingerprint != "" && plan.Fingerprint == readUndone(s.host, back.Name).Fingerprint
	}
	// With a bridge, it is this program that fails on a release which the other one ran.
	if _, bridging := s.markers.store.Read().Bridge(s.markers.self.Name); bridging {
		return false
	}
	// A change gets its fingerprint once it is planned.
	return a.result.Fingerprint == "" && report.ReleaseAtFault(err)
}

// withUndoTrouble adds to a fault what went wrong in its undo and which data that set aside,
// since only the fault is recorded after a rollback.
func withUndoTrouble(fault error, r reconcile.Result) error {
	for _, f := range r.Findings {
		if f.Code == "undo-action" || f.Code == "data-set-aside" {
			fault = fmt.Errorf("%w; %s", fault, f.Message)
		}
	}
	return fault
}

// serve answers a request for a converge.
func (s *supervisor) serve(ctx context.Context, change edit) (r reconcile.Result, event int64, err error) {
	s.look(ctx)
	why, _ := s.markers.successor()
	if s.trial.State == trial.Paused {
		err := fmt.Errorf("holdfast is paused until %s", Clock(s.markers.state.PausedUntil))
		return r, 0, report.Hint(err, "end the pause with: holdfast resume")
	}
	if why != "" {
		return r, 0, control.ErrStopping
	}
	if change == nil {
		if ended := s.converge(ctx, true); !ended {
			return r, 0, control.ErrStopping
		}
	}
	if s.trial.State == trial.Failed {
		return r, 0, s.trial.Reason
	}
	if change == nil {
		return s.converges.result, s.converges.event, s.converges.fault
	}
	return s.convergeWith(ctx, change)
}

// convergeWith converges with an edit.
// One that is refused is put back, so a failure does not concern the trial.
func (s *supervisor) convergeWith(ctx context.Context, change edit) (reconcile.Result, int64, error) {
	began := time.Now()
	o := s.options()
	change(&o)
	// The edit may be an order's, and may unblock a release. Nobody could mend a host that either cuts off.
	if s.settings.Feed != nil {
		o.Supervisor.Reachable, o.Supervisor.Reached = feed.Followable(s.host)
	}
	o.Supervisor.Permit = newPermission(s.settings.Config, s.out, s.uplink).permitEdit
	r, err := s.apply(ctx, o)
	if errors.Is(err, control.ErrStopping) {
		return r, 0, err
	}
	if err != nil {
		event := s.converges.record(r, err)
		return r, event, err
	}
	s.conclude(ctx, attempt{began: began, result: r}, false)
	return r, 0, nil
}
