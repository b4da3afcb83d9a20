package node

import (
	"testing"

	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

func fileWith(mode uint32, uid, gid int) txn.State {
	return txn.State{Exists: true, Mode: mode, UID: uid, GID: gid}
}

func TestPermissionsAreSetAndGivenBack(t *testing.T) {
	found := fileWith(0o664, 5, 6)
	for _, c := range []struct {
		name string
		// first is what a release demands, and second what the next one does.
		first, second           Permissions
		afterFirst, afterSecond txn.State
	}{
		{name: "nothing is demanded", afterFirst: found, afterSecond: found},
		{name: "a mode", first: Permissions{Mode: new(0o600)}, afterFirst: fileWith(0o600, 5, 6), afterSecond: found},
		{name: "a secret", first: Permissions{Secret: true}, afterFirst: fileWith(0o660, 5, 6), afterSecond: found},
		{
			name:       "a secret with a mode",
			first:      Permissions{Secret: true, Mode: new(0o644)},
			afterFirst: fileWith(0o644, 5, 6), afterSecond: found,
		},
		{name: "an owner with no number", first: Permissions{UID: new(-1)}, afterFirst: found, afterSecond: found},
		{
			name:  "only the group lapses",
			first: Permissions{UID: new(0), GID: new(0)}, second: Permissions{UID: new(7)},
			afterFirst: fileWith(0o664, 0, 0), afterSecond: fileWith(0o664, 7, 6),
		},
		{
			name:  "a mode does not lapse under a secret",
			first: Permissions{Mode: new(0o400)}, second: Permissions{Secret: true},
			afterFirst: fileWith(0o400, 5, 6), afterSecond: fileWith(0o400, 5, 6),
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			former := c.first.Remember(record.Former{}, found)
			state := c.first.Over(found)
			if state != c.afterFirst {
				t.Errorf("the first release leaves %+v", state)
			}
			back, former := c.second.Lapsed(former)
			state = back.Over(state)
			former = c.second.Remember(former, state)
			state = c.second.Over(state)
			if state != c.afterSecond {
				t.Errorf("the second leaves %+v", state)
			}
			back, _ = Permissions{}.Lapsed(former)
			if state = back.Over(state); state != found {
				t.Errorf("a third, which demands nothing, leaves %+v", state)
			}
		})
	}
}
