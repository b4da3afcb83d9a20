package control

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"holdfast/internal/base/envfile"
)

func FuzzParseState(f *testing.F) {
	for _, seed := range []string{`{"A": "1", "B_2": "two\nlines"}`, "\ufeff{\"A\":\"\"}\r\n", `{"a": "1"}`, `{"A": null}`, `{"A": "\u0000"}`, `null`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		set, err := parseState(body)
		if err != nil {
			return
		}
		for key, value := range set {
			if !envfile.ValidKey(key) || strings.ContainsRune(value, 0) {
				t.Fatalf("accepted %q=%q", key, value)
			}
		}
		spelled, _ := json.Marshal(set)
		if again, err := parseState(spelled); err != nil || !maps.Equal(again, set) {
			t.Fatalf("%s reads back as %q, %v", spelled, again, err)
		}
	})
}
