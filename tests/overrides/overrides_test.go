package overrides_test

import (
	"os"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func TestOverrideSurvivesUpgradeAndRollbackAndKeepsItsFlag(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	a, b, c := newRelease(t, "a", nil), newRelease(t, "b", nil), newRelease(t, "c", files{"web/site.tpl": "site 2\n"})
	h.converge(a)
	h.want(files{record: ""})
	h.override(files{"web/site.tpl": "MINE {{RELEASE_TAG}}\n"})
	contains(t, h.converge(a), "the override web/site.tpl is in use by site")
	h.converge(b)
	h.want(files{"srv/site.conf": "MINE b\n"})

	contains(t, h.converge(c, "override-stale"), "holdfast overrides merge web/site.tpl")
	h.converge(c, "override-stale")
	h.want(files{"srv/site.conf": "MINE c\n"})
	h.converge(b)
	h.want(files{"srv/site.conf": "MINE b\n"})
	h.converge(c, "override-stale")

	// Only another content is an edit.
	h.override(files{"web/site.tpl": "MINE {{RELEASE_TAG}}\n"})
	h.converge(c, "override-stale")
	h.override(files{"web/site.tpl": "MINE, edited\n"})
	h.converge(c)
	h.converge(b, "override-stale")
	h.converge(c)

	must(t, os.Remove(h.path(overridesDir, "web/site.tpl")))
	h.converge(c)
	h.want(files{"srv/site.conf": "site 2\n"})
	if copies := testkit.ReadTree(t, h.path("var/lib/holdfast/override-bases")); len(copies) > 0 {
		t.Errorf("bases are left: %q", copies)
	}
}

func TestOverridesThatNoSurfaceReadsAreReportedAndIgnored(t *testing.T) {
	t.Parallel()
	a := newRelease(t, "a", nil)
	for name, why := range (files{
		"web/gone.tpl":     "the release does not ship that path",
		"routes/notes.txt": "the release does not ship that path",
		"routes/made.yml":  "another surface writes that file",
		"README":           "no surface reads that file",
		"manifest.yaml":    "it cannot be overridden",
		"SHA256SUMS":       "it cannot be overridden",
	}) {
		h := newHost(t)
		h.override(files{name: mark})
		must(t, os.Chmod(h.path(overridesDir, name), 0o666)) // not even an unusable one blocks
		contains(t, h.converge(a, "override-ignored"), "the override "+name+" is ignored: "+why)
		h.want(files{"srv/routes/made.yml": "made\n", "srv/routes/notes.txt": ""})
	}
}

func TestDroppingAFileNeverBlocksAndItsFlagComesBack(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.override(files{"routes/old.txt": mark})
	h.converge(newRelease(t, "a", files{"routes/old.txt": "1"}))
	h.converge(newRelease(t, "b", nil), "override-ignored")
	h.want(files{"srv/routes/old.txt": ""})
	h.converge(newRelease(t, "c", files{"routes/old.txt": "2"}), "override-stale")
}

func TestAcceptedExtraComesAndGoesWithItsOverride(t *testing.T) {
	t.Parallel()
	h, a := newHost(t), newRelease(t, "a", nil)
	h.override(files{"routes/auth.yml": "MINE {{VERBATIM}}", "routes/sub/more.yml": mark})
	h.converge(a)
	h.want(files{"srv/routes/auth.yml": "MINE {{VERBATIM}}", "srv/routes/sub/more.yml": mark, "srv/routes/app.yml": "app 1\n"})
	h.converge(newRelease(t, "b", files{"routes/auth.yml": "now shipped"}), "override-stale")

	// What takes the place of an extra file, or of its directory, must not pass for its removal.
	sh(t, h.path(overridesDir), "mv routes/sub ../sub; ln -s ../../sub routes/sub")
	h.refused(a, "routes/sub is a symbolic link")
	sh(t, h.path(overridesDir), "rm routes/sub routes/auth.yml; mkdir routes/auth.yml")
	h.refused(a, "routes/auth.yml is a directory")

	must(t, os.Remove(h.path(overridesDir, "routes/auth.yml")))
	h.converge(a)
	h.want(files{"srv/routes/auth.yml": "", "srv/routes/sub/more.yml": "", "srv/routes/app.yml": "app 1\n"})
}

func TestOverrideSeedsAWritableCopy(t *testing.T) {
	t.Parallel()
	h, a := newHost(t), newRelease(t, "a", nil)
	h.override(files{"seed.db": mark})
	h.converge(a)
	h.want(files{"srv/seed.db": mark})
	testkit.WriteTree(t, h.root, files{"srv/seed.db": "the service's"})
	h.converge(a)
	h.want(files{"srv/seed.db": "the service's"})
	h.override(files{"seed.db": "MINE again"})
	h.converge(a)
	h.want(files{"srv/seed.db": "MINE again"})
}

func TestOverrideOfASkippedSurfaceKeepsItsRecord(t *testing.T) {
	t.Parallel()
	h, b := newHost(t), newRelease(t, "b", files{"edge.tpl": "edge 2\n"})
	h.override(files{"edge.tpl": mark})
	sh(t, h.root, "touch edge")
	h.converge(newRelease(t, "a", nil))
	before := h.state()[record]
	sh(t, h.root, "rm edge")
	contains(t, h.converge(b), "the override edge.tpl is kept")
	h.want(files{record: before})
	sh(t, h.root, "touch edge")
	h.converge(b, "override-stale")
}

func TestGateThatMovesRefusesUntilItsOverrideFollows(t *testing.T) {
	t.Parallel()
	gated := strings.Replace(manifest, "fail_soft", "gate", 1)
	moved := strings.NewReplacer("web/site.tpl", "www/site.tpl", "source: routes/", "source: rules/")
	changes := func(manifest string) files {
		return files{"manifest.yaml": moved.Replace(manifest), "web/site.tpl": "", "www/site.tpl": "site\n", "routes/app.yml": "", "rules/app.yml": "app\n"}
	}
	a, b := newRelease(t, "a", files{"manifest.yaml": gated}), newRelease(t, "b", changes(gated))
	h := newHost(t)
	h.override(files{"web/site.tpl": mark, "routes/auth.yml": mark})
	h.converge(a)
	h.refused(b, "web/site.tpl is in use by the gate site, which this release keeps under www/site.tpl", "overrides/rules/auth.yml")
	h.override(files{"www/site.tpl": mark, "rules/other.yml": mark})
	h.refused(b, "routes/auth.yml is in use by the gate routes")

	// A copy serves both releases; after a move, going back is refused in turn.
	sh(t, h.path(overridesDir), "mv rules/other.yml rules/auth.yml")
	for _, rel := range []string{b, a, b} {
		h.converge(rel, "override-ignored", "override-ignored")
		h.want(files{"srv/site.conf": mark, "srv/routes/auth.yml": mark})
	}
	sh(t, h.path(overridesDir), "rm -r web routes")
	h.converge(b)
	h.refused(a, "www/site.tpl is in use by the gate site")

	// A surface that is no gate only has its override reported.
	h = newHost(t)
	h.override(files{"web/site.tpl": mark})
	h.converge(newRelease(t, "a", nil))
	h.converge(newRelease(t, "b", changes(manifest)), "override-ignored")
}

func TestDamagedRecordBlocksNothingAndLosesNothing(t *testing.T) {
	t.Parallel()
	a, b := newRelease(t, "a", nil), newRelease(t, "b", files{"web/site.tpl": "site 2\n"})
	h := newHost(t)
	h.override(files{"web/site.tpl": mark, "routes/auth.yml": mark})
	h.converge(a)
	sound := h.state()[record]
	for _, damage := range []string{"", "null", "[]", sound[:len(sound)/2], "\x00MINE", `{"overrides": {"../x": {"hash": "1"}}}`} {
		testkit.WriteTree(t, h.root, files{record: damage})
		h.converge(b, "override-stale", "overrides-record-damaged")
		h.want(files{"srv/site.conf": mark, "srv/routes/auth.yml": mark, record: sound})
	}

	later := strings.Replace(sound, `"format": 1`, `"format": 1, "added_later": true`, 1)
	testkit.WriteTree(t, h.root, files{record: later})
	h.converge(a)
	h.want(files{record: later})

	sh(t, h.root, `rm "$1"; mkdir "$1"`, record)
	h.converge(b, "override-stale", "overrides-record-damaged")
	h.want(files{"srv/site.conf": mark})
}
