package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
)

const (
	defaultSettle = 30 * time.Second
	defaultGrace  = 10 * time.Second
	// healthEvery is the time between a trial's rounds of health checks.
	healthEvery = time.Second
)

// trial is how far this version has got towards known-good.
type trial struct {
	// judgeAt is when to judge again, or zero.
	judgeAt time.Time
	// The health checks have held since healthySince. Until their first good round,
	// they may fail for the manifest's health.timeout from graceSince.
	healthySince, graceSince time.Time
	graceOver                bool
	// sick is why a trial whose converge worked can neither pass nor be left.
	sick       error
	stuckSince time.Time
	// cleared is set once the count is, and retired once old versions are.
	cleared, retired bool
}

func (s *supervisor) onTrial() bool { return s.self.Name != "" && s.markers.KnownGood != s.self.Name }

func (s *supervisor) settle() time.Duration {
	return *cmp.Or(s.config.Settle, s.result.Settle, new(defaultSettle))
}

// judge moves the trial on. An error means that this version has failed it.
func (s *supervisor) judge(ctx context.Context) error {
	if ctx.Err() != nil {
		return nil
	}
	s.dog.begin("judging the trial", stepLimit)
	if !s.onTrial() {
		s.judgeAt, s.sick = time.Time{}, nil
		// A kill may have come between the pass and the retire. But a later version
		// that failed stays until the next pass, for holdfast retry.
		s.tidy(ctx, len(s.markers.Versions) > 0 && s.markers.Versions[0].Name == s.self.Name)
		return nil
	}
	if s.mustLeave(s.fault) {
		return s.leave(ctx, s.fault)
	}
	if s.paused || s.fault != nil {
		s.healthySince, s.judgeAt = time.Time{}, time.Time{}
	} else if !time.Now().Before(s.judgeAt) {
		if err := s.checkHealth(ctx); err != nil {
			return s.leave(ctx, err)
		}
	}
	// A version that has stayed up this long has started, whatever holds it back.
	if !s.paused && s.fault == nil && s.sick == nil {
		s.stuckSince = time.Time{}
	} else if s.stuckSince = cmp.Or(s.stuckSince, time.Now()); time.Since(s.stuckSince) >= s.settle() {
		s.clearCount(ctx)
	} else if s.judgeAt.IsZero() {
		s.judgeAt = s.stuckSince.Add(s.settle())
	}
	return nil
}

// blamed reports whether err is this version's own fault. A checkout's is not.
func (s *supervisor) blamed(err error) bool {
	return report.ReleaseAtFault(err) && s.config.Release != "local"
}

// mustLeave reports whether a converge's fault ends the trial. A change that
// fails after a converge has worked came from someone else.
func (s *supervisor) mustLeave(fault error) bool {
	_, reported := errors.AsType[heldBack](fault)
	return s.onTrial() && !s.worked && !reported && s.blamed(fault) && s.wayBack()
}

// inherited reports whether the version to go back to fails on the host's present
// inputs too: in the same words, or over a change that it has had to undo.
func (s *supervisor) inherited(ctx context.Context, fault error) bool {
	back, _ := s.markers.WayBack(s.self.Name)
	plan, err := reconcile.Plan(ctx, EngineOptions(s.Host, s.config, back.Release()))
	if err != nil {
		return err.Error() == fault.Error()
	}
	return plan.Fingerprint != "" && plan.Fingerprint == readUndone(s.Host, back.Name).Fingerprint
}

// wayBack reports whether there is an earlier release. Leaving for a version
// without one would mend nothing.
func (s *supervisor) wayBack() bool {
	v, ok := s.markers.WayBack(s.self.Name)
	return ok && v.Release() != ""
}

func (s *supervisor) leave(ctx context.Context, fault error) error {
	// The reason is all that outlasts this process.
	for _, f := range s.result.Findings {
		if f.Code == "undo-action" {
			fault = fmt.Errorf("%w; %s", fault, f.Message)
		}
	}
	err := s.store.Fail(context.WithoutCancel(ctx), s.self.Name, fault.Error())
	if err != nil {
		s.log.errorf("markers", "cannot record the failure: %v", err)
	}
	s.log.log(report.FromError(report.Error, "trial-failed", fmt.Errorf("version %s failed its trial: %w", s.self.Name, fault)))
	return ErrFailed
}

// renewGrace follows a change, which a service may need time to take.
func (s *supervisor) renewGrace() {
	s.graceSince, s.graceOver, s.judgeAt = time.Time{}, false, time.Time{}
}

// checkHealth runs one round, and passes the trial if its time is up. An error ends the trial.
func (s *supervisor) checkHealth(ctx context.Context) error {
	began := time.Now()
	var err error
	// Without a release, the checks on record are another version's.
	if o := s.options(nil); o.Release != "" {
		err = reconcile.Health(ctx, o)
	}
	// Times count from the end of a first round, which may have waited for a boot.
	ended := time.Now()
	s.graceSince, s.judgeAt = cmp.Or(s.graceSince, ended), ended.Add(healthEvery)
	if err == nil {
		s.healthySince, s.graceOver = cmp.Or(s.healthySince, ended), true
		ends := s.healthySince.Add(s.settle())
		if s.settle() > 0 && began.Before(ends) || !s.poller.hasPolled(s.config.Feed) {
			s.sick, s.judgeAt = nil, time.Now().Add(min(healthEvery, max(time.Until(ends), quietTime)))
		} else {
			s.fallSick(s.pass(ctx))
		}
		return nil
	}
	s.healthySince = time.Time{}
	switch {
	case ctx.Err() != nil || s.disturbed() || len(s.watcher.touched) > 0 || s.store.Read().Paused():
		// Someone else may have had a hand in it.
	case !s.graceOver && began.Sub(s.graceSince) < s.grace():
		s.judgeAt = time.Now().Add(healthEvery / 4)
	case s.blamed(err) && s.wayBack():
		return err
	default:
		s.fallSick(err)
		s.judgeAt = time.Now().Add(recheckLimit)
	}
	return nil
}

func (s *supervisor) fallSick(err error) {
	if err != nil && s.sick == nil {
		s.record(reconcile.Result{}, err)
	}
	s.sick = err
}

// grace gives a slow starter as long as a converge would, after a reboot too.
func (s *supervisor) grace() time.Duration {
	if r, err := release.Open(s.options(nil).Release); err == nil {
		return cmp.Or(r.Manifest.Health.Timeout, defaultGrace)
	}
	return defaultGrace
}

func (s *supervisor) pass(ctx context.Context) error {
	if s.store.Read().Paused() {
		return nil
	}
	if err := s.store.Pass(ctx, s.self.Name); errors.Is(err, versions.ErrNotSelected) || ctx.Err() != nil {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot record that the trial has passed: %w", err)
	}
	e := events.Event{Kind: events.Upgrade, Version: s.self.Name, From: s.markers.KnownGood, Message: "passed its trial"}
	s.log.infof("known-good", "version %s passed its trial, and is known-good", s.self.Name)
	_, err := events.Record(s.Host, e)
	s.trouble("record", "add to the history", err)
	s.markers, s.retired = s.store.Read(), false
	s.tidy(ctx, true)
	return nil
}

// tidy is what a known-good version does once.
func (s *supervisor) tidy(ctx context.Context, retire bool) {
	s.clearCount(ctx)
	if s.retired || s.paused || s.fault != nil || s.self.Name == "" {
		return
	}
	s.dog.begin("retiring old versions", 10*time.Minute)
	var names []string
	var err error
	if retire {
		names, err = s.store.Retire(ctx, s.self.Name)
	} else {
		err = s.store.Sweep(ctx)
	}
	if len(names) > 0 {
		s.log.infof("retired", "retired %s", strings.Join(names, ", "))
	}
	s.trouble("retire", "retire old versions", err)
	s.retired, s.markers = err == nil, s.store.Read()
}

func (s *supervisor) clearCount(ctx context.Context) {
	if s.cleared || s.self.Name == "" {
		return
	}
	err := s.store.ClearCount(ctx, s.self.Name)
	s.trouble("count", "clear the count of starts", err)
	s.cleared = err == nil
}
