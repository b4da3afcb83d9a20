package loop

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/observer"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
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
	host      layout.Layout
	watchdog  watchdog
	settings  settings
	markers   *markerStore
	inputs    tracker
	converges convergeLog
	examiner  examiner
	out       *publisher
	metrics   exporter
	poller    poller
	uplink    *uplink.Reporter
	sender    sender
	trial     trial.Trial
	boot      bootWatch

	// These wake the loop: SIGHUP, the control socket, and news from the poller, the sender or the uplink.
	hangup   chan os.Signal
	requests chan func(context.Context)
	// askers counts the requests that wait for the loop.
	askers  atomic.Int32
	news    chan struct{}
	recheck time.Duration

	containers     []report.Finding
	containersSeen time.Time
}

func (s *supervisor) options() reconcile.Options {
	return EngineOptions(s.host, s.settings.Config, s.markers.store.Read(), s.markers.self)
}

func (s *supervisor) rules() trial.Rules {
	back, _ := s.markers.state.WayBack(s.markers.self.Name)
	_, polled := s.poller.status(s.settings.Feed)
	settle := defaultSettle
	if given := cmp.Or(observer.Settle(), s.settings.Settle, s.converges.result.Settle); given != nil {
		settle = *given
	}
	return trial.Rules{
		Settle:   settle,
		Timeout:  cmp.Or(s.converges.result.Timeout, defaultTimeout),
		Interval: s.roundInterval(),
		// A rollback would mend nothing if it brought back no release, or the same checkout.
		WayBack:   back.Release() != "" && s.inputs.source == "",
		WentBack:  s.markers.wentBack(),
		MayReboot: s.settings.Reboot == nil || *s.settings.Reboot,
		Polled:    polled,
		HadFeed:   s.converges.result.Reboot.WasReachable,
	}
}

// tell gives the trial an event, and carries out the effect.
func (s *supervisor) tell(ctx context.Context, e trial.Event) {
	effect := s.decide(e)
	s.carryOut(ctx, effect)
}

// decide gives the trial an event, and returns the effect for the caller to carry out.
func (s *supervisor) decide(e trial.Event) (effect trial.Effect) {
	s.watchdog.begin("judging the trial", stepLimit)
	before := s.trial.State
	s.trial, effect = s.trial.Next(time.Now(), s.rules(), e)
	s.keepEvidence(e, before)
	return effect
}

func (s *supervisor) carryOut(ctx context.Context, effect trial.Effect) {
	if err := s.markers.carryOut(ctx, effect, s.trial); err != nil {
		s.tell(ctx, trial.Obstructed{Err: err})
	}
}

// look reads the configuration and the markers.
func (s *supervisor) look(ctx context.Context) {
	s.watchdog.begin("reading the markers", stepLimit)
	s.settings.load(s.host)
	s.inputs.source = ""
	if s.settings.Release == "local" {
		s.inputs.source = s.options().Release
	}
	// Watching comes first, or a change just after the reads would be missed.
	s.inputs.watch()
	s.out.note("queue", "keep the history", events.Subscribe(s.host, s.settings.OnEvent != ""))
	seen := s.markers.look(ctx)
	retried := s.converges.retried()
	pauseChanged := seen.Paused != (s.trial.State == trial.Paused)
	if retried || pauseChanged {
		s.inputs.asked = true
	}
	s.tell(ctx, seen)
	// Until a converge has ended, an interrupted one may need a version for its undo.
	if s.trial.State != trial.Starting && s.trial.State != trial.Paused {
		s.markers.retireSurplus(ctx)
	}
}

// task is work that may take long, as the status names it.
type task string

const (
	converging     task = "converging"
	checkingHealth task = "checking health"
)

// work runs something that may take long, and shows its steps in the status. It
// reports whether a stop or another version interrupted it.
func (s *supervisor) work(ctx context.Context, what task, do func(context.Context)) (interrupted bool) {
	s.watchdog.begin(string(what), stepLimit)
	began := time.Now()
	// This runs on another goroutine, while the loop waits in do, which neither publishes nor uses the poller.
	tick := func(st versions.State) {
		status := s.out.status
		if time.Since(began) > slowConverge && what == converging {
			s.poller.follow(s.settings.Feed, status, st, false)
		}
		status.Doing, _ = s.watchdog.step()
		status.Feed, _ = s.poller.status(nil)
		status.Since = began
		_ = s.out.write(status) // the next publish reports a failure
	}
	s.markers.store.Watch(ctx, s.markers.self.Name, tick, func(ctx context.Context) {
		do(ctx)
		interrupted = ctx.Err() != nil
	})
	return interrupted
}

// examine runs one round of health checks. It returns false if it was interrupted.
func (s *supervisor) examine(ctx context.Context) bool {
	began := time.Now()
	o := s.options()
	var e trial.Checked
	// Without a release, the checks on record are another version's.
	if o.Release != "" {
		check := func(ctx context.Context) { e = s.examiner.round(ctx, o, s.trial) }
		if interrupted := s.work(ctx, checkingHealth, check); interrupted {
			return false
		}
	}
	e.Began = began
	s.bootChecked(ctx, e)
	if s.markers.onTrial() || s.trial.State == trial.Unproven {
		e.Disturbed = len(s.inputs.watcher.touched) > 0 || s.inputs.disturbed()
		s.look(ctx) // a pause may have begun during the round
	}
	effect := s.decide(e)
	if effect == trial.ProbeFeed {
		effect = s.decide(s.probeFeed(ctx))
	}
	if effect == trial.Pass {
		// holdfast test fails a trial here, at its last moment, to rehearse the rollback.
		if err := observer.Tell(ctx, observer.Message{Kind: observer.Passing, Text: s.markers.self.Name}); err != nil {
			s.trial, effect = s.trial.Overrule(err)
		}
	}
	if effect != trial.None {
		s.carryOut(ctx, effect)
		s.look(ctx)
	}
	if h := s.trial.Health; h.Confirmed {
		s.out.note("health", "add to the history", events.ObserveHealth(s.host, s.markers.self.Name, h.Err))
	}
	return true
}

// probeFeed answers trial.ProbeFeed.
func (s *supervisor) probeFeed(ctx context.Context) trial.Probed {
	if err := feed.Answers(ctx, s.host); err != nil {
		return trial.Probed{Err: fmt.Errorf("%s: %w", versions.CutOffReason, err)}
	}
	return trial.Probed{}
}
