package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/containers"
	"holdfast/supervisor/internal/control"
	"holdfast/supervisor/internal/deliver"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop/trial"
	"holdfast/supervisor/internal/uplink"
)

const (
	defaultSettle  = 30 * time.Second
	defaultTimeout = 10 * time.Second
	// Once a converge has taken slowConverge, the feed may deliver a version that interrupts it.
	slowConverge = 5 * time.Second
	// containersEvery is how often an idle host asks Docker, whose client costs more than a converge.
	containersEvery = 15 * time.Minute
)

// supervisor does the I/O through its parts, and tells the trial what has happened.
type supervisor struct {
	host     layout.Layout
	dog      watchdog
	settings settings
	markers  *keeper
	inputs   tracker
	ledger   ledger
	examiner examiner
	out      *publisher
	metrics  exporter
	poller   poller
	uplink   *uplink.Reporter
	sender   sender
	trial    trial.Trial

	// These wake the loop: SIGHUP, the control socket, and news from the poller, the sender or the uplink.
	hangup   chan os.Signal
	requests chan func(context.Context)
	news     chan struct{}
	recheck  time.Duration

	// repeated is set once a converge that would have failed the trial has been given a second try.
	repeated       bool
	containers     []report.Finding
	containersSeen time.Time
}

func (s *supervisor) options() reconcile.Options {
	return EngineOptions(s.host, s.settings.Config, s.markers.self)
}

func (s *supervisor) rules() trial.Rules {
	back, _ := s.markers.state.WayBack(s.markers.self.Name)
	_, polled := s.poller.status(s.settings.Feed)
	return trial.Rules{
		Settle:   *cmp.Or(s.settings.Settle, s.ledger.result.Settle, new(defaultSettle)),
		Timeout:  cmp.Or(s.ledger.result.Timeout, defaultTimeout),
		Interval: s.settings.Interval,
		// A rollback would mend nothing if it brought back no release, or the same checkout.
		WayBack:   back.Release() != "" && s.inputs.source == "",
		WentBack:  s.markers.wentBack(),
		MayReboot: *cmp.Or(s.settings.Reboot, new(true)),
		Polled:    polled,
	}
}

// tell gives the trial an event, and carries out the effect.
func (s *supervisor) tell(ctx context.Context, e trial.Event) (effect trial.Effect) {
	s.dog.begin("judging the trial", stepLimit)
	s.trial, effect = s.trial.Next(time.Now(), s.rules(), e)
	if err := s.markers.carryOut(ctx, effect, s.trial); err != nil {
		s.tell(ctx, trial.Obstructed{Err: err})
	}
	return effect
}

// look reads the configuration and the markers.
func (s *supervisor) look(ctx context.Context) {
	s.dog.begin("reading the markers", stepLimit)
	s.settings.load(s.host)
	if s.inputs.source = ""; s.settings.Release == "local" {
		s.inputs.source = s.options().Release
	}
	// Watching comes first, or a change just after the reads would be missed.
	s.inputs.watch()
	s.out.note("queue", "keep the history", events.Subscribe(s.host, s.settings.OnEvent != ""))
	seen := s.markers.look(ctx)
	if s.ledger.retried() || seen.Paused != (s.trial.State == trial.Paused) {
		s.inputs.asked = true
	}
	s.tell(ctx, seen)
	// Until a converge has ended, an interrupted one may need a version for its undo.
	if s.trial.State != trial.Starting && s.trial.State != trial.Paused {
		s.markers.retireSurplus(ctx)
	}
}

// work runs something that may take long, and shows its steps in the status. It
// reports whether a stop or another version interrupted it.
func (s *supervisor) work(ctx context.Context, what string, do func(context.Context)) (interrupted bool) {
	s.dog.begin(what, stepLimit)
	began := time.Now()
	// This runs on another goroutine, while the loop waits in do, which neither publishes nor uses the poller.
	s.markers.store.Watch(ctx, s.markers.self.Name, func(st versions.State) {
		status := s.out.status
		if time.Since(began) > slowConverge && what == "converging" {
			s.poller.follow(s.settings.Feed, status, st, false)
		}
		status.Doing, _ = s.dog.step()
		status.Feed, _ = s.poller.status(nil)
		status.Since = began
		_ = s.out.write(status) // the next publish reports a failure
	}, func(ctx context.Context) {
		do(ctx)
		interrupted = ctx.Err() != nil
	})
	return interrupted
}

// apply runs the engine. If that is interrupted, the error is control.ErrStopping.
func (s *supervisor) apply(ctx context.Context, o reconcile.Options) (r reconcile.Result, err error) {
	interrupted := s.work(ctx, "converging", func(ctx context.Context) {
		paused := s.trial.State == trial.Paused
		if err = s.settings.err; err == nil && !s.markers.bridged && !paused && s.inputs.source == "" {
			err = deliver.Bridge(ctx, s.host, s.markers.self.Name)
			s.markers.bridged, o.Release = err == nil, s.options().Release
		}
		if s.inputs.seen = takeStamps(s.inputs.inputs()); err == nil {
			r, err = s.inputs.apply(ctx, o, paused)
		}
	})
	if interrupted && err != nil || errors.Is(err, versions.ErrNotSelected) {
		s.inputs.asked, err = true, control.ErrStopping
	}
	return r, err
}

// converge converges once or, during a pause, only reports. If insist is set, it
// tries even a change that was undone before. It returns false if it was interrupted, or must be repeated.
func (s *supervisor) converge(ctx context.Context, insist bool) bool {
	began, o, asked := time.Now(), s.options(), s.inputs.asked || insist
	if !insist {
		o.Supervisor.Refuse = s.ledger.undone.Fingerprint
	}
	if s.markers.onTrial() && !s.markers.wentBack() && !s.trial.Worked && s.settings.Feed != nil {
		o.Supervisor.Reachable, o.Supervisor.Reached = feed.Followable(s.host)
	}
	if s.inputs.asked = false; asked {
		s.ledger.backoff = 0
	}
	permission := newPermission(s.settings.Config, s.out, s.uplink)
	o.Supervisor.Permit = permission.Permit
	r, err := s.apply(ctx, o)
	switch {
	case errors.Is(err, control.ErrStopping), permission.putsOff(ctx, err):
		return false
	case s.trial.State == trial.Paused:
		s.ledger.result, s.ledger.next = r, time.Now().Add(s.settings.Interval)
	default:
		return s.conclude(ctx, began, asked, r, err)
	}
	return true
}

// conclude gives a converge's outcome to the ledger and the trial. It returns false if the converge must be repeated first.
func (s *supervisor) conclude(ctx context.Context, began time.Time, asked bool, r reconcile.Result, err error) bool {
	e := trial.Converged{Err: err, HeldBack: errors.Is(err, reconcile.ErrRepeat), Changed: asked || len(r.Changes) > 0}
	e.RebootDue = r.Reboot.Due && r.Reboot.ForRelease && s.markers.self.Name != "" && s.inputs.source == ""
	if _, effect := s.trial.Next(time.Now(), s.rules(), e); effect == trial.RollBack {
		switch {
		case s.inherited(ctx, err):
			err = report.BlameHost(report.Hint(err, "the known-good version fails on this host's values and overrides too, so mend those first"))
		case !s.repeated && s.inputs.disturbed():
			// The fault may have been in a value that the operator has mended since.
			s.repeated = true
			return false
		default:
			s.tell(ctx, trial.Converged{Err: withUndoTrouble(err, r)})
			return true
		}
	}
	s.dog.begin("recording the converge", stepLimit)
	s.ledger.conclude(began, s.settings.Interval, r, err, err != nil && s.markers.rollingBack())
	if err != nil || len(r.Changes) > 0 {
		s.markers.dataNoted = false
	}
	if last, _ := s.poller.status(nil); s.trial.State == trial.Starting && last.Error != "" {
		ring(s.poller.nudge) // this converge may have mended the way to the feed
	}
	e.Err = s.ledger.fault
	s.tell(ctx, e)
	if len(r.Changes) > 0 && err == nil || time.Since(s.containersSeen) > containersEvery {
		o := s.options()
		s.containers, s.containersSeen = containers.Findings(ctx, s.host, o.Release, o.Checkout, s.inputs.managed), time.Now()
	}
	return true
}

// withUndoTrouble adds to a fault what went wrong in its undo and which data that set aside, since only the fault is recorded after a rollback.
func withUndoTrouble(fault error, r reconcile.Result) error {
	for _, f := range r.Findings {
		if f.Code == "undo-action" || f.Code == "data-set-aside" {
			fault = fmt.Errorf("%w; %s", fault, f.Message)
		}
	}
	return fault
}

// inherited reports whether the version to roll back to also fails on the host's present
// values: its plan gives the same error, or is a change that it has already had to undo.
func (s *supervisor) inherited(ctx context.Context, fault error) bool {
	back, _ := s.markers.state.WayBack(s.markers.self.Name)
	plan, err := reconcile.Plan(ctx, EngineOptions(s.host, s.settings.Config, back))
	if err != nil {
		// With a bridge, it is this program that fails on a release which the other one ran.
		_, bridging := s.markers.store.Read().Bridge(s.markers.self.Name)
		return !bridging && err.Error() == fault.Error()
	}
	return plan.Fingerprint != "" && plan.Fingerprint == readUndone(s.host, back.Name).Fingerprint
}

// examine runs one round of health checks. It returns false if it was interrupted.
func (s *supervisor) examine(ctx context.Context) bool {
	began, o := time.Now(), s.options()
	var e trial.Checked
	check := func(ctx context.Context) { e = s.examiner.round(ctx, o, s.trial) }
	// Without a release, the checks on record are another version's.
	if o.Release != "" && s.work(ctx, "checking health", check) {
		return false
	}
	e.Began = began
	if s.markers.onTrial() || s.trial.State == trial.Unproven {
		e.Disturbed = len(s.inputs.watcher.touched) > 0 || s.inputs.disturbed()
		s.look(ctx) // a pause may have begun during the round
	}
	// The feed is asked last, when all that the boot starts has had its time.
	if _, effect := s.trial.Next(time.Now(), s.rules(), e); s.ledger.result.Reboot.WasReachable && (effect == trial.Pass || effect == trial.MarkUnproven) {
		if err := feed.Answers(ctx, s.host); err != nil {
			e.CutOff = fmt.Errorf("%s: %w", versions.CutOffReason, err)
		}
	}
	if s.tell(ctx, e) != trial.None {
		s.look(ctx)
	}
	if h := s.trial.Health; h.Confirmed {
		s.out.note("health", "add to the history", events.ObserveHealth(s.host, s.markers.self.Name, h.Err))
	}
	return true
}

// serve answers the control socket's request for a converge.
func (s *supervisor) serve(ctx context.Context, set map[string]string) (r reconcile.Result, event int64, err error) {
	s.look(ctx)
	switch why, _ := s.markers.successor(); {
	case s.trial.State == trial.Paused:
		return r, 0, report.Hint(fmt.Errorf("holdfast is paused until %s", Clock(s.markers.state.PausedUntil)), "end the pause with: holdfast resume")
	case why != "", len(set) == 0 && !s.converge(ctx, true):
		return r, 0, control.ErrStopping
	case s.trial.State == trial.Failed:
		return r, 0, s.trial.Reason
	case len(set) == 0:
		return s.ledger.result, s.ledger.event, s.ledger.fault
	}
	began, o := time.Now(), s.options()
	o.Set, o.Supervisor.Permit = set, newPermission(s.settings.Config, s.out, s.uplink).Permit
	// Values that are refused are put back, so a failure does not concern the trial.
	if r, err = s.apply(ctx, o); err == nil {
		s.conclude(ctx, began, false, r, nil)
	} else if !errors.Is(err, control.ErrStopping) {
		event = s.ledger.record(r, err)
	}
	return r, event, err
}

// state names the trial's state as the status does, with the reason if there is one.
func (s *supervisor) state() (live.State, error) {
	t, fault := s.trial, cmp.Or(s.trial.Reason, s.ledger.fault)
	switch {
	case t.State == trial.Starting, t.State == trial.Paused:
		return live.State(t.State), nil
	case t.State == trial.Rebooting && fault == nil:
		return live.Rebooting, nil
	case fault != nil:
		// A change that fails in a trial whose converge has worked came from the host.
		if hosts := t.State == trial.Blocked && t.Worked && s.ledger.fault != nil; hosts || !report.ReleaseAtFault(fault) || s.inputs.source != "" {
			return live.Blocked, fault
		}
		return live.Failed, fault
	case t.State == trial.Unproven:
		return live.Unproven, nil
	case t.State != trial.Good:
		return live.Trial, nil
	case t.Health.Err != nil:
		return live.Unhealthy, nil
	}
	return live.Good, nil
}

// publish brings the status and the metrics up to date, and tells the poller and the sender what concerns them.
func (s *supervisor) publish() {
	s.dog.begin("publishing the status", stepLimit)
	st, markers, health := s.out.status, s.markers.state, s.trial.Health
	state, fault := s.state()
	st.State = state
	st.Mark(markers)
	st.Reason, st.Next, st.Unhealthy, st.TrialEnds = message(fault), report.NextStep(fault), message(health.Err), s.trial.Ends(s.rules())
	st.Release, st.Converge, st.Findings = cmp.Or(s.ledger.result.Tag, st.Release), s.ledger.summary, nil
	if fault != nil && s.settings.err == nil {
		st.Findings = append(st.Findings, report.FromError(report.Error, faultCode, fault))
	}
	if health.Err != nil && health.Confirmed && (fault == nil || s.ledger.fault != nil) {
		st.Findings = append(st.Findings, report.FromError(report.Error, UnhealthyCode, health.Err))
	}
	st.Findings = slices.Concat(st.Findings, s.settings.findings, s.ledger.result.Findings, s.containers)
	// Until the first converge has ended, the way to the feed may be missing, and
	// the last supervisor's metrics say more than this one's could.
	if state != live.Starting {
		s.poller.follow(s.settings.Feed, st, markers, state == live.Trial)
		st.Feed, _ = s.poller.status(nil)
		facts, times := metricsText(st, s.markers, &s.ledger, !health.Last.IsZero())
		s.out.note("metrics", "write the metrics", s.metrics.export(s.host, s.settings.MetricsFile, facts, times))
	}
	s.out.note("on-event", "send events, which stay queued", report.Hint(s.sender.flush(s.settings.OnEvent), "try the command by hand: its output is not shown, since it may hold a token"))
	s.out.note("fleet", "report to the fleet server", s.uplink.Err())
	s.out.publish(st, markers)
	s.uplink.Tell(uplink.View{Status: st, Markers: markers, Findings: s.out.logged}, s.settings.Feed)
}
