package live

import (
	"reflect"
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
)

func TestAnUnprovenVersionReadsTheSameWhicheverProgramWroteIt(t *testing.T) {
	host := layout.Layout{Root: t.TempDir()}
	want := Status{PID: 7, Version: "B", State: Unproven, Unproven: true, Unhealthy: "web", Findings: []report.Finding{}}

	testkit.WriteTree(t, host.Run(), map[string]string{
		FileName: `{"pid":7,"version":"B","state":"blocked","on_trial":true,"unproven":true,` +
			`"reason":"it runs, but is unproven: web","unhealthy":"web","findings":[],"real_state":"unproven"}`,
	})
	if got := readFile(host); !reflect.DeepEqual(got, want) {
		t.Errorf("an earlier supervisor's status reads as %+v, want %+v", got, want)
	}

	want.Outcome = EndedUnproven
	want.Feed = Feed{Error: "no room", Undelivered: "C"}
	testkit.Check(t, Write(host, want))
	if got := readFile(host); !reflect.DeepEqual(got, want) {
		t.Errorf("the status reads back as %+v, want %+v", got, want)
	}
}
