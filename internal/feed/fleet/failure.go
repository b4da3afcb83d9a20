package fleet

import "holdfast/internal/versions"

// Failure is a version that a host has marked failed.
type Failure struct {
	Version string `json:"version"`
	Reason  string `json:"reason"`
	// Cause is the kind of the failure. A host may leave it out.
	Cause versions.Cause `json:"cause,omitempty"`
	// Past is set once a later version has passed its trial.
	Past bool `json:"past,omitempty"`
}

// Revoked reports whether the version is marked failed only because its publisher has taken it back.
func (f Failure) Revoked() bool {
	if f.Cause == "" {
		return versions.ImpliedCause(f.Reason) == versions.Revoked
	}
	return f.Cause == versions.Revoked
}
