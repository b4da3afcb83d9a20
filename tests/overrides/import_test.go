package overrides_test

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/testkit"
)

// project is a git repository with a release source in site/, and a release of each of its commits.
type project struct {
	t        *testing.T
	repo     string
	releases map[string]string
}

// newProject has three commits. The second changes a template and drops a route; the third changes the gate.
func newProject(t *testing.T) *project {
	testkit.Need(t, "git")
	p := &project{t, t.TempDir(), map[string]string{}}
	sh(t, p.repo, "git init -q -b main; mkdir site")
	two := files{"web/site.tpl": "site 2\n", "README": "read me again\n"}
	p.commit("v1", files{"routes/old.yml": "old\n"})
	p.commit("v2", two)
	two["routes/app.yml"] = "app 3\n"
	p.commit("v3", two)
	return p
}

func (p *project) commit(version string, changes files) {
	dir := filepath.Join(p.repo, "site")
	sh(p.t, dir, "find . -type f ! -name history.json -delete")
	testkit.WriteTree(p.t, dir, source(changes))
	_, err := release.UpdateHistory(p.t.Context(), dir)
	must(p.t, err)
	sh(p.t, dir, `git add -A; git commit -qm "$1"; git tag "$1"`, version)
	p.releases[version] = seal(p.t, dir, version)
}

// host returns a host with a checkout of version, and edits in it.
func (p *project) host(t *testing.T, withGit bool, version string, edits files) *host {
	h := newHost(t)
	sh(t, h.root, `git clone -q -b "$2" "$1" opt 2>/dev/null`, p.repo, version)
	if !withGit {
		must(t, os.RemoveAll(h.path("opt/.git")))
	}
	h.checkout = h.path("opt/site")
	testkit.WriteTree(t, h.checkout, edits)
	return h
}

func withAndWithoutGit(t *testing.T, test func(t *testing.T, p *project, withGit bool)) {
	t.Parallel()
	p := newProject(t)
	t.Run("with git", func(t *testing.T) { test(t, p, true) })
	t.Run("without git", func(t *testing.T) { test(t, p, false) })
}

func TestCheckoutBehindWithNoEditsImportsNothing(t *testing.T) {
	withAndWithoutGit(t, func(t *testing.T, p *project, withGit bool) {
		h := p.host(t, withGit, "v1", nil)
		contains(t, h.converge(p.releases["v2"]), "has no edits to import", "converge --from the checkout would be refused")
		h.wantOverrides(files{})
		h.want(files{"srv/site.conf": "site 2\n", "srv/routes/old.yml": ""})

		// That was the one import.
		testkit.WriteTree(t, h.checkout, files{"routes/auth.yml": mark})
		contains(t, h.converge(p.releases["v2"], "checkout-edit-unused"), "are not used: routes/auth.yml")
		h.wantOverrides(files{})
	})
}

func TestImportTakesExactlyTheEditsOnce(t *testing.T) {
	withAndWithoutGit(t, func(t *testing.T, p *project, withGit bool) {
		edits := files{"made.tpl": "MINE made\n", "routes/auth.yml": "MINE auth\n"}
		h := p.host(t, withGit, "v1", edits)
		testkit.WriteTree(t, h.checkout, files{"seed.db": "the service's", "routes/made.yml": "generated", "data/db": "data"})
		stamps := func() string { return sh(t, h.path("opt"), `find . -printf '%p %i %C@\n'`) }
		before := stamps()
		contains(t, h.converge(p.releases["v2"]), "as overrides: made.tpl, routes/auth.yml")
		h.wantOverrides(edits)
		h.want(files{"srv/routes/made.yml": "MINE made\n", "srv/routes/auth.yml": "MINE auth\n", "srv/site.conf": "site 2\n", "srv/seed.db": "seed\n"})
		if modes := sh(t, h.path(overridesDir), "stat -c %a made.tpl routes/auth.yml routes"); modes != "644\n600\n755" {
			t.Errorf("the modes are %q", modes)
		}
		if stamps() != before {
			t.Error("the checkout was changed")
		}

		must(t, os.Remove(h.path(overridesDir, "made.tpl")))
		contains(t, h.converge(p.releases["v3"]), "imported from /opt/site")
		testkit.WriteTree(t, h.checkout, files{"routes/auth.yml": "MINE later\n"})
		h.converge(p.releases["v3"], "checkout-edit-unused")
		testkit.WriteTree(t, h.root, files{importRecord: "damaged"})
		h.converge(p.releases["v3"], "checkout-edit-unused")
		h.wantOverrides(files{"routes/auth.yml": "MINE auth\n"})
	})
}

func TestImportReportsWhatItCannotCarryAndFlagsWhatIsBehind(t *testing.T) {
	withAndWithoutGit(t, func(t *testing.T, p *project, withGit bool) {
		h := p.host(t, withGit, "v1", files{"web/site.tpl": mark, "README": mark, "made.tpl": mark, "routes/notes.txt": mark})
		h.override(files{"made.tpl": "MINE already\n"})
		contains(t, h.converge(p.releases["v2"], "checkout-edit-unused", "override-stale"),
			"are not used: README, made.tpl, routes/notes.txt", "the override web/site.tpl is stale")
		h.wantOverrides(files{"web/site.tpl": mark, "made.tpl": "MINE already\n"})
	})
}

func TestCheckoutAheadWaitsAndItsGateFailsClosed(t *testing.T) {
	withAndWithoutGit(t, func(t *testing.T, p *project, withGit bool) {
		v1 := p.releases["v1"]
		h := p.host(t, withGit, "v2", files{"made.tpl": mark})
		contains(t, h.converge(v1, "import-waiting"), "the checkout is ahead", "not used meanwhile: README, made.tpl, web/site.tpl")
		h.wantOverrides(files{})
		h.want(files{importRecord: "", "srv/site.conf": "site 1 v1\n"})

		testkit.WriteTree(t, h.checkout, files{"routes/auth.yml": mark})
		h.refused(v1, "the gate routes would go without "+h.checkout+"/routes/auth.yml", "the checkout is ahead")
		_, err := h.apply(v1)
		sh(t, h.root, strings.TrimPrefix(report.NextStep(err), "make that file an override: "))
		h.converge(v1, "import-waiting")
		h.want(files{importRecord: "", "srv/routes/auth.yml": mark})

		h.converge(p.releases["v2"])
		h.wantOverrides(files{"made.tpl": mark, "routes/auth.yml": mark})
	})
}

func TestRefusedOrUndoneConvergeImportsNothing(t *testing.T) {
	withAndWithoutGit(t, func(t *testing.T, p *project, withGit bool) {
		v2 := p.releases["v2"]
		h := p.host(t, withGit, "v2", files{"routes/auth.yml": mark, "made.tpl": "{{NO_VALUE}}"})
		checkout := h.checkout
		h.checkout = ""
		h.converge(v2)
		h.checkout = checkout
		before := h.state()
		for _, edit := range []string{"{{NO_VALUE}}", "broken"} {
			testkit.WriteTree(t, checkout, files{"made.tpl": edit})
			before["opt/site/made.tpl"] = edit
			if result, err := h.apply(v2); err == nil || result.Undone != (edit == "broken") {
				t.Fatalf("%s: got %+v, %v", edit, result, err)
			}
			h.wantOverrides(files{})
			h.want(files{importRecord: "", record: ""})
			h.want(before)
		}

		// Nor does one with a file that cannot be read, or that lies outside the checkout.
		testkit.WriteTree(t, h.root, files{"private": mark})
		for _, spoil := range []string{"mkfifo made.tpl", "ln -s ../../private made.tpl", "truncate -s 16777217 made.tpl"} {
			sh(t, checkout, "rm made.tpl; "+spoil)
			h.refused(v2, "cannot import", checkout+"/made.tpl")
		}
		sh(t, checkout, `echo MINE >made.tpl; mkdir -p "$1"; chmod g+w "$1"`, h.path(overridesDir))
		h.refused(v2, "cannot import", "chmod go-w")
	})
}

func TestWhenACheckoutIsAtOrBehind(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	const dropObjects = "git -C .. checkout -q --orphan new; git commit -qm new; git tag | xargs git tag -d; git remote remove origin; git reflog expire --expire=now --all; git gc -q --prune=now"
	for name, c := range map[string]struct {
		withGit               bool
		inCheckout, inRelease string
		waits                 string
	}{
		"git has commits of its own":       {true, "git commit -qam local", "", "commits of its own"},
		"git lacks the revision":           {true, dropObjects, "", ""},
		"git needs no history":             {true, "", "rm history.json", ""},
		"git outranks a damaged history":   {true, "echo x >history.json", "", ""},
		"no history in the checkout":       {false, "rm history.json", "", ""},
		"a damaged history there":          {false, "echo MINE >history.json", "", "site/history.json is malformed"},
		"no history in the release":        {false, "", "rm history.json", "the release has no history.json"},
		"ahead in a file that is not used": {false, `sed -i "s|\"files\": {|&\"notes\": [\"$1\"],|" history.json`, "", ""},
		"ahead in a file that accept takes": {false, `sed -i "s|\"files\": {|&\"routes/new.yml\": [\"$1\"],|" history.json`, "",
			"lists a later version of routes/new.yml"},
		"no checkout": {false, "rm -r ../site", "", "the checkout cannot be read"},
	} {
		t.Run(name, func(t *testing.T) {
			h, rel := p.host(t, c.withGit, "v2", files{"made.tpl": mark}), t.TempDir()
			sh(t, rel, `cp -r "$1"/. .; `+c.inRelease, p.releases["v2"])
			sh(t, h.checkout, c.inCheckout, release.Hash(nil))
			if c.waits != "" {
				contains(t, h.converge(rel, "import-waiting"), c.waits)
				h.wantOverrides(files{})
				h.want(files{importRecord: ""})
				return
			}
			h.converge(rel)
			h.wantOverrides(files{"made.tpl": mark})
		})
	}
}

func TestGitAloneTellsOldVersionsFromEdits(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	h := p.host(t, true, "v1", nil)
	sh(t, h.checkout, `rm history.json "$1/history.json" "$2/history.json"`, p.releases["v2"], p.releases["v3"])
	h.converge(p.releases["v2"])
	h.converge(p.releases["v3"])
	h.wantOverrides(files{})
}

func TestMalformedHistoryInTheReleaseChangesNothing(t *testing.T) {
	t.Parallel()
	h, rel := newHost(t), newRelease(t, "a", nil)
	h.checkout = h.path("opt")
	testkit.WriteTree(t, h.checkout, source(files{"made.tpl": mark}))
	testkit.WriteTree(t, rel, files{"history.json": "{MINE"})
	before := h.state()
	_, err := h.apply(rel)
	contains(t, err, rel+"/history.json is malformed")
	if !report.ReleaseAtFault(err) || !maps.Equal(before, h.state()) {
		t.Error("the host was blamed or changed")
	}
}

func TestConvergeFromASourceThatDiffersIsRefused(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	v2 := p.releases["v2"]
	h := p.host(t, true, "v1", files{"routes/auth.yml": mark})
	h.from = h.checkout
	h.refused(v2, "differs from the selected release in README, routes/old.yml, web/site.tpl\n",
		"holdfast deliver "+h.from, "checkout "+release.Revision(v2), "holdfast overrides edit")

	// The tag, generated and overridden files, writable copies and edits about to be imported are no difference.
	sh(t, h.checkout, "git checkout -q v2")
	testkit.WriteTree(t, h.checkout, files{"routes/made.yml": "generated", "seed.db": "the service's", "made.tpl": mark, "data/db": "data"})
	h.converge(v2)
	h.wantOverrides(files{"routes/auth.yml": mark, "made.tpl": mark})

	for script, name := range (files{"echo '#' >>manifest.yaml": "manifest.yaml", "rm edge.tpl": "edge.tpl", "echo MINE >web/site.tpl": "web/site.tpl"}) {
		sh(t, h.checkout, script)
		h.refused(v2, "differs from the selected release in "+name+"\n")
		sh(t, h.checkout, `git checkout -q "$1"`, name)
	}
}

func TestNothingIsImportedFromTheSourceItself(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.checkout = h.path("opt")
	testkit.WriteTree(t, h.checkout, source(files{"routes/auth.yml": "edited in place"}))
	h.converge(h.checkout)
	h.want(files{"srv/routes/auth.yml": "edited in place", importRecord: ""})
	h.wantOverrides(files{})
}
