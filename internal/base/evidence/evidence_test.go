package evidence

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/layout"
)

func TestAnyEvidenceFitsItsLimitsAndKeepsTheLastWords(t *testing.T) {
	for _, filler := range []string{"x", "<", "\x1b[2J", "\xff", "é\n", "\u2028"} {
		long := strings.Repeat(filler, 1200)
		e := Evidence{Version: long, Reason: long + long + long}
		for range LogLimit + 2 {
			e.Logs = append(e.Logs, Log{Kind: Kind(long), Name: long, Lines: slices.Repeat([]string{long}, 20)})
		}
		lines := append(slices.Repeat([]string{long}, 2*LinesLimit), "the last words")
		e.Logs = append(e.Logs, Log{Kind: Unit, Name: "app.service", Failed: true, Lines: lines})

		got := e.Bounded()
		data, err := json.Marshal(got)
		if err != nil || len(data) > SizeLimit || len(got.Logs) > LogLimit {
			t.Fatalf("%q: %d bytes in %d logs: %v", filler, len(data), len(got.Logs), err)
		}
		if first := got.Logs[0]; !first.Cut || !strings.HasSuffix(got.Telling(), "  the last words\n") {
			t.Errorf("%q: cut is %v, and the telling lines are\n%s", filler, first.Cut, got.Telling())
		}
		if strings.Contains(got.Text()+got.Reason+got.Version, "\x1b") {
			t.Errorf("%q: an escape code is left", filler)
		}
		if !reflect.DeepEqual(got.Bounded(), got) {
			t.Errorf("%q: bounding it again changes it", filler)
		}
	}
}

func TestTellingLines(t *testing.T) {
	crash := []string{"systemd: Started.", "Traceback", "KeyError", "systemd: Failed."}
	app := Log{Kind: Unit, Name: "app.service", Failed: true, Lines: slices.Repeat(crash, 5)}
	killed := Log{Kind: Unit, Name: "big.service", Failed: true, Lines: []string{"systemd: status=9/KILL"}}
	quiet := Log{Kind: Unit, Name: "quiet.service", Lines: []string{"systemd: Started."}}
	web := Log{Kind: Container, Name: "web", Lines: []string{"GET / 500"}}
	check := Log{Kind: Command, Name: "health check web", Failed: true, Lines: []string{"refused"}}
	restart := []string{"systemd: a.service: Scheduled restart job, restart counter is at 1.", "systemd: Started."}
	looping := Log{Kind: Unit, Name: "a.service", Failed: true, Lines: slices.Concat(crash, restart, []string{"hello"})}
	diedAgain := looping
	diedAgain.Lines = slices.Concat(looping.Lines, []string{"systemd: a.service: Main process exited", "OSError"})
	for want, logs := range map[string][]Log{
		"a.service:\n  Traceback\n  KeyError\n":                     {looping},
		"a.service:\n  Traceback\n  KeyError\n  hello\n  OSError\n": {diedAgain},
		"app.service:\n  Traceback\n  KeyError\n":                   {check, web, app},
		"big.service:\n  systemd: status=9/KILL\n":                  {killed, web},
		"the container web:\n  GET / 500\n":                         {check, quiet, web},
		"":                                                          {check, quiet},
	} {
		if got := (Evidence{Logs: logs}).Telling(); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

func TestTheLatestOfEachVersionStaysAndTheOldestGo(t *testing.T) {
	host := layout.Layout{Root: t.TempDir()}
	if _, err := Read(host, ""); !errors.Is(err, ErrNone) {
		t.Fatal(err)
	}
	keep := func(version, reason string, age int) {
		t.Helper()
		at := time.Now().Add(-time.Duration(age) * time.Hour)
		if err := Keep(host, Evidence{Version: version, Reason: reason, Time: at}); err != nil {
			t.Fatal(err)
		}
	}
	keep("", "by hand", 0)
	if err := os.WriteFile(host.State(dirName, "torn.json"), []byte(`{"serial": 9`), 0o600); err != nil {
		t.Fatal(err)
	}
	for i := range Kept + 1 { // the clock runs backwards
		keep(fmt.Sprint(i), "first", i)
	}
	keep("7", "second", 100)

	if files, _ := os.ReadDir(host.State(dirName)); len(files) != Kept {
		t.Errorf("%d files", len(files))
	}
	for version, want := range map[string]string{"": "second", "7": "second", "1": "first", "0": "", "../7": ""} {
		if got, _ := Read(host, version); got.Reason != want {
			t.Errorf("%q has %q, want %q", version, got.Reason, want)
		}
	}
}
