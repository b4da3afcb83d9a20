package stored

import (
	"reflect"
	"testing"
)

func FuzzAnyBytesSurvive(f *testing.F) {
	for _, seed := range []string{"plain", "caf\xe9", "\ufffd", "\ufffde9", `\ufffd`, "\xef\xbf"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		type file struct {
			List, Same []string
			Pointer    *string
			Map        map[string][]string
		}
		sample := func() file {
			shared := []string{text}
			return file{shared, shared, &shared[0], map[string][]string{text: shared, "\xff": nil, "\xfe": {}}}
		}
		written := sample()
		var read file
		data, err := Marshal(&written)
		if err == nil {
			err = Unmarshal(data, &read)
		}
		if err != nil || !reflect.DeepEqual(read, sample()) {
			t.Errorf("%q became %#v: %v", text, read, err)
		}
		if !reflect.DeepEqual(written, sample()) {
			t.Errorf("encoding %q changed it to %#v", text, written)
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
