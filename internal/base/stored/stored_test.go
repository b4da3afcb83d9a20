package stored

import (
	"slices"
	"testing"
)

func FuzzAnyBytesSurvive(f *testing.F) {
	for _, seed := range []string{"plain", "caf\xe9", "\ufffd", "\ufffde9", `\ufffd`, "\xef\xbf"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		shared := []string{text}
		written, read := struct{ A, B []string }{shared, shared}, struct{ A, B []string }{}
		data, err := Marshal(&written)
		if err == nil {
			err = Unmarshal(data, &read)
		}
		if got := slices.Concat(shared, read.A, read.B); err != nil || !slices.Equal(got, []string{text, text, text}) {
			t.Errorf("%q became %q: %v", text, got, err)
		}
	})
}

func TestUnknownFieldsFollowTheirItem(t *testing.T) {
	type item struct {
		ID   string `json:"id"`
		Size int    `json:"size,omitempty"`
	}
	type file struct {
		Items []item `json:"items"`
	}
	const old = `{"items":[{"id":"a","later":1},{"id":"b","size":2,"later":2}],"top":[3]}`
	got := KeepUnknown[file]([]byte(old), []byte(`{"items":[{"id":"b"},{"id":"c"}]}`), "id")
	if want := `{"items":[{"id":"b","later":2},{"id":"c"}],"top":[3]}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
