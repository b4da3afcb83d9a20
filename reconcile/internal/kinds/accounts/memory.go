package accounts

import (
	"encoding/json"

	"holdfast/internal/host/account"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// memory is what the record knows of an account. It is the entry's Seed,
// as JSON, since that is a field which the first released program keeps.
type memory struct {
	// MadeBy is the release that made the account, and is empty if it was there before.
	MadeBy string `json:"made_by,omitempty"`
	// ID is its number, and OwnGID that of the group that was made along with a user.
	// Files may carry them, so an account that someone deletes gets them again.
	ID     string `json:"id,omitempty"`
	OwnGID string `json:"own_gid,omitempty"`
	// Set holds the fields that holdfast enforces, and Was what they were before it did.
	Set account.Fields `json:"set,omitempty"`
	Was account.Fields `json:"was,omitempty"`
	// Retired is set once a user that holdfast made is dropped, and holds what brings it back.
	Retired account.Fields `json:"retired,omitempty"`
	// Abandoned is set once a rollback has gone back to before the release that made the account.
	Abandoned bool `json:"abandoned,omitempty"`
}

// recall reads a damaged memory as that of an account which was there before, so that nothing is deleted.
func recall(e *record.Entry) memory {
	if e == nil {
		return memory{}
	}
	var m memory
	if err := json.Unmarshal([]byte(e.Seed), &m); err != nil {
		return memory{}
	}
	return m
}

func (m memory) store(e *record.Entry) {
	seed, _ := json.Marshal(m) // it holds only strings and a flag
	e.Seed = string(seed)
}

// journalState returns an account's state as a change holds it.
func journalState(s account.State) txn.State {
	text, _ := json.Marshal(s) // it holds only strings
	return txn.State{Exists: s.Exists, Text: string(text)}
}

// accountState is the reverse of journalState.
func accountState(s txn.State) account.State {
	var state account.State
	_ = json.Unmarshal([]byte(s.Text), &state) // journalState wrote it
	state.Exists = s.Exists
	return state
}
