package accounts

import (
	"testing"

	"holdfast/reconcile/internal/record"
)

// Older programs read these fields, so they never change.
func TestAnAccountIsStoredAsItAlwaysWas(t *testing.T) {
	const seed = `{"made_by":"/r","id":"7","own_gid":"8","set":{"shell":"/b"},"was":{"shell":"/a"},` +
		`"retired":{"expires":""}}`
	var e record.Entry
	recall(&record.Entry{Seed: seed}).store(&e)
	if e.Seed != seed {
		t.Errorf("got %s, want %s", e.Seed, seed)
	}
}

func TestADamagedMemoryIsOfAnAccountThatWasThereBefore(t *testing.T) {
	for _, seed := range []string{"", `{"made_by":"/r"`, `{"made_by":"/r","id":7}`} {
		if m := recall(&record.Entry{Seed: seed}); m.MadeBy != "" {
			t.Errorf("%q is read as %+v", seed, m)
		}
	}
}
