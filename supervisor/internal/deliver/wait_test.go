package deliver

import (
	"strings"
	"testing"
	"time"

	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
)

func TestWaitReportsOnlyItsOwnVersion(t *testing.T) {
	runs := func(name string, state live.State) func(*view) {
		return func(v *view) {
			v.running, v.live = true, live.Status{Version: name, State: state, Reason: name + "'s reason"}
		}
	}
	starts := func(n int) func(*view) { return func(v *view) { v.LastStarted, v.Count = "B", n } }
	passed := func(v *view) { v.KnownGood, v.PreviousGood = "B", "A" }
	left := func(v *view) { v.Failed, v.Pin = map[string]string{"B": "it crashed"}, "A" }
	overtaken := func(v *view) { v.Versions = append([]versions.Version{{Name: "C"}}, v.Versions...) }
	records := func(o live.Outcome) func(*view) { return func(v *view) { v.live.Outcome = o } }
	type edits = []func(*view)
	for name, c := range map[string]struct {
		edits edits
		quiet time.Duration
		want  string // "wait: ", "error: " or "pass", and part of the text
	}{
		"A is still good":         {edits{runs("A", live.Good)}, time.Minute, "wait: hand over"},
		"A is blocked":            {edits{runs("A", live.Blocked)}, time.Minute, "wait: hand over"},
		"A has failed":            {edits{runs("A", live.Failed)}, time.Minute, "wait: hand over"},
		"A never stands aside":    {edits{runs("A", live.Good)}, 2 * time.Hour, "error: no result"},
		"B converges":             {edits{runs("B", live.Starting)}, time.Minute, "wait: converging"},
		"B is on trial":           {edits{runs("B", live.Trial)}, time.Minute, "wait: on trial"},
		"B's trial is very long":  {edits{runs("B", live.Trial), func(v *view) { v.live.TrialEnds = time.Now().Add(time.Hour) }}, 2 * time.Hour, "wait: for another"},
		"B passed":                {edits{runs("B", live.Good), passed}, 0, "pass"},
		"B passed, then C came":   {edits{runs("C", live.Trial), passed, overtaken}, 0, "pass"},
		"C came first":            {edits{runs("C", live.Good), overtaken}, 0, "error: since C is selected"},
		"B is blocked":            {edits{runs("B", live.Blocked)}, 0, "error: blocked by the host: B's reason"},
		"B is about to exit":      {edits{runs("B", live.Failed)}, 0, "wait: "},
		"B failed and stays up":   {edits{runs("B", live.Failed)}, time.Minute, "error: B's reason"},
		"B says it stays up":      {edits{runs("B", live.Failed), records(live.StaysFailed)}, 0, "error: stays up"},
		"B says it will exit":     {edits{runs("B", live.Failed), records(live.RollingBack)}, time.Minute, "wait: "},
		"B's pass is stale":       {edits{runs("B", live.Good), records(live.Passed)}, 0, "wait: "},
		"B is being rolled back":  {edits{runs("A", live.Starting), left}, 0, "wait: rolling back"},
		"B was left":              {edits{runs("A", live.Good), left}, 0, "error: it crashed"},
		"B was left, A is slow":   {edits{left}, time.Minute, "error: it crashed"},
		"B's third start":         {edits{starts(3)}, 20 * time.Second, "wait: try 3 of 3"},
		"nothing to go back to":   {edits{starts(4)}, 0, "error: nothing to go back to"},
		"a fourth start works":    {edits{starts(4), runs("B", live.Trial)}, 0, "wait: on trial"},
		"a restart":               {nil, time.Second, "wait: supervisor"},
		"no supervisor":           {nil, 11 * time.Second, "error: no supervisor is running"},
		"nothing restarts B":      {edits{starts(1)}, time.Minute, "error: no supervisor is running"},
		"the host is held":        {edits{func(v *view) { v.Pin, v.Hold = "A", true }}, 0, "error: held at A"},
		"the host is paused":      {edits{func(v *view) { v.PausedUntil = time.Now().Add(time.Hour) }}, 0, "error: paused until"},
		"someone has removed it":  {edits{func(v *view) { v.Versions = v.Versions[1:] }}, 0, "error: no longer here"},
		"known-good, and stopped": {edits{passed, starts(0)}, 0, "pass"},
	} {
		v := view{State: versions.State{Versions: []versions.Version{{Name: "B"}, {Name: "A"}}, KnownGood: "A"}}
		for _, edit := range c.edits {
			edit(&v)
		}
		got := "pass"
		if doing, err := v.judge("B", true, c.quiet); doing != "" {
			got = "wait: " + doing
		} else if err != nil {
			got = "error: " + err.Error()
		}
		if kind, text, _ := strings.Cut(c.want, ": "); !strings.HasPrefix(got, kind) || !strings.Contains(got, text) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
