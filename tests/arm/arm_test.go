//go:build integration

// Package arm holds the tests that make sense only for the Arm programs. `make test-arm`
// runs them, and other packages' tests, under the script emulate.
package arm

import (
	"debug/elf"
	"os"
	"os/exec"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func TestTheProgramsUnderTestAreForArm(t *testing.T) {
	arch := testkit.Arch()
	machine := map[string]elf.Machine{"arm": elf.EM_ARM, "arm64": elf.EM_AARCH64}[arch]
	for _, path := range []string{testkit.Build(t, "holdfast/supervisor"), testkit.Build(t, "holdfast/launcher", "faults")} {
		program, err := elf.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		if program.Close(); program.Machine != machine {
			t.Errorf("%s is for %s; run this by: make test-arm", path, program.Machine)
		}
	}
	if got := newShell(t)(`holdfast version --json`); !strings.Contains(got, `"arch": "`+arch+`"`) {
		t.Errorf("the program says: %s", got)
	}
}

// newShell returns a function that runs a script in a new directory, with a host under ./root. In it,
// holdfast is the program under test, and native is this machine's, which is many times faster.
func newShell(t *testing.T) func(script string) string {
	dir := t.TempDir()
	env := append(os.Environ(), "HOLDFAST_ROOT="+dir+"/root", "HOLDFAST_NO_HANDOFF=1",
		"PROGRAM="+testkit.Build(t, "holdfast/supervisor"), "NATIVE="+testkit.BuildNative(t, "holdfast/supervisor"))
	return func(script string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", `holdfast() { "$PROGRAM" "$@"; }; native() { "$NATIVE" "$@"; }; `+script)
		cmd.Dir, cmd.Env = dir, env
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		return string(out)
	}
}
