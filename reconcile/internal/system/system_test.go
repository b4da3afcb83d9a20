package system

import (
	"fmt"
	"slices"
	"strings"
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

func TestOnlyTheElementsOfDynamicSetsAreNoDrift(t *testing.T) {
	const listing = `table inet app {
	set seen {
		type ipv4_addr
		flags dynamic
		elements = { 192.0.2.1, 192.0.2.2,
			     192.0.2.3 }
	}
	set allowed {
		type ipv4_addr
		elements = { 192.0.2.4 }
	}
}
`
	for address, drift := range map[string]bool{"192.0.2.1": false, "192.0.2.3": false, "192.0.2.4": true} {
		rules, _ := SplitListing(listing)
		changed, _ := SplitListing(strings.Replace(listing, address, "192.0.2.9", 1))
		if differs := changed != rules; differs != drift {
			t.Errorf("changing %s is drift: %v", address, differs)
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

func TestTheWaitForAUnitOutlastsItsOwnTimeouts(t *testing.T) {
	const start, stop = 10 * time.Minute, time.Hour
	now := readStatus("db.service", map[string]any{"TimeoutStartUSec": uint64(start.Microseconds()), "TimeoutStopUSec": uint64(stop.Microseconds())})
	if now.patience <= start+stop || now.reloadPatience <= start {
		t.Errorf("a restart gets %s, and a reload %s", now.patience, now.reloadPatience)
	}
}
