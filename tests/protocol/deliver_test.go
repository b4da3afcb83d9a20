package protocol

import (
	"errors"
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
	testkit.WriteTree(t, h.Etc(), markers{"config.yaml": "settle: 1h\n"})
	source, _ := h.inputs(good)
	h.ok(h.holdfast(), "deliver", source, "--version", "A")
	wait, screen := []string{h.holdfast(), "deliver", source, "--version", "A", "--wait"}, h.Path("/screen")
	terminal := h.command([]string{"TERM=xterm"}, "script", "-qefc", "'"+strings.Join(wait, "' '")+"'", screen)
	pipe, plain := h.command([]string{"TERM=xterm"}, wait...), new(strings.Builder)
	pipe.Stdout, pipe.Stderr = plain, plain
	h.serve(nil, "both waits", func() bool {
		if h.store.Read().LastStarted != "A" {
			return false
		}
		must(t, errors.Join(pipe.Start(), terminal.Start()))
		testkit.Eventually(t, "progress on the terminal", func() bool {
			shown, _ := os.ReadFile(screen)
			return strings.Contains(string(shown), "\x1b[KA is on trial for another")
		})
		testkit.WriteTree(t, h.Etc(), markers{"config.yaml": "settle: 0s\n"})
		must(t, errors.Join(pipe.Wait(), terminal.Wait()))
		return true
	})
	if got := plain.String(); strings.Contains(got, "on trial") || strings.Contains(got, "\x1b") || !strings.HasSuffix(got, "\nA has passed its trial\n") {
		h.failf("a pipe did not get plain text: %q", got)
	}
}
