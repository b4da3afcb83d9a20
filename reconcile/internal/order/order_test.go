package order

import (
	"slices"
	"strings"
	"testing"
)

// named is a step with the name that a case knows it by.
type named struct {
	name string
	Step
}

func (n named) with(change func(*Step)) named {
	change(&n.Step)
	return n
}

func dropped(s *Step)     { s.Dropped = true }
func drops(s *Step)       { s.Stage = Drops }
func numbered(s *Step)    { s.Numbered = true }
func idle(s *Step)        { s.Idle = true }
func postponed(s *Step)   { s.Postponed = true }
func beginsRound(s *Step) { s.BeginsRound = true }

func needs(sort Sort, name string) func(*Step) {
	return func(s *Step) { s.Needs = append(slices.Clip(s.Needs), Thing{sort, name}) }
}

func stage(at Stage) func(*Step)       { return func(s *Step) { s.Stage = at } }
func before(sorts ...Sort) func(*Step) { return func(s *Step) { s.Before = sorts } }

func file(path string) named { return named{path, Step{Path: path}} }

func directory(path string) named {
	return named{path, Step{Stage: Directories, Path: path, Provides: []Thing{{Directory, path}}}}
}

func parent(path string) named { return named{path, Step{Stage: Parents, Path: path}} }
func tidy(path string) named   { return named{path, Step{Stage: Tidying, Path: path}} }

func pkg(name string) named {
	return named{name, Step{Stage: System, Provides: []Thing{{Sort: Packages}}}}
}

func account(sort Sort, name string) named {
	return named{name, Step{Stage: System, Provides: []Thing{{sort, name}}}}
}

var (
	snapshot = named{"snapshot", Step{Stage: BeforeFiles, Provides: []Thing{{StoppedUsers, "/data"}}}}
	newData  = named{"new-data", Step{Stage: BeforeFiles}}
	guard    = named{"guard", Step{Stage: BeforeFiles, Provides: []Thing{{Guard, "/etc/x"}}}}
	migrate  = named{"migrate", Step{Stage: AfterFiles}}
	admit    = named{"admit", Step{Stage: Last}}
	recovery = named{"recovery", Step{Stage: Recovery}}
)

// spell writes rounds as "a b | c". A round before the fetching ends in "!", and a covered step is in brackets.
func spell(steps []named) string {
	var plain []Step
	for _, s := range steps {
		plain = append(plain, s.Step)
	}
	order := Rounds(plain)
	var rounds []string
	for _, round := range order.Rounds {
		var words []string
		for _, i := range round.Steps {
			if slices.Contains(order.Covered, i) {
				words = append(words, "("+steps[i].name+")")
			} else {
				words = append(words, steps[i].name)
			}
		}
		if round.BeforeFetching {
			words = append(words, "!")
		}
		rounds = append(rounds, strings.Join(words, " "))
	}
	return strings.TrimSpace(strings.Join(rounds, " | "))
}

func TestRules(t *testing.T) {
	removed := file("/a").with(func(s *Step) { s.RemovesDirectory = true })
	amongSystem := func(path string) named { return file(path).with(stage(System)) }
	afterSystem := func(path string) named { return file(path).with(stage(AfterSystem)) }
	user := account(User, "u")
	for _, c := range []struct {
		rule  string
		steps []named
		want  string
	}{
		{"no steps make one empty round", nil, ""},
		{"files keep the manifest's order", []named{file("/b"), file("/a")}, "/b /a"},
		{"packages come before files", []named{file("/a"), pkg("p")}, "p | /a"},
		{"accounts come before files", []named{file("/a"), account(User, "u")}, "u | /a"},
		{"packages come before directories", []named{directory("/d"), pkg("p")}, "p | /d |"},
		{"accounts come before directories", []named{directory("/d"), account(User, "u")}, "u | /d |"},

		{"packages are one run", []named{pkg("p"), file("/a"), pkg("q"), pkg("r")}, "p q r | /a"},
		{"an account stands between packages", []named{pkg("p"), account(User, "u"), pkg("q")}, "p | u q |"},
		{"so does a postponed account", []named{pkg("p"), account(User, "u").with(postponed), pkg("q")}, "p | q | u"},
		{"a step may begin a round", []named{pkg("p"), pkg("q").with(beginsRound), pkg("r")}, "p | q r |"},
		{"the first step begins no further round", []named{snapshot, pkg("p").with(beginsRound)}, "snapshot p |"},

		{"another kind keeps its place among packages", []named{pkg("p"), amongSystem("/x"), pkg("q")}, "p | /x q |"},
		{"and among accounts", []named{account(User, "v"), amongSystem("/x"), user}, "v /x | u |"},
		{"a step may ask to go before packages", []named{user, pkg("p"), file("/x").with(before(Packages))}, "u /x p |"},
		{"or before accounts too", []named{user, pkg("p"), file("/x").with(before(Packages, User))}, "/x u p |"},
		{"or before accounts only", []named{pkg("p"), user, file("/x").with(before(User))}, "p | /x u |"},
		{"but not before a snapshot", []named{file("/x").with(before(User)), user, snapshot}, "snapshot /x u |"},
		{
			"with none to go before, it stays",
			[]named{file("/a"), pkg("p").with(idle), pkg("q").with(drops), file("/x").with(before(Packages))},
			"p | /a /x q",
		},
		{"as it does if it is postponed", []named{pkg("p"), file("/x").with(before(Packages)).with(postponed)}, "p | /x"},
		{
			"a step may have a round between the system and the files",
			[]named{file("/a"), directory("/d"), afterSystem("/x"), pkg("p")},
			"p | /x | /d | /a",
		},
		{"its parent comes with it", []named{file("/a/f"), parent("/a"), amongSystem("/a/x")}, "/a /a/x | /a/f"},
		{
			"its declared directories come ahead of it",
			[]named{pkg("p"), amongSystem("/a/b/x"), directory("/a/b"), directory("/a"), directory("/c")},
			"p | /a | /a/b | /a/b/x | /c |",
		},
		{
			"it waits with a directory that waits for its owner",
			[]named{user, amongSystem("/a/x"), directory("/a").with(postponed)},
			"u | /a/x /a",
		},

		{"groups come before users", []named{account(User, "u"), account(Group, "g")}, "g u |"},
		{
			"declared numbers are taken first",
			[]named{account(User, "u"), account(User, "u1").with(numbered), account(Group, "g"), account(Group, "g1").with(numbered)},
			"g1 g u1 u |",
		},
		{
			"a user's group comes with it, past a package",
			[]named{account(User, "u").with(needs(Group, "g")), pkg("p"), account(Group, "g"), account(Group, "h")},
			"g u p | h |",
		},
		{
			"a group that a later user needs stays where it is",
			[]named{account(Group, "g"), pkg("p"), account(User, "u").with(needs(Group, "g"))},
			"g p | u |",
		},
		{
			"drops are packages, users and then groups",
			[]named{account(Group, "g").with(drops), account(User, "u").with(drops), pkg("p").with(drops), file("/a")},
			"/a p u g",
		},

		{"sources come before packages", []named{pkg("p"), file("/etc/apt/x"), file("/usr/share/keyrings/k")}, "/etc/apt/x /usr/share/keyrings/k ! | p |"},
		{"and before accounts", []named{account(User, "u"), pkg("p"), file("/etc/apt/x")}, "/etc/apt/x ! | u p |"},
		{"with no packages a source is a file", []named{account(User, "u"), file("/etc/apt/x")}, "u | /etc/apt/x"},
		{"nor do idle packages need one", []named{pkg("p").with(idle), file("/etc/apt/x")}, "p | /etc/apt/x"},
		{"nor dropped ones", []named{pkg("p").with(drops), file("/a"), file("/etc/apt/x")}, "/a /etc/apt/x p"},
		{"a postponed source waits", []named{pkg("p"), file("/etc/apt/x").with(postponed)}, "p | /etc/apt/x"},
		{
			"a source's directory comes before it",
			[]named{pkg("p"), file("/etc/apt/d/k"), directory("/etc/apt/d")},
			"/etc/apt/d ! | /etc/apt/d/k ! | p |",
		},
		{"a source's parent comes with it", []named{pkg("p"), file("/etc/apt/d/k"), parent("/etc/apt/d")}, "/etc/apt/d /etc/apt/d/k ! | p |"},

		{"a snapshot comes before the files, and the migration after", []named{admit, migrate, file("/a"), snapshot}, "snapshot /a migrate admit"},
		{"a snapshot comes before any package's script", []named{pkg("p"), migrate, snapshot}, "snapshot p | migrate"},
		{"and before any account", []named{account(User, "u"), pkg("p"), snapshot}, "snapshot u p |"},
		{"but after the sources", []named{pkg("p"), snapshot, file("/etc/apt/x")}, "/etc/apt/x ! | snapshot p |"},
		{"and after directories", []named{snapshot, directory("/d")}, "/d | snapshot"},
		{"data that a package may bring waits for it", []named{newData, pkg("p"), file("/a")}, "p | new-data /a"},
		{
			"users start after dropped packages and accounts",
			[]named{admit, account(User, "u").with(drops), pkg("p").with(drops), migrate, snapshot},
			"snapshot migrate p u admit",
		},
		{"a recovery comes first of all", []named{file("/etc/apt/x"), pkg("p"), recovery}, "recovery ! | /etc/apt/x ! | p |"},

		{"a guard comes before packages", []named{pkg("p"), file("/a"), guard}, "guard p | /a"},
		{"or before the files, if packages are only dropped", []named{pkg("p").with(drops), file("/a"), guard}, "guard /a p"},
		{
			"a dropped path that packages need is given back before them",
			[]named{pkg("p").with(needs(Path, "/a")), file("/b").with(dropped), file("/a").with(dropped), guard, snapshot},
			"snapshot guard /a p | /b",
		},
		{"a declared one is not", []named{pkg("p").with(needs(Path, "/a")), file("/a")}, "p | /a"},

		{
			"directories are made from the outside in",
			[]named{file("/a/b/f"), directory("/a/b"), directory("/a"), directory("/c")},
			"/a /c | /a/b | /a/b/f",
		},
		{"a postponed directory waits", []named{directory("/a").with(postponed), file("/f"), account(User, "u")}, "u | /a /f"},
		{
			"a parent comes just before the first step inside it",
			[]named{file("/f"), file("/a/b/g"), parent("/a/b"), parent("/a"), directory("/a/d")},
			"/a /a/d | /f /a/b /a/b/g",
		},
		{"a parent of no step is left out", []named{file("/a/f").with(idle), parent("/a")}, "/a/f"},
		{"tidying lists outer directories first", []named{file("/f"), tidy("/a/b"), tidy("/a"), snapshot}, "snapshot /a /a/b /f"},
		{
			"what is dropped from a directory goes with it",
			[]named{pkg("p").with(needs(Path, "/a/b/f")), removed, file("/a/b/f").with(dropped), file("/ab").with(dropped)},
			"p | /a (/a/b/f) /ab",
		},
	} {
		if got := spell(c.steps); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.rule, got, c.want)
		}
	}
}
