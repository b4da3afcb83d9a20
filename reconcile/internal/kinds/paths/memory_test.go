package paths

import (
	"testing"

	"golang.org/x/sys/unix"

	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Older programs read these words, so they never change.
func TestADirectoryIsStoredAsItAlwaysWas(t *testing.T) {
	for seed, m := range map[string]directoryMemory{
		"":                           {},
		"mode ":                      {mode: true},
		"owner group ":               {owner: true, group: true},
		"exclusive":                  {exclusive: true},
		"mode owner group exclusive": {mode: true, owner: true, group: true, exclusive: true},
	} {
		e := record.Entry{Seed: "stale"}
		m.store(&e)
		if e.Seed != seed {
			t.Errorf("%+v is stored as %q, want %q", m, e.Seed, seed)
		}
		if got := recallDirectory(&e); got != m {
			t.Errorf("%q is read as %+v, want %+v", seed, got, m)
		}
	}
}

func TestWhatIsNoLongerEnforcedGoesBack(t *testing.T) {
	dir := func(mode uint32, uid, gid int) txn.State {
		return txn.State{Exists: true, Mode: unix.S_IFDIR | mode, UID: uid, GID: gid}
	}
	known := &record.Entry{Seed: "mode owner ", Original: &record.Original{State: dir(0o711, 1, 2)}}
	live := dir(0o700, 3, 4)
	for enforced, want := range map[directoryMemory]txn.State{
		{mode: true, owner: true}: live,
		{owner: true}:             dir(0o711, 3, 4),
		{mode: true}:              dir(0o700, 1, 4),
		{}:                        dir(0o711, 1, 4),
	} {
		if got := unenforced(enforced, known, live); got != want {
			t.Errorf("with %+v: got %+v, want %+v", enforced, got, want)
		}
	}
}
