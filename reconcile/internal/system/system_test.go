package system

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestOrderRunsEachActionOnceAndVerifiesFirst(t *testing.T) {
	got := fmt.Sprint(Order([]Action{
		{Op: OpReload, Name: "web"}, {Op: OpRun, Name: "warm"}, {Op: OpVerify, Name: "web"}, {Op: OpRestart, Name: "web"},
		{Op: OpRun, Name: "warm"}, {Op: OpRestart, Name: "gone"}, {Op: OpDaemonReload}, {Op: OpDisable, Name: "gone"}, {Op: OpReload, Name: "db"},
	}, nil))
	if want := "[disable_unit gone daemon-reload verify web run warm restart_unit web reload_unit db]"; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestHideKeepsTheReasonAndLosesWhatIsPrivate(t *testing.T) {
	h := Hider{
		Secrets: []string{"hunter2", "hunter2&sesame"},
		Private: [][]byte{[]byte("password hunter2&sesame;\nallow orchard;\n")},
		Public:  [][]byte{[]byte("password {{PASSWORD}};\n")},
	}
	for text, want := range map[string]string{
		`bad password "hunter2&sesame" in line 1`: `bad password "[hidden]" in line 1`,
		`bad password hunter2%26 sesa...`:         `bad password [hidden]%26 [hidden]...`,
		`unknown host "orchard"`:                  `unknown host "[hidden]"`,
	} {
		if got := h.Hide(text); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestOrderFollowsTheManifestAndKeepsTheLongerTimeout(t *testing.T) {
	migrate, short, long := Action{Op: OpRun, Name: "migrate"}, Action{Op: OpRestart, Name: "app", Timeout: time.Second}, Action{Op: OpRestart, Name: "app", Timeout: time.Hour}
	for _, owed := range [][]Action{{short, migrate, long}, {long, short, migrate}, {migrate, short, long}} {
		if got, want := Order(owed, []Action{migrate, short}), []Action{migrate, long}; !slices.Equal(got, want) {
			t.Errorf("Order(%v) = %#v", owed, got)
		}
	}
}

func TestHideLeavesOrdinaryWordsUnlessTheyAreQuoted(t *testing.T) {
	h := Hider{
		Secrets: []string{"9f404add100c7e", "open the file now", "wrong-package-Xq7"},
		Private: [][]byte{[]byte("# This is not used, and disabled for the directory\nuser daemon;\nlogin default tiger;\n")},
		Public:  [][]byte{[]byte("user {{NAME}};\n")},
	}
	for text, want := range map[string]string{
		"this package is not able to go":              "",
		"Failed to open file: No such directory":      "",
		"exit status 100, after a 404 for the daemon": "",
		"unknown name in user daemon;":                "unknown name in user [hidden];",
		"bad: default tiger":                          "bad: [hidden] [hidden]",
		"got open%20 the+file+now":                    "got open%20 [hidden]+[hidden]+[hidden]",
		"got package-Xq7, and 9f404a...":              "got [hidden], and [hidden]...",
		"line 1: # This is not used, and":             "line 1: # [hidden] is [hidden] [hidden], [hidden]",
	} {
		if want == "" {
			want = text
		}
		if got := h.Hide(text); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestARestartThatTakesThePlaceOfAStartResumesTheUnit(t *testing.T) {
	got := Order([]Action{{Op: OpStart, Name: "web", Resumes: true}, {Op: OpRestart, Name: "web"}}, nil)
	if want := []Action{{Op: OpRestart, Name: "web", Resumes: true}}; !slices.Equal(got, want) {
		t.Errorf("got %#v", got)
	}
}

func TestARestartThatWasPutOffFollowsWhatComesBeforeItsUnitsReload(t *testing.T) {
	build := Action{Op: OpRun, Name: "build"}
	restart := Action{Op: OpRestart, Name: "app"}
	for _, refresh := range []Action{{Op: OpReload, Name: "app"}, {Op: OpSignalUnit, Name: "app", Signal: "SIGHUP"}} {
		got := Order([]Action{restart, build, refresh}, []Action{build, refresh})
		if !slices.Equal(got[:2], []Action{build, restart}) {
			t.Errorf("with %s: got %v", refresh, got)
		}
	}
}
