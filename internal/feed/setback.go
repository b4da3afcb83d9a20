package feed

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/report"
)

const (
	setbacksName  = "setbacks.json"
	setbacksLimit = 64 << 10
	// wrongBytesWait is the longest wait before a bundle that arrived damaged is downloaded again.
	wrongBytesWait = 24 * time.Hour
	// deltaTries is how many polls in a row may bring nothing of a delta before the bundle is taken instead.
	deltaTries = 3
)

// errWrongBytes marks a download that ended, and is not the file that the index describes.
var errWrongBytes = errors.New("wrong")

// setbacks remembers what went wrong with the download of one release, so that a
// host on a metered link does not pay for it again, even after a restart.
type setbacks struct {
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

func loadSetbacks(dir string, serial int64, r Release) *setbacks {
	s, path := &setbacks{}, filepath.Join(dir, setbacksName)
	data, _ := durable.ReadFile(path, setbacksLimit) // a file that cannot be read counts as empty
	if json.Unmarshal(data, s) != nil || s.Release != r.SHA256 {
		s = &setbacks{}
	} else if s.Serial != serial {
		s.Count, s.Until = 0, time.Time{} // the publisher may have mended the bundle
	}
	s.Release, s.Serial, s.path = r.SHA256, serial, path
	return s
}

func (s *setbacks) save() error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return durable.WriteWithDirs(s.path, data, 0o644)
}

// damaged notes that the bundle arrived damaged, and doubles the wait.
func (s *setbacks) damaged(fault error, interval time.Duration) error {
	s.Count++
	wait := interval
	for range s.Count {
		wait = min(2*wait, wrongBytesWait)
	}
	s.Fault, s.Until = fault.Error(), time.Now().Add(wait)
	return errors.Join(s.fault(), s.save())
}

// waiting reports whether it is too early to try the bundle again. A clock that was set back ends the wait.
func (s *setbacks) waiting() bool {
	left := time.Until(s.Until)
	return left > 0 && left <= wrongBytesWait
}

func (s *setbacks) fault() error {
	return report.Hint(errors.New(s.Fault), "publish that bundle again; until then this host next tries at %s, or on holdfast update", s.Until.Format(time.RFC3339))
}
