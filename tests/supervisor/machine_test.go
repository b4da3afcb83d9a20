package supervisor

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// machine takes the real supervisor through random events, which do not wait for each other.
type machine struct {
	*host
	rand *rand.Rand
	sent int
	last sight
}

// sight is what an onlooker sees of the versions at one moment.
type sight struct {
	here, failed   []string
	good, previous string
}

// breakable is a release that is unhealthy once "late-TAG" exists. Each check that passes notes the tag.
func breakable(word string) map[string]string {
	return site("hello", word, `/down"'`, `/down" && read -r tag _ <"$HOLDFAST_ROOT/srv/page" && ! test -e "$HOLDFAST_ROOT/late-$tag" && echo $tag >>"$HOLDFAST_ROOT/healthy"'`)
}

func TestStateMachine(t *testing.T) {
	seeds := 3
	if os.Getenv("HOLDFAST_LONG") != "" {
		seeds = 40
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := machine{host: newHost(t), rand: rand.New(rand.NewPCG(uint64(seed), 1))}
			m.write(config, "settle: 100ms\n")
			m.deliver("A", breakable("hello"), "--program", m.program)
			m.boot()
			m.runs("A")
			for range 40 {
				m.event()
				m.holdsInvariants()
				// This only spreads the events over the moments of a trial.
				time.Sleep(time.Duration(m.rand.IntN(300)) * time.Millisecond)
				m.holdsInvariants()
			}
			m.remove("down")
			m.deliver("last", breakable("hello"))
			m.runs("last")
			m.holdsInvariants()
		})
	}
}

func (m *machine) event() {
	serving, _, _ := strings.Cut(m.read(page), " ")
	switch n := m.rand.IntN(20); {
	case n < 8:
		m.sent++
		m.deliver(fmt.Sprint("v", 999-m.sent), breakable([]string{"hello", "hello", "hello", "sick", "invalid"}[m.rand.IntN(5)]))
	case n < 10:
		m.write("late-"+serving, "")
	case n < 11:
		m.write("down", "")
	case n < 13:
		m.remove("down")
	case n < 16:
		before := m.look()
		out, _ := m.script("--no-restart")
		if _, to, pinned := strings.Cut(strings.Split(out+"\n", "\n")[1], "pinned "); pinned {
			m.mayGoBackTo(to, before)
		}
	default:
		testkit.Eventually(m.t, "the trial to end", func() bool {
			l := m.live()
			return l.PID != 0 && l.State != "starting" && l.State != "trial"
		})
	}
}

// mayGoBackTo judges the target of a rollback. It must have passed a trial, or be unproven when no good version is left.
func (m *machine) mayGoBackTo(to string, before sight) {
	m.t.Helper()
	if slices.Contains(before.failed, to) {
		m.t.Fatalf("a rollback went to %s, which has failed", to)
	}
	if slices.Contains(m.passes(), to) {
		return
	}
	if !strings.Contains(m.read("log"), "version "+to+" runs, but is unproven") {
		m.t.Fatalf("a rollback went to %s, whose trial has never ended", to)
	}
	after := m.look()
	for _, good := range []string{before.good, before.previous} {
		if slices.Contains(after.here, good) && !slices.Contains(after.failed, good) {
			m.t.Fatalf("a rollback went to %s, which is unproven, although %s is good", to, good)
		}
	}
}

func (m *machine) look() sight {
	return sight{
		here:     m.names(versions),
		failed:   m.names(state + "failed"),
		good:     m.read(state + "known-good"),
		previous: m.read(state + "previous-good"),
	}
}

var passedLine = regexp.MustCompile(`version (\S+) passed its trial`)

// passes lists the versions that have passed a trial, the latest first. The one that is doing so now may be missing.
func (m *machine) passes() (names []string) {
	for _, match := range slices.Backward(passedLine.FindAllStringSubmatch(m.read("log"), -1)) {
		if !slices.Contains(names, match[1]) {
			names = append(names, match[1])
		}
	}
	return names
}

func (m *machine) holdsInvariants() {
	m.t.Helper()
	now, passes := m.look(), m.passes()
	for _, name := range passes {
		if !slices.Contains(strings.Fields(m.read("healthy")), name) {
			m.t.Fatalf("%s passed, and its health check never did", name)
		}
	}
	if now.previous != m.last.previous && slices.Contains(m.last.failed, now.previous) {
		m.t.Fatalf("%s had failed, and became previous-good", now.previous)
	}
	// The way back is the last two versions that passed and have not failed.
	needed := func(name string, failed []string) bool {
		sound := slices.DeleteFunc(slices.Clone(passes), func(v string) bool { return slices.Contains(failed, v) })
		return slices.Contains(sound[:min(2, len(sound))], name)
	}
	for _, name := range m.last.here {
		if !slices.Contains(now.here, name) && needed(name, m.last.failed) && needed(name, now.failed) {
			m.t.Fatalf("%s was seen healthy, and was retired; these passed, the latest first: %q", name, passes)
		}
	}
	m.last = now
}
