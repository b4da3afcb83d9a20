// Package health judges a host: by a release's own checks, and by watching the
// units and containers that the release has started for failures and restarts.
package health

import "time"

const (
	checkTimeout  = 5 * time.Second
	checkInterval = 50 * time.Millisecond
	// healthHold is how long checks must go on passing after an action. nginx
	// answers from its old configuration for a tenth of a second after a reload,
	// and a unit that dies at once is at first reported as started.
	healthHold = 300 * time.Millisecond
)

// Check is a health check with its placeholders filled in. One form is set.
type Check struct {
	ID      string        `json:"id"`
	HTTP    string        `json:"http,omitempty"`
	TCP     string        `json:"tcp,omitempty"`
	Unit    string        `json:"unit,omitempty"`
	Command string        `json:"command,omitempty"`
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	// These go with HTTP. CA holds certificates as PEM, and CAFile is a path of the host that does.
	CA       string `json:"ca,omitempty"`
	CAFile   string `json:"ca_file,omitempty"`
	Insecure bool   `json:"insecure,omitempty"`
	Contains string `json:"contains,omitempty"`
	// Alive names a watched service, which may be stopped but must not have failed.
	Alive string `json:"-"`
}

func aliveID(unit string) string { return "of " + unit }
