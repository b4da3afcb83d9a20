// Package live is how commands see the running supervisor: its process, and the
// status that it keeps in /run/holdfast/status.json.
//
// The file outlives its writer, so it counts only while that process runs. It is
// read by older and newer programs alike: fields and states are only ever added.
package live

import (
	"encoding/json"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

const (
	// FileName is the status's name in the run directory.
	FileName  = "status.json"
	sizeLimit = 16 << 20
)

// State is where the running version stands.
type State string

// The states. In Blocked and Failed, Status.Reason says why.
const (
	// Starting lasts until the first converge has ended.
	Starting State = "starting"
	// Trial has converged, and waits for its health checks to hold.
	Trial State = "trial"
	// Good is the known-good version, and its last converge worked.
	Good State = "good"
	// Blocked cannot converge, or cannot pass its trial, by a fault of the host.
	Blocked State = "blocked"
	// Failed cannot converge by a fault of the release.
	Failed State = "failed"
	// Paused changes nothing until the pause ends.
	Paused State = "paused"
)

// Status is what the supervisor says of itself.
type Status struct {
	PID int `json:"pid"`
	// Version is empty while the packaged program waits for a first delivery.
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	State   State     `json:"state"`
	// OnTrial is true, in any state, until the version is known-good.
	OnTrial bool   `json:"on_trial"`
	Reason  string `json:"reason,omitempty"`
	Next    string `json:"next,omitempty"`
	// TrialEnds is when the trial passes if the health checks go on holding.
	TrialEnds time.Time `json:"trial_ends,omitzero"`
	// Release is the release's own tag.
	Release  string           `json:"release,omitempty"`
	Converge Converge         `json:"last_converge,omitzero"`
	Feed     Feed             `json:"feed,omitzero"`
	Findings []report.Finding `json:"findings"`
}

// Converge sums up one converge.
type Converge struct {
	// Time is when it began: it saw every input written before then.
	Time time.Time `json:"time"`
	// Result is "unchanged", "changed", "failed" or "undone".
	Result  string `json:"result"`
	Changes int    `json:"changes"`
	// Drift counts the hand edits that it met.
	Drift int `json:"drift"`
}

// Feed is the outcome of polling.
type Feed struct {
	Read    time.Time `json:"read,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	Error   string    `json:"error,omitempty"`
	Next    string    `json:"next,omitempty"`
	// Waiting is a version that will be taken, or left, once Why no longer holds.
	Waiting string `json:"waiting,omitempty"`
	Why     string `json:"why,omitempty"`
}

// Write publishes the supervisor's status.
func Write(host layout.Layout, s Status) error {
	if s.Findings == nil {
		s.Findings = []report.Finding{}
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return durable.WriteFile(host.Run(FileName), append(data, '\n'), 0o600)
}

// Read returns the status of the host's supervisor, and whether one runs. Of a
// supervisor that has written nothing yet, it knows only PID and Version.
func Read(host layout.Layout) (Status, bool) {
	var s Status
	if data, err := durable.ReadFile(host.Run(FileName), sizeLimit); err != nil || json.Unmarshal(data, &s) != nil {
		s = Status{}
	}
	pid, version := find(host, s.PID)
	if pid == 0 {
		return Status{}, false
	}
	if pid != s.PID || version != s.Version {
		s = Status{PID: pid, Version: version, State: Starting, Findings: []report.Finding{}}
	}
	return s, true
}
