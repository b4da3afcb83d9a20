package inputs

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// failing returns a manifest for each place where a command of the release can fail.
func failing(command string) map[string]string {
	return map[string]string{
		"validate": oneFile(", validate: " + command),
		"renderer": oneFile(", renderer: " + command),
		"verify":   oneFile(", notify: [a]") + "actions: {a: {verify: " + command + "}}",
		"run":      oneFile(", notify: [a]") + "actions: {a: {run: " + command + "}}",
		"check":    oneFile("") + "health: {timeout: 1ms, checks: [{id: c, command: " + command + "}]}",
	}
}

func TestACommandsWordsDoNotMoveTheBlame(t *testing.T) {
	for place, manifest := range failing("'echo Read-only file system, No space left on device, Disk quota exceeded >&2; false'") {
		t.Run(place, func(t *testing.T) { newHost(t, manifest, map[string]string{"t": "x"}).wantBlame("release", "No space") })
	}
}

func TestADiskThatHoldfastSeesFullIsTheHostsFault(t *testing.T) {
	if !testkit.InOwnMounts(t) {
		return
	}
	for _, c := range []struct{ dir, options, fill, blame, says string }{
		{"/var/log", "size=256k", "cat /dev/zero >f", "host", "/var/log is full"},
		{"/tmp", "nr_inodes=4", "touch 1 2 3 4", "host", "/tmp is full"},
		{"/var/log", "size=256k", "true", "release", "exit status 1"},
		{"/boot", "size=256k", "cat /dev/zero >f", "release", "exit status 1"},
		{"/usr", "size=256k,ro", "true", "release", "exit status 1"},
	} {
		for _, manifest := range failing("'false'") {
			h := newHost(t, manifest, map[string]string{"t": "x"})
			testkit.Shell(t, `mkdir -p "$1"; mount -t tmpfs -o "$2" none "$1"; cd "$1"; `+c.fill+` || true`, h.root+c.dir, c.options)
			h.wantBlame(c.blame, c.says)
			testkit.Shell(t, `umount "$1"`, h.root+c.dir)
		}
	}
}

func TestAKeyThatARendererMissesIsTheHostsFault(t *testing.T) {
	const script = "#!/bin/sh\nset -eu\necho \"$IP\" >\"$4\"\n"
	for template, declared := range map[string]string{"": "state_schema: {required_keys: [IP]}", "{{IP}}": "values: {IP: {probe: 'false'}}"} {
		h := newHost(t, oneFile(", renderer: ./r")+declared, map[string]string{"t": template, "r": script})
		h.wantBlame("host", "no value for IP")
		h.write("etc/holdfast/state.env", "IP=192.0.2.1\n")
		h.run(0, "", "converge", "--from", ".")
		h.want("etc/f", "192.0.2.1\n")
	}
	newHost(t, oneFile(", renderer: ./r"), map[string]string{"t": "", "r": script}).wantBlame("release", "renderer")
}

func TestTooManyValuesForACommandAreTheHostsFault(t *testing.T) {
	var state strings.Builder
	for i := range 70 { // past 6 MiB, which no limit on the stack allows
		fmt.Fprintf(&state, "CERT%d=%0100000d\n", i, 0)
	}
	for place, manifest := range failing("'true'") {
		t.Run(place, func(t *testing.T) {
			h := newHost(t, manifest, map[string]string{"t": "x"})
			h.write("etc/holdfast/state.env", state.String())
			h.wantBlame("host", "limit on a command's variables")
			h.want("etc/f", "")
		})
	}
	newHost(t, oneFile(", validate: 'true "+strings.Repeat("x", 140_000)+"'"), map[string]string{"t": "x"}).wantBlame("release", "limit of 128 KiB")
}
