package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/internal/release"
	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

// rollBack converges to a release that every other one is newer than.
func rollBack(t *testing.T, o reconcile.Options) reconcile.Result {
	t.Helper()
	o.Newer = func(dir string) bool { return dir != o.Release }
	result, err := reconcile.Apply(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func hasFinding(r reconcile.Result, code string) bool {
	return slices.ContainsFunc(r.Findings, func(f reconcile.Finding) bool { return f.Code == code })
}

// sound fails once the file /broken is on the host.
const sound = `test ! -e "$HOLDFAST_ROOT/broken"`

func TestNothingOfTheOldReleaseRefusesARollback(t *testing.T) {
	for name, c := range map[string]struct{ surface, rest, code string }{
		"check":     {rest: "health: {timeout: 1ms, checks: [{id: c, command: '" + sound + "'}]}", code: "rollback-unhealthy"},
		"validator": {surface: ", validate: '" + sound + "'", code: "rollback-validate"},
		"verify":    {surface: ", notify: [a]", rest: "actions: {a: {verify: '" + sound + "', run: 'true'}}", code: "rollback-action"},
		"run":       {surface: ", notify: [a]", rest: "actions: {a: {run: '" + sound + "'}}", code: "rollback-action"},
		"prepare":   {surface: ", prepare: '" + sound + "'", code: "prepare-put-off"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root, old := t.TempDir(), oneFile(t, "old", c.surface, c.rest)
			apply(t, root, old)
			apply(t, root, oneFile(t, "new", "", ""))
			testkit.WriteTree(t, root, map[string]string{"broken": ""})
			planned, err := reconcile.Plan(t.Context(), reconcile.Options{Root: root, Release: old})
			testkit.Check(t, err)
			answers := true
			result := rollBack(t, reconcile.Options{
				Root: root, Release: old, Refuse: planned.Fingerprint,
				Reachable: func(context.Context) error {
					defer func() { answers = false }()
					return map[bool]error{false: errors.New("cut off")}[answers]
				},
			})
			wantFiles(t, root, map[string]string{"etc/f": "old", "broken": ""})
			if !hasFinding(result, c.code) {
				t.Errorf("want a finding %s among %v", c.code, result.Findings)
			}
		})
	}
}

func TestAPrepareIsPutOffUntilItWorks(t *testing.T) {
	const logged = `echo $0 >>"$HOLDFAST_ROOT/log"`
	for name, c := range map[string]struct {
		prepare string
		// atOnce is set if the command needs only the old file.
		atOnce bool
	}{
		"fails on the new file": {`! grep -qs new "$HOLDFAST_ROOT/etc/f"`, true},
		"hangs on the new file": {`! grep -qs new "$HOLDFAST_ROOT/etc/f" || sleep 600`, true},
		"fails for longer":      {sound, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			prepare := fmt.Sprintf("{ %s; } && %s", c.prepare, strings.Replace(logged, "$0", "prepare", 1))
			old := oneFile(t, "old", ", notify: [a], prepare: '"+prepare+"'", "actions: {a: {run: '"+strings.Replace(logged, "$0", "action", 1)+"'}}")
			root := t.TempDir()
			apply(t, root, old)
			apply(t, root, oneFile(t, "new", "", ""))
			testkit.WriteTree(t, root, map[string]string{"broken": "", "log": ""})
			result := rollBack(t, reconcile.Options{Root: root, Release: old})
			if !c.atOnce {
				// It keeps no repair from being made meanwhile.
				testkit.WriteTree(t, root, map[string]string{"etc/f": "edited"})
				if result = apply(t, root, old); !hasFinding(result, "prepare-put-off") {
					t.Errorf("the prepare is not reported: %v", result.Findings)
				}
				wantFiles(t, root, map[string]string{"etc/f": "old", "broken": "", "log": "action\naction\n"})
				testkit.WriteTree(t, root, map[string]string{"log": "action\n"})
				testkit.Check(t, os.Remove(filepath.Join(root, "broken")))
				result = apply(t, root, old)
				testkit.WriteTree(t, root, map[string]string{"broken": ""})
			}
			if hasFinding(result, "prepare-put-off") {
				t.Errorf("the prepare has worked, and is still reported: %v", result.Findings)
			}
			apply(t, root, old)
			wantFiles(t, root, map[string]string{"etc/f": "old", "broken": "", "log": "action\nprepare\naction\n"})
		})
	}
}

func TestARollbackGoesOnWithoutADownloadAndNamesIt(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			http.NotFound(w, r)
		} else {
			_, _ = w.Write([]byte(r.URL.Path))
		}
	}))
	defer server.Close()
	withDownload := func(name string) string {
		surfaces := "surfaces:\n- {id: f, kind: render_from_state, template: t, out: /etc/f}\n" +
			"- {id: d, kind: sync_verified, source: '" + server.URL + "/" + name + "', checksum_source: sums, out: /opt/d}"
		return source(t, surfaces, map[string]string{"t": name, "sums": release.Hash([]byte("/"+name)) + "  " + name + "\n"})
	}
	root, old := t.TempDir(), withDownload("old")
	apply(t, root, old)
	apply(t, root, withDownload("new"))
	testkit.Check(t, os.RemoveAll(filepath.Join(root, "var/lib/holdfast/cache")))
	down.Store(true)
	result := rollBack(t, reconcile.Options{Root: root, Release: old})
	wantFiles(t, root, map[string]string{"etc/f": "old", "opt/d": "/new"})
	checked := reconcile.Check(t.Context(), reconcile.Options{Root: root, Release: old})
	for _, r := range []reconcile.Result{result, checked} {
		if !strings.Contains(fmt.Sprint(r.Findings), "/opt/d is not as this release") {
			t.Errorf("the download is not named: %v", r.Findings)
		}
	}
	down.Store(false)
	if result = apply(t, root, old); hasFinding(result, "still-differs") {
		t.Errorf("the download is back, and still named: %v", result.Findings)
	}
	wantFiles(t, root, map[string]string{"etc/f": "old", "opt/d": "/old"})
}

func TestARollbackTakesAwayTheSecretFileOfTheLaterRelease(t *testing.T) {
	t.Parallel()
	secret := func(names ...string) string {
		surfaces := "surfaces:\n"
		for _, name := range names {
			surfaces += "- {id: " + name + ", kind: render_from_state, template: t, secret_surface: true, out: /etc/" + name + "}\n"
		}
		return source(t, surfaces, map[string]string{"t": "key"})
	}
	root, old, later := t.TempDir(), secret("kept"), secret("kept", "dropped", "added")
	apply(t, root, secret("kept", "dropped"))
	apply(t, root, old)
	apply(t, root, later)
	_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: old, Newer: func(dir string) bool { return dir == later }})
	testkit.Check(t, err)
	wantFiles(t, root, map[string]string{"etc/kept": "key", "etc/dropped": "key"})
}

func TestARollbackBringsBackTheSecretFileThatHadStayed(t *testing.T) {
	for _, fields := range []string{", secret_surface: true", ""} {
		t.Run(fields, func(t *testing.T) {
			t.Parallel()
			root, old := t.TempDir(), source(t, "surfaces: []", nil)
			apply(t, root, oneFile(t, "first key", ", secret_surface: true", ""))
			apply(t, root, old)
			apply(t, root, oneFile(t, "bad key", fields, ""))
			rollBack(t, reconcile.Options{Root: root, Release: old})
			wantFiles(t, root, map[string]string{"etc/f": "first key"})

			planned, err := reconcile.Plan(t.Context(), reconcile.Options{Root: root, Release: oneFile(t, "public", "", "")})
			if err != nil || len(planned.Changes) != 1 || strings.Contains(planned.Changes[0].Diff, "first key") {
				t.Errorf("a later plan has %v, and the error %v", planned.Changes, err)
			}
		})
	}
}

func TestAnUndoThatLeavesSomethingIsNotCalledUndone(t *testing.T) {
	t.Parallel()
	root, old := t.TempDir(), oneFile(t, "old", "", "")
	apply(t, root, old)
	bad := source(t, `surfaces: [{id: g, kind: render_from_state, template: t, out: /etc/app/g, notify: [a]}]
actions: {a: {run: 'touch "$HOLDFAST_ROOT/etc/app/left"; false'}}`, map[string]string{"t": ""})
	result, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: bad})
	testkit.WantError(t, err, "after the undo, /etc/app is still there")
	if result.Undone {
		t.Error("it is called undone")
	}
	if result = apply(t, root, old); !hasFinding(result, "still-differs") {
		t.Errorf("the next converge does not report it: %v", result.Findings)
	}
	testkit.Check(t, os.RemoveAll(filepath.Join(root, "etc/app")))
	if result = apply(t, root, old); hasFinding(result, "still-differs") {
		t.Errorf("it is gone, and still reported: %v", result.Findings)
	}
}

func TestARollbackGoesOnWithoutACommandThatTheLaterReleaseHasCutOff(t *testing.T) {
	const reaches = `! grep -qs new "$HOLDFAST_ROOT/etc/f"`
	surfaces := func(fields string) string {
		return "surfaces:\n- {id: f, kind: render_from_state, template: t, out: /etc/f}\n" +
			"- {id: g, kind: render_from_state, template: g, out: /etc/g" + fields + "}\n"
	}
	probed := "values: {V: {record: false, probe: '" + reaches + " && echo old'}}\n"
	withDefault := strings.Replace(probed, "record", "default: other, record", 1)
	for name, c := range map[string]struct{ manifest, template string }{
		"renderer":           {surfaces(", renderer: 'r() { " + reaches + ` && cp "$2" "$4"; }; r'`), "old"},
		"when says no":       {surfaces(", when: {command: '" + reaches + "'}"), "old"},
		"when is killed":     {surfaces(", when: {command: '" + reaches + " || kill -9 $$'}"), "old"},
		"probe":              {probed + surfaces(""), "{{V}}"},
		"probe with default": {withDefault + surfaces(""), "{{V}}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir()
			old := source(t, c.manifest, map[string]string{"t": "old", "g": c.template})
			apply(t, root, old)
			apply(t, root, source(t, surfaces(""), map[string]string{"t": "new", "g": "new"}))
			result := rollBack(t, reconcile.Options{Root: root, Release: old})
			wantFiles(t, root, map[string]string{"etc/f": "old", "etc/g": "old"})
			if len(result.Differences) > 0 {
				t.Errorf("all is back, and yet: %v", result.Differences)
			}
		})
	}
}

func TestARollbackTakesTheLastValueOfARequiredKeyWhoseProbeFails(t *testing.T) {
	t.Parallel()
	const probed = `state_schema: {required_keys: [V]}
values: {V: {record: false, probe: '! grep -qs new "$HOLDFAST_ROOT/etc/f" && echo found'}}`
	for _, later := range []string{oneFile(t, "new {{V}}", "", probed), oneFile(t, "new, with no such key", "", "")} {
		root, old := t.TempDir(), oneFile(t, "old {{V}}", "", probed)
		apply(t, root, old)
		apply(t, root, later)
		rollBack(t, reconcile.Options{Root: root, Release: old})
		wantFiles(t, root, map[string]string{"etc/f": "old found"})
	}
}

func TestARollbackTakesAwayWhatALaterReleaseMadeForASkippedSurface(t *testing.T) {
	for _, skip := range []string{", wired: false", ", when: {exists: /never}"} {
		t.Run(skip, func(t *testing.T) {
			t.Parallel()
			withFields := func(kept, added string) string {
				surfaces := "surfaces:\n- {id: kept, kind: render_from_state, template: t, out: /etc/kept" + kept + "}\n" +
					"- {id: added, kind: render_from_state, template: t, out: /etc/added" + added + "}"
				return source(t, surfaces, map[string]string{"t": "text"})
			}
			root, old, later := t.TempDir(), withFields(skip, skip), withFields(skip, "")
			apply(t, root, withFields("", skip))
			apply(t, root, old)
			apply(t, root, later)
			isLater := func(dir string) bool { return dir == later }
			_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: old, Newer: isLater})
			testkit.Check(t, err)
			wantFiles(t, root, map[string]string{"etc/kept": "text"})
		})
	}
}
