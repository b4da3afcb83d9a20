package uplink

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/fleet"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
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
	st, store := v.Status, versions.On(host)
	selected, _ := v.Markers.Select()
	s := fleet.Status{
		Version: st.Version, State: string(st.State), Reason: st.Reason, OnTrial: st.OnTrial,
		Feed:     fleet.Feed{Serial: st.Feed.Serial, Waiting: st.Feed.Waiting, Why: st.Feed.Why, Stuck: v.Markers.Paused() || v.Markers.Held()},
		Findings: slices.DeleteFunc(slices.Clone(v.Findings), func(f report.Finding) bool { return f.Code == troubleCode }),
	}
	if st.PID == 0 {
		s.Version, s.State, s.OnTrial = selected.Name, fleet.StateStopped, selected.Name != v.Markers.KnownGood
	}
	if st.Feed.Downloading != "" {
		// What held the last poll back, such as the window, no longer does.
		s.Feed.Waiting, s.Feed.Why = st.Feed.Downloading, "downloading"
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
	var goodArrived time.Time
	if good, ok := v.Markers.Find(v.Markers.KnownGood); ok {
		if info, err := os.Stat(good.Dir); err == nil {
			goodArrived = info.ModTime()
		}
	}
	when := map[string]time.Time{}
	for name := range v.Markers.Failed {
		when[name] = store.FailedAt(name)
	}
	for _, name := range slices.SortedFunc(maps.Keys(when), func(a, b string) int { return cmp.Or(when[b].Compare(when[a]), cmp.Compare(b, a)) }) {
		s.Failed = append(s.Failed, fleet.Failure{Version: name, Reason: v.Markers.Failed[name], Past: when[name].Before(goodArrived)})
	}
	return s
}
