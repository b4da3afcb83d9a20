package loop

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/report"
	"holdfast/supervisor/internal/live"
)

const (
	faultCode     = "converge-failed"
	troublePrefix = "supervisor-"
)

// published is what the supervisor has told the world.
type published struct {
	status, written live.Status
	logged          []report.Finding
	// troubles are what the loop goes on in spite of, by code.
	troubles map[string]report.Finding
	exporter
}

// trouble reports err until it is called again with none.
func (s *supervisor) trouble(code, doing string, err error) {
	if delete(s.troubles, code); err != nil {
		s.troubles[code] = report.FromError(report.Warning, troublePrefix+code, fmt.Errorf("cannot %s: %w", doing, err))
	}
}

func (s *supervisor) state() (live.State, error) {
	switch fault := cmp.Or(s.fault, s.sick); {
	case s.paused:
		return live.Paused, nil
	case !s.ended:
		return live.Starting, nil
	case fault == nil && s.onTrial():
		return live.Trial, nil
	case fault == nil:
		return live.Good, nil
	case s.blamed(fault) && (s.fault == nil || !s.worked || !s.onTrial()):
		return live.Failed, fault
	default:
		return live.Blocked, fault
	}
}

// publish brings the status, the log, systemd's line and the metrics up to
// date, and passes on to the poller and the sender what concerns them.
func (s *supervisor) publish() {
	s.dog.begin("publishing the status", stepLimit)
	st := &s.status
	state, fault := s.state()
	st.State, st.OnTrial, st.Release = state, s.onTrial(), cmp.Or(s.result.Tag, st.Release)
	st.Reason, st.Next, st.TrialEnds = "", report.NextStep(fault), time.Time{}
	findings := slices.Concat(s.configFindings, s.result.Findings, s.containers)
	if fault != nil {
		if st.Reason = fault.Error(); s.configErr == nil {
			findings = slices.Insert(findings, 0, faultFinding(fault))
		}
	} else if state == live.Trial && !s.healthySince.IsZero() {
		st.TrialEnds = s.healthySince.Add(s.settle())
	}
	// The first converge may be what mends the way to the feed.
	if s.ended || s.paused {
		s.poller.follow(s.config.Feed, st.OnTrial && fault == nil, s.paused, s.markers.Held())
	}
	st.Feed = feedStatus(s.poller.last())
	s.trouble("on-event", "send events, which stay queued", report.Hint(s.sender.flush(s.config.OnEvent), "try the command by hand: its output is not shown, since it may hold a token"))
	s.trouble("metrics", "write the metrics", s.export())
	for _, code := range slices.Sorted(maps.Keys(s.troubles)) {
		findings = append(findings, s.troubles[code])
	}
	// Readers of the status add the host's findings themselves, so those are never stale.
	st.Findings = findings
	s.logNew(slices.Concat(findings, Findings(s.Host, s.markers, *st, true)))
	if !reflect.DeepEqual(*st, s.written) {
		notify("STATUS=" + report.OneLine(Headline(*st)))
		err := live.Write(s.Host, *st)
		if s.trouble("status", "write the status", err); err == nil {
			s.written = *st
		}
	}
}

func (s *supervisor) logNew(findings []report.Finding) {
	for _, f := range findings {
		// A fault's next step grows once it is held back, and it is still one fault.
		if !slices.ContainsFunc(s.logged, func(old report.Finding) bool { return old.Message == f.Message }) {
			s.log.log(f)
		}
	}
	s.logged = findings
}

func faultFinding(fault error) report.Finding {
	return report.FromError(report.Error, faultCode, fault)
}

func feedStatus(r feed.Result, err error) live.Feed {
	status := live.Feed{Read: r.Read, Expires: r.Expires, Waiting: r.Waiting, Why: string(r.Why)}
	if err != nil {
		status.Error, status.Next = err.Error(), report.NextStep(err)
	}
	return status
}

// Headline says in one line where a supervisor stands.
func Headline(s live.Status) string {
	name := cmp.Or(s.Version, "no version")
	if s.OnTrial {
		name += ", on trial"
	} else if s.Version != "" {
		name += ", known-good"
	}
	switch s.State {
	case live.Good:
		return name
	case live.Trial:
		if s.TrialEnds.IsZero() {
			return name + ": waiting for its health checks"
		}
		return name + " until " + Clock(s.TrialEnds)
	}
	return strings.TrimSuffix(fmt.Sprintf("%s, %s: %s", name, s.State, s.Reason), ": ")
}
