package reconcile_test

import (
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

func TestDataStaysOnceTheEngineIsToldThatItsTrialHasPassed(t *testing.T) {
	withSchema := func(schema string) string {
		dir := t.TempDir()
		testkit.WriteTree(t, dir, map[string]string{"manifest.yaml": "manifest_version: 1\nsurfaces:\n" +
			"  - {id: db, kind: data, out: /srv/db, schema: " + schema + ", migrate: 'true'}\n"})
		return dir
	}
	older := withSchema("1")
	newer := withSchema("2")
	// told is what the engine hears after the migration. The markers then go back to what they were before it.
	for told, restores := range map[string]bool{"A@1;#1": true, "B@2;#2": false} {
		root := t.TempDir()
		converge := func(release string, standing reconcile.Standing) error {
			o := reconcile.Options{Root: root, Release: release, Supervisor: reconcile.Supervisor{Standing: standing}}
			_, err := reconcile.Apply(t.Context(), o)
			return err
		}
		testkit.Check(t, converge(older, reconcile.Standing{}))
		testkit.Check(t, converge(newer, reconcile.Standing{OnTrial: true, LastTrial: "A@1;#1"}))
		passed := reconcile.Options{Root: root}
		passed.Supervisor.Standing.LastTrial = told
		testkit.Check(t, reconcile.TrialPassed(t.Context(), passed))

		err := converge(older, reconcile.Standing{LastTrial: "A@1;#1", Newer: []string{newer}})
		if restores {
			testkit.Check(t, err)
		} else {
			testkit.WantError(t, err, "has schema 2")
		}
	}
}
