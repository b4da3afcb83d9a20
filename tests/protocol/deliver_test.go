package protocol

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func TestBundleByURL(t *testing.T) {
	t.Parallel()
	h := newHost(t, "A")
	source, _ := h.inputs(good)
	path := h.bundle("B", source)
	server := httptest.NewServer(http.FileServer(http.Dir(filepath.Dir(path))))
	defer server.Close()
	signed, err := os.ReadFile(path)
	must(t, err)

	must(t, os.WriteFile(path, append(signed, 0), 0o644))
	o := h.run(nil, h.holdfast(), "deliver", server.URL+"/B.tar.gz")
	if left, _ := os.ReadDir(h.Versions()); o.status != 1 || !strings.Contains(o.stderr, server.URL) || len(left) != 1 {
		h.failf("a changed bundle was not refused by its URL")
	}
	must(t, os.WriteFile(path, signed, 0o644))
	h.ok(h.holdfast(), "deliver", server.URL+"/B.tar.gz")
	h.endsOn("B")
}

func TestDeliveriesAtOnceLoseNoUpdate(t *testing.T) {
	t.Parallel()
	h := newHost(t, "A")
	source, program := h.inputs(crash)
	var all []*exec.Cmd
	for i := range 3 {
		all = append(all,
			h.command(nil, h.holdfast(), "deliver", source, "--version", fmt.Sprint("release", i)),
			h.command(nil, h.holdfast(), "deliver", "--program", program, "--version", fmt.Sprint("program", i)))
	}
	for _, cmd := range all {
		must(t, cmd.Start())
	}
	for _, cmd := range all {
		must(t, cmd.Wait())
	}
	h.isWhole()
	newest, _ := h.store.Read().Select()
	files := testkit.ReadTree(t, newest.Dir)
	if newest.Arrival != 7 || files["holdfast"] != h.program(crash) || !strings.Contains(files["release/manifest.yaml"], `"release`) {
		h.failf("the newest version holds %q", files)
	}
}

func TestWaitEndsWithoutASupervisor(t *testing.T) {
	t.Parallel()
	h := newHost(t, "A")
	if o := h.run(nil, append(h.delivery("B", good), "--wait")...); o.status != 1 || !strings.Contains(o.stderr, "no supervisor is running") {
		h.failf("--wait did not say so")
	}
}

func TestWaitShowsProgressOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "script")
	h := newHost(t)
	testkit.WriteTree(t, h.Etc(), markers{"config.yaml": "settle: 2s\n"})
	source, _ := h.inputs(good)
	h.ok(h.holdfast(), "deliver", source, "--version", "A")
	wait := []string{h.holdfast(), "deliver", source, "--version", "A", "--wait"}
	var terminal, pipe outcome
	h.serve(nil, "both waits", func() bool {
		terminal = h.run([]string{"TERM=xterm"}, "script", "-qec", "'"+strings.Join(wait, "' '")+"'", os.DevNull)
		pipe = h.run([]string{"TERM=xterm"}, wait...)
		return true
	})
	if terminal.status != 0 || !strings.Contains(terminal.stdout, "\x1b[KA is on trial for another") {
		h.failf("a terminal saw no progress")
	}
	if pipe.status != 0 || pipe.stderr != "" || !strings.HasSuffix(pipe.stdout, "\nA has passed its trial") {
		h.failf("a pipe did not get plain text")
	}
}
