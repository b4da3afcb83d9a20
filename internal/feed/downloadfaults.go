package feed

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

const (
	faultsName  = "setbacks.json"
	faultsLimit = 64 << 10
	// wrongBytesWait is the longest wait before a bundle that arrived damaged is downloaded again.
	wrongBytesWait = 24 * time.Hour
	// deltaTries is how many polls in a row may bring nothing of a delta before the bundle is taken instead.
	deltaTries = 3
)

// errWrongBytes marks a download that ended, and is not the file that the index describes.
var errWrongBytes = errors.New("wrong")

// downloadFaults remembers what went wrong with the download of one release, so that a
// host on a metered link does not pay for it again, even after a restart.
type downloadFaults struct {
	// Release is the hash of the bundle, and Serial that of the index, that all this is about.
	Release string `json:"release"`
	Serial  int64  `json:"serial"`

	// DeltaFault says why deltas were given up. IdleTries counts the polls that brought nothing of one.
	DeltaFault string `json:"delta_fault,omitempty"`
	IdleTries  int    `json:"idle_tries,omitempty"`

	// The bundle arrived damaged Count times, last with Fault, and is not tried again before Until.
	Count int       `json:"count,omitempty"`
	Fault string    `json:"fault,omitempty"`
	Until time.Time `json:"until,omitzero"`

	path string
}

func loadFaults(dir string, serial int64, r Release) *downloadFaults {
	path := filepath.Join(dir, faultsName)
	data, _ := durable.ReadFile(path, faultsLimit) // a file that cannot be read counts as empty
	f := &downloadFaults{}
	if err := json.Unmarshal(data, f); err != nil || f.Release != r.SHA256 {
		f = &downloadFaults{}
	}
	if f.Serial != serial {
		// The publisher may have mended the bundle.
		f.Count = 0
		f.Until = time.Time{}
	}
	f.Release = r.SHA256
	f.Serial = serial
	f.path = path
	return f
}

func (f *downloadFaults) save() error {
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	return durable.WriteWithDirs(f.path, data, 0o644)
}

// damaged notes that the bundle arrived damaged, and doubles the wait.
func (f *downloadFaults) damaged(fault error, interval time.Duration) error {
	f.Count++
	wait := interval
	for range f.Count {
		wait = min(2*wait, wrongBytesWait)
	}
	f.Fault = fault.Error()
	f.Until = time.Now().Add(wait)
	saveErr := f.save()
	return errors.Join(f.fault(), saveErr)
}

// waiting reports whether it is too early to try the bundle again. A clock that was set back ends the wait.
func (f *downloadFaults) waiting() bool {
	left := time.Until(f.Until)
	return left > 0 && left <= wrongBytesWait
}

func (f *downloadFaults) fault() error {
	const next = "publish that bundle again; until then this host next tries at %s, or on holdfast update"
	return report.Hint(errors.New(f.Fault), next, f.Until.Format(time.RFC3339))
}
