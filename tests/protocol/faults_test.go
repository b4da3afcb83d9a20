package protocol

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

// scenario is one command to break at each of its steps. It starts from a host
// on which P and then A have passed.
type scenario struct {
	name    string
	prepare func(h *host)
	command func(h *host) []string
	// again says that nothing restarts the command, so a person runs it again.
	again bool
	// meanwhile is what may run between a broken command and its second run.
	meanwhile []string
	ends      string
	guilty    []string
	// marks says that a kill must not lose the failure of the guilty.
	marks bool
}

func launcherOf(h *host) []string { return []string{h.launcher()} }

// rolledBack leaves A pinned, and B failed.
func rolledBack(h *host) {
	h.deliver("B", badRelease)
	h.endsOn("A")
}

// spent leaves B selected, with its starts used up.
func spent(h *host) {
	h.deliver("B", crash)
	for range versions.StartLimit {
		h.launch()
	}
}

var scenarios = []scenario{
	{name: "delivery", prepare: rolledBack, command: func(h *host) []string { return h.delivery("C", good) },
		again: true, meanwhile: []string{"A", "C"}, ends: "C", guilty: []string{"B"}},
	{name: "delivery of a program", prepare: rolledBack,
		command: func(h *host) []string { return slices.Delete(h.delivery("C", good), 2, 3) },
		again:   true, meanwhile: []string{"A", "C"}, ends: "C", guilty: []string{"B"}},
	{name: "delivery of a bundle", prepare: rolledBack,
		command: func(h *host) []string {
			source, _ := h.inputs(good)
			return []string{h.holdfast(), "deliver", h.bundle("C", source)}
		},
		again: true, meanwhile: []string{"A", "C"}, ends: "C", guilty: []string{"B"}},
	{name: "launch, pass and retire", prepare: func(h *host) { rolledBack(h); h.deliver("C", good) },
		command: launcherOf, ends: "C", guilty: []string{"B"}},
	{name: "trial that fails", prepare: func(h *host) { h.deliver("B", badRelease) },
		command: launcherOf, ends: "A", guilty: []string{"B"}, marks: true},
	{name: "rollback", prepare: spent, command: launcherOf, ends: "A", guilty: []string{"B"}, marks: true},
	{name: "rollback without the script", prepare: func(h *host) { spent(h); must(h, os.Remove(h.Libexec("rollback.sh"))) },
		command: launcherOf, ends: "A", guilty: []string{"B"}, marks: true},
	{name: "failure overtaken by a delivery", prepare: func(h *host) { spent(h); h.deliver("C", good) },
		command: launcherOf, ends: "C", guilty: []string{"B"}, marks: true},
	{name: "version copied in", prepare: func(h *host) { rolledBack(h); h.copyIn("copied", h.program(good)) },
		command: launcherOf, ends: "copied", guilty: []string{"B"}},
	{name: "retry", prepare: func(h *host) { h.deliver("B", good); h.launch(); h.ok(h.script("sh")...); h.endsOn("A") },
		command: func(h *host) []string { return []string{h.holdfast(), "retry", "B"} },
		again:   true, meanwhile: []string{"A", "B"}, ends: "B", guilty: []string{"B"}},
	{name: "revocation", prepare: rolledBack, command: func(h *host) []string { return []string{h.actor(), "revoke", "A"} },
		again: true, meanwhile: []string{"A", "P"}, ends: "P", guilty: []string{"A", "B"}},
}

// faultEnv asks for one fault, and returns a function that lists the steps that were reached.
func (h *host) faultEnv(fault string) (env []string, steps func() []string) {
	log := filepath.Join(h.TempDir(), "steps")
	return []string{"HOLDFAST_FAULT_LOG=" + log, "HOLDFAST_FAULT=" + fault}, func() []string {
		data, _ := os.ReadFile(log)
		return slices.Collect(strings.Lines(string(data)))
	}
}

// stage prepares the scenario, and finds its steps by running it on a copy.
func (s scenario) stage(t *testing.T) (ready *host, command, steps []string) {
	ready = newHost(t, "P", "A")
	s.prepare(ready)
	command = s.command(ready)
	env, reached := ready.faultEnv("")
	ready.copyTo(t, t.TempDir()).run(env, command...)
	if steps = reached(); len(steps) < 4 {
		t.Fatalf("found only the steps %q", steps)
	}
	return ready, command, steps
}

// recovers holds a host on which the command was broken to the promises: a
// whole version starts, no good one is blamed, and the next one is taken.
func (s scenario) recovers(h *host, command []string, killed bool) {
	h.Helper()
	h.isWhole()
	if s.again {
		h.endsOn(s.meanwhile...)
		h.ok(command...)
	}
	h.endsOn(s.ends)
	if s.marks && killed {
		h.hasFailed(s.guilty[0], "")
	}
	h.takesTheNext()
	h.blamesOnly(s.guilty...)
}

func TestFaultAtEveryStep(t *testing.T) {
	t.Parallel()
	var found, injected atomic.Int64
	t.Cleanup(func() { t.Logf("%d steps found, %d faults injected", found.Load(), injected.Load()) })
	for offset, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			ready, command, steps := s.stage(t)
			found.Add(int64(len(steps)))
			// The last form is a disk that stays full.
			for i, form := range []string{"%d:kill", "%d:ENOSPC", "%d:EIO", "%d+:ENOSPC"} {
				for n := 1; n <= len(steps); n++ {
					if !testkit.InShare(offset+i*len(steps)+n, 17) {
						continue
					}
					fault := fmt.Sprintf(form, n)
					t.Run(fault, func(t *testing.T) {
						h := ready.copyTo(t, t.TempDir())
						env, reached := h.faultEnv(fault)
						o := h.run(env, command...)
						if len(reached()) < n || i == 0 && o.status != -1 {
							h.failf("step %d, %s, was not broken", n, steps[n-1])
						}
						injected.Add(1)
						if selected, _ := h.store.Read().Select(); s.again && o.status == 0 && selected.Name != s.ends {
							h.failf("the command reported success, but %s is selected", selected.Name)
						}
						s.recovers(h, command, i == 0)
					})
				}
			}
		})
	}
}

// The version being mended is the host's only one, so it must never be away.
func TestFaultAtEveryStepOfAMend(t *testing.T) {
	t.Parallel()
	ready := newHost(t)
	ready.writeProgram(ready.Program(), ready.program(good))
	command := []string{ready.holdfast(), "deliver", "--packaged", "1.0"}
	ready.ok(command...)
	name := ready.settle()
	ready.writeProgram(ready.Versions(name, "holdfast"), ready.program(crash))
	injected := 0
	for _, fault := range []string{"kill", "ENOSPC", "EIO"} {
		for n, more := 1, true; more; n++ {
			if !testkit.InShare(n+len(fault), 7) {
				continue
			}
			h := ready.copyTo(t, t.TempDir())
			env, reached := h.faultEnv(fmt.Sprintf("%d:%s", n, fault))
			h.run(env, command...)
			if more = len(reached()) >= n; more {
				injected++
			}
			if _, ok := h.store.Read().Find(name); !ok {
				h.failf("%s is gone", name)
			}
			h.ok(command...)
			h.endsOn(name)
			if got := testkit.ReadTree(t, h.Versions(name))["holdfast"]; got != h.program(good) {
				h.failf("the program is %q", got)
			}
		}
	}
	t.Logf("%d faults injected", injected)
}
