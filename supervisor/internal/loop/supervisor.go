package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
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
	// After slowConverge, a converge no longer keeps the feed's news waiting.
	slowConverge = 5 * time.Second
	// containersEvery spares an idle host, because Docker's client costs more than a converge.
	containersEvery = 15 * time.Minute
)

// supervisor joins the parts. It does the I/O, and tells the trial what has happened.
type supervisor struct {
	host     layout.Layout
	troubles troubles
	dog      watchdog
	settings settings
	markers  *keeper
	inputs   tracker
	ledger   ledger
	out      publisher
	metrics  exporter
	poller   *poller
	uplink   *uplink.Reporter
	sender   *sender

	trial trial.Trial
	// timeout is the manifest's health.timeout.
	timeout        time.Duration
	containers     []report.Finding
	containersSeen time.Time
}

func (s *supervisor) options() reconcile.Options {
	return EngineOptions(s.host, s.settings.Config, s.markers.self)
}

func (s *supervisor) rules() trial.Rules {
	back, _ := s.markers.state.WayBack(s.markers.self.Name)
	return trial.Rules{
		Settle:   *cmp.Or(s.settings.Settle, s.ledger.result.Settle, new(defaultSettle)),
		Timeout:  cmp.Or(s.timeout, defaultTimeout),
		Interval: s.settings.Interval,
		// A rollback would mend nothing if it brought back no release, or the same checkout.
		WayBack:   back.Release() != "" && s.inputs.source == "",
		MayReboot: *cmp.Or(s.settings.Reboot, new(true)),
		Polled:    s.poller.hasPolled(s.settings.Feed),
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
	s.troubles.note("queue", "keep the history", events.Subscribe(s.host, s.settings.OnEvent != ""))
	seen := s.markers.look(ctx)
	if s.ledger.retried() || seen.Paused != (s.trial.State == trial.Paused) {
		s.inputs.asked = true
	}
	s.tell(ctx, seen)
}

// work runs something that may take long, and shows its steps in the status. It
// reports whether a stop or another version interrupted it.
func (s *supervisor) work(ctx context.Context, what string, do func(context.Context)) (interrupted bool) {
	s.dog.begin(what, stepLimit)
	began := time.Now()
	// The loop waits in do meanwhile, and do uses neither the publisher nor the
	// poller. The troubles are the one thing that both might write.
	out := s.out
	out.troubles = troubles{}
	s.markers.store.Watch(ctx, s.markers.self.Name, func(st versions.State) {
		if time.Since(began) > slowConverge && what == "converging" {
			s.poller.follow(s.settings.Feed, false, st.Paused(), st.Held())
		}
		out.status.Doing, _ = s.dog.step()
		out.status.Since, out.status.Feed = began, s.poller.status()
		out.write()
	}, func(ctx context.Context) {
		do(ctx)
		interrupted = ctx.Err() != nil
	})
	s.out.written = out.written
	return interrupted
}

// apply runs the engine. If that is interrupted, the error is control.ErrStopping.
func (s *supervisor) apply(ctx context.Context, o reconcile.Options) (r reconcile.Result, err error) {
	if s.settings.err != nil {
		s.inputs.seen = takeSnapshot(s.inputs.inputs())
		return r, s.settings.err
	}
	interrupted := s.work(ctx, "converging", func(ctx context.Context) {
		paused := s.trial.State == trial.Paused
		if !s.markers.bridged && !paused && s.inputs.source == "" {
			if err = deliver.Bridge(ctx, s.host, s.markers.self.Name); err != nil {
				s.inputs.seen = takeSnapshot(s.inputs.inputs())
				return
			}
			s.markers.bridged, o.Release = true, s.options().Release
		}
		r, err = s.inputs.apply(ctx, o, paused)
	})
	if interrupted && err != nil || errors.Is(err, versions.ErrNotSelected) {
		s.inputs.asked, err = true, control.ErrStopping
	}
	return r, err
}

// converge converges once or, during a pause, only reports. If insist is set, it
// tries even a change that was undone before. It returns false if it was interrupted.
func (s *supervisor) converge(ctx context.Context, insist bool) bool {
	began, o, asked := time.Now(), s.options(), s.inputs.asked || insist
	if !insist {
		o.Refuse = s.ledger.undone.Fingerprint
	}
	if s.markers.onTrial() && !s.trial.Worked && s.settings.Feed != nil {
		o.Reachable, o.Reached = feed.Followable(s.host)
	}
	if s.inputs.asked = false; asked {
		s.ledger.backoff = 0
	}
	r, err := s.apply(ctx, o)
	switch {
	case errors.Is(err, control.ErrStopping):
		return false
	case s.trial.State == trial.Paused:
		s.ledger.result, s.ledger.next = r, time.Now().Add(s.settings.Interval)
	default:
		s.conclude(ctx, began, asked, r, err)
	}
	return true
}

// conclude gives a converge's outcome to the ledger and the trial.
func (s *supervisor) conclude(ctx context.Context, began time.Time, asked bool, r reconcile.Result, err error) {
	e := trial.Converged{Err: err, HeldBack: errors.Is(err, reconcile.ErrRepeat), Changed: asked || len(r.Changes) > 0}
	e.RebootDue = r.Reboot.Due && r.Reboot.ForRelease && s.markers.self.Name != "" && s.inputs.source == ""
	if _, effect := s.trial.Next(time.Now(), s.rules(), e); effect == trial.RollBack {
		if !s.inherited(ctx, err) {
			s.tell(ctx, trial.Converged{Err: withUndoTrouble(err, r)})
			return
		}
		err = report.BlameHost(report.Hint(err, "the known-good version fails on this host's values and overrides too, so mend those first"))
	}
	s.dog.begin("recording the converge", stepLimit)
	s.ledger.conclude(began, s.settings.Interval, r, err)
	if s.trial.State == trial.Starting && s.poller.status().Error != "" {
		ring(s.poller.nudge) // this converge may have mended the way to the feed
	}
	e.Err = s.ledger.fault
	s.tell(ctx, e)
	if len(r.Changes) > 0 && err == nil || time.Since(s.containersSeen) > containersEvery {
		o := s.options()
		s.containers, s.containersSeen = Containers(ctx, s.host, o, s.inputs.managed), time.Now()
		if opened, err := release.Open(o.Release); err == nil {
			s.timeout = opened.Manifest.Health.Timeout
		}
	}
}

// withUndoTrouble adds to a fault what went wrong in its undo, since only the fault outlasts a rollback.
func withUndoTrouble(fault error, r reconcile.Result) error {
	for _, f := range r.Findings {
		if f.Code == "undo-action" {
			fault = fmt.Errorf("%w; %s", fault, f.Message)
		}
	}
	return fault
}

// inherited reports whether the version to roll back to also fails on the host's
// present inputs: with the same message, or over a change that it has had to undo.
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
	var found reconcile.Checkup
	// Without a release, the checks on record are another version's.
	if o.Release != "" && s.work(ctx, "checking health", func(ctx context.Context) { found = reconcile.Examine(ctx, o, true) }) {
		return false
	}
	e := trial.Checked{Began: began, Failing: found.Failing, Excused: found.Excused, Restarted: found.Restarted, Unsettled: found.Unsettled, Starting: found.Starting}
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
		s.troubles.note("health", "add to the history", events.ObserveHealth(s.host, s.markers.self.Name, h.Err))
	}
	return true
}

// serve answers the control socket's request for a converge.
func (s *supervisor) serve(ctx context.Context, set map[string]string) answer {
	s.look(ctx)
	switch why, _ := s.markers.successor(); {
	case s.trial.State == trial.Paused:
		return answer{err: report.Hint(fmt.Errorf("holdfast is paused until %s", Clock(s.markers.state.PausedUntil)), "end the pause with: holdfast resume")}
	case why != "", len(set) == 0 && !s.converge(ctx, true):
		return answer{err: control.ErrStopping}
	case s.trial.State == trial.Failed:
		return answer{err: s.trial.Reason}
	case len(set) == 0:
		return answer{s.ledger.result, s.ledger.event, s.ledger.fault}
	}
	began, o := time.Now(), s.options()
	o.Set = set
	// Values that are refused are put back, so a failure does not concern the trial.
	r, err := s.apply(ctx, o)
	switch {
	case errors.Is(err, control.ErrStopping):
		return answer{err: err}
	case err != nil:
		return answer{r, s.ledger.record(r, err), err}
	}
	s.conclude(ctx, began, false, r, nil)
	return answer{result: r}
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
	st.State, st.OnTrial, st.Unproven, st.MarkedFailed = state, s.markers.onTrial(), st.Version != "" && markers.Unproven == st.Version, markers.HasFailed(st.Version)
	st.Reason, st.Next, st.Unhealthy, st.TrialEnds = "", report.NextStep(fault), "", s.trial.Ends(s.rules())
	st.Release, st.Converge = cmp.Or(s.ledger.result.Tag, st.Release), s.ledger.summary
	st.Findings = slices.Concat(s.settings.findings, s.ledger.result.Findings, s.containers)
	if health.Err != nil {
		if st.Unhealthy = health.Err.Error(); health.Confirmed && (fault == nil || s.ledger.fault != nil) {
			st.Findings = slices.Insert(st.Findings, 0, report.FromError(report.Error, UnhealthyCode, health.Err))
		}
	}
	if fault != nil {
		if st.Reason = fault.Error(); s.settings.err == nil {
			st.Findings = slices.Insert(st.Findings, 0, report.FromError(report.Error, faultCode, fault))
		}
	}
	// Until the first converge has ended, the way to the feed may be missing, and
	// the last supervisor's metrics say more than this one's could.
	if state != live.Starting {
		s.poller.fails(st.Failing())
		s.poller.follow(s.settings.Feed, state == live.Trial, state == live.Paused, markers.Held())
		st.Feed = s.poller.status()
		facts, times := metrics(st, figures{markers, s.markers.rollbacks, s.ledger.repairs, s.ledger.result, s.ledger.fault == nil, !health.Last.IsZero(), s.ledger.hashes})
		s.troubles.note("metrics", "write the metrics", s.metrics.export(s.host, s.settings.MetricsFile, facts, times))
	}
	s.troubles.note("on-event", "send events, which stay queued", report.Hint(s.sender.flush(s.settings.OnEvent), "try the command by hand: its output is not shown, since it may hold a token"))
	s.troubles.note("fleet", "report to the fleet server", s.uplink.Err())
	s.out.publish(st, markers)
	s.uplink.Tell(uplink.View{Status: st, Markers: markers, Findings: s.out.logged}, s.settings.Feed)
}
