package overrides

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"holdfast/internal/release"
)

func TestWhichSurfacesWouldReadAnOverride(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"manifest.yaml": `manifest_version: 1
unmanaged: [{files: [own.conf]}]
surfaces:
  - {id: plain, kind: render_from_state, template: a.tpl, out: /etc/app/made.conf}
  - {id: jinja, kind: render_from_state, template: b.j2, syntax: jinja, out: /etc/b}
  - {id: dir, kind: sync_verified, source: app/, out: /etc/app/, accept: ["*.conf"]}`,
		"a.tpl":       "",
		"b.j2":        `{% include "part.j2" %}`,
		"part.j2":     "",
		"notes.txt":   "",
		"app/shipped": "",
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	rel, err := release.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	x := None(rel).index()
	for name, want := range map[string]string{
		"a.tpl":          "plain",
		"part.j2":        "jinja",
		"app/shipped":    "dir",
		"app/extra.conf": "dir",
	} {
		if got := ids(x.readers(name)); !slices.Equal(got, []string{want}) {
			t.Errorf("%s is read by %q, want %s", name, got, want)
		}
	}
	for name, want := range map[string]string{
		"manifest.yaml": "it cannot be overridden",
		"notes.txt":     "no surface reads that file",
		"app/made.conf": "another surface writes that file",
		"app/extra.txt": "the release does not ship that path",
		"app/own.conf":  "the release does not ship that path",
	} {
		if readers := x.readers(name); len(readers) > 0 || x.whyIgnored(name) != want {
			t.Errorf("%s is read by %q, or ignored since %q; want %q", name, ids(readers), x.whyIgnored(name), want)
		}
	}
}
