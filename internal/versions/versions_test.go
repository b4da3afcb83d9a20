package versions

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
)

type files = map[string]string

// newStore returns a host with these markers, to which the named versions arrived in order.
func newStore(t testing.TB, arrived string, markers files) Store {
	host, err := layout.New(t.TempDir())
	must(t, err)
	for i, name := range strings.Fields(arrived) {
		testkit.WriteTree(t, host.Versions(name), files{ProgramName: "#!/bin/sh\n", arrivalFile: fmt.Sprintln(i + 1)})
	}
	testkit.WriteTree(t, host.State(), markers)
	return On(host)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func names(versions []Version) string {
	var all []string
	for _, v := range versions {
		all = append(all, v.Name)
	}
	return strings.Join(all, " ")
}

func wantSelected(t *testing.T, s Store, want string) {
	t.Helper()
	if v, ok := s.Read().Select(); v.Name != want || ok != (want != "") {
		t.Errorf("%q is selected, want %q", v.Name, want)
	}
}

func wantMarkers(t *testing.T, s Store, want files) {
	t.Helper()
	got := testkit.ReadTree(t, s.host.State())
	if delete(got, reserveFile); !maps.Equal(got, want) {
		t.Errorf("the markers are %q, want %q", got, want)
	}
}

func TestSelect(t *testing.T) {
	for name, c := range map[string]struct {
		arrived string
		markers files
		want    string
	}{
		"nothing":                    {"", files{pinFile: "A"}, ""},
		"last to arrive":             {"1.10 1.9", nil, "1.9"},
		"the pin":                    {"A B", files{pinFile: "A"}, "A"},
		"the pin, though it failed":  {"A B", files{pinFile: "A", "failed/A": "why"}, "A"},
		"a pin as Notepad saves it":  {"A B", files{pinFile: "\ufeffA \r\n"}, "A"},
		"a pin of what is gone":      {"A B", files{pinFile: "C"}, "B"},
		"a pin that is a path":       {"A B", files{pinFile: "../versions/A"}, "B"},
		"newest that has not failed": {"A B C", files{goodFile: "A", "failed/C": "why"}, "B"},
		"an empty failure":           {"A B", files{"failed/B": ""}, "B"},
		"all failed":                 {"A B", files{goodFile: "A", "failed/A": "why", "failed/B": "why"}, "A"},
		"all failed, none good":      {"A B", files{"failed/A": "why", "failed/B": "why"}, "B"},
		"no valid name":              {"A .B B%", nil, "A"},
	} {
		t.Run(name, func(t *testing.T) { wantSelected(t, newStore(t, c.arrived, c.markers), c.want) })
	}
}

func TestClocksDoNotReorderVersions(t *testing.T) {
	s := newStore(t, "C B A", nil)
	must(t, os.Chtimes(s.host.Versions("C"), time.Time{}, time.Now().AddDate(10, 0, 0)))
	must(t, os.Chtimes(s.host.Versions("A"), time.Time{}, time.Unix(1, 0)))
	if got := names(s.Read().Versions); got != "A B C" {
		t.Errorf("the order is %s", got)
	}
}

func TestCopiesRankFirstAndAreStampedAsDeliveries(t *testing.T) {
	for hold, want := range map[string]string{"no-hold": "X", holdFile: "A"} {
		s := newStore(t, "A B", files{pinFile: "A", hold: ""})
		for name, modified := range map[string]int64{"X": 2, "Y": 1, "Z": 1} {
			testkit.WriteTree(t, s.host.Versions(name), files{ProgramName: "#!/bin/sh\n"})
			must(t, os.Chtimes(s.host.Versions(name), time.Time{}, time.Unix(modified, 0)))
		}
		before := s.Read()
		after, err := s.Stamp(t.Context())
		must(t, err)
		if names(before.Versions) != "X Z Y B A" || names(after.Versions) != "X Z Y B A" || after.Versions[0].Arrival != 5 {
			t.Errorf("before: %v\nafter: %v", before.Versions, after.Versions)
		}
		wantSelected(t, s, want)
	}
}

func TestCopyIsNoVersionWhileAFileOfItIsOpen(t *testing.T) {
	s := newStore(t, "A", nil)
	testkit.WriteTree(t, s.host.Versions("B"), files{ProgramName: "#!/bin/sh\n", "release/large": "half"})
	f, err := os.OpenFile(s.host.Versions("B", "release/large"), os.O_WRONLY, 0)
	must(t, err)
	if st, _ := s.Stamp(t.Context()); names(st.Versions) != "A" || !slices.Equal(st.Copying, []string{"B"}) {
		t.Errorf("the state is %+v", st)
	}
	must(t, f.Close())
	wantSelected(t, s, "B")
}

func TestPass(t *testing.T) {
	s := newStore(t, "P A B", files{previousFile: "P", goodFile: "A", startedFile: "B", countFile: "2"})
	for range 2 {
		must(t, s.Pass(t.Context(), "B"))
		wantMarkers(t, s, files{previousFile: "A\n", goodFile: "B\n", startedFile: "B", countFile: "0\n", trialsFile: "1\n"})
	}
}

func TestOvertakenVersionCannotPass(t *testing.T) {
	for arrived, markers := range map[string]files{
		"A B":   {goodFile: "A", pinFile: "A", "failed/B": "left by hand"},
		"A B C": {goodFile: "A"},
	} {
		s := newStore(t, arrived, markers)
		if err := s.Pass(t.Context(), "B"); !errors.Is(err, ErrNotSelected) {
			t.Errorf("got %v", err)
		}
		wantMarkers(t, s, markers)
	}
}

func TestFail(t *testing.T) {
	s := newStore(t, "A B", files{goodFile: "A", startedFile: "A", countFile: "1"})
	must(t, s.Fail(t.Context(), "B", Faulty, "two\nlines \x1b[2J"))
	wantMarkers(t, s, files{
		goodFile: "A", startedFile: "B\n", countFile: "3\n", reasonFile: "B two lines \\x1b[2J\n",
		causeFile("B"): "faulty 1662e8c4 1\n",
	})

	s = newStore(t, "B", nil)
	if err := s.Fail(t.Context(), "B", Faulty, "why"); !errors.Is(err, ErrNoWayBack) {
		t.Errorf("with nothing to go back to: %v", err)
	}
	wantMarkers(t, s, nil)
}

func TestClearCountLeavesAnotherVersionsAlone(t *testing.T) {
	markers := files{startedFile: "B", countFile: "3", reasonFile: "B why"}
	s := newStore(t, "A B", markers)
	must(t, s.ClearCount(t.Context(), "A"))
	wantMarkers(t, s, markers)
	must(t, s.ClearCount(t.Context(), "B"))
	wantMarkers(t, s, files{startedFile: "B", countFile: "0\n"})
}

func TestRetire(t *testing.T) {
	for name, c := range map[string]struct {
		arrived string
		markers files
		kept    string
	}{
		"a failure in between": {"P A B C", files{goodFile: "C", previousFile: "A", "failed/B": "why"}, "C A"},
		"later arrivals":       {"A C D E", files{goodFile: "C", "failed/E": "why"}, "D C"},
		"the pin":              {"O P A C", files{goodFile: "C", previousFile: "A", pinFile: "O"}, "C A O"},
		"before a pass":        {"P A C", files{goodFile: "A"}, "C A P"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t, c.arrived, c.markers)
			_, err := s.Retire(t.Context(), "C")
			must(t, err)
			if got := names(s.Read().Versions); got != c.kept || len(list(s.host.Versions())) != len(strings.Fields(got)) {
				t.Errorf("kept %s in %q, want %s", got, list(s.host.Versions()), c.kept)
			}
			wantMarkers(t, s, c.markers)
		})
	}
}

func TestRetireTakesDamagedVersionsButNotACopyUnderWay(t *testing.T) {
	s := newStore(t, "old A", files{goodFile: "A"})
	must(t, os.Remove(s.host.Versions("old", ProgramName)))
	testkit.WriteTree(t, s.host.Versions("new"), files{"release/manifest.yaml": ""})
	if retired, err := s.Retire(t.Context(), "A"); err != nil || !slices.Equal(retired, []string{"old"}) {
		t.Errorf("retired %q: %v", retired, err)
	}
}

func TestSweep(t *testing.T) {
	kept := files{".history123": "being written", ".holdfast-1": "", "journal1": "", "failed/A": "here"}
	for i := range failuresKept {
		kept[fmt.Sprint("failed/", i)] = "why"
	}
	s := newStore(t, "A", kept)
	testkit.WriteTree(t, s.host.State(), files{".known-good123": "", ".rollback-pinned.new": "", "failed/.B.new": "", ".record123": "", "failed/oldest": "why"})
	for _, name := range []string{".record123", ".holdfast-1", "journal1", "failed/oldest", "failed/A"} {
		must(t, os.Chtimes(s.host.State(name), time.Time{}, time.Unix(1, 0)))
	}
	staged, done, err := s.Stage(t.Context())
	must(t, err)
	testkit.WriteTree(t, s.host.Versions(), files{retiredPrefix + "P/x": "", incomingDir + "/x": ""})
	must(t, s.Sweep(t.Context()))
	wantMarkers(t, s, kept)
	if got := list(s.host.Versions()); !slices.Equal(got, []string{incomingDir, "A"}) {
		t.Errorf("during a delivery, versions/ holds %q", got)
	}
	done()
	testkit.WriteTree(t, staged, files{"left by a kill": ""})
	must(t, s.Sweep(t.Context()))
	if got := list(s.host.Versions()); !slices.Equal(got, []string{"A"}) {
		t.Errorf("versions/ holds %q", got)
	}
}

func TestAdmitGivesAReusedNameAFullTrial(t *testing.T) {
	s := newStore(t, "P", files{goodFile: "A", previousFile: "P", startedFile: "A", countFile: "3", pinFile: "P"})
	staged, done, err := s.Stage(t.Context())
	must(t, err)
	defer done()
	testkit.WriteTree(t, staged, files{ProgramName: "#!/bin/sh\n"})
	must(t, s.Admit(t.Context(), staged, "A"))
	wantSelected(t, s, "A")
	wantMarkers(t, s, files{previousFile: "P", startedFile: "A", countFile: "0\n"})
}

func TestRevoke(t *testing.T) {
	for name, c := range map[string]struct {
		markers files
		want    string
		marked  int
	}{
		"known-good":         {files{goodFile: "A"}, "P", 2},
		"pinned":             {files{goodFile: "A", pinFile: "A"}, "P", 2},
		"held":               {files{pinFile: "A", holdFile: ""}, "A", 2},
		"paused":             {files{pauseFile: fmt.Sprint(time.Now().Unix() + 3600)}, "A", 0},
		"with nothing sound": {files{pinFile: "A", goodFile: "P", "failed/P": "why"}, "A", 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t, "P A", c.markers)
			for _, want := range []int{c.marked, 0} {
				if marked, err := s.Revoke(t.Context(), []string{"A", "never-here"}, Revoked, "revoked"); err != nil || len(marked) != want {
					t.Errorf("marked %q, want %d: %v", marked, want, err)
				}
				wantSelected(t, s, c.want)
			}
		})
	}
}

func TestRetry(t *testing.T) {
	for _, c := range []struct{ ask, forgot, selected string }{
		{"", "C", "C"}, {"B", "B", "B"}, {"retired", "retired", "A"}, {"A", "", "A"},
	} {
		s := newStore(t, "A B C", files{pinFile: "A", startedFile: "C", countFile: "3", "failed/B": "why", "failed/C": "why", "failed/retired": "why"})
		forgot, err := s.Retry(t.Context(), c.ask)
		if st := s.Read(); err != nil || forgot != c.forgot || st.HasFailed(forgot) || st.Starts(forgot) > 0 {
			t.Errorf("retry %q forgot %q: %v\n%+v", c.ask, forgot, err, st)
		}
		wantSelected(t, s, c.selected)
	}
}

func TestRetryTakesBackAPassIfThereIsAWayBack(t *testing.T) {
	for name, c := range map[string]struct {
		markers    files
		good, back string
		passed     bool
	}{
		"known-good":            {files{goodFile: "B", previousFile: "A"}, "A", "A", false},
		"previous-good":         {files{goodFile: "A", previousFile: "B"}, "A", "A", false},
		"unproven":              {files{goodFile: "A", unprovenFile: "B 3"}, "A", "A", false},
		"after a killed retry":  {files{goodFile: "A", previousFile: "A"}, "A", "A", false},
		"back on unproven":      {files{goodFile: "B", previousFile: "A", unprovenFile: "A 1"}, "A", "A", false},
		"only unproven is left": {files{goodFile: "B", unprovenFile: "U 2"}, "", "U", false},
		"only unproven can run": {files{goodFile: "B", previousFile: "A", unprovenFile: "U 2", tooOldFile: "A"}, "A", "U", false},
		"none can run":          {files{goodFile: "B", previousFile: "A", tooOldFile: "A"}, "B", "A", true},
		"the other has failed":  {files{goodFile: "B", previousFile: "A", "failed/A": "why"}, "B", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			c.markers["failed/B"] = "why"
			s := newStore(t, "A U B", c.markers)
			for _, version := range []string{"A", "U", "B"} {
				must(t, os.Mkdir(s.host.Versions(version, ReleaseName), 0o755))
			}
			testkit.Must(s.Retry(t.Context(), "B"))
			wantSelected(t, s, "B")
			st := s.Read()
			back, _ := st.WayBack("B")
			passed := st.ReleasePassed(s.host.Versions("B", ReleaseName))
			if st.KnownGood != c.good || back.Name != c.back || passed != c.passed {
				t.Errorf("known-good is %q, the way back is %q, and passed is %v", st.KnownGood, back.Name, passed)
			}
		})
	}
}

func TestOwner(t *testing.T) {
	s := newStore(t, "A", nil)
	for program, want := range map[string]string{s.host.Versions("A", ProgramName): "A", s.host.Versions(incomingDir, ProgramName): "", s.host.Program(): ""} {
		if got := s.Owner(program); got != want {
			t.Errorf("%s belongs to %q", program, got)
		}
	}
}

// FuzzMarkers puts the same bytes in every marker and counter.
func FuzzMarkers(f *testing.F) {
	for _, seed := range []string{"", "A\n", "\ufeffB \r\n", "3", "-1", "+1", "99999999999999999999", "../A", "A why", "\x00\xff", strings.Repeat("é", 3000)} {
		f.Add(seed)
	}
	rule := regexp.MustCompile(`\A[A-Za-z0-9][A-Za-z0-9._+~-]{0,127}\z`)
	s := newStore(f, "A B", nil)
	f.Fuzz(func(t *testing.T, text string) {
		for _, marker := range []string{countFile, startedFile, goodFile, previousFile, pinFile, pauseFile, reasonFile, "failed/B"} {
			testkit.WriteTree(t, s.host.State(), files{marker: text})
		}
		testkit.WriteTree(t, s.host.Versions("B"), files{arrivalFile: text})
		st := s.Read()
		if _, ok := st.Select(); !ok || len(st.Versions) != 2 || st.Count < 0 || st.nextArrival() < 2 || st.Pin != "" && !rule.MatchString(st.Pin) {
			t.Errorf("the state is %+v", st)
		}
		if ValidName(text) != rule.MatchString(text) || ValidName(text) && st.Pin != text {
			t.Errorf("ValidName is %v, and the pin %q", ValidName(text), st.Pin)
		}
		testkit.WriteTree(t, s.host.State(), files{reasonFile: "A " + asReason(text) + "\n"})
		if got := s.Read().reason; got == "" || got != strings.TrimSpace(asReason(text)) || !utf8.ValidString(got) {
			t.Errorf("the reason came back as %q", got)
		}
	})
}

func TestALinkIsNoVersion(t *testing.T) {
	s := newStore(t, "A B", nil)
	must(t, os.Symlink("A", s.host.Versions("current")))
	if st, err := s.Stamp(t.Context()); err != nil || names(st.Versions) != "B A" {
		t.Errorf("%v, %v", st.Versions, err)
	}
}
