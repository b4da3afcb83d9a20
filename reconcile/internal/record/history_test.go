package record

import (
	"encoding/json"
	"slices"
	"testing"
)

// After a rollback, an older program reads from these bytes which packages and downloads it must keep.
func TestHistoryIsStoredAsItAlwaysWas(t *testing.T) {
	const stored = `{"format":1,"release":"/b","entries":null,"cache":{"/a":[],"/b":["11","22"]}}` + "\n"
	made := Record{Release: "/b"}
	made.History.Add("/b")
	made.History.Add("/b", "11")
	made.History.Add("/a")
	made.History.Add("/b", "22")
	if got, err := made.Encode(&Record{}); err != nil || string(got) != stored {
		t.Errorf("it is stored as %s, want %s: %v", got, stored, err)
	}

	var read Record
	if err := json.Unmarshal([]byte(stored), &read); err != nil {
		t.Fatal(err)
	}
	if got := read.History.Dirs(); !slices.Equal(got, []string{"/a", "/b"}) {
		t.Errorf("the releases are read as %q", got)
	}
	if got := read.History.Downloads(); !slices.Equal(got, []string{"11", "22"}) {
		t.Errorf("the downloads are read as %q", got)
	}
	if made.Differs(&read) {
		t.Error("the record differs from itself once it is read again")
	}
	made.History.Add("/b", "33")
	if !made.Differs(&read) {
		t.Error("a further download makes no difference")
	}
}
