package supervisor

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// A damaged program takes the host back to a release that cannot run on the migrated data.
// Each way to bring a sound program must then keep the newer release, and so the data.
func TestRepairingAProgramKeepsMigratedData(t *testing.T) {
	for name, repair := range map[string]func(*host){
		"by reinstalling the package": func(h *host) {
			h.check(os.MkdirAll(h.path("usr/bin"), 0o755))
			h.check(os.Symlink(h.program, h.path("usr/bin/holdfast")))
			h.must("deliver", "--packaged", "1", "--wait")
		},
		"by delivering a program": func(h *host) { h.must("deliver", "--program", h.program, "--version", "C", "--wait") },
		"as status says": func(h *host) {
			_, command, _ := strings.Cut(regexp.MustCompile(`may be damaged.*`).FindString(h.must("status")), ": holdfast ")
			out, status := h.exec("sh", "-c", `"$0" `+command+" --wait", h.program)
			if h.says(out, "B+repaired has passed"); status != 0 {
				h.t.Errorf("exit status %d", status)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t).withDataA()
			h.deliver("B", withData(2, ""), "--wait")
			h.addRow("b")
			h.replace("usr/lib/holdfast/versions/B/holdfast", "#!/bin/sh\nexit 1\n")
			h.signal(syscall.SIGTERM)
			h.awaitAWaiting()
			repair(h)
			h.want(page, "B hello")
			h.wantRows("0>1 a 1>2 b")
		})
	}
}

func TestTheScriptGivesEachChoiceALine(t *testing.T) {
	h := newHost(t).withDataA()
	h.deliver("B", withData(2, ""), "--wait")
	out, _ := h.script()
	h.says(out, "\n  to keep the data, go on with a release that has schema 2 or higher\n  or set the data aside")

	// A sound program that an operator rolled back from is no reason to return to its release.
	h.run("deliver", "--program", h.program, "--version", "C")
	h.says(h.read("usr/lib/holdfast/versions/C/release/manifest.yaml"), "schema: 1")
}
