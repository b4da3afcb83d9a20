package testkit

import (
	"os/exec"
	"testing"
)

// startServer starts a program, and kills it when the test ends.
func startServer(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	cmd.SysProcAttr = endsWithTests()
	Check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}
