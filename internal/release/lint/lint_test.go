package lint

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/testkit"
)

func TestEveryExampleIsFaultless(t *testing.T) {
	linted := 0
	err := filepath.WalkDir(testkit.Source("examples"), func(name string, _ fs.DirEntry, err error) error {
		if filepath.Base(name) == "common" { // these are components, which the appliance uses
			return fs.SkipDir
		}
		if filepath.Base(name) == manifest.FileName {
			linted++
			t.Chdir(filepath.Dir(name))
			if findings := Release("."); findings != nil {
				t.Error(findings)
			}
		}
		return err
	})
	if err != nil || linted < 3 {
		t.Errorf("linted %d examples: %v", linted, err)
	}
}

func TestRelease(t *testing.T) {
	const (
		head = `manifest_version: 1
values: {PORT: {default: "80"}}
state_schema: {required_keys: [DOMAIN], secret_keys: [TOKEN]}
surfaces:
  - {id: a, `
		rendered = "kind: render_from_state, template: t, out: /a"
		synced   = "kind: sync_verified, checksum_source: SHA256SUMS, out: /a, "
		firewall = "kind: network_apply, applier: nftables, scope: inet app, template: t"
	)
	type files = map[string]string
	sum := release.Hash([]byte("x"))
	const migrated = "kind: data, out: /a, schema: 1, migrate: "
	for _, c := range []struct {
		surface string
		files   files
		// want has the start of each finding.
		want []string
	}{
		{rendered, files{"t": "{{PORT}} {{DOMAIN}} {{RELEASE_TAG}} {{ZONE}} {{instance}} {{!X}}", "sites/a.env": "ZONE=1"}, nil},
		{rendered + "/x}\n  - {id: b, " + synced + "source: d/", files{"t": "", "d/x": ""}, []string{`error: manifest.yaml:6: d/x would be written to /a/x, as surface "a"`}},
		{rendered + ", gate: true, fail_soft: true", files{"t": ""}, []string{"warning: manifest.yaml:5: a: a gate fails closed"}},
		{rendered, nil, []string{"error: manifest.yaml:5: template t is not in the release (surface a)"}},
		{rendered + ", wired: false", nil, []string{"warning: manifest.yaml:5: template t is not"}},
		{rendered, files{"t/a": ""}, []string{"error: manifest.yaml:5: template t is a directory"}},
		{rendered + ", mod: 1", files{"t": "{{NEW}} {{NEW}}\n{{TOKEN}}\n{{port}}\n{{PORT | upper}}", "sites/a.env": "?"}, []string{
			`error: manifest.yaml:5: unknown field "mod"`, "error: sites/a.env:1: expected KEY=VALUE", "warning: t:1: nothing declares NEW",
			"error: t:2: TOKEN is a secret", "error: t:3: the key PORT is written in the wrong case", "error: t:4: unknown filter",
		}},
		{rendered + ", secret_surface: true, placeholder_completeness: false", files{"t": "{{TOKEN}} {{NEW}}"}, nil},
		{rendered + ", renderer: ./mine", files{"t": "{{port}} {{NEW}}", "mine": "#!/bin/sh"}, nil},
		{rendered, files{"templates/t": ""}, []string{"error: manifest.yaml:5: template t is not in the release (surface a)\n  paths are relative to the directory of manifest.yaml\n  did you mean templates/t?"}},
		{migrated + "./m", files{"m": "set -e"}, []string{"warning: manifest.yaml:5: the command ./m is not executable (surface a)\n  make it so with: chmod +x m"}},
		{migrated + "bin/m up", nil, []string{"warning: manifest.yaml:5: the command bin/m is not in the release"}},
		{migrated + "'./m<in', prepare: /usr/bin/absent", files{"m": "#!/bin/sh"}, nil},
		{migrated + "sh ./m, prepare: A=b/c true", files{"m": "set -e"}, nil},
		{migrated + "./$SITE/m}\nactions:\n  x: {run: ./m", files{"m": ""}, []string{"warning: manifest.yaml:7: the command ./m is not executable"}},
		{rendered + ", sha_key: K", files{"t": "{{K}}"}, []string{"error: t:1: a surface cannot use its own hash"}},
		{rendered + ", sha_key: K}\n  - {id: b, kind: render_from_state, template: u, out: /b, sha_key: L", files{"t": "{{L}}", "u": "{{K}}"}, []string{"error: t:1: L is the hash of a later surface"}},
		{rendered + ", renderer: json", files{"t": `{"a": {{PORT}},}`}, []string{"error: t:1: not valid JSON"}},
		{rendered + ", renderer: json", files{"t": `{"a": {{DOMAIN}},}`}, []string{"warning: t:1: not valid JSON, with stand-ins"}},
		{rendered + ", renderer: yaml", files{"t": "a: 1\n{{DOMAIN}}\nb: 2\n"}, nil},
		{rendered + "}\nhealth:\n  checks:\n  - {id: h, http: 'http://{{domain}}/{{TOKEN}}'", files{"t": ""}, []string{
			"error: manifest.yaml:8: TOKEN is a secret", "error: manifest.yaml:8: the key DOMAIN is written in the wrong case",
		}},
		{firewall, files{"t": "flush ruleset\ntable inet app { {{DOMAIN}} }"}, []string{"error: t:1: this statement reaches outside"}},
		{"kind: network_apply, applier: sysctl, scope: net, template: t", files{"t": "vm.a = {{PORT}}"}, []string{"error: t:1: the key is outside"}},
		{synced + "source: d/", files{"d/a": "x"}, nil},
		{"kind: sync_verified, checksum_source: d/SUMS, out: /a, source: d/", files{"d/a": "x", "d/SUMS": sum + "  ./a"}, nil},
		{synced + "source: d/", files{"d/a": "x", "d/b": "y", "d/c": "z", "SHA256SUMS": sum + "  d/a\r\n" + sum + " *d/b\r\n" + sum + "  manifest.yaml"}, []string{
			"error: d/b does not match its checksum", "error: manifest.yaml:5: SHA256SUMS does not list d/c",
		}},
		{synced + "source: d", files{"d": "x", "SHA256SUMS": "x"}, []string{"error: SHA256SUMS:1: expected a SHA-256"}},
		{synced + "source: d", files{"d/a": "x"}, []string{"error: manifest.yaml:5: source d is a directory"}},
		{synced + "source: d/", files{"d": "x"}, []string{"error: manifest.yaml:5: source d is a file"}},
		{synced + "source: 'https://h/{{RELEASE_TAG}}/a'", nil, []string{"error: manifest.yaml:5: checksum_source SHA256SUMS is not in the release"}},
		{"kind: sync_verified, checksum_source: SHA256SUMS, out: /etc/, source: d/", files{"d/holdfast/state.env": ""}, []string{"error: manifest.yaml:5: d/holdfast/state.env would be written to"}},
	} {
		dir := t.TempDir()
		testkit.WriteTree(t, dir, c.files)
		testkit.WriteTree(t, dir, files{manifest.FileName: head + c.surface + "}\n"})
		got := Release(dir)
		ok := len(got) == len(c.want)
		for i := 0; ok && i < len(got); i++ {
			ok = strings.HasPrefix(strings.ReplaceAll(got[i].String(), dir+"/", ""), c.want[i])
		}
		if !ok {
			t.Errorf("%s\n got %v\nwant %q", c.surface, got, c.want)
		}
	}
}

func TestALinkThatLeavesTheReleaseIsAFault(t *testing.T) {
	for _, name := range []string{"t", "unused"} {
		dir := t.TempDir()
		testkit.WriteTree(t, dir, map[string]string{
			"outside":         "x",
			"r/t":             "",
			"r/manifest.yaml": "manifest_version: 1\nsurfaces: [{id: a, kind: render_from_state, template: t, out: /a}]",
		})
		link := filepath.Join(dir, "r", name)
		_ = os.Remove(link)
		if err := os.Symlink("../outside", link); err != nil {
			t.Fatal(err)
		}
		if got := Release(filepath.Join(dir, "r")); len(got) != 1 || !strings.Contains(got[0].Message, name+" is a link that leaves the release") {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
