package inputs

import (
	"os"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

// A converge does not catch signals from its start, so this one comes with its very first command.
func TestAnEarlySignalDoesNotKillAConverge(t *testing.T) {
	h := newHost(t, oneFile(`, prepare: 'echo >"$HOLDFAST_ROOT/begun"; exec sleep 1000'`), map[string]string{"t": "text"})
	testkit.Check(t, syscall.Mkfifo(h.root+"/begun", 0o600))
	cmd := h.command("converge", "--from", ".")
	testkit.Check(t, cmd.Start())
	_, err := os.ReadFile(h.root + "/begun")
	testkit.Check(t, err)
	testkit.Check(t, cmd.Process.Signal(syscall.SIGTERM))
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("it ended with %s", cmd.ProcessState)
	}
}
