// Package formats holds the record and the journal to the first released program, both ways.
//
// testdata has a whole host as that program left it in each phase of a converge.
// `go test ./tests/formats -record` has it write them anew.
package formats

import (
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"holdfast/internal/testkit"
)

var record = flag.Bool("record", false, "have the released program write testdata anew")

// The commands of the second release copy the host: its validator while the journal is
// staging, and its health check while it is committing. The only step from there to done is a rename.
const both = `manifest_version: 1
actions: {service: {run: 'cat "$HOLDFAST_ROOT"/etc/app/changed >"$HOLDFAST_ROOT/etc/loaded"'}}
health: {checks: [{id: copy, command: 'test -z "$COPIES" || { rm -rf "$COPIES/committing"; cp -aT "$HOLDFAST_ROOT" "$COPIES/committing"; }'}]}
surfaces:
  - {id: changed, kind: render_from_state, template: t, out: /etc/app/changed, notify: [service], validate: 'test -z "$COPIES" || cp -aT "$HOLDFAST_ROOT" "$COPIES/staging"'}
  - {id: in-place, kind: render_from_state, template: t, out: /etc/app/in-place, in_place: true}
  - {id: adopted, kind: render_from_state, template: t, out: /etc/app/adopted}
`

var (
	releases = map[string]string{
		"1/t": "one\n", "1/manifest.yaml": both + "  - {id: dropped, kind: render_from_state, template: t, out: /etc/dropped/file}\n",
		"2/t": "two\n", "2/manifest.yaml": both + "  - {id: added, kind: render_from_state, template: t, out: /etc/added/file}\n",
		"none/manifest.yaml": "manifest_version: 1\n",
	}
	one    = map[string]string{"app/changed": "one\n", "app/in-place": "one\n", "app/adopted": "one\n", "loaded": "one\n", "dropped/file": "one\n"}
	two    = map[string]string{"app/changed": "two\n", "app/in-place": "two\n", "app/adopted": "two\n", "loaded": "two\n", "added/file": "two\n"}
	phases = map[string]map[string]string{"staging": one, "committing": one, "done": two, "finished": two}
)

// host is a directory with the releases in it, and a root.
type host struct {
	*testing.T
	dir string
}

func newHost(t *testing.T) host {
	h := host{t, t.TempDir()}
	testkit.WriteTree(t, h.dir, releases)
	return h
}

func (h host) run(program, command, release string, env ...string) []byte {
	h.Helper()
	cmd := exec.CommandContext(h.Context(), program, command, "--json", "--root", h.dir+"/root")
	if cmd.Env = append(os.Environ(), env...); release != "" {
		cmd.Args = append(cmd.Args, "--from", filepath.Join(h.dir, release))
	}
	out, err := cmd.Output()
	if err != nil {
		h.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return out
}

func (h host) has(want map[string]string) {
	h.Helper()
	if got := testkit.ReadTree(h, h.dir+"/root/etc"); !maps.Equal(got, want) {
		h.Fatalf("the host has %q, want %q", got, want)
	}
}

// written returns the host's files in each phase of an upgrade by the program, with $DIR for the host's directory.
func written(t *testing.T, program string) map[string]map[string]string {
	h, copies := newHost(t), t.TempDir()
	testkit.WriteTree(t, h.dir, map[string]string{"root/etc/app/adopted": "the original\n"})
	h.run(program, "converge", "1")
	h.run(program, "converge", "2", "COPIES="+copies)
	testkit.Shell(t, `cd "$1"; cp -a "$2/root" finished; cp -a committing done; cd done/var/lib/holdfast/journal; mv committing.json done.json`, copies, h.dir)
	hosts := map[string]map[string]string{}
	for phase := range phases {
		hosts[phase] = map[string]string{}
		for name, text := range testkit.ReadTree(t, filepath.Join(copies, phase)) {
			if !strings.HasPrefix(name, "run/") && !strings.HasSuffix(name, "events.json") {
				hosts[phase][name] = strings.ReplaceAll(text, h.dir, "$DIR")
			}
		}
	}
	return hosts
}

func golden(t *testing.T) map[string]map[string]string {
	if *record {
		for phase, files := range written(t, testkit.Released(t, "usr/bin/holdfast")) {
			var archive txtar.Archive
			for _, name := range slices.Sorted(maps.Keys(files)) {
				archive.Files = append(archive.Files, txtar.File{Name: name, Data: []byte(files[name])})
			}
			testkit.WriteTree(t, "testdata", map[string]string{phase + ".txtar": string(txtar.Format(&archive))})
		}
	}
	hosts := map[string]map[string]string{}
	for phase := range phases {
		archive, err := txtar.ParseFile("testdata/" + phase + ".txtar")
		if err != nil {
			t.Fatal(err)
		}
		hosts[phase] = map[string]string{}
		for _, f := range archive.Files {
			hosts[phase][f.Name] = string(f.Data)
		}
	}
	return hosts
}

// reads has a program take up each host: it recovers, upgrades, and gives back what the record says was there.
func reads(t *testing.T, program string, hosts map[string]map[string]string) {
	for phase, want := range phases {
		t.Run(phase, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			if _, found := hosts[phase]["var/lib/holdfast/journal/"+phase+".json"]; found == (phase == "finished") {
				t.Fatalf("the host is not in that phase: %q", hosts[phase])
			}
			for name, text := range hosts[phase] {
				testkit.WriteTree(t, h.dir+"/root", map[string]string{name: strings.ReplaceAll(text, "$DIR", h.dir)})
			}
			h.run(program, "converge", "")
			h.has(want)
			if out := h.run(program, "converge", "2"); strings.Contains(string(out), "-saved") || strings.Contains(string(out), `"op"`) == maps.Equal(want, two) {
				t.Errorf("the record does not go with the files: %s", out)
			}
			h.has(two)
			h.run(program, "converge", "none")
			h.has(map[string]string{"app/adopted": "the original\n", "loaded": ""})
		})
	}
}

func TestWhatTheReleasedProgramWroteIsReadRightly(t *testing.T) {
	testkit.Need(t, "root") // the stored files name root as their owner
	reads(t, testkit.Build(t, "holdfast/supervisor"), golden(t))
}

func TestTheReleasedProgramReadsWhatThisOneWrites(t *testing.T) {
	reads(t, testkit.Released(t, "usr/bin/holdfast"), written(t, testkit.Build(t, "holdfast/supervisor")))
}

func TestBothProgramsPrintTheSamePlan(t *testing.T) {
	type plan struct {
		Release string
		Actions []string
		Changes []struct {
			Surface, Path, Op, Diff string
			Drift                   bool
		}
	}
	h, released := newHost(t), testkit.Released(t, "usr/bin/holdfast")
	h.run(released, "converge", "1")
	testkit.WriteTree(t, h.dir, map[string]string{"root/etc/app/adopted": "an edit\n"})
	var old, ours plan
	if err := errors.Join(json.Unmarshal(h.run(released, "plan", "2"), &old), json.Unmarshal(h.run(testkit.Build(t, "holdfast/supervisor"), "plan", "2"), &ours)); err != nil {
		t.Fatal(err)
	}
	if len(old.Changes) != 5 || !reflect.DeepEqual(old, ours) {
		t.Errorf("the released program plans\n%+v\nand this one\n%+v", old, ours)
	}
}

// An operator may go back to a program that lacks a kind.
func TestTheReleasedProgramLeavesNewKindsUnharmed(t *testing.T) {
	h, ours := newHost(t), testkit.Build(t, "holdfast/supervisor")
	began := map[string]string{"hosts": "the host's\n", "gone/file": "removed\n", "link": "replaced\n", "only/stray": "stray\n"}
	testkit.WriteTree(t, h.dir+"/root/etc", began)
	testkit.WriteTree(t, h.dir, map[string]string{"3/t": "ours\n", "3/manifest.yaml": `manifest_version: 1
surfaces:
  - {id: a, kind: block, out: /etc/hosts, template: t}
  - {id: b, kind: absent, out: /etc/gone, recursive: true}
  - {id: c, kind: link, out: /etc/link, target: hosts}
  - {id: d, kind: directory, out: /etc/only, exclusive: true}
  - {id: e, kind: directory, out: /etc/made/empty}
`})
	h.run(ours, "converge", "3")
	made := testkit.ReadTree(t, h.dir+"/root/etc")
	h.run(testkit.Released(t, "usr/bin/holdfast"), "converge", "none")
	if h.has(made); strings.Contains(string(h.run(ours, "converge", "3")), `"op"`) {
		t.Error("the released program changed something")
	}
	h.run(testkit.Released(t, "usr/bin/holdfast"), "converge", "none")
	h.run(ours, "converge", "none")
	h.has(began)
	if _, err := os.Stat(h.dir + "/root/etc/made"); err == nil {
		t.Error("a directory that holdfast made has stayed")
	}
}
