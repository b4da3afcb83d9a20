package store

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
)

// The simulation's times are in minutes. All that holds hosts up has cleared by calmAt.
const (
	simBake     = 4
	simDeadline = 5
	calmAt      = 60
	giveUpAt    = 400
)

// TestTroubledRolloutsStayInTheirWaves runs the real store against hosts that are blocked and recover, a mirror
// that goes down, windows that close, replies that are lost, halts, and hosts that are sick, fail, or die in the bake.
// The seed decides everything, and what is judged is when the hosts change their files.
func TestTroubledRolloutsStayInTheirWaves(t *testing.T) {
	seeds := 6
	if os.Getenv("HOLDFAST_LONG") != "" {
		seeds = 100
	}
	met := map[string]int{}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			dir := t.TempDir()
			f := newFixture(t, func() (*Store, error) { return OpenSQLite(t.Context(), dir, true) })
			newSimulation(f, seed, met).run()
		})
	}
	t.Logf("in %d runs: %v", seeds, met)
	for _, what := range []string{"blocked", "mirror down", "window closed", "refused", "recovered", "died", "failed", "sick", "halted", "complete"} {
		if met[what] == 0 && !t.Failed() {
			t.Errorf("no run had: %s", what)
		}
	}
}

// span is the minutes from one up to another.
type span struct{ from, to int }

func (s span) has(minute int) bool { return s.from <= minute && minute < s.to }

type simulation struct {
	*fixture
	random *rand.Rand
	met    map[string]int
	hosts  []*simHost
	// sizes are the running totals of the waves.
	sizes  []int
	minute int
	// The mirror is down during mirrorDown, and an operator halts the rollout during halt.
	mirrorDown, halt span
	// fate is what becomes of the host that changes as number doomed: "", "failed" or "died".
	fate   string
	doomed int
	// changed counts the hosts whose files have changed. lastWave is that of the doomed host, once there is one.
	changed, lastWave int
	// If hasSick is set, the first and the fourth host to change were sick already.
	hasSick bool
	// granted counts the resumes of a rollout that only sick hosts had tried. Each lets one more host change.
	granted int
}

func newSimulation(f *fixture, seed int, met map[string]int) *simulation {
	random := rand.New(rand.NewPCG(uint64(seed), 6))
	some := func(longest int) span {
		from := random.IntN(calmAt / 4)
		return span{from, from + 1 + random.IntN(longest)}
	}
	s := &simulation{fixture: f, random: random, met: met, mirrorDown: some(30), halt: some(6)}
	for _, h := range f.hosts("h", 12+random.IntN(12), nil) {
		sim := &simHost{host: h, sim: s}
		switch random.IntN(4) {
		case 0:
			sim.lacksValue = span{0, some(40).to}
		case 1, 2:
			sim.windowOpenFor = 5 + random.IntN(10)
		}
		s.hosts = append(s.hosts, sim)
	}
	if seed%4 == 3 {
		s.mirrorDown = span{0, calmAt}
	}
	first := 1 + random.IntN(3)
	s.sizes = []int{first, first + 2 + random.IntN(5), len(s.hosts)}
	s.fate = []string{"", "died", "failed"}[seed%3]
	s.hasSick = seed%2 == 0
	s.doomed = 1 + random.IntN(s.sizes[1])
	plan := &feed.Waves{
		Sizes:    []feed.Amount{feed.Amount(fmt.Sprint(s.sizes[0])), feed.Amount(fmt.Sprint(s.sizes[1])), "100%"},
		Tolerate: "0", BakeSeconds: simBake * 60, DeadlineSeconds: simDeadline * 60,
	}
	f.index.Releases = []feed.Release{{Version: "2", Waves: plan}}
	f.republish()
	return s
}

func (s *simulation) rollout() Rollout {
	all, err := s.Rollouts(s.Context())
	s.must(err)
	return all[0]
}

func (s *simulation) run() {
	// Hosts go on asking for a while after a halt that is final.
	for afterHalt := 0; afterHalt < 2*simDeadline; s.minute++ {
		for _, i := range s.random.Perm(len(s.hosts)) {
			s.hosts[i].step()
		}
		s.clock.Add(time.Minute.Milliseconds())
		s.must(s.Tick(s.Context(), s.listening))
		r := s.rollout()
		switch {
		case s.lastWave > 0 && (r.Wave > s.lastWave || r.State == waves.Complete):
			s.Fatalf("minute %d: a host of wave %d has %s, and the rollout is %+v", s.minute, s.lastWave, s.fate, r)
		case s.minute > giveUpAt:
			s.Fatalf("the rollout has not ended, and %d of %d hosts have changed: %+v", s.changed, len(s.hosts), r)
		case r.Failed > 0 && (s.lastWave == 0 || r.Failed > 1 || r.State != waves.Halted):
			s.Fatalf("minute %d: the failures are miscounted: %+v", s.minute, r)
		case r.Failed > 0:
			afterHalt++
		case r.State == waves.Complete && s.changed == len(s.hosts):
			s.met["complete"]++
			return
		default:
			s.operate(r)
		}
	}
}

// operate halts the rollout for a time, and resumes it a few minutes after a halt for excuses.
func (s *simulation) operate(r Rollout) {
	switch {
	case s.halt.has(s.minute):
		s.must(s.Halt(s.Context(), "operator", "", "2"))
	case r.State == waves.Halted && s.random.IntN(3) == 0:
		if strings.Contains(r.Reason, "excused") {
			s.met["halted"]++
		}
		if r.Passed == 0 && r.Unproven > 0 {
			s.granted++
		}
		s.must(s.Resume(s.Context(), "operator", "", "2"))
	}
}

// change is the moment at which a host's files change. It returns what will become of the host.
func (s *simulation) change(h *simHost) (fate string) {
	s.changed++
	r := s.rollout()
	if r.State == waves.Halted {
		s.Fatalf("minute %d: %s began after the halt: %s", s.minute, h.Host, r.Reason)
	}
	limit := s.sizes[r.Wave-1]
	if r.Passed == 0 {
		limit += s.granted
	}
	if s.changed > limit {
		s.Fatalf("minute %d: %d hosts have changed in a wave of %d", s.minute, s.changed, limit)
	}
	if s.changed != s.doomed || s.fate == "" {
		if s.hasSick && (s.changed == 1 || s.changed == 4) {
			s.met["sick"]++
			return "sick"
		}
		return ""
	}
	s.lastWave = r.Wave
	s.met[s.fate]++
	return s.fate
}

// simHost says to the server what a supervisor would.
type simHost struct {
	*host
	sim        *simulation
	lacksValue span
	// If windowOpenFor is set, the window is open for that many minutes, closed for as many, and so on.
	windowOpenFor int
	// next is what it does once it is no longer busy, which it is until that minute. nil means that it waits for version 2.
	next       func()
	busyUntil  int
	wasBlocked bool
	dead       bool
}

func (h *simHost) windowClosed() bool {
	return h.windowOpenFor > 0 && h.sim.minute < calmAt && (h.sim.minute/h.windowOpenFor)%2 == 1
}

func (h *simHost) step() {
	switch {
	case h.dead:
	case h.sim.minute < h.busyUntil:
		h.tell()
	case h.next == nil:
		h.poll()
	default:
		h.next()
	}
}

// then has the host do something after up to so many minutes.
func (h *simHost) then(minutes int, next func()) {
	h.next = next
	h.busyUntil = h.sim.minute + h.sim.random.IntN(minutes+1)
}

// granted asks for permission. Now and then the server's yes is lost.
func (h *simHost) granted(downloaded bool) bool {
	return h.ask("2", downloaded) && h.sim.random.IntN(20) > 0
}

// wait has the host run version 1, and wait for version 2.
func (h *simHost) wait() {
	h.next = nil
	why := feed.NotAdmitted
	if h.windowClosed() {
		why = feed.OutsideWindow
	}
	h.stands(fleet.Status{Version: "1", State: "good", Feed: fleet.Feed{Serial: h.sim.index.Serial, Waiting: "2", Why: string(why)}})
}

func (h *simHost) poll() {
	if h.windowClosed() {
		h.wait()
		return
	}
	h.Feed = fleet.Feed{Waiting: "2", Why: string(feed.NotAdmitted)}
	if h.granted(false) {
		h.then(simDeadline+1, h.deliver)
	}
}

func (h *simHost) deliver() {
	if h.windowClosed() || !h.granted(true) {
		h.wait()
		return
	}
	h.stands(fleet.Status{Version: "2", State: "starting", OnTrial: true})
	h.then(simDeadline+2, h.converge)
}

// converge ends a converge's downloads and prepare commands.
func (h *simHost) converge() {
	s := h.sim
	switch {
	case h.lacksValue.has(s.minute):
		h.block("blocked")
	case s.mirrorDown.has(s.minute):
		h.block("mirror down")
	case h.windowClosed():
		s.met["window closed"]++
		h.stands(fleet.Status{Version: "2", State: "blocked", OnTrial: true, Feed: fleet.Feed{Waiting: "2", Why: string(feed.OutsideWindow)}})
		h.wait()
	case !h.granted(true):
		s.met["refused"]++
		h.wait()
	default:
		if h.wasBlocked {
			s.met["recovered"]++
		}
		fate := s.change(h)
		h.stands(fleet.Status{Version: "2", State: "trial", OnTrial: true})
		h.then(2, func() { h.endTrial(fate) })
	}
}

func (h *simHost) block(reason string) {
	h.sim.met[reason]++
	h.wasBlocked = true
	h.Status = fleet.Status{Version: "2", State: "blocked", OnTrial: true, Reason: reason}
	if h.ask("2", true) {
		h.sim.Fatalf("%s keeps its place, though it is blocked", h.Host)
	}
	h.wait()
}

func (h *simHost) endTrial(fate string) {
	h.next = h.tell
	switch fate {
	case "failed":
		h.fails("2", "its check failed")
	case "sick":
		h.stands(fleet.Status{Version: "2", State: "unproven", Unhealthy: "web is down"})
	case "died":
		h.passes("2")
		h.then(simBake-1, func() { h.dead = true })
	default:
		h.passes("2")
	}
}
