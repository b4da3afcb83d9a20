package block

import (
	"encoding/json"
	"testing"

	"holdfast/reconcile/internal/record"
)

// Older programs read these words, so they never change.
func TestABlockIsStoredAsItAlwaysWas(t *testing.T) {
	for seed, m := range map[string]memory{
		"end #":          {lines: "ab12", at: "end", comment: "#"},
		"start <!-- -->": {lines: "ab12", at: "start", comment: "<!-- -->"},
		"end ":           {at: "end"},
	} {
		var e record.Entry
		m.store(&e)
		if e.Seed != seed || e.SHA256 != m.lines {
			t.Errorf("%+v is stored as %q and %q", m, e.Seed, e.SHA256)
		}
		if got := recall(&e); got != m {
			t.Errorf("%q is read as %+v, want %+v", seed, got, m)
		}
	}
	for stored, o := range map[string]origin{
		`null`:            {},
		`{"exists":true}`: {existed: true},
		`{"exists":true,"text":"no last line end"}`: {existed: true, endedInMidLine: true},
	} {
		e := record.Entry{Original: o.stored()}
		if data, err := json.Marshal(e.Original); err != nil || string(data) != stored {
			t.Errorf("%+v is stored as %s (%v), want %s", o, data, err, stored)
		}
		if got := recallOrigin(&e); got != o {
			t.Errorf("%s is read as %+v, want %+v", stored, got, o)
		}
	}
}
