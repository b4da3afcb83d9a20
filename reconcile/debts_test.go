package reconcile_test

import (
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

func TestTheFirstRealConvergeDoesWhatAnImageSkipped(t *testing.T) {
	log := func(word string) string { return `'echo ` + word + ` >>"$HOLDFAST_ROOT/log"'` }
	image := func(t *testing.T) string {
		fields := ", prepare: " + log("prepare") + ", validate: " + log("validate") + ", notify: [a]"
		return oneFile(t, "text", fields, "actions: {a: {run: "+log("action")+"}}")
	}
	for _, first := range []string{"the same release", "a later release"} {
		t.Run(first, func(t *testing.T) {
			t.Parallel()
			root, release := t.TempDir(), image(t)
			for range 2 {
				_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release, NoActions: true})
				testkit.Check(t, err)
			}
			wantFiles(t, root, map[string]string{"etc/f": "text"})
			if first == "a later release" {
				release = image(t)
			}
			for range 2 {
				apply(t, root, release)
				wantFiles(t, root, map[string]string{"etc/f": "text", "log": "prepare\nvalidate\naction\n"})
			}
		})
	}
}

func TestWhatAnImageSkippedIsOwedUntilItWorks(t *testing.T) {
	t.Parallel()
	root, release := t.TempDir(), oneFile(t, "text", ", notify: [a]", "actions: {a: {run: '"+sound+"'}}")
	testkit.WriteTree(t, root, map[string]string{"broken": ""})
	_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release, NoActions: true})
	testkit.Check(t, err)
	for range 2 {
		_, err = reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release})
		testkit.WantError(t, err, "run a failed")
	}
}

func TestACheckFollowsAValueThatOnlyItUses(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	release := oneFile(t, "text", "", `values: {PORT: {default: "1"}}
health: {checks: [{id: c, command: 'echo $PORT >"$HOLDFAST_ROOT/seen"'}]}`)
	for _, c := range []struct{ state, want string }{{"PORT=80", "80\n"}, {"PORT=8080", "8080\n"}, {"", "1\n"}} {
		testkit.WriteTree(t, root, map[string]string{"etc/holdfast/state.env": c.state})
		apply(t, root, release)
		testkit.Check(t, reconcile.Health(t.Context(), reconcile.Options{Root: root, Release: release}))
		wantFiles(t, root, map[string]string{"etc/f": "text", "seen": c.want})
	}
}
