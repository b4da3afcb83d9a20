package inputs

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

func lines(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// TestLargeInputIsBounded judges by processor time and peak memory, which a busy machine does not change.
func TestLargeInputIsBounded(t *testing.T) {
	repeat := strings.Repeat
	yaml := oneFile(", renderer: yaml")
	many := func(n int, fields string) string {
		return "surfaces:\n" + lines(n, "- {id: f%d, kind: render_from_state, template: t, out: /etc/%[1]d"+fields+"}\n")
	}
	value := func(text string) string { return "values: {A: {default: '" + text + "'}}\n" }
	megabyte := value(repeat("x", 1<<20))
	for name, c := range map[string]struct {
		manifest, template, says string
		long                     bool
	}{
		"a dense render":          {yaml + value(repeat("a,", 50_000)), "[" + repeat("{{A}}", 100) + "a]", "limit for YAML", false},
		"a dense manifest":        {"x-a: [" + repeat("a,", 7<<20) + "]", "", "limit for YAML", false},
		"aliases of faulty nodes": {"x-s: &s {" + lines(1000, "b%d: 1,") + "}\nsurfaces: [" + repeat("*s,", 2000) + "]", "", "limit of 200000", false},
		"many large renders":      {many(1000, "") + megabyte, repeat("{{A}}", 60), "limit of 256 MiB", false},

		"many renders past the limit":  {many(1000, "") + megabyte, repeat("{{A}}", 300), "limit of 64 MiB", true},
		"many secret renders":          {many(1000, ", secret_surface: true") + megabyte, repeat("{{A}}", 40), "limit of 256 MiB", true},
		"one large template, often":    {many(20_000, ""), repeat("x", 15<<20) + "{{NONE}}", "limit of 256 MiB", true},
		"many diffs":                   {many(250, "") + value(repeat("x", 1000)), repeat("{{A}}\n", 1000), "", true},
		"many unknown fields":          {lines(190_000, "field%d: 1\n"), "", "unknown field", true},
		"a long id with many faults":   {"surfaces: [{id: " + repeat("x", 1<<20) + ", kind: render_from_state, notify: [" + lines(50_000, "a%d,") + "]}]", "", "a49", true},
		"many empty surfaces":          {"surfaces:\n" + repeat("- a\n", 700_000), "", "limit of 100000", true},
		"the most keys":                {yaml, lines(740_000, "k%d: v\n"), "", true},
		"the most pairs in brackets":   {yaml, "[" + repeat("a: b,", 185_000) + "]", "", true},
		"the most documents":           {yaml, repeat("--- a\n", 740_000), "", true},
		"the longest text":             {yaml + megabyte, repeat("{{A}}", 31), "", true},
		"a Caddyfile that only opens":  {oneFile(", renderer: caddy") + value(repeat("{ ", 1<<16)), repeat("{{A}}", 480), "limit of 10000", true},
		"the most surfaces, in detail": {"surfaces:\n" + lines(50_000, "- id: f%d\n  kind: render_from_state\n  template: t\n  out: /etc/%[1]d\n  mode: '0644'\n  owner: '0'\n  group: '0'\n  validate: 'true'\n"), "x", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.long {
				testkit.Long(t, "HOLDFAST_LONG")
			}
			testkit.Need(t, "time")
			h := newHost(t, c.manifest, map[string]string{"t": c.template})
			for _, args := range []string{"lint .", "plan --from ."} {
				// Through time(1), because a child's peak starts at its parent's.
				cmd := h.command()
				cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", `ulimit -t 30; ulimit -v 4000000; command time -q -f %M -o "$1" "$0" ` + args, h.program, h.root + "/peak"}
				printed, err := cmd.CombinedOutput()
				var peak int
				text, _ := os.ReadFile(h.root + "/peak")
				_, _ = fmt.Sscan(string(text), &peak)
				used := cmd.ProcessState.UserTime()
				t.Logf("%s: %d MiB, %s", args, peak>>10, used.Round(time.Millisecond))
				if peak == 0 || peak > 512<<10 || used > 15*time.Second || (err == nil) != (c.says == "") || !strings.Contains(string(printed), c.says) {
					t.Errorf("%s: %v, want %q\n%.500s", args, err, c.says, printed)
				}
			}
		})
	}
}

func TestASignalEndsACommandThatIsStuck(t *testing.T) {
	for _, args := range [][]string{{"render", "--from", "."}, {"plan", "--from", "."}} {
		t.Run(args[0], func(t *testing.T) {
			t.Parallel()
			cmd := newHost(t, oneFile(""), map[string]string{"t": strings.Repeat("a line\n", 100_000)}).command(args...)
			unread, w, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer unread.Close()
			cmd.Stdout, cmd.Stderr = w, w
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			w.Close()
			if _, err := unread.Read(make([]byte, 1)); err != nil {
				t.Fatal(err)
			}
			_ = cmd.Process.Signal(syscall.SIGTERM)
			defer time.AfterFunc(testkit.Patience, func() { _ = cmd.Process.Kill() }).Stop()
			if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
				t.Errorf("it ended with %s", cmd.ProcessState)
			}
		})
	}
}
