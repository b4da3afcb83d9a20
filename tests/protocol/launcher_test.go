package protocol

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

func (h *host) launches(want ...string) {
	h.Helper()
	for _, outcome := range want {
		if got := h.launch(); got != outcome {
			h.failf("a launch gave %q, want %q", got, outcome)
		}
	}
}

// eachFrom runs each case on its own copy of a host on which P and then A have passed.
func eachFrom(t *testing.T, cases map[string]func(h *host)) {
	t.Parallel()
	base := newHost(t, "P", "A")
	for name, test := range cases {
		t.Run(name, func(t *testing.T) { test(base.copyTo(t, t.TempDir())) })
	}
}

func TestLauncherLeavesWhatDoesNotWork(t *testing.T) {
	left := func(because string, program func(elf string) string) func(*host) {
		return func(h *host) {
			elf, err := os.ReadFile(h.launcher())
			must(h, err)
			h.copyIn("B", program(string(elf)))
			h.endsOn("A")
			h.hasFailed("B", because)
			h.takesTheNext()
			h.blamesOnly("B")
		}
	}
	text := func(program string) func(string) string { return func(string) string { return program } }
	eachFrom(t, map[string]func(*host){
		"exits 0":        left("three starts", text("#!/bin/sh\nexit 0\n")),
		"no interpreter": left("cannot be executed", text("#!/nowhere\n")),
		"garbage":        left("exec format error", text("garbage")),
		"cut short":      left("", func(elf string) string { return elf[:8<<10] }),
		"another CPU":    left("exec format error", func(elf string) string { return elf[:18] + "\xfe\x7f" + elf[20:] }),
		"three starts, no more": func(h *host) {
			h.deliver("B", crash)
			h.launches("B crashed", "B crashed", "B crashed", "A works", "A works")
		},
		"a bad release is tried once": func(h *host) {
			h.deliver("B", badRelease)
			h.launches("B failed", "A works")
			h.hasFailed("B", "its validator failed")
		},
		"a pinned version is left like any other": func(h *host) {
			h.deliver("B", crash)
			h.ok(h.script("sh", "--to", "B", "--hold")...)
			h.launches("B crashed", "B crashed", "B crashed", "A works")
		},
		"known-good gives way to previous-good": func(h *host) {
			h.writeProgram(h.Versions("A", "holdfast"), h.program(crash))
			h.launches("A crashed", "A crashed", "A crashed", "P works")
		},
		"empty or not executable is no version": func(h *host) {
			h.copyIn("empty", "")
			h.deliver("B", good)
			must(h, os.Chmod(h.Versions("B", "holdfast"), 0o644))
			h.launches("A works")
			h.blamesOnly()
		},
	})
}

func TestLauncherOutlivesItsScript(t *testing.T) {
	cases := map[string]func(*host){}
	for name, script := range map[string]string{"empty": "", "failing": "exit 1", "garbage": "\x7f\x00(((\n", "killed": "kill -9 $$"} {
		cases[name] = func(h *host) {
			spent(h)
			h.ok(h.script("sh", "--hold")...)
			testkit.WriteTree(h, h.Libexec(), markers{"rollback.sh": script})
			// Were B still selected, A would stand aside for it without end.
			h.launches("A works", "A works")
			h.hasFailed("B", "three starts")
		}
	}
	eachFrom(t, cases)
}

func TestDeliveryDuringAFailure(t *testing.T) {
	eachFrom(t, map[string]func(*host){
		"on trial": func(h *host) {
			h.deliver("B", crash)
			h.launches("B crashed", "B crashed")
			h.deliver("C", crash)
			h.launches("C crashed", "C crashed", "C crashed", "A works")
			h.blamesOnly("C")
		},
		"after the failure": func(h *host) {
			h.deliver("B", badRelease)
			h.launches("B failed")
			h.deliver("C", good)
			h.launches("C works")
			h.hasFailed("B", "its validator failed")
			if st := h.store.Read(); st.PreviousGood != "A" || len(st.Versions) != 2 {
				h.failf("A and C should be all that is left")
			}
		},
		"while the script runs": func(h *host) {
			spent(h)
			// The delivery gets as far as it can before the real script goes on.
			testkit.WriteTree(h, h.Libexec(), markers{"rollback.sh": `: >"$HOLDFAST_ROOT/leaving"
until [ -e "$HOLDFAST_ROOT/go-on" ]; do sleep 0.01; done
. '` + testkit.Source("scripts/rollback.sh") + "'"})
			args := h.delivery("C", good)
			launcher, delivery := h.command(nil, h.launcher()), h.command(nil, args...)
			must(h, launcher.Start())
			exists := func(path string) bool { _, err := os.Stat(path); return err == nil }
			testkit.Eventually(h, "the script", func() bool { return exists(h.Path("/leaving")) })
			must(h, delivery.Start())
			testkit.Eventually(h, "the delivery to reach the lock, or pass it", func() bool {
				return testkit.HasOpen(delivery, h.Run("versions.lock")) || exists(h.Versions("C"))
			})
			testkit.WriteTree(h, h.Root, markers{"go-on": ""})
			must(h, delivery.Wait())
			_ = launcher.Wait() // A may have been overtaken
			h.launches("C works")
			h.blamesOnly("B")
		},
	})
}

func TestProgramBeingCopiedIsSkippedWithoutBlame(t *testing.T) {
	halfWrite := func(h *host) (finish func()) {
		// The writer is another process, for the reason that writeProgram gives.
		text, path := h.program(good), h.Versions("B", "holdfast")
		writer := h.command(nil, "sh", "-c", `mkdir -p "${1%/*}" && exec >"$1" && chmod 755 "$1" && exec cat`, "sh", path)
		rest, err := writer.StdinPipe()
		must(h, err)
		must(h, writer.Start())
		_, err = io.WriteString(rest, text[:5])
		must(h, err)
		testkit.Eventually(h, "the first bytes", func() bool { got, _ := os.ReadFile(path); return string(got) == text[:5] })
		return func() {
			_, err = io.WriteString(rest, text[5:])
			must(h, errors.Join(err, rest.Close(), writer.Wait()))
		}
	}
	eachFrom(t, map[string]func(*host){
		"copied in": func(h *host) {
			finish := halfWrite(h)
			h.launches("A works", "A works", "A works", "A works")
			finish()
			h.endsOn("B")
			h.blamesOnly()
		},
		"copied over a delivered one": func(h *host) {
			h.deliver("B", crash)
			finish := halfWrite(h)
			h.launches("A stands-aside", "A stands-aside", "A stands-aside", "A stands-aside")
			finish()
			h.endsOn("B")
			h.blamesOnly()
		},
	})
}

func TestGarbageInAnyMarkerStartsSomethingSound(t *testing.T) {
	garbage := []func(path string) error{
		func(path string) error { return os.WriteFile(path, []byte("\xff\x00 ../.. \n\n"), 0o644) },
		func(path string) error { return os.WriteFile(path, []byte("gone\n"), 0o644) },
		func(path string) error { return os.WriteFile(path, []byte(strings.Repeat("9", 1<<16)), 0o644) },
		func(path string) error { return os.MkdirAll(path+"/directory", 0o755) },
		func(path string) error { return syscall.Mkfifo(path, 0o644) },
		func(path string) error { return os.Symlink(path, path) },
	}
	cases := map[string]func(*host){}
	for i, marker := range strings.Fields("start-attempts last-started known-good previous-good rollback-pinned paused-until leave-reason reserve failed failed/B") {
		for j, spoil := range garbage {
			if !testkit.InShare(i+j, 4) {
				continue
			}
			cases[fmt.Sprint(marker, " ", j)] = func(h *host) {
				h.deliver("B", badRelease)
				must(h, errors.Join(os.MkdirAll(h.State("failed"), 0o755), os.RemoveAll(h.State(marker)), spoil(h.State(marker))))
				h.endsOn("A", "P")
				h.upgrade("C")
				h.blamesOnly("B")
			}
		}
	}
	eachFrom(t, cases)
}

func TestWithNothingToGoBackToTheLauncherPausesAndTriesAgain(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.deliver("B", crash)
	h.launches("B crashed", "B crashed", "B crashed")
	if o := h.run(nil, h.launcher()); o.stdout != "B crashed" || !strings.Contains(o.stderr, "nothing to go back to, so B starts again in") {
		h.failf("the launcher did not say so, or did not start B")
	}
	h.blamesOnly()
	if o := h.run(nil, append(h.delivery("B", crash), "--wait")...); o.status != 1 || !strings.Contains(o.stderr, "nothing to go back to") {
		h.failf("--wait did not report it")
	}
	h.upgrade("C")
}

func TestWithNoVersionThePackagedProgramStarts(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	if o := h.run(nil, h.launcher()); o.status != 1 || !strings.Contains(o.stderr, "reinstall the package") {
		h.failf("the launcher gave no next step")
	}
	h.writeProgram(h.Program(), "#!/bin/sh\necho packaged \"$@\"\n")
	h.launches("packaged run")
}

func TestLauncherStartsWithoutItsLock(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.copyIn("A", "#!/bin/sh\necho started\n")
	testkit.WriteTree(t, h.Root, markers{"run": "not a directory"})
	h.launches("started")
}

// BenchmarkLauncher reports as own-ms what the launcher adds to the start of a
// new version, with both of its synced writes.
func BenchmarkLauncher(b *testing.B) {
	h := newHost(b)
	launcher := testkit.Build(b, "holdfast/launcher")
	h.copyIn("A", "#!/bin/sh\n")
	h.ok(launcher)
	median := func(times []time.Duration) float64 { slices.Sort(times); return times[len(times)/2].Seconds() * 1000 }
	timed := func(program string) time.Duration {
		cmd, start := h.command(nil, program), time.Now()
		must(b, cmd.Run())
		return time.Since(start)
	}
	var launched, direct []time.Duration
	for b.Loop() {
		must(b, os.Remove(h.State("last-started")))
		launched, direct = append(launched, timed(launcher)), append(direct, timed(h.Versions("A", versions.ProgramName)))
	}
	own := median(launched) - median(direct)
	if b.ReportMetric(own, "own-ms"); own > 10 {
		b.Errorf("the launcher takes %.1f ms, and its target is 10", own)
	}
}
