// Package faults breaks a converge, an undo and a recovery at each step that
// changes a disk. The steps are found by running, so new code is covered as it comes.
//
// A plain run takes a share of the faults. HOLDFAST_LONG=1 takes them all.
package faults

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// service stands for a daemon: its action loads the files, and notes what it loaded.
const service = `
actions:
  service: {run: 'cd "$HOLDFAST_ROOT" && cat etc/app/*.conf >"$LOADED" && { [ ! -e etc/keys/key ] || touch "$LOADED.used"; }'}
health:
  timeout: 1ms
  checks: [{id: well, command: '! grep -q sick "$LOADED"'}]
`

const both = `manifest_version: 1
surfaces:
  - {id: changed, kind: render_from_state, template: t, out: /etc/app/changed.conf, sha_key: SHA, notify: [service]}
  - {id: inplace, kind: render_from_state, template: t, out: /etc/app/inplace.conf, in_place: true}
  - {id: edited, kind: render_from_state, template: t, out: /etc/app/edited.conf}
  - {id: lines, kind: block, template: t, out: /etc/hosts}
`

const onlyOld = `  - {id: dropped, kind: render_from_state, template: t, out: /etc/dropped/dropped.conf}
  - {id: returned, kind: render_from_state, template: t, out: /etc/app/returned.conf}
  - {id: gone-lines, kind: block, template: t, out: /etc/hosts}
  - {id: was-link, kind: link, out: /etc/turns/directory, target: ../elsewhere}
  - {id: was-file, kind: render_from_state, template: t, out: /etc/turns/link}
  - {id: was-directory, kind: render_from_state, template: t, out: /etc/turns/file/inside}
  - {id: comes-back, kind: absent, out: /etc/back, recursive: true}
`

const onlyNew = `  - {id: added, kind: sync_verified, source: t, out: /etc/added/deep/added.conf, checksum_source: SHA256SUMS}
  - {id: adopted, kind: render_from_state, template: t, out: /etc/app/adopted.conf}
  - {id: directory, kind: directory, out: /etc/turns/directory, mode: "0750"}
  - {id: inside, kind: render_from_state, template: t, out: /etc/turns/directory/inside}
  - {id: link, kind: link, out: /etc/turns/link, target: file}
  - {id: file, kind: render_from_state, template: t, out: /etc/turns/file}
  - {id: tree, kind: absent, out: /etc/tree, recursive: true}
  - {id: only, kind: directory, out: /etc/only, mode: "0700", exclusive: true}
  - {id: copied, kind: sync_verified, source: copied/, out: /etc/copied/, exclusive: true}
  - {id: env, out: /etc/keys/env, content: "{{PASSWORD}}", secret_surface: true}
  - {id: key, kind: persist_rendered, out: /etc/keys/key, generate: '{ ` + makesSecret + `; } >"$HOLDFAST_CANDIDATE"'}
values: {PASSWORD: {generate: '` + makesSecret + `'}}
`

// makesSecret gives another secret once the service has used one, so a secret that is made again shows.
const makesSecret = `[ -e "$LOADED.used" ] && echo again || echo first`

// What holdfast did not write, and must never lose.
const (
	original  = "there before the old release\n"
	foreign   = "there before the new release\n"
	edit      = "a hand edit\n"
	inTree    = "in a directory that is removed\n"
	deepStray = "deep in an exclusive tree\n"
	strayTree = "in a directory of an exclusive tree\n"
	stray     = "in an exclusive directory\n"
)

// fixture is the releases, and what a host looks like under each.
type fixture struct {
	dir      string
	ready    host
	old, new map[string]string
}

func newFixture(t *testing.T) fixture {
	f := fixture{dir: t.TempDir(), ready: host{t, t.TempDir(), filepath.Join(t.TempDir(), "loaded")}}
	// The later releases have moved what they share with the old one into a component.
	part := strings.ReplaceAll(both, "/etc/app/changed.conf", `"{{ dir }}/changed.conf"`) + "vars: {dir: }\n"
	uses := func(name string) string {
		return "manifest_version: 1\nuse: [{id: part, from: ../" + name + ", vars: {dir: /etc/app}}]\nsurfaces:\n"
	}
	testkit.WriteTree(t, f.dir, map[string]string{
		"old/manifest.yaml": both + onlyOld + service, "old/t": "the old release, which is longer\n",
		"new/manifest.yaml": uses("new-part") + onlyNew + service, "new/t": "new\n",
		"new-part/manifest.yaml": part, "new-part/t": "new\n",
		"sick/manifest.yaml": uses("sick-part") + onlyNew + service, "sick/t": "sick\n",
		"new/copied/deep/file": "copied\n", "sick/copied/deep/file": "copied\n",
		"sick-part/manifest.yaml": part, "sick-part/t": "sick\n",
	})
	testkit.WriteTree(t, f.ready.root, map[string]string{
		"etc/app/returned.conf": original, "etc/hosts": "the host's line\n", "etc/elsewhere/inside": "behind the link\n",
		"etc/back/deep/file": "comes back\n", "etc/tree/deep/file": inTree, "etc/only/stray": stray,
		"etc/copied/deep/stray": deepStray, "etc/copied/other/stray": strayTree,
	})
	f.ready.mustConverge(f.release("old"))
	testkit.WriteTree(t, f.ready.root, map[string]string{"etc/app/adopted.conf": foreign, "etc/app/edited.conf": edit})
	f.ready.restartService()
	f.old = f.ready.files()
	upgraded := f.ready.copyTo(t, t.TempDir())
	upgraded.mustConverge(f.release("new"))
	if f.new = upgraded.files(); f.new["app/returned.conf"] != original || f.new["added/deep/added.conf"] != "new\n" || f.new["back/deep/file"] == "" || f.new["only/"] != "drwx------" || len(f.new) != 28 {
		t.Fatalf("the new release gives %q", f.new)
	}
	return f
}

func (f fixture) release(name string) string { return filepath.Join(f.dir, name) }

type host struct {
	*testing.T
	root string
	// loaded is outside the root, as a daemon's memory is outside the disk.
	loaded string
}

func (h host) copyTo(t *testing.T, root string) host {
	copied := host{t, root, filepath.Join(t.TempDir(), "loaded")}
	testkit.Shell(t, `cp -aT "$1" "$2"; cp "$3" "$4"`, h.root, root, h.loaded, copied.loaded)
	return copied
}

func (h host) restartService() {
	testkit.Shell(h, `cd "$1"; cat etc/app/*.conf >"$2"`, h.root, h.loaded)
}

// files returns the files and links below /etc and, under names that end in a slash, the mode of each directory.
func (h host) files() map[string]string {
	files := testkit.ReadTree(h, filepath.Join(h.root, "etc"))
	err := fs.WalkDir(os.DirFS(h.root+"/etc"), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				files[name+"/"] = info.Mode().String()
			}
		}
		return err
	})
	if err != nil {
		h.Fatal(err)
	}
	// A generated secret outlasts an undo.
	maps.DeleteFunc(files, func(name, _ string) bool {
		return name == "holdfast/" || strings.HasPrefix(name, "holdfast/generated/")
	})
	return files
}

type outcome struct {
	OK     bool   `json:"ok"`
	Error  string `json:"error"`
	Blame  string `json:"blame"`
	killed bool
	steps  []string
}

// converge applies a release or, given none, only recovers.
func (h host) converge(release string, env ...string) (o outcome) {
	h.Helper()
	log := filepath.Join(h.TempDir(), "steps")
	cmd := exec.CommandContext(h.Context(), testkit.Build(h, "holdfast/supervisor", "faults"), "converge", "--json", "--root", h.root, "--from", release)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"LOADED=" + h.loaded, "HOLDFAST_FAULT_LOG=" + log})
	printed, err := cmd.Output()
	if cmd.ProcessState == nil {
		h.Fatal(err)
	}
	if o.killed = cmd.ProcessState.ExitCode() == -1; !o.killed && json.Unmarshal(printed, &o) != nil {
		h.Fatalf("%v: %s", err, printed)
	}
	steps, _ := os.ReadFile(log)
	o.steps = slices.Collect(strings.Lines(string(steps)))
	return o
}

func (h host) mustConverge(release string) {
	h.Helper()
	if o := h.converge(release); !o.OK {
		h.Fatal(o.Error)
	}
}

// broken recovers the host, and returns the promise that it then breaks, or "".
// The files must equal one of the allowed sets, which also shows that no sibling is left.
func (h host) broken(allowed ...map[string]string) string {
	if o := h.converge(""); !o.OK {
		return "recovery failed: " + o.Error
	}
	files, running := h.files(), ""
	if !slices.ContainsFunc(allowed, func(want map[string]string) bool { return maps.Equal(files, want) }) {
		return fmt.Sprintf("the files are %q, want one of %q", files, allowed)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if filepath.Dir(name) == "app" && name != "app/" {
			running += files[name]
		}
	}
	if loaded, _ := os.ReadFile(h.loaded); string(loaded) != running {
		return fmt.Sprintf("the service runs on %q, and the files are %q", loaded, running)
	}
	everything := slices.Collect(maps.Values(testkit.ReadTree(h, h.root)))
	for _, content := range []string{original, foreign, edit, inTree, stray, deepStray, strayTree} {
		if !slices.Contains(everything, content) {
			return fmt.Sprintf("%q is lost", content)
		}
	}
	return ""
}

// goesOn shows that the record agrees with the files, by taking the new release from there.
func (h host) goesOn(f fixture) {
	h.Helper()
	h.mustConverge(f.release("new"))
	if what := h.broken(f.new); what != "" {
		h.Fatal("after the next converge, ", what)
	}
}
