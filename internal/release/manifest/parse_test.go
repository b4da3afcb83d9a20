package manifest

import (
	"fmt"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/report"
)

const sample = `manifest_version: 1
x-file: &file {kind: render_from_state, template: ./a//b.tpl}
surfaces:
  - {<<: *file, id: a, out: /etc//a, mode: 644, restart_unit: app, restart_signal: hup}
  - {<<: *file, id: b, out: /etc/holdfast/keys/b.pub, mode: "0644", notify: [web]}
  - {<<: *file, id: c, out: /etc/holdfast/config.yaml, mode: 0o644, when: {value: ROLE, in: [a, b]}}
  - {<<: *file, id: d, out: /etc/holdfast/config.yaml, mode: 0644, when: {value: ROLE, in: [c]}}
  - {id: e, kind: sync_verified, source: d/, out: /etc/d, checksum_source: ./SHA256SUMS, accept: ["*.yml", "sub/*.txt"]}
  - {id: f, kind: network_apply, applier: nftables, scope: "inet  app", template: f}
actions:
  web: {reload_unit: php8.2-fpm}
unmanaged:
  - {path: /etc/d/local/, files: [.htpasswd], units: [ssh]}
`

func parseSample(t *testing.T, text string) *Manifest {
	t.Helper()
	m, findings := Parse("m", []byte(text))
	if findings != nil {
		t.Fatal(findings)
	}
	return m
}

func TestParseNormalises(t *testing.T) {
	m := parseSample(t, sample)
	a, e := m.Surfaces[0], m.Surfaces[4]
	got := []any{a.Line, a.Out, a.Template, a.RestartUnit, a.RestartSignal, e.Out, e.Synced().ChecksumSource, m.Surfaces[5].Network().Scope, m.Actions["web"].ReloadUnit, m.Health.Timeout}
	want := []any{4, "/etc/a", "a/b.tpl", "app.service", "SIGHUP", "/etc/d/", "SHA256SUMS", "inet app", "php8.2-fpm.service", 10 * time.Second}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
	for _, s := range m.Surfaces[:4] {
		if *s.Mode != 0o644 {
			t.Errorf("%s: mode %o", s.ID, *s.Mode)
		}
	}
}

func TestParseReadsTheFormsThatPeopleSave(t *testing.T) {
	for _, text := range []string{
		"\ufeff" + sample, strings.TrimSpace(sample), strings.ReplaceAll(sample, "\n", "\r\n"),
		strings.ReplaceAll(sample, "\n", "  \n"), strings.ReplaceAll(sample, "\n", " # größe\n"),
	} {
		if !reflect.DeepEqual(parseSample(t, text), parseSample(t, sample)) {
			t.Errorf("another result for %q", text)
		}
	}
}

func TestUnmanagedAndAccepted(t *testing.T) {
	m := parseSample(t, sample)
	for p, want := range map[string]bool{
		"/etc/d/local": true, "/etc/d/local/a/b": true, "/srv/.htpasswd": true, "/etc/systemd/system/ssh.service": true,
		"/etc/d/local.yml": false, "/etc/d": false, "/srv/ssh.service": false,
	} {
		if m.IsUnmanaged(p) != want {
			t.Errorf("IsUnmanaged(%s) is not %v", p, want)
		}
	}
	for p, want := range map[string]bool{"a.yml": true, "x/a.yml": true, "sub/a.txt": true, "a.txt": false, "a.yml~": false} {
		if m.Surfaces[4].Accepts(p) != want {
			t.Errorf("Accepts(%s) is not %v", p, want)
		}
	}
}

const (
	file    = "kind: render_from_state, template: t, "
	copied  = "kind: sync_verified, checksum_source: S, "
	persist = "kind: persist_rendered, out: /a, secret_surface: true, "
	network = "kind: network_apply, template: t, "
)

// faults maps the fields of one surface, or of two around a |, to the one fault that they have.
var faults = map[string]string{
	"out: /a":                                                                    "kind is missing",
	"kind: render, out: /a":                                                      `did you mean "render_from_state"?`,
	"kind: render_from_state, out: /a":                                           "needs template",
	file:                                                                         "needs out",
	file + "out: /a, notfy: []":                                                  `did you mean "notify"?`,
	file + "out: [a]":                                                            "out must be a single value",
	file + "out: etc/a":                                                          "absolute path",
	file + "out: /a/../b":                                                        `must not hold ".."`,
	file + "out: /a/":                                                            "ends in a slash",
	file + "out: '/{{A}}'":                                                       "takes no placeholders",
	file + "out: /etc/holdfast/state.env":                                        "holdfast's own",
	file + "out: /var/lib//holdfast/hold":                                        "holdfast's own",
	file + "out: /usr/bin/holdfast":                                              "holdfast's own",
	file + "out: /local/a":                                                       "unmanaged",
	file + "out: /a, reload_unit: ssh.service":                                   "unmanaged",
	file + "out: /a, mode: 0688":                                                 "octal",
	file + "out: /a, mode: 17777":                                                "octal",
	file + "out: /a, owner: 'a:b'":                                               "one name or number",
	file + "out: /a, source: s":                                                  "source does not apply to render_from_state",
	file + "out: /a, notify: [ngnix]":                                            `did you mean "nginx"?`,
	file + "out: /a, sha_key: sha":                                               "not a valid key",
	file + "out: /a, sha_key: RELEASE_TAG":                                       "already has a value",
	file + "out: /a, restart_unit: 'a b'":                                        "not the name of a unit",
	file + "out: /a, restart_signal: HUP":                                        "needs one of restart_unit and restart_process",
	file + "out: /a, restart_process: a":                                         "needs restart_signal",
	file + "out: /a, restart_unit: holdfast":                                     "cannot restart itself",
	file + "out: /a, when: {value: A}":                                           "value and in go together",
	file + "out: /a, when: {}":                                                   "exactly one of",
	file + "out: /a, restart_unit: a, restart_signal: HOP":                       "not a signal",
	file + "out: /a, restart_unit_compose_service: web":                          "compose_file",
	"kind: render_from_state, template: a/../../t, out: /a":                      "leaves the release",
	"kind: render_from_state, template: /t, out: /a":                             "leaves the release",
	"kind: persist_rendered, out: /a":                                            "needs secret_surface: true",
	persist + "images: {'a:1': b}":                                               "no tag",
	persist + "images: {a: 'b c'}":                                               "not a valid image tag",
	persist + "patch_only: [ports]":                                              "only image_tags",
	persist + "renderer: yaml":                                                   "need a template",
	"kind: sync_verified, source: 'https://h/s', out: /a":                        "needs checksum_source",
	copied + "source: 'ftp://h/s', out: /a":                                      "only http://",
	copied + "source: 'https://h/s', out: /a/, accept: [a]":                      "only to a directory of the release",
	copied + "source: s, out: /a, accept: [a]":                                   "only to a directory",
	copied + "source: s/, out: /a, accept: ['[']":                                "not a valid pattern",
	network + "applier: nftables":                                                "needs scope",
	network + "applier: nftables, scope: 'inet a; b'":                            "a family and a table",
	network + "applier: NFTables":                                                "would be run as a command",
	network + "applier: sysctl, scope: net, mode: 644":                           "mode does not apply",
	file + "out: /a|" + file + "out: //a":                                        `out "/a" is already used at line 5`,
	file + "out: /a/b/c|" + file + "out: /a":                                     "out is below /a",
	file + "out: /a|" + copied + "source: s/, out: /a/":                          "already used",
	file + "out: /a, sha_key: K|" + file + "out: /b, sha_key: K":                 `sha_key "K" is already used`,
	file + "out: /a|" + file + "out: /a, when: {exists: /b}":                     "already used",
	file + "out: /a, when: {exists: /b}|" + file + "out: /a, when: {exists: /b}": "already used",
	file + "out: /a, when: {value: R, in: [a, b]}|" + file + "out: /a, when: {value: R, in: [b]}": "already used",
	network + "applier: nftables, scope: ip a|" + network + "applier: nftables, scope: ip a":      `table "ip a" is already used`,
}

func withSurfaces(fields, common string) []byte {
	text := "manifest_version: 1\nactions: {nginx: {run: x}}\nunmanaged: [{path: /local/, units: [ssh]}]\nsurfaces:\n"
	for i, one := range strings.Split(fields, "|") {
		text += fmt.Sprintf("  - {id: s%d, %s%s}\n", i, common, one)
	}
	return []byte(text)
}

func TestEachFaultOfASurfaceIsNamedOnceAndIsAWarningIfUnwired(t *testing.T) {
	for fields, want := range faults {
		for common, severity := range map[string]report.Severity{"": report.Error, "wired: false, ": report.Warning} {
			_, got := Parse("m", withSurfaces(fields, common))
			if len(got) != 1 || got[0].Severity != severity || !strings.Contains(got[0].String(), want) ||
				!strings.HasPrefix(got[0].Message, "m:5: ") && !strings.HasPrefix(got[0].Message, "m:6: ") {
				t.Errorf("%s%s:\n got %v\nwant %s: %s", common, fields, got, severity, want)
			}
		}
	}
}

func TestClashesThatMayNeverHappenAreWarnings(t *testing.T) {
	for _, fields := range []string{
		file + "out: /a, wired: false|" + file + "out: /a",
		file + "out: /a, when: {exists: /b}|" + file + "out: /a, when: {exists: /c}",
	} {
		if _, got := Parse("m", withSurfaces(fields, "")); len(got) != 1 || got[0].Severity != report.Warning {
			t.Errorf("%s: got %v", fields, got)
		}
	}
}

func TestFaultsOutsideSurfaces(t *testing.T) {
	const v1 = "manifest_version: 1\n"
	for text, want := range map[string]string{
		"":                                       "manifest_version must be 1",
		"new_field: 1\nmanifest_version: 2":      "m:2: manifest_version 2 is newer than this program",
		v1 + "surfaces: [null]":                  "an item of surfaces must be a mapping",
		v1 + "surfaces: [{" + file + "out: /a}]": "id is missing",
		v1 + "surfaces: [{id: a, " + file + "out: /a}, {id: a, " + file + "out: /b}]": `id "a" is already used`,
		v1 + "actions: {a: }":                                            "does nothing",
		v1 + "actions: {a: {fallback: x}}":                               "fallback needs run",
		v1 + "actions: {a: {run: x, reload_unit: b}}":                    "not both",
		v1 + "values: {port: {default: 1}}":                              "not a valid key",
		v1 + "values: {A: 1}":                                            "must be a mapping",
		v1 + "values: {A: {default: }}":                                  "must be given a value",
		v1 + "values: {A: {record: false}}":                              "only to a probe",
		v1 + "health: {checks: [{id: a}]}":                               "exactly one of http",
		v1 + "health: {checks: [{id: a, http: h}]}":                      "must be a URL",
		v1 + "health: {checks: [{id: a, tcp: 80}]}":                      "HOST:PORT",
		v1 + "health: {checks: [{id: a, unit: a}, {id: a, unit: b}]}":    "already used",
		v1 + "unmanaged: [{reason: a}]":                                  "needs path, files or units",
		v1 + "unmanaged: [{files: [a/b]}]":                               "base names",
		v1 + "state_schema: {secret_keys: [a]}":                          "not a valid key",
		v1 + "surfaces: [" + strings.Repeat("{},", SurfaceLimit+1) + "]": "limit of 50000",
		strings.Repeat("\n", SizeLimit+1):                                "limit of 16 MiB",
	} {
		if _, got := Parse("m", []byte(text)); len(got) != 1 || got[0].Severity != report.Error || !strings.Contains(got[0].String(), want) {
			t.Errorf("%.80q:\n got %v\nwant %s", text, got, want)
		}
	}
}

// Whatever is accepted has only paths that the engine can use without looking again.
func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	for fields := range faults {
		f.Add(withSurfaces(fields, ""))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, findings := Parse("m", data)
		if report.Err(findings) != nil {
			return
		}
		for _, s := range m.Surfaces {
			badOut := s.Kind != NetworkApply && (!path.IsAbs(s.Out) || clean(s.Out) != s.Out || IsReserved(s.Out))
			leaves := s.Template != "" && !filepath.IsLocal(s.Template) || s.Synced().Source != "" && !IsURL(s.Synced().Source) && !filepath.IsLocal(s.Synced().Source)
			if s.IsWired() && (badOut || leaves) {
				t.Fatalf("accepted %+v", s)
			}
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{1000, SurfaceLimit} {
		text := []byte("manifest_version: 1\nsurfaces:\n")
		for i := range n {
			text = fmt.Appendf(text, "  - id: f%05d\n    kind: render_from_state\n    template: templates/f%05[1]d.tpl\n    out: /etc/app/f%05[1]d.conf\n    mode: \"0644\"\n", i)
		}
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, findings := Parse("m", text); findings != nil {
					b.Fatal(findings)
				}
			}
		})
	}
}
