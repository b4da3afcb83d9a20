package loop

import (
	"cmp"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop/trial"
	"holdfast/supervisor/internal/uplink"
)

// state names the trial's state as the status does, with the reason if there is one.
func (s *supervisor) state() (live.State, error) {
	t := s.trial
	fault := cmp.Or(t.Reason, s.converges.fault)
	switch {
	case t.State == trial.Starting, t.State == trial.Paused:
		return live.State(t.State), nil
	case t.State == trial.Rebooting && fault == nil:
		return live.Rebooting, nil
	case fault != nil:
		// A change that fails in a trial whose converge has worked came from the host.
		changedOnHost := t.State == trial.Blocked && t.Worked && s.converges.fault != nil
		if changedOnHost || !report.ReleaseAtFault(fault) || s.inputs.source != "" {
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

// status returns the status as it now is, but for the feed and the supervisor's own troubles.
func (s *supervisor) status() live.Status {
	state, fault := s.state()
	health := s.trial.Health
	st := s.out.status
	st.Mark(s.markers.state)
	st.State = state
	st.Outcome = state.Outcome()
	if s.trial.State == trial.Failed {
		st.Outcome = live.RollingBack
	}
	st.Reason = message(fault)
	st.Next = report.NextStep(fault)
	st.Unhealthy = message(health.Err)
	st.TrialEnds = s.trial.Ends(s.rules())
	st.Release = cmp.Or(s.converges.result.Tag, st.Release)
	st.Converge = s.converges.summary

	var found []report.Finding
	if fault != nil && s.settings.err == nil {
		found = append(found, report.FromError(report.Error, faultCode, fault))
	}
	if health.Err != nil && health.Confirmed && (fault == nil || s.converges.fault != nil) {
		found = append(found, report.FromError(report.Error, UnhealthyCode, health.Err))
	}
	st.Findings = slices.Concat(found, s.settings.findings, s.converges.result.Findings, s.containers)
	return st
}

// publish brings the status and the metrics up to date, and tells the poller and the sender what concerns them.
func (s *supervisor) publish() {
	s.watchdog.begin("publishing the status", stepLimit)
	st := s.status()
	markers := s.markers.state
	// Until the first converge has ended, the way to the feed may be missing, and
	// the last supervisor's metrics say more than this one's could.
	if st.State != live.Starting {
		s.poller.follow(s.settings.Feed, st, markers, st.State == live.Trial)
		st.Feed, _ = s.poller.status(nil)
		checked := !s.trial.Health.Last.IsZero()
		facts, times := metricsText(st, s.markers, &s.converges, checked)
		err := s.metrics.export(s.host, s.settings.MetricsFile, facts, times)
		s.out.note("metrics", "write the metrics", err)
	}
	err := s.sender.flush(s.settings.OnEvent)
	err = report.Hint(err, "try the command by hand: its output is not shown, since it may hold a token")
	s.out.note("on-event", "send events, which stay queued", err)
	s.out.note("fleet", "report to the fleet server", s.uplink.Err())
	s.out.publish(st, markers)
	s.uplink.Tell(uplink.View{Status: st, Markers: markers, Findings: s.out.logged}, s.settings.Feed)
}
