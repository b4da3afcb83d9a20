package protocol

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

// serve restarts the launcher, as an init system does, until done holds, and then stops it.
func (h *host) serve(env []string, what string, done func() bool) {
	h.Helper()
	exited := make(chan string, 1)
	var pid int
	start := func() {
		var printed strings.Builder
		cmd := h.command(env, h.launcher())
		cmd.Stderr = &printed
		must(h, cmd.Start())
		pid = cmd.Process.Pid
		go func() { exited <- fmt.Sprint("launcher: ", cmd.Wait(), "\n") + printed.String() }()
	}
	start()
	defer func() {
		if len(exited) == 0 {
			_ = syscall.Kill(pid, syscall.SIGTERM) // it may have just gone
		}
		if h.history = append(h.history, <-exited); h.Failed() {
			h.Log(strings.Join(h.history, "\n"))
		}
	}()
	testkit.Eventually(h, what, func() bool {
		if done() {
			return true
		}
		if len(exited) > 0 {
			h.history = append(h.history, <-exited)
			start()
		}
		return false
	})
}

// serves waits until name is known-good, with its file in place and older versions retired.
func (h *host) serves(env []string, name string) {
	h.Helper()
	h.serve(env, name+" to serve", func() bool { return h.isServing(name) })
}

func (h *host) isServing(name string) bool {
	st := h.store.Read()
	selected, _ := st.Select()
	motd, _ := os.ReadFile(h.Path("/etc/motd"))
	left, _ := os.ReadDir(h.Versions())
	return selected.Name == name && st.KnownGood == name && st.LastStarted == name && st.Count == 0 &&
		string(motd) == name+"\n" && len(left) <= 2
}

// With the real supervisor the steps include a converge's, and those of its status and history.
func TestFaultAtEveryStepOfARealUpgrade(t *testing.T) {
	t.Parallel()
	ready := newHost(t)
	testkit.WriteTree(t, ready.Etc(), markers{"config.yaml": "settle: 0s\n"})
	source, _ := ready.inputs(good)
	for _, name := range []string{"P", "A"} {
		ready.ok(ready.holdfast(), "deliver", source, "--version", name)
		ready.serves(nil, name)
	}
	ready.ok(ready.holdfast(), "deliver", source, "--version", "B")
	breakEveryStep(t, ready, "A", 29)
}

func TestFaultAtEveryStepOfAnUpgradeThatTriesItsProgramFirst(t *testing.T) {
	t.Parallel()
	ready := newHost(t)
	testkit.WriteTree(t, ready.Etc(), markers{"config.yaml": "settle: 0s\n"})
	source, _ := ready.inputs(good)
	ready.ok(testkit.Released(t, "usr/bin/holdfast"), "deliver", source, "--version", "A")
	ready.serves(nil, "A")
	testkit.WriteTree(t, source, markers{"manifest.yaml": manifestText + "  - {id: home, kind: directory, out: /srv/home}\n"})
	ready.ok(testkit.Released(t, "usr/bin/holdfast"), "deliver", source, "--version", "B", "--program", ready.holdfast())
	breakEveryStep(t, ready, versions.BridgeName("B"), 97)
}

// breakEveryStep breaks the supervisor's upgrade to B, which must still end with the right way back.
// A plain run takes one fault in oneIn.
func breakEveryStep(t *testing.T, ready *host, wayBack string, oneIn int) {
	env, steps := ready.faultEnv("")
	ready.copyTo(t, t.TempDir()).serves(env, "B")
	found := len(steps())
	if found < 20 {
		t.Fatalf("found only the steps %q", steps())
	}

	var injected atomic.Int64
	t.Cleanup(func() { t.Logf("%d steps found, %d faults injected", found, injected.Load()) })
	for i, fault := range []string{"kill", "ENOSPC", "EIO"} {
		for n := 1; n <= found; n++ {
			if !testkit.InShare(i*found+n, oneIn) {
				continue
			}
			t.Run(fmt.Sprint(n, ":", fault), func(t *testing.T) {
				t.Parallel()
				h := ready.copyTo(t, t.TempDir())
				env, reached := h.faultEnv(fmt.Sprint(n, ":", fault))
				h.serve(env, "the fault", func() bool { return len(reached()) >= n || h.isServing("B") })
				if len(reached()) >= n {
					injected.Add(1)
				}
				h.serves(nil, "B")
				if h.blamesOnly(); h.store.Read().PreviousGood != wayBack {
					h.failf("%s is not the way back", wayBack)
				}
			})
		}
	}
}
