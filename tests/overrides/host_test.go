// Package overrides_test drives overrides and the import through the real engine, under a root.
package overrides_test

import (
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

type files = map[string]string

const (
	overridesDir = "etc/holdfast/overrides"
	record       = "var/lib/holdfast/overrides.json"
	importRecord = "var/lib/holdfast/overrides-import.json"
	// mark is in every override and checkout edit, and must reach no output.
	mark = "MINE"
)

const manifest = `manifest_version: 1
release_tag: "@RELEASE_TAG@"
surfaces:
  - {id: site, kind: render_from_state, template: web/site.tpl, out: /srv/site.conf, fail_soft: true}
  - {id: routes, kind: sync_verified, source: routes/, out: /srv/routes/, checksum_source: SHA256SUMS, accept: ["*.yml"], gate: true}
  - {id: made, kind: render_from_state, template: made.tpl, out: /srv/routes/made.yml}
  - {id: seed, kind: sync_verified, source: seed.db, out: /srv/seed.db, checksum_source: SHA256SUMS, writable_copy: true}
  - {id: edge, kind: render_from_state, template: edge.tpl, out: /srv/edge.conf, when: {exists: /edge}}
health:
  timeout: 100ms
  checks: [{id: fine, command: '! grep -qs broken "$HOLDFAST_ROOT/srv/routes/made.yml"'}]
`

// source returns a release source with the given changes. Empty content drops a file.
func source(changes files) files {
	all := files{
		"manifest.yaml": manifest, "web/site.tpl": "site 1 {{RELEASE_TAG}}\n", "routes/app.yml": "app 1\n",
		"made.tpl": "made\n", "seed.db": "seed\n", "edge.tpl": "edge 1\n", "README": "read me\n",
	}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_, content string) bool { return content == "" })
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.org",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.org")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// seal returns the directory of the release that dir ships as.
func seal(t *testing.T, dir, version string) string {
	t.Helper()
	sealed, err := release.Seal(t.Context(), dir, version)
	must(t, err)
	out := t.TempDir()
	for _, f := range sealed {
		r, err := f.Open()
		must(t, err)
		data, err := io.ReadAll(r)
		must(t, err)
		must(t, r.Close())
		testkit.WriteTree(t, out, files{f.Path: string(data)})
	}
	return out
}

func newRelease(t *testing.T, version string, changes files) string {
	t.Helper()
	dir := t.TempDir()
	testkit.WriteTree(t, dir, source(changes))
	return seal(t, dir, version)
}

type host struct {
	t              *testing.T
	root           string
	checkout, from string
}

func newHost(t *testing.T) *host { return &host{t: t, root: t.TempDir()} }

func (h *host) path(elem ...string) string { return filepath.Join(h.root, filepath.Join(elem...)) }

func (h *host) override(overrides files) { testkit.WriteTree(h.t, h.path(overridesDir), overrides) }

func (h *host) options(rel string) reconcile.Options {
	return reconcile.Options{Root: h.root, Release: rel, Checkout: h.checkout, From: h.from}
}

// state is every file of the host but its locks, and the history in which a command notes a failure.
func (h *host) state() files {
	all := testkit.ReadTree(h.t, h.root)
	maps.DeleteFunc(all, func(name, _ string) bool {
		return strings.HasPrefix(name, "run/") || name == "var/lib/holdfast/events.json"
	})
	return all
}

// apply converges, and holds what plan, check and converge say to the promise of secrecy.
func (h *host) apply(rel string) (reconcile.Result, error) {
	h.t.Helper()
	before := h.state()
	planned, planErr := reconcile.Plan(h.t.Context(), h.options(rel))
	checked := reconcile.Check(h.t.Context(), h.options(rel))
	if !maps.Equal(before, h.state()) {
		h.t.Fatal("plan or check changed the host")
	}
	result, err := reconcile.Apply(h.t.Context(), h.options(rel))
	said := fmt.Sprint(planned.Changes, planned.Findings, planErr, checked.Findings, result.Changes, result.Findings, result.Hashes, err, report.NextStep(err))
	secrets := []string{mark}
	for _, content := range testkit.ReadTree(h.t, h.path(overridesDir)) {
		secrets = append(secrets, release.Hash([]byte(content))[:12])
	}
	if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(said, secret) }) {
		h.t.Errorf("an override's content or hash was told: %s", said)
	}
	return result, err
}

// converge must succeed with exactly these warnings about overrides, and be quiet if run again.
func (h *host) converge(rel string, warnings ...string) []report.Finding {
	h.t.Helper()
	result, err := h.apply(rel)
	if err != nil {
		h.t.Fatal(report.Explain(err))
	}
	stamps := func() string { return sh(h.t, h.root, `find . -path ./run -prune -o -printf '%p %i %C@\n'`) }
	before := stamps()
	again, err := reconcile.Apply(h.t.Context(), h.options(rel))
	if err != nil || stamps() != before {
		h.t.Fatalf("a second converge wrote something: %v, %v", again.Changes, err)
	}
	var got []string
	for _, f := range result.Findings {
		topic, _, _ := strings.Cut(f.Code, "-")
		if f.Severity != report.Info && slices.Contains([]string{"override", "overrides", "import", "checkout"}, topic) {
			if got = append(got, f.Code); f.Next == "" {
				h.t.Errorf("no next step: %v", f)
			}
		}
	}
	if !slices.Equal(got, warnings) {
		h.t.Fatalf("got the findings %v, want the warnings %q", result.Findings, warnings)
	}
	return result.Findings
}

// refused must fail, by the host's fault, with each of the words, and change nothing.
func (h *host) refused(rel string, words ...string) {
	h.t.Helper()
	before := h.state()
	_, err := h.apply(rel)
	if err == nil || report.ReleaseAtFault(err) {
		h.t.Fatalf("got %v, want a fault of the host", err)
	}
	contains(h.t, report.Explain(err), words...)
	if after := h.state(); !maps.Equal(before, after) {
		h.t.Fatalf("the host changed from %q to %q", before, after)
	}
}

// want checks files of the host. Empty content means that there is none.
func (h *host) want(want files) {
	h.t.Helper()
	state := h.state()
	for name, content := range want {
		if state[name] != content {
			h.t.Fatalf("%s holds %q, want %q", name, state[name], content)
		}
	}
}

func (h *host) wantOverrides(want files) {
	h.t.Helper()
	if got := testkit.ReadTree(h.t, h.path(overridesDir)); !maps.Equal(got, want) {
		h.t.Fatalf("the overrides are %q, want %q", got, want)
	}
}

func contains(t *testing.T, said any, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(said), word) {
			t.Fatalf("%q is not in: %v", word, said)
		}
	}
}
