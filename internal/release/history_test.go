package release

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	testkit.Need(t, "git")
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

func commit(t *testing.T, dir string) string {
	t.Helper()
	return sh(t, dir, "git init -q -b main 2>/dev/null; git add -A; git commit -qm change; git rev-parse HEAD")
}

func TestHistoryHasEveryVersionThatAFileHad(t *testing.T) {
	repo := t.TempDir()
	source := filepath.Join(repo, "site")
	testkit.WriteTree(t, repo, map[string]string{"site/manifest.yaml": plainManifest, "site/a é": "1", "site/gone": "g", "outside": "o", "site/.gitignore": "junk"})
	commit(t, repo)
	sh(t, source, `git checkout -qb side; printf side >'a é'; git commit -qam side
		git checkout -q main; printf 2 >'a é'; git mv gone moved; git commit -qam main
		git merge -q -s ours --no-commit side; printf merged >'a é'; git commit -qam merge
		printf uncommitted >'a é'; printf n >new; printf j >junk`)
	_, err := UpdateHistory(t.Context(), source)
	must(t, err)
	h, err := ReadHistory(source)
	must(t, err)
	if names := slices.Sorted(maps.Keys(h)); !slices.Equal(names, []string{".gitignore", "a é", "gone", "manifest.yaml", "moved", "new"}) {
		t.Errorf("it lists %q", names)
	}
	for _, version := range []string{"1", "side", "2", "merged", "uncommitted"} {
		if !h.Has("a é", Hash([]byte(version))) {
			t.Errorf("it lacks the version %q", version)
		}
	}

	// Committing it with the edits leaves it current, and a shallow clone cannot shorten it.
	commit(t, repo)
	must(t, CheckHistory(t.Context(), source))
	clone := t.TempDir()
	sh(t, clone, `git clone -q --depth 1 "file://$1" .`, repo)
	if added, err := UpdateHistory(t.Context(), filepath.Join(clone, "site")); err != nil || len(added) > 0 || sh(t, clone, "git status --short") != "" {
		t.Errorf("a shallow clone added %q, %v", added, err)
	}

	// A version that only a commit has counts too.
	sh(t, source, `printf passing >new; git commit -qam one; printf n >new; git commit -qam two`)
	testkit.WantError(t, CheckHistory(t.Context(), source), "history.json is out of date: it lacks a version of new")
}

func TestHistoryBeforeTheFirstCommitAndWithoutGit(t *testing.T) {
	source := newSource(t, map[string]string{"a": "a"})
	must(t, CheckHistory(t.Context(), source))
	_, err := UpdateHistory(t.Context(), source)
	testkit.WantError(t, err, "not in a git repository")

	sh(t, source, "git init -q 2>/dev/null")
	_, err = UpdateHistory(t.Context(), source)
	must(t, err)
	sealed := seal(t, source, "1")
	must(t, CheckHistory(t.Context(), sealed))
	testkit.WriteTree(t, sealed, map[string]string{"a": "b"})
	testkit.WantError(t, CheckHistory(t.Context(), sealed), "lacks a version of a")
}

func TestAMalformedHistoryIsNamedAndLeftAlone(t *testing.T) {
	for _, text := range []string{"", "null", "{}", "<<<<<<< HEAD", `{"files": {"a": ["MARK"]}}`, `{"files": {"a": "MARK"}}`} {
		source := newSource(t, map[string]string{HistoryName: text})
		_, err := UpdateHistory(t.Context(), source)
		testkit.WantError(t, err, filepath.Join(source, HistoryName)+" is malformed")
		if strings.Contains(err.Error(), "MARK") || testkit.ReadTree(t, source)[HistoryName] != text {
			t.Errorf("%q was quoted or changed: %v", text, err)
		}
	}
	h, err := ReadHistory(newSource(t, map[string]string{HistoryName: "\ufeff{\r\n\"format\": 2, \"later\": 1, \"files\": {\"a\": [\"" + strings.ToUpper(sumA) + "\"]}}\r\n"}))
	if err != nil || !h.Has("a", sumA) {
		t.Errorf("got %v, %v", h, err)
	}
}

func TestRootReadsAnotherUsersCheckoutAndRunsNothingOfIt(t *testing.T) {
	testkit.Need(t, "root")
	source, ran := newSource(t, map[string]string{"a": "a"}), filepath.Join(t.TempDir(), "ran")
	revision := commit(t, source)
	_, err := UpdateHistory(t.Context(), source)
	must(t, err)
	sh(t, source, `mkdir -p .git/hooks; printf '#!/bin/sh\ntouch %s\nexit 1\n' "$1" >.git/hooks/post-index-change
		chmod +x .git/hooks/post-index-change; git config core.fsmonitor "$PWD/.git/hooks/post-index-change"
		git status; rm "$1" # so an ordinary git would run it
		touch a; chown -R 65534:65534 .`, ran)
	before := testkit.ReadTree(t, source)

	if behind, known := AtOrBehind(t.Context(), source, revision); !behind || !known {
		t.Errorf("behind: %v, known: %v", behind, known)
	}
	if data, err := Committed(t.Context(), source, "a"); string(data) != "a" {
		t.Errorf("got %q, %v", data, err)
	}
	must(t, CheckHistory(t.Context(), source))
	if got := Revision(seal(t, source, "1")); got != revision {
		t.Errorf("sealed at %q", got)
	}
	if _, err := os.Stat(ran); err == nil || !maps.Equal(before, testkit.ReadTree(t, source)) {
		t.Errorf("the checkout was changed, or its program was run (%v)", err)
	}
}
