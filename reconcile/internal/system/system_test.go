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
