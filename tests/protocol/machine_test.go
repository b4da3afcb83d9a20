package protocol

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/internal/versions"
)

// machine takes a host through random events, and knows only what an onlooker would.
type machine struct {
	*host
	rand *rand.Rand
	// kinds has every version that was ever sent.
	kinds map[string]string
	// excused are good versions that an operator left, or that were killed three times in a trial.
	excused map[string]bool
	// broken counts the launches since the last undisturbed one.
	broken int
	faults *atomic.Int64
}

func TestStateMachine(t *testing.T) {
	t.Parallel()
	seeds, events := 4, 40
	if long {
		seeds, events = 100, 60
	}
	var faults atomic.Int64
	t.Cleanup(func() { t.Logf("%d runs of %d events, %d faults injected", seeds, events, faults.Load()) })
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := machine{newHost(t, "A"), rand.New(rand.NewPCG(uint64(seed), 1)), map[string]string{"A": good}, map[string]bool{}, 0, &faults}
			for range events {
				m.event()
				m.isWhole()
				m.blamesNoGoodVersion()
			}
			m.settle()
			m.takesTheNext()
		})
	}
}

func (m *machine) event() {
	st := m.store.Read()
	some := st.Versions[m.rand.IntN(len(st.Versions))].Name
	switch n := m.rand.IntN(20); {
	case n < 5:
		name := m.newName("v")
		if m.disturbed(m.delivery(name, m.kinds[name])...).status == 0 {
			m.isTakenIfGood(name)
		}
	case n < 6:
		name := m.newName("copied")
		m.copyIn(name, m.program(m.kinds[name]))
		// Two copies that nothing has seen yet are ordered by a clock, which is too coarse here.
		m.ok(m.holdfast(), "retry", name)
		m.isTakenIfGood(name)
	case n < 14:
		m.launchOnce()
	case n < 16:
		if name := m.settle(); m.kinds[name] != good {
			m.failf("%s is not good", name)
		}
		m.broken = 0
	case n < 17:
		m.excused[st.LastStarted] = true
		m.byHand()
	case n < 18:
		m.byHand("--to", some)
	case n < 19:
		m.byHand("--unpin")
	default:
		m.disturbed(m.holdfast(), "retry", some)
	}
}

func (m *machine) newName(prefix string) string {
	// Names that fall as time goes on catch any ordering by name.
	name := fmt.Sprint(prefix, 999-len(m.kinds))
	m.kinds[name] = []string{good, good, crash, badRelease}[m.rand.IntN(4)]
	return name
}

// isTakenIfGood checks, some of the time, that a good version ends up running. Otherwise later events overtake it.
func (m *machine) isTakenIfGood(name string) {
	if m.kinds[name] == good && m.rand.IntN(2) == 0 {
		m.endsOn(name)
		m.broken = 0
	}
}

// disturbed runs a command, half of the time with a kill, an error or a full disk at some step.
func (m *machine) disturbed(args ...string) outcome {
	if m.rand.IntN(2) == 0 {
		return m.run(nil, args...)
	}
	n := 1 + m.rand.IntN(1+m.rand.IntN(32))
	env, reached := m.faultEnv(fmt.Sprint(n, []string{":kill", ":kill", ":EIO", "+:ENOSPC"}[m.rand.IntN(4)]))
	o := m.run(env, args...)
	if len(reached()) >= n {
		m.faults.Add(1)
	}
	return o
}

func (m *machine) launchOnce() {
	if o := m.disturbed(m.launcher()); strings.HasSuffix(o.stdout, " works") {
		m.broken = 0
	} else if m.broken++; m.broken >= versions.StartLimit {
		if st := m.store.Read(); st.Count >= versions.StartLimit {
			m.excused[st.LastStarted] = true
		}
	}
}

func (m *machine) byHand(args ...string) {
	if m.run(nil, m.brokenScript("sh", 1+m.rand.IntN(24), args...)...).status == -1 {
		m.faults.Add(1)
	}
}

func (m *machine) blamesNoGoodVersion() {
	st := m.store.Read()
	for name := range st.Failed {
		if m.kinds[name] == good && !m.excused[name] {
			m.failf("%s is good, and was blamed", name)
		}
	}
	if _, here := st.Find(st.KnownGood); !here || m.kinds[st.KnownGood] != good {
		m.failf("the way back is lost")
	}
}
