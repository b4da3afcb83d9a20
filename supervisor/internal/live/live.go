// Package live is how commands see the running supervisor: its process, and the
// status that it keeps in /run/holdfast/status.json.
//
// The file outlives its writer, so it counts only while that process runs. It is
// read by older and newer programs alike: fields and states are only ever added.
// rollback.sh reads it too, and relies on the order of the fields up to "unhealthy".
package live

import (
	"encoding/json"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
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
	// Rebooting has converged, and has asked for the reboot that the new version needs.
	Rebooting State = "rebooting"
	// Trial has converged, and waits for its health checks to hold.
	Trial State = "trial"
	// Good is the known-good version. Its last converge worked, and its health checks pass.
	Good State = "good"
	// Unhealthy is the known-good version with a health check that fails.
	Unhealthy State = "unhealthy"
	// Unproven finished its trial while health checks failed that had failed before it came.
	Unproven State = "unproven"
	// Blocked cannot converge, or cannot pass its trial, by a fault of the host.
	Blocked State = "blocked"
	// Failed cannot converge by a fault of the release.
	Failed State = "failed"
	// Paused changes nothing until the pause ends.
	Paused State = "paused"
)

// Outcome is what has become of the running version, for whoever waits for it. It is empty until that is known.
type Outcome string

// The outcomes.
const (
	// Passed is known-good.
	Passed Outcome = "passed"
	// EndedUnproven has finished its trial, and is unproven.
	EndedUnproven Outcome = "unproven"
	// BlockedByHost cannot go on until a fault of the host is mended.
	BlockedByHost Outcome = "blocked"
	// StaysFailed has failed, and stays up, since there is nothing to roll back to.
	StaysFailed Outcome = "stays-failed"
	// RollingBack has failed, and its supervisor is about to exit.
	RollingBack Outcome = "rolling-back"
)

// Outcome returns the outcome of a supervisor that stays in this state.
func (s State) Outcome() Outcome {
	switch s {
	case Good, Unhealthy:
		return Passed
	case Unproven:
		return EndedUnproven
	case Blocked:
		return BlockedByHost
	case Failed:
		return StaysFailed
	}
	return ""
}

// Status is what the supervisor says of itself.
type Status struct {
	PID int `json:"pid"`
	// Version is empty while the packaged program waits for a first delivery.
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	State   State     `json:"state"`
	// OnTrial is true, in any state, until the version is known-good or unproven.
	OnTrial bool `json:"on_trial"`
	// Unproven is true, in any state, of an unproven version.
	Unproven bool `json:"unproven,omitempty"`
	// MarkedFailed is true of a version that runs although it has failed or is revoked.
	MarkedFailed bool   `json:"marked_failed,omitempty"`
	Reason       string `json:"reason,omitempty"`
	Next         string `json:"next,omitempty"`
	// Unhealthy says which health checks failed when they last ran, and why.
	Unhealthy string `json:"unhealthy,omitempty"`
	// Doing is the step under way in a converge that is taking some time, and Since is when that converge began.
	Doing string    `json:"doing,omitempty"`
	Since time.Time `json:"doing_since,omitzero"`
	// TrialEnds is when the trial passes if the health checks go on holding.
	TrialEnds time.Time `json:"trial_ends,omitzero"`
	// Release is the release's own tag.
	Release  string           `json:"release,omitempty"`
	Converge Converge         `json:"last_converge,omitzero"`
	Feed     Feed             `json:"feed,omitzero"`
	Findings []report.Finding `json:"findings"`
	// Outcome is stored, but no command prints it.
	Outcome Outcome `json:"-"`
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

// Mark sets the fields that only the markers decide.
func (s *Status) Mark(st versions.State) {
	s.OnTrial = s.Version != "" && !st.TrialOver(s.Version)
	s.Unproven = s.Version != "" && s.Version == st.Unproven
	s.MarkedFailed = st.HasFailed(s.Version)
}

// Failing returns the version and the reason if the version is on trial and fails by its own fault.
func (s Status) Failing() (version, reason string) {
	if s.State == Failed && s.OnTrial {
		return s.Version, s.Reason
	}
	return "", ""
}

// Feed is the outcome of polling.
type Feed struct {
	Channel string    `json:"channel,omitempty"`
	Serial  int64     `json:"serial,omitempty"`
	Read    time.Time `json:"read,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	Error   string    `json:"error,omitempty"`
	Next    string    `json:"next,omitempty"`
	// Waiting is a version that will be taken, or rolled back from, once Why no longer holds.
	Waiting string `json:"waiting,omitempty"`
	Why     string `json:"why,omitempty"`
	// Downloading is the version that is being downloaded.
	Downloading string `json:"downloading,omitempty"`
	// Undelivered is the version whose delivery ended with Error. It is stored, but no command prints it.
	Undelivered string `json:"-"`
}

// stored is the status in its file.
type stored struct {
	Status
	Outcome     Outcome `json:"outcome,omitempty"`
	Undelivered string  `json:"undelivered,omitempty"`
	// RealState is where rollback.sh, which changes only with the package, looks for Unproven.
	RealState State `json:"real_state,omitempty"`
}

// Write publishes the supervisor's status.
func Write(host layout.Layout, s Status) error {
	if s.Findings == nil {
		s.Findings = []report.Finding{}
	}
	file := stored{Status: s, Outcome: s.Outcome, Undelivered: s.Feed.Undelivered}
	if s.State == Unproven {
		file.RealState = Unproven
	}
	data, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return durable.WriteFile(host.Run(FileName), append(data, '\n'), 0o600)
}

// Read returns the status of the host's supervisor, and whether one runs. Of a
// supervisor that has written nothing yet, it knows only PID and Version.
func Read(host layout.Layout) (Status, bool) {
	s := readFile(host)
	pid, version := find(host, s.PID)
	if pid == 0 {
		return Status{}, false
	}
	if pid != s.PID || version != s.Version {
		s = Status{PID: pid, Version: version, State: Starting, Findings: []report.Finding{}}
	}
	return s, true
}

// readFile returns the zero status if the file is missing or damaged.
func readFile(host layout.Layout) Status {
	data, err := durable.ReadFile(host.Run(FileName), sizeLimit)
	if err != nil {
		return Status{}
	}
	var file stored
	if err := json.Unmarshal(data, &file); err != nil {
		return Status{}
	}
	s := file.Status
	s.Outcome = file.Outcome
	s.Feed.Undelivered = file.Undelivered
	// An earlier supervisor's file calls an unproven version blocked, and on trial.
	s.OnTrial = s.OnTrial && !s.Unproven
	if file.RealState != "" {
		s.State = file.RealState
		s.Reason = ""
	}
	return s
}
