package proc

import (
	"context"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// stalled takes its first bytes only long after the command has exited.
type stalled struct{ text []byte }

func (s *stalled) Write(p []byte) (int, error) {
	if s.text == nil {
		time.Sleep(3 * lingerTime)
	}
	s.text = append(s.text, p...)
	return len(p), nil
}

func TestASlowReaderGetsAllTheOutput(t *testing.T) {
	for _, status := range []int{0, 3} {
		var out stalled
		err := Command{Args: Shell(`head -c 60000 /dev/zero; exit "$1"`, strconv.Itoa(status)), Stdout: &out}.Run(t.Context())
		if len(out.text) != 60000 || max(ExitCode(err), 0) != status || status == 0 && err != nil {
			t.Errorf("exit %d: got %d bytes and %v", status, len(out.text), err)
		}
	}
}

func TestADaemonThatKeepsTheOutputOpen(t *testing.T) {
	// daemon is a script that leaves one behind, and goes on with rest.
	daemon := func(redirect, rest string) []string {
		path := t.TempDir() + "/pid"
		t.Cleanup(func() {
			text, _ := os.ReadFile(path)
			if pid, _ := strconv.Atoi(strings.TrimSpace(string(text))); pid > 0 {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		})
		return Shell(`sleep 600 `+redirect+` & echo $! >"$1"; `+rest, path)
	}
	if err := (Command{Args: daemon("", "echo why; exit 1")}).Run(t.Context()); err == nil || err.Error() != "exit status 1: why" {
		t.Errorf("a failure gives %v", err)
	}
	if out, err := (Command{Args: daemon(">/dev/null", "echo value")}).Output(t.Context()); string(out) != "value\n" || err != nil {
		t.Errorf("got %q and %v", out, err)
	}
	// More of the standard output might come, so what is there is no result.
	ctx, cancel := context.WithTimeout(t.Context(), 2*lingerTime)
	defer cancel()
	if _, err := (Command{Args: daemon("", "echo half")}).Output(ctx); err == nil {
		t.Error("an output that never ended was taken")
	}
}
