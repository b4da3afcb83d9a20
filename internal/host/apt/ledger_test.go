package apt

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
)

// move takes a package from one version to another. No version is a package that is not installed.
func move(name, from, to string) Move {
	return Move{Name: name, Old: State{Version: from}, New: State{Version: to}}
}

func spell(moves []Move) string {
	var texts []string
	for _, m := range moves {
		texts = append(texts, m.String())
	}
	return strings.Join(texts, "; ")
}

// plannerOn returns the planner of a release that declares the wants, on a host with these entries in dpkg's database.
// The entries' names start with "x-", so that this machine's own dpkg has no lists of files for them.
func plannerOn(t *testing.T, l ledger, wants []Want, entries ...string) *planner {
	r := &Release{
		Host:     &Host{Store: t.TempDir(), Note: func(report.Finding) {}},
		wanted:   map[string]Want{},
		declared: map[string][]string{},
	}
	for _, w := range wants {
		r.wanted[w.Name] = w
		r.declared["surface"] = append(r.declared["surface"], w.String())
	}
	status := parseStatus(strings.Join(append(entries, installed("dpkg")), "\n"))
	return &planner{Round: &Round{Release: r}, status: status, ledger: l, auto: map[string]bool{}}
}

func TestWhoOwnsAPackageThatHoldfastInstalls(t *testing.T) {
	for _, c := range []struct {
		name       string
		ours       []string
		wants      []Want
		entries    []string
		owned      bool
		dependency bool
	}{
		{name: "a declared one is holdfast's", wants: []Want{{Name: "x-app"}}, owned: true},
		{name: "so is a dependency", owned: true, dependency: true},
		{name: "the host's stays so in an upgrade", wants: []Want{{Name: "x-app"}}, entries: []string{installed("x-app")}},
		{name: "and when it is put back", wants: []Want{{Name: "x-app", repair: true}}},
		{name: "holdfast's stays so in an upgrade", ours: []string{"x-app"}, entries: []string{installed("x-app")}, owned: true},
		{name: "and in a repair", ours: []string{"x-app"}, wants: []Want{{Name: "x-app", repair: true}}, owned: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := plannerOn(t, ledger{Ours: c.ours}, c.wants, c.entries...)
			moves := p.complete([]Move{{Name: "x-app", New: State{Version: "2.0"}}})
			next := testkit.Must(p.ledger.after(p.Round, &Change{Moves: moves}, false))
			if owned := slices.Contains(next.Ours, "x-app"); owned != c.owned || moves[0].New.Auto != c.dependency {
				t.Errorf("holdfast owns %q, and the new state is %+v", next.Ours, moves[0].New)
			}
		})
	}
}

func TestWhatGoesWhenAPackageIsDropped(t *testing.T) {
	app := installed("x-app", "Depends: x-lib")
	lib := installed("x-lib")
	both := []string{"x-app", "x-lib"}
	for _, c := range []struct {
		name    string
		ours    []string
		wants   []Want
		entries []string
		want    string
	}{
		{"all that holdfast installed", both, nil, []string{app, lib}, "remove x-app 1.0; remove x-lib 1.0"},
		{"not the host's dependency", []string{"x-app"}, nil, []string{app, lib}, "remove x-app 1.0"},
		{"not the host's package", nil, nil, []string{app, lib}, ""},
		{"not what is still declared", both, []Want{{Name: "x-lib"}}, []string{app, lib}, "remove x-app 1.0"},
		{"not what is held", both, nil, []string{entry("x-app", "hold ok installed", "Depends: x-lib"), lib}, ""},
		{
			"not what another package needs", both, nil, []string{app, lib, installed("x-own", "Depends: x-app")},
			"mark x-app as automatically installed",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := ledger{Ours: c.ours, Declared: map[string][]string{"surface": {"x-app"}}}
			p := plannerOn(t, l, c.wants, c.entries...)
			p.auto["x-lib"] = true
			if got := spell(p.leftovers()); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestWhatARollbackTakesBack(t *testing.T) {
	firstInstall := Move{Name: "a", Old: State{Unknown: true}, New: State{Version: "1"}}
	for _, c := range []struct {
		name string
		// changes are made one after the other, and then repair is.
		changes []Move
		repair  []Move
		want    string
	}{
		{name: "an installation", changes: []Move{move("a", "", "1")}, want: "remove a 1"},
		{name: "a removal", changes: []Move{move("a", "1", "")}, want: "install a 1"},
		{name: "two upgrades at once", changes: []Move{move("a", "1", "2"), move("a", "2", "3")}, want: "replace a 3 with 1"},
		{name: "the last change first", changes: []Move{move("a", "", "1"), move("b", "", "1")}, want: "remove b 1; remove a 1"},
		{name: "nothing that came and went", changes: []Move{move("a", "", "1"), move("a", "1", "")}},
		{
			name:    "but its conffiles, if dpkg did not know it",
			changes: []Move{firstInstall, move("a", "1", "")},
			want:    "remove the unchanged conffiles of a",
		},
		{name: "no repair of another package", repair: []Move{move("a", "", "1")}},
		{
			name:    "a repaired package from its new version",
			changes: []Move{move("a", "1", "2")},
			repair:  []Move{move("a", "", "3")},
			want:    "replace a 3 with 1",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			testkit.WriteTree(t, dir, map[string]string{"old/manifest.yaml": "old", "new/manifest.yaml": "new"})
			old := filepath.Join(dir, "old")
			round := &Round{Release: &Release{dir: filepath.Join(dir, "new"), earlier: []string{old}}}
			var l ledger
			for _, m := range c.changes {
				l = testkit.Must(l.after(round, &Change{Moves: []Move{m}}, false))
			}
			l = testkit.Must(l.after(round, &Change{Moves: c.repair}, true))

			if got := spell(testkit.Must(l.rollbackTo(old)).Moves); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if got := spell(testkit.Must(l.rollbackTo(round.dir)).Moves); got != "" {
				t.Errorf("the release in place would go back by %q", got)
			}
			testkit.WriteTree(t, old, map[string]string{"manifest.yaml": "another"})
			if got := spell(testkit.Must(l.rollbackTo(old)).Moves); got != "" {
				t.Errorf("another release in the same directory would go back by %q", got)
			}
		})
	}
}

func TestARollbackLeavesWhatOthersHaveChanged(t *testing.T) {
	for _, c := range []struct {
		name  string
		back  Move
		entry string
		wants []Want
		due   bool
	}{
		{name: "as holdfast left it", back: move("x-app", "1.0", "0.9"), entry: installed("x-app"), due: true},
		{name: "upgraded since", back: move("x-app", "0.9", "0.8"), entry: installed("x-app")},
		{name: "held since", back: move("x-app", "1.0", "0.9"), entry: entry("x-app", "hold ok installed")},
		{name: "back already", back: move("x-app", "1.0", "1.0"), entry: installed("x-app")},
		{name: "declared", back: move("x-app", "1.0", ""), entry: installed("x-app"), wants: []Want{{Name: "x-app"}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := plannerOn(t, ledger{}, c.wants, c.entry)
			p.back = []Move{c.back}
			if due := p.due(); (len(due) == 1) != c.due {
				t.Errorf("the rollback would make %q", spell(due))
			}
		})
	}
}

func TestAStoredLedgerKeepsItsBytes(t *testing.T) {
	const whole = `{"ours":["a"],"virtual":["mta"],"declared":{"s":["a=2","no b"]},"debs":{"ab12":"a=2"},` +
		`"builds":{"a=2":{"file":"a.deb 1 2 3","sum":"cd34"}},"marked":["c"],` +
		`"releases":[{"dir":"/old","manifest":"ef56","moves":[` +
		`{"name":"a","old":{"version":"2","arch":"all","auto":true,"ours":true},"new":{"unknown":true}},` +
		`{"name":"b:i386","old":{},"new":{"removed":"1","conffiles":["/etc/b"],"files":3}}],"footprint":"0a"}]}` + "\n"
	for _, c := range []struct {
		name, stored, rewritten string
		warnings                []string
	}{
		{name: "none"},
		{name: "one field", stored: `{"ours":["a"]}` + "\n", rewritten: `{"ours":["a"]}` + "\n"},
		{name: "every field", stored: whole, rewritten: whole},
		{name: "cut short", stored: whole[:40], warnings: []string{"packages-ledger"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var warnings []string
			h := &Host{Store: t.TempDir(), Note: func(f report.Finding) { warnings = append(warnings, f.Code) }}
			testkit.Check(t, h.writeLedger(c.stored))
			l, text, err := h.readLedger()
			testkit.Check(t, err)
			// An undo writes this text back, so it must be exact even if it is damaged.
			if text != c.stored || h.InUse() != (c.stored != "") {
				t.Errorf("read %q, and the ledger's presence is %v", text, h.InUse())
			}
			if l.textAfter(text) != c.rewritten || !slices.Equal(warnings, c.warnings) {
				t.Errorf("it is written again as %q, with the warnings %q", l.textAfter(text), warnings)
			}
		})
	}
}

func TestALaterProgramsFieldsStayInTheLedger(t *testing.T) {
	const old = `{"later":1,"ours":["a"],"releases":[{"dir":"/r","manifest":"m","moves":null,"later":2}]}`
	next := ledger{Ours: []string{"b"}, Releases: []rollback{{Dir: "/r", Manifest: "m"}}}
	const want = `{"later":1,"ours":["b"],"releases":[{"dir":"/r","later":2,"manifest":"m","moves":null}]}` + "\n"
	for _, before := range []string{old, want} {
		if got := next.textAfter(before); got != want {
			t.Errorf("after %s, the ledger is %s", before, got)
		}
	}
}
