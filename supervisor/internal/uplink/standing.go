package uplink

import (
	"slices"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/orders"
)

// unhealthyCode is the code of the finding that a health check has failed for long enough to count.
const unhealthyCode = "unhealthy"

// View is what the supervisor, or a command, knows of the host.
type View struct {
	// Status has no PID if no supervisor runs.
	Status   live.Status
	Markers  versions.State
	Findings []report.Finding
	try      try
}

// standing picks what the server is told. It holds no value and no file's content.
func (v View) standing(host layout.Layout) fleet.Status {
	st := v.Status
	selected, _ := v.Markers.Select()
	s := fleet.Status{
		Version: st.Version,
		State:   string(st.State),
		Reason:  st.Reason,
		OnTrial: st.OnTrial,
		Feed: fleet.Feed{
			Serial:  st.Feed.Serial,
			Waiting: st.Feed.Waiting,
			Why:     st.Feed.Why,
			Stuck:   v.Markers.Paused() || v.Markers.Held(),
		},
		Findings: slices.DeleteFunc(slices.Clone(v.Findings), func(f report.Finding) bool {
			return f.Code == troubleCode
		}),
	}
	s.TakesOrders = true
	s.Held = orders.Held(host)
	s.Feed.Stuck = s.Feed.Stuck || s.Held
	if st.PID == 0 {
		s.Version = selected.Name
		s.State = fleet.StateStopped
		s.OnTrial = selected.Name != v.Markers.KnownGood
	}
	if st.Feed.Downloading != "" {
		// What held the last poll back, such as the window, no longer does.
		s.Feed.Waiting = st.Feed.Downloading
		s.Feed.Why = "downloading"
	}
	if _, programFirst := v.Markers.Bridge(s.Version); programFirst && s.State == fleet.StateTrial {
		// The server takes a trial for a release that is in place, and would give an excused host its place back.
		s.State = fleet.StateStarting
	}
	v.try.apply(&s)
	// The record may be large, and the server needs to know only of a trial that is held up.
	if s.OnTrial && s.State != fleet.StateTrial {
		s.Applied = feed.Applied(host, s.Version)
	}
	if selected.Name != s.Version {
		s.Selected = selected.Name
	}
	if st.Unproven || slices.ContainsFunc(v.Findings, func(f report.Finding) bool { return f.Code == unhealthyCode }) {
		s.Unhealthy = st.Unhealthy
	}
	s.Failed = v.failures(host)
	return s
}

// failures returns the failed versions, newest first.
func (v View) failures(host layout.Layout) (list []fleet.Failure) {
	for _, f := range slices.Backward(versions.On(host).Failures(v.Markers)) {
		if f.Time.IsZero() {
			continue // a retry has removed the marker since the supervisor read it
		}
		list = append(list, fleet.Failure{
			Version: f.Version,
			Reason:  f.Reason,
			Cause:   v.Markers.Cause(f.Version),
			Past:    v.Markers.FailureIsPast(f.Version),
		})
	}
	return list
}
