package protocol

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/base/durable"
	"holdfast/internal/testkit"
)

type markers = map[string]string

// script returns the command that runs rollback.sh in a shell, such as "busybox sh".
func (h *host) script(shell string, args ...string) []string {
	return slices.Concat(strings.Fields(shell), []string{testkit.Source("scripts/rollback.sh")}, args)
}

// brokenScript is script, with the shell killed before its nth command that changes a disk.
func (h *host) brokenScript(shell string, n int, args ...string) []string {
	const prelude = `left=$1 script=$2; shift 2
for tool in mkdir mv rm sync; do
	eval "$tool() { [ \$((left -= 1)) -gt 0 ] || kill -9 \$\$; command $tool \"\$@\"; }"
done
. "$script"`
	return slices.Concat(strings.Fields(shell), []string{"-c", prelude, "sh", fmt.Sprint(n), testkit.Source("scripts/rollback.sh")}, args)
}

func inEachShell(t *testing.T, test func(t *testing.T, shell string)) {
	t.Parallel()
	for _, shell := range []string{"dash", "busybox sh"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			testkit.Need(t, strings.Fields(shell)[0])
			test(t, shell)
		})
	}
}

// onTrial is a host's markers while B is on trial.
var onTrial = markers{"previous-good": "P\n", "known-good": "A\n", "last-started": "B\n", "start-attempts": "2\n"}

// with returns base changed by edits, in which "-" removes.
func with(base, edits markers) markers {
	all := maps.Clone(base)
	maps.Copy(all, edits)
	maps.DeleteFunc(all, func(_, text string) bool { return text == "-" })
	return all
}

// scriptHost has versions whose programs must never run.
func scriptHost(t *testing.T, state markers) *host {
	h := hostAt(t, filepath.Join(t.TempDir(), "a root"))
	const program = "#!/bin/sh\ntouch \"$HOLDFAST_ROOT/var/lib/holdfast/ran\"\n"
	for i, name := range []string{"P", "A", "B"} {
		testkit.WriteTree(t, h.Versions(name), markers{"holdfast": program, "arrival": fmt.Sprintln(i + 1)})
	}
	testkit.WriteTree(t, h.Versions("unusable"), markers{"holdfast": "not executable", "arrival": "9\n"})
	testkit.WriteTree(t, h.Path("/tools"), markers{"systemctl": program, "rc-service": program, "holdfast": program})
	h.mark(state)
	return h
}

func TestScriptCalls(t *testing.T) {
	const byHand, crashed = "an operator rolled it back with holdfast-rollback\n", "it crashed, hung or was killed on three starts in a row\n"
	left := func(why, to string) markers {
		return markers{"failed/B": why, "rollback-pinned": to + "\n", "start-attempts": "0\n"}
	}
	cases := []struct {
		args            string
		before, changes markers
		status          int
		says            string
	}{
		{"", nil, left(byHand, "A"), 0, "not restarted, since HOLDFAST_ROOT is set"},
		{"--no-restart", nil, left(byHand, "A"), 0, "pinned A"},
		{"", markers{"known-good": "B\n"}, left(byHand, "P"), 0, ""},
		{"", markers{"known-good": "gone\n"}, left(byHand, "P"), 0, ""},
		{"", markers{"known-good": "unusable\n"}, left(byHand, "P"), 0, ""},
		{"", markers{"known-good": "../versions/A\n"}, left(byHand, "P"), 0, ""},
		{"", markers{"failed/A": "why\n"}, left(byHand, "P"), 0, ""},
		{"", markers{"failed/A": "\n"}, left(byHand, "A"), 0, ""},
		{"", markers{"known-good": "\ufeff A \r\n", "last-started": "B"}, left(byHand, "A"), 0, ""},
		{"", markers{"rollback-pinned": "B\n"}, left(byHand, "A"), 0, ""},
		{"", markers{"failed/B": "the first reason\n"}, left("the first reason\n", "A"), 0, ""},
		{"", markers{"failed": "garbage"}, left(byHand, "A"), 0, ""},
		{"", markers{"failed/A": "why\n", "failed/P": "why\n"}, nil, 1, "the fault is the installation's"},
		{"", markers{"known-good": "-", "previous-good": "-"}, nil, 1, "the fault is the installation's"},
		{"", markers{"last-started": "-"}, nil, 1, "names no version"},
		{"", markers{"last-started": "../../x\n"}, nil, 1, "names no version"},
		{"--back --hold", nil, with(left(byHand, "A"), markers{"hold": "1\n"}), 0, "held the pin"},

		{"--auto B", nil, left(crashed, "A"), 0, ""},
		{"--auto B", markers{"leave-reason": "B 50% $(x) \\n `y`\n"}, left("50% $(x) \\n `y`\n", "A"), 0, ""},
		{"--auto B", markers{"leave-reason": "BB another's\n"}, left(crashed, "A"), 0, ""},
		{"--auto B", markers{"failed/A": "why\n", "failed/P": "why\n"}, left(crashed, "A"), 0, ""},
		{"--auto B", markers{"rollback-pinned": "B\n", "hold": ""}, left(crashed, "A"), 0, ""},
		{"--auto B", markers{"known-good": "B\n", "failed/P": "why\n"}, nil, 1, "the fault is the installation's"},
		{"--auto A", nil, markers{"failed/A": crashed, "rollback-pinned": "P\n"}, 0, ""},

		{"--to P", markers{"failed/P": "why\n"}, markers{"rollback-pinned": "P\n", "failed/P": "-"}, 0, "pinned P"},
		{"--to=B", markers{"failed/B": "why\n"}, markers{"rollback-pinned": "B\n", "failed/B": "-", "start-attempts": "0\n"}, 0, ""},
		{"--hold --to A", nil, markers{"rollback-pinned": "A\n", "hold": "1\n"}, 0, "--unpin"},
		{"--to A", markers{"hold": "1\n"}, markers{"rollback-pinned": "A\n"}, 0, "held the pin"},
		{"--to gone", nil, nil, 1, "there is no version gone"},
		{"--to unusable", nil, nil, 1, "usable program"},
		{"--hold", nil, markers{"rollback-pinned": "B\n", "hold": "1\n"}, 0, ""},
		{"--hold", markers{"rollback-pinned": "A\n", "failed/B": "why\n"}, markers{"hold": "1\n"}, 0, ""},
		{"--hold", markers{"failed/B": "why\n"}, nil, 1, "can be held"},
		{"--unpin", markers{"rollback-pinned": "A\n", "hold": ""}, markers{"rollback-pinned": "-", "hold": "-"}, 0, "dropped"},
		{"--unpin", nil, nil, 0, ""},

		{"--dry-run", nil, nil, 0, "would have pinned A"},
		{"--dry-run --to B --hold", markers{"failed/B": "why\n"}, nil, 0, "nothing was changed"},
		{"--dry-run --unpin", markers{"rollback-pinned": "A\n", "hold": ""}, nil, 0, "would have dropped"},
		{"--status", markers{"failed/B": "why\n"}, nil, 0, "  B (arrival 3, failed: why)\n  P (arrival 1)\n  unusable (arrival 9, no usable program)"},
		{"--status", markers{"known-good": "gone\n"}, nil, 0, "known-good       gone (not here)"},
		{"--help", nil, nil, 0, "usage:"},
		{"--to", nil, nil, 2, "needs a version"},
		{"--to ../versions/A", nil, nil, 2, "not a version name"},
		{"--auto " + strings.Repeat("x", 129), nil, nil, 2, "not a version name"},
		{"--to A --unpin", nil, nil, 2, "does not go with"},
		{"--unpin --hold", nil, nil, 2, "does not go with"},
		{"A", nil, nil, 2, "unknown argument"},
	}
	inEachShell(t, func(t *testing.T, shell string) {
		for _, c := range cases {
			before := with(onTrial, c.before)
			h := scriptHost(t, before)
			o := h.run([]string{"PATH=" + h.Path("/tools") + ":" + os.Getenv("PATH")}, h.script(shell, strings.Fields(c.args)...)...)
			want := with(before, c.changes)
			if strings.HasPrefix(want["leave-reason"], "B ") {
				delete(want, "leave-reason")
			}
			delete(want, "failed")
			got := testkit.ReadTree(t, h.State())
			if o.status != c.status || !maps.Equal(got, want) || !strings.Contains(o.stdout+o.stderr, c.says) || c.status == 0 && o.stderr != "" {
				t.Errorf("rollback.sh %s, with %q:\n%+v\nwant status %d and %q\n got %q\nwant %q", c.args, c.before, o, c.status, c.says, got, want)
			}
		}
	})
}

// The script and the programs each parse markers, and each decide where to go back to.
func TestScriptAgreesWithThePrograms(t *testing.T) {
	texts := []string{"A", "A\r\n", "\ufeffA\n", " \tA \n", "\nA\n", "A\nP\n", "A P\n", "A\x00\x00", "\x00\x00", "a\n", "A\\\n", "*\n", "-A\n", "é\n", "\xff\n", "B\n", ""}
	inEachShell(t, func(t *testing.T, shell string) {
		for _, text := range texts {
			for _, edits := range []markers{{"known-good": text}, {"failed/A": text}, {"failed/A": "why", "previous-good": text}} {
				h := scriptHost(t, with(onTrial, edits))
				st := h.store.Read()
				want, ok := st.WayBack("B")
				if !ok && st.KnownGood != "B" {
					want, _ = st.Find(st.KnownGood) // the launcher's last resort
				}
				h.run(nil, h.script(shell, "--auto", "B")...)
				if got := h.store.Read().Pin; got != want.Name {
					t.Errorf("with %q the script pins %q, and the programs expect %q", edits, got, want.Name)
				}
			}
		}
	})
}

func TestScriptAndProgramsGoToAVersionThatCanRunOnTheData(t *testing.T) {
	const tooOld = "too-old-for-data"
	unproven := markers{"unproven": "U 4\n", "previous-unproven": "T 5\n"}
	cases := []struct {
		edits markers
		want  string
	}{
		{nil, "A"},
		{markers{tooOld: "A\n"}, "P"},
		{markers{tooOld: "AA PA\n"}, "A"},
		{markers{tooOld: "\ufeffA P \r\n"}, "U"},
		{markers{tooOld: "U A P\n"}, "T"},
		{markers{tooOld: "A P\n", "failed/U": "why\n"}, "T"},
		{markers{tooOld: "A P\n", "unproven": "U 3\n"}, "T"},
		{markers{tooOld: "A P\n", "unproven": "U\n"}, "T"},
		{markers{tooOld: "A P\n", "unproven": "B 3\n"}, "T"},
		{markers{tooOld: "A P\n", "unproven": "../versions/U 4\n", "previous-unproven": "-"}, "A"},
		{markers{tooOld: "T U A P\n"}, "A"},
		{markers{"known-good": "-", "previous-good": "-"}, "U"},
		{markers{"known-good": "bare\n", "previous-good": "-"}, "U"},
	}
	inEachShell(t, func(t *testing.T, shell string) {
		for _, c := range cases {
			h := scriptHost(t, with(with(onTrial, unproven), c.edits))
			for i, name := range []string{"U", "T", "bare"} {
				testkit.WriteTree(t, h.Versions(name), markers{"holdfast": "#!/bin/sh\n", "arrival": fmt.Sprintln(i + 4)})
			}
			for _, name := range []string{"P", "A", "B", "U", "T"} {
				testkit.WriteTree(t, h.Versions(name), markers{"release/manifest.yaml": ""})
			}
			back, _ := h.store.Read().WayBack("B")
			h.run(nil, h.script(shell, "--auto", "B")...)
			if pin := h.store.Read().Pin; pin != c.want || back.Name != c.want {
				t.Errorf("with %q the script pins %q and the programs expect %q, want %q", c.edits, pin, back.Name, c.want)
			}
		}
	})
}

func TestScriptFollowsLibexec(t *testing.T) {
	inEachShell(t, func(t *testing.T, shell string) {
		h := scriptHost(t, onTrial)
		must(t, os.Rename(h.Libexec(), h.Path("/moved")))
		if h.run([]string{"HOLDFAST_LIBEXEC=/moved"}, h.script(shell)...); h.store.Read().Pin != "A" {
			h.failf("A is not pinned")
		}
	})
}

// A supervisor that passes B under the lock is seen by the script, which then goes back to A, not P.
func TestScriptWaitsForTheLock(t *testing.T) {
	inEachShell(t, func(t *testing.T, shell string) {
		testkit.Need(t, "flock")
		h := scriptHost(t, with(onTrial, markers{"known-good": "B\n"}))
		unlock, err := durable.Lock(t.Context(), h.Run("versions.lock"))
		must(t, err)
		const prelude = `sleep() { : >"$HOLDFAST_ROOT/waiting"; while [ -e "$HOLDFAST_ROOT/waiting" ]; do command sleep 0.02; done; }; script=$1; shift; . "$script"`
		cmd := h.command(nil, append(strings.Fields(shell), "-c", prelude, "sh", testkit.Source("scripts/rollback.sh"))...)
		must(t, cmd.Start())
		testkit.Eventually(t, "the script to wait", func() bool { _, err := os.Stat(h.Path("/waiting")); return err == nil })
		h.mark(markers{"previous-good": "A\n"})
		unlock()
		must(t, os.Remove(h.Path("/waiting")))
		if must(t, cmd.Wait()); h.store.Read().Pin != "A" {
			h.failf("A is not pinned")
		}
	})
}

// scriptCalls are the calls that write, each with where the host may end if it is cut short, and where if not.
var scriptCalls = []struct {
	args    string
	prepare func(*host)
	may     []string
	ends    string
	guilty  []string
}{
	{"--auto B", spent, []string{"A"}, "A", []string{"B"}},
	{"--auto B", func(h *host) { h.deliver("B", badRelease); h.ok(h.script("sh", "--to", "B")...); h.launch() }, []string{"A"}, "A", []string{"B"}},
	{"", func(*host) {}, []string{"A", "P"}, "P", []string{"A"}},
	{"--to B", rolledBack, []string{"A"}, "A", []string{"B"}},
	{"--to P --hold", func(*host) {}, []string{"A", "P"}, "P", nil},
	{"--unpin", func(h *host) { h.ok(h.script("sh", "--to", "P", "--hold")...) }, []string{"A", "P"}, "A", nil},
}

func TestScriptKilledAtEveryWrite(t *testing.T) {
	inEachShell(t, func(t *testing.T, shell string) {
		kills, base := 0, newHost(t, "P", "A")
		for i, c := range scriptCalls {
			ready := base.copyTo(t, t.TempDir())
			c.prepare(ready)
			for n, more := 1, true; more; n++ {
				if !testkit.InShare(n+i+len(shell), 5) {
					continue
				}
				h := ready.copyTo(t, t.TempDir())
				status := h.run(nil, h.brokenScript(shell, n, strings.Fields(c.args)...)...).status
				if more = status == -1; more {
					kills++
					h.endsOn(c.may...)
				} else {
					h.endsOn(c.ends)
				}
				if st := h.store.Read(); st.Hold && st.Pin == "" {
					h.failf("a hold was left without its pin")
				} else if st.Hold {
					h.ok(h.script(shell, "--unpin")...)
				}
				h.takesTheNext()
				h.blamesOnly(c.guilty...)
			}
		}
		if t.Logf("%d kills", kills); kills < len(scriptCalls) {
			t.Error("the script was hardly killed")
		}
	})
}
