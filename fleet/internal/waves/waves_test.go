package waves

import (
	"strings"
	"testing"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/versions"
)

// In these tests version 2 is rolled out to 100 hosts that run version 1.
const (
	bake     = 10 * time.Minute
	deadline = time.Hour
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func newRollout(sizes string) *Rollout {
	r := &Rollout{State: Running, Census: Census{Hosts: 100}}
	r.Plan = feed.Waves{Tolerate: "0", BakeSeconds: int64(bake.Seconds()), DeadlineSeconds: int64(deadline.Seconds())}
	for size := range strings.SplitSeq(sizes, ",") {
		r.Plan.Sizes = append(r.Plan.Sizes, feed.Amount(size))
	}
	return r
}

// seat brings a new host to each of the stages at the start, and returns the place of the last.
func (r *Rollout) seat(stages ...Stage) *Place {
	p := &Place{}
	for _, stage := range stages {
		p = &Place{Host: int64(r.Total.Admitted() + r.Total.Excused + 1), Told: start}
		r.move(p, stage, "", start)
	}
	return p
}

func asking(ask fleet.Ask) Host {
	ask.Version = "2"
	r := &fleet.Report{Interval: 60, Ask: &ask}
	r.Version = "1"
	r.State = fleet.StateGood
	return Host{Report: r}
}

func TestTheSizeOfAWave(t *testing.T) {
	for _, c := range []struct {
		sizes             string
		hosts, wave, want int
	}{
		{"3,100%", 100, 0, 3},
		{"1,10%", 100, 1, 10},
		{"1,10%", 11, 1, 2},
		{"5,10%", 20, 1, 5},
		{"10%", 0, 0, 1},
		{"0.7%", 1000, 0, 7},
	} {
		r := newRollout(c.sizes)
		r.Census.Hosts = c.hosts
		if got := r.Size(c.wave); got != c.want {
			t.Errorf("wave %d of %s among %d hosts holds %d, want %d", c.wave, c.sizes, c.hosts, got, c.want)
		}
	}
}

func TestWhoIsAdmitted(t *testing.T) {
	const givenAway = "this host's place was given to another"
	for _, c := range []struct {
		name           string
		others         []Stage
		own            Stage
		reason         string
		ask            fleet.Ask
		after          time.Duration
		canaries       int
		canary, cloned bool
		halted         bool
		want           Stage
		whyNot         string
	}{
		{name: "an open wave", want: Downloading},
		{name: "a download that has ended", own: Downloading, ask: fleet.Ask{Downloaded: true}, want: OnTrial},
		{name: "a full wave", others: []Stage{OnTrial}, whyNot: "wave 1 of 2 is full"},
		{name: "a wave that bakes", others: []Stage{Passed}, whyNot: "wave 1 of 2 is full"},
		{name: "a sick host holds its place", others: []Stage{Unproven}, whyNot: "wave 1 of 2 is full"},
		{name: "an excused host holds none", others: []Stage{Excused}, want: Downloading},
		{name: "a tolerated failure", others: []Stage{Failed}, want: Downloading},
		{name: "no canary", canaries: 1, whyNot: "the first wave admits only canaries"},
		{name: "a canary", canaries: 1, canary: true, want: Downloading},
		{name: "a clone", cloned: true,
			whyNot: "another machine has this host's credential, so it waits until the rollout is complete"},
		{name: "a halt", halted: true, whyNot: "the rollout is halted"},
		{name: "a halt takes a place back", own: OnTrial, halted: true, want: Excused, whyNot: "the rollout is halted"},
		{name: "just excused", own: Excused, want: Excused, whyNot: givenAway},
		{name: "excused a deadline ago", own: Excused, after: deadline, want: Downloading},
		{name: "excused, and asked by hand", own: Excused, ask: fleet.Ask{ByHand: true}, want: Downloading},
		{name: "excused for its window", own: Excused, reason: WindowClosed, want: Downloading},
		{name: "a full disk", own: OnTrial, ask: fleet.Ask{Undelivered: true}, want: Excused, whyNot: givenAway},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRollout("1,100%")
			r.Plan.Tolerate = "1"
			r.Census.Canaries = c.canaries
			r.seat(c.others...)
			p := r.seat(c.own)
			p.Reason = c.reason
			if c.halted {
				r.Halt("by hand")
			}
			h := asking(c.ask)
			h.Canary = c.canary
			h.Cloned = c.cloned
			whyNot := r.Ask(p, h, start.Add(c.after))
			if whyNot != c.whyNot || p.Stage != c.want {
				t.Errorf("the host is at %q and told %q, want %q and %q", p.Stage, whyNot, c.want, c.whyNot)
			}
		})
	}
}

func TestWhatAReportMeans(t *testing.T) {
	type status = fleet.Status
	good := status{Version: "2", State: fleet.StateGood}
	unhealthy := status{Version: "2", State: fleet.StateUnhealthy, Unhealthy: "web"}
	failed := status{Version: "1", Failed: []fleet.Failure{{Version: "2", Reason: "web is down"}}}
	revoked := status{Version: "1", Failed: []fleet.Failure{{Version: "2", Reason: versions.RevokedReason}}}
	blocked := status{Version: "2", State: fleet.StateBlocked, OnTrial: true}
	applied := status{Version: "2", State: fleet.StateBlocked, OnTrial: true, Applied: true}
	trying := status{Version: "2", State: fleet.StateTrial, OnTrial: true}
	window := status{Version: "1", Feed: fleet.Feed{Waiting: "2", Why: string(feed.OutsideWindow)}}
	for _, c := range []struct {
		name  string
		from  Stage
		sick  bool
		says  status
		after time.Duration
		want  Stage
		state State
	}{
		{"a pass", OnTrial, false, good, 0, Passed, Running},
		{"a trial goes on", OnTrial, false, trying, 0, OnTrial, Running},
		{"a rollback", OnTrial, false, failed, 0, Failed, Halted},
		{"a failure without a place", "", false, failed, 0, Failed, Halted},
		{"a pass without a place", "", false, good, 0, "", Running},
		{"a failure is final", Failed, false, good, 0, Failed, Halted},
		{"a revocation is no failure", OnTrial, false, revoked, 0, OnTrial, Running},
		{"unhealthy in the bake", Passed, false, unhealthy, time.Minute, Failed, Halted},
		{"blocked before any change", OnTrial, false, blocked, 0, Excused, Running},
		{"blocked with the release in place", OnTrial, false, applied, 0, OnTrial, Running},
		{"an excused host converges", Excused, false, trying, 0, OnTrial, Running},
		{"a sick host fails", OnTrial, true, failed, 0, Unproven, Running},
		{"a sick host tries again", Unproven, true, trying, 0, Unproven, Running},
		{"a sick host recovers", Unproven, true, good, 0, Passed, Running},
		{"the window closes", Downloading, false, window, 0, Excused, Running},
		{"a trial is yet to begin", OnTrial, false, status{Version: "1"}, deadline, OnTrial, Running},
		{"a trial never begins", OnTrial, false, status{Version: "1"}, deadline + 1, Excused, Running},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRollout("1,100%")
			p := r.seat(c.from)
			p.Sick = c.sick
			r.Observe("2", p, Host{Report: &fleet.Report{Status: c.says}}, start.Add(c.after))
			var counted Tally
			counted.add(c.want, 1)
			if p.Stage != c.want || r.State != c.state || r.Total != counted {
				t.Errorf("got %q in a %s rollout with %+v, want %q and %s", p.Stage, r.State, r.Total, c.want, c.state)
			}
		})
	}
}

func TestWhatADeadlineDoes(t *testing.T) {
	const late = deadline + time.Second
	for _, c := range []struct {
		name                 string
		from                 Stage
		seen, listening, now time.Duration
		want                 Stage
	}{
		{"a download in time", Downloading, 0, 0, deadline, Downloading},
		{"a slow download", Downloading, late, 0, late, Excused},
		{"a silent trial", OnTrial, 0, 0, late, Failed},
		{"a long trial that reports", OnTrial, deadline, 0, late, OnTrial},
		{"the server was down", OnTrial, 0, deadline, late, OnTrial},
		{"the bake is not long over", Passed, 0, 0, late, Passed},
		{"silent after the bake", Passed, 0, 0, bake + late, Failed},
	} {
		r := newRollout("1,100%")
		p := r.seat(c.from)
		r.Expire(p, start.Add(c.seen), start.Add(c.listening), start.Add(c.now))
		if p.Stage != c.want {
			t.Errorf("%s: the host is at %q, want %q", c.name, p.Stage, c.want)
		}
	}
}

func TestWhenTheNextWaveOpens(t *testing.T) {
	for _, c := range []struct {
		name, sizes       string
		hosts             []Stage
		after             time.Duration
		heard, nobodyLeft bool
		wave              int
		state             State
	}{
		{"full, baked and heard", "1,100%", []Stage{Passed}, bake, true, false, 1, Running},
		{"still baking", "1,100%", []Stage{Passed}, bake - 1, true, false, 0, Running},
		{"not heard after the bake", "1,100%", []Stage{Passed}, bake, false, false, 0, Running},
		{"a trial is under way", "2,100%", []Stage{Passed, OnTrial}, bake, true, true, 0, Running},
		{"room, and hosts to fill it", "2,100%", []Stage{Passed}, bake, true, false, 0, Running},
		{"room, and nobody left", "2,100%", []Stage{Passed}, bake, true, true, 1, Running},
		{"nobody has passed", "1,100%", []Stage{Excused}, bake, true, true, 0, Running},
		{"only a sick host", "1,100%", []Stage{Unproven}, bake, true, false, 0, Halted},
		{"the last wave", "100%", []Stage{Passed}, bake, true, true, 0, Complete},
	} {
		r := newRollout(c.sizes)
		r.seat(c.hosts...)
		if c.heard {
			r.HeardAfter = r.Baked()
		}
		r.Advance(start.Add(c.after), c.nobodyLeft)
		if r.Wave != c.wave || r.State != c.state {
			t.Errorf("%s: %s in wave %d, want %s in wave %d", c.name, r.State, r.Wave, c.state, c.wave)
		}
	}
}

func TestWhatHaltsARollout(t *testing.T) {
	for _, c := range []struct {
		tolerate feed.Amount
		steps    string
		reason   string
	}{
		{"0", "fail", "1 host failed, and it tolerates 0"},
		{"1", "fail", ""},
		{"1", "fail fail", "2 hosts failed, and it tolerates 1"},
		{"25%", "fail fail", ""},
		{"25%", "fail fail fail", "3 hosts failed, and it tolerates 25%"},
		{"0", "fail resume", ""},
		{"0", "fail resume fail", "1 host failed since it was resumed, and it tolerates 0"},
		{"0", "fail replan", "1 host failed, and it tolerates 0"},
		{"0", "excuse excuse", ""},
		{"0", "excuse excuse excuse", "3 hosts in a row were excused, and none has passed; the last because no room"},
		{"0", "excuse excuse pass excuse", ""},
	} {
		r := newRollout("10,100%")
		r.Plan.Tolerate = c.tolerate
		for step := range strings.FieldsSeq(c.steps) {
			switch step {
			case "fail":
				r.seat(Failed)
			case "pass":
				r.seat(Passed)
			case "excuse":
				r.excuse(r.seat(OnTrial), "no room", start)
			case "resume":
				r.Resume(start)
			case "replan":
				r.Follow(newRollout("100%").Plan)
			}
		}
		halted := r.State == Halted
		if r.Reason != c.reason || halted != (c.reason != "") {
			t.Errorf("tolerating %s, after %s it is %s: %q, want %q", c.tolerate, c.steps, r.State, r.Reason, c.reason)
		}
	}
}
