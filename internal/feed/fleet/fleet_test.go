package fleet

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"holdfast/internal/base/report"
)

func FuzzAnInvitationIsReadWholeOrRefused(f *testing.F) {
	want := Invitation{Server: "https://fleet.invalid", Feed: "https://fleet.invalid/feed", Channel: "stable", Keys: []string{"key"}, Secret: "hfi_secret"}
	line := want.Line()
	f.Add(uint(0), "\ufeff \r\n")
	f.Add(uint(50), "\r\n\t")
	f.Add(uint(60), "A")
	f.Fuzz(func(t *testing.T, at uint, inserted string) {
		at %= uint(len(line))
		got, err := ParseInvitation(line[:at] + inserted + line[at:])
		if err == nil && !reflect.DeepEqual(got, want) || err != nil && (strings.TrimSpace(inserted) == "" || strings.Contains(err.Error(), line[30:50])) {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func FuzzAnyReportIsCutToTheLimits(f *testing.F) {
	f.Add("\x01", uint16(20_000), uint8(3))
	f.Add("é\x00\xff", uint16(3000), uint8(120))
	f.Fuzz(func(t *testing.T, unit string, repeat uint16, n uint8) {
		text := strings.Repeat(unit[:min(len(unit), 4)], int(repeat))
		r := Report{Host: text, Status: Status{Version: text, State: text, Reason: text, Unhealthy: text, Recipient: text}}
		for i := range n {
			r.Events, r.Failed = append(r.Events, Event{ID: int64(i), Kind: text, Message: text}), append(r.Failed, Failure{Version: text, Reason: text})
			r.Findings = append(r.Findings, report.Finding{Message: text, Next: text})
		}
		r.fit()
		data, err := json.Marshal(r)
		if err != nil || len(data) > ReportLimit || len(r.Events) > EventLimit || !utf8.ValidString(r.Reason) || strings.Contains(r.Reason, "\x00") {
			t.Errorf("%d bytes and %d events: %v", len(data), len(r.Events), err)
		}
		// Without these, the host would never get its events or its failure across.
		if n > 0 && (len(r.Events) == 0 || r.Events[0].ID != 0 || len(r.Failed) == 0) {
			t.Error("the oldest event or the latest failure was dropped")
		}
	})
}
