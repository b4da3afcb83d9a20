package loop

import (
	"encoding/json"
	"errors"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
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

// readUndone returns the zero value if the file is damaged or is about another version.
func readUndone(host layout.Layout, version string) (u undone) {
	data, err := durable.ReadFile(host.State(undoneFile), undoneLimit)
	if err != nil || json.Unmarshal(data, &u) != nil || u.Version != version {
		return undone{}
	}
	return u
}

// write stores u, or removes the file if u is the zero value.
func (u undone) write(host layout.Layout) error {
	if u == (undone{}) {
		return durable.Delete(host.State(undoneFile))
	}
	data, _ := json.Marshal(u) // strings and a number cannot fail
	return durable.WriteFile(host.State(undoneFile), append(data, '\n'), 0o600)
}

func (u undone) err() error {
	err := report.Hint(errors.New(u.Reason), "%s", u.Next)
	err = report.Hint(err, "this change is not tried again until an input changes, or you run: holdfast retry")
	return report.BlameRelease(err)
}
