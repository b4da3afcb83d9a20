package loop

import (
	"encoding/json"
	"errors"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

const (
	// undoneFile is in the state directory, so that it outlasts a restart. holdfast retry removes it.
	undoneFile  = "undone"
	undoneLimit = 1 << 20
)

// undone is a change that was undone or that a validator refused. Trying it at
// every interval would break the service at every interval.
type undone struct {
	Version     string `json:"version"`
	Fingerprint string `json:"fingerprint"`
	Reason      string `json:"reason"`
	Next        string `json:"next,omitempty"`
	Event       int64  `json:"event,omitempty"`
}

// readUndone reads another version's, or a damaged one, as none.
func readUndone(host layout.Layout, version string) (u undone) {
	data, err := durable.ReadFile(host.State(undoneFile), undoneLimit)
	if err != nil || json.Unmarshal(data, &u) != nil || u.Version != version {
		return undone{}
	}
	return u
}

// heldBack marks the fault of a change that is not tried again.
type heldBack struct{ error }

func (h heldBack) Unwrap() error { return h.error }

func (u undone) err() error {
	err := report.Hint(errors.New(u.Reason), "%s", u.Next)
	return heldBack{report.BlameRelease(report.Hint(err, "this change is not tried again until an input changes, or you run: holdfast retry"))}
}

func (s *supervisor) keepUndone(u undone) {
	var err error
	if u == (undone{}) {
		err = durable.Delete(s.Host.State(undoneFile))
	} else {
		data, _ := json.Marshal(u)   // strings and a number
		_ = json.Unmarshal(data, &u) // as it will read back, should the reason not be UTF-8
		err = durable.WriteFile(s.Host.State(undoneFile), append(data, '\n'), 0o600)
	}
	s.undone, s.undoneSaved = u, err == nil
}
