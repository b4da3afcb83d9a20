package reconcile_test

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

// source writes a release whose manifest has the given body.
func source(t testing.TB, manifest string, files map[string]string) string {
	dir := t.TempDir()
	testkit.WriteTree(t, dir, files)
	testkit.WriteTree(t, dir, map[string]string{"manifest.yaml": "manifest_version: 1\n" + manifest})
	return dir
}

func apply(t testing.TB, root, release string) reconcile.Result {
	t.Helper()
	result, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// managed returns a root's files, less holdfast's own.
func managed(t testing.TB, root string) map[string]string {
	files := testkit.ReadTree(t, root)
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.Contains(filepath.Dir(name)+"/", "/holdfast/") })
	return files
}

func wantFiles(t testing.TB, root string, want map[string]string) {
	t.Helper()
	if got := managed(t, root); !maps.Equal(got, want) {
		t.Fatalf("the host has %q, want %q", got, want)
	}
}
