package orders

import (
	"slices"
	"time"

	"holdfast/internal/base/evidence"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/versions"
)

// repeatAfter is how soon the evidence of a fault that recurs at every converge is sent again.
const repeatAfter = time.Hour

// failure identifies one piece of evidence.
type failure struct {
	Version string    `json:"version"`
	Time    time.Time `json:"time"`
	// Reason is a hash.
	Reason string `json:"reason"`
}

func failureOf(e evidence.Evidence) failure {
	return failure{Version: e.Version, Time: e.Time, Reason: fleet.Hash(e.Reason)[:16]}
}

// failureList is the evidence that its releases let the host share, as it was when the directory last changed.
type failureList struct {
	changed   time.Time
	shareable []failure
}

// shareUnder forgets what was shared in an earlier enrolment, since this server may have none of it.
// The caller holds the lock.
func (d *Desk) shareUnder(credential string) {
	hash := fleet.Hash(credential)[:16]
	if d.book.SharedUnder != hash {
		d.book.SharedUnder = hash
		d.book.Shared = nil
	}
}

// unsharedEvidence returns the oldest evidence that the host may share, and the server lacks.
// The caller holds the lock.
func (d *Desk) unsharedEvidence() *evidence.Evidence {
	changed := evidence.Changed(d.Host)
	// A filesystem's clock is coarse, so a directory that has just changed may change again and keep its time.
	recent := time.Since(changed).Abs() < 2*time.Second
	if recent || !changed.Equal(d.failures.changed) {
		d.failures = failureList{}
		list, err := evidence.List(d.Host)
		if err == nil && !recent {
			d.failures.changed = changed
		}
		for _, e := range slices.Backward(list) {
			if e.Shared {
				d.failures.shareable = append(d.failures.shareable, failureOf(e))
			}
		}
	}
	for _, f := range d.failures.shareable {
		if !d.isNews(f) {
			continue
		}
		if e, err := evidence.Read(d.Host, f.Version); err == nil && e.Shared && e.Version == f.Version {
			return &e
		}
	}
	return nil
}

func (d *Desk) isNews(f failure) bool {
	i := slices.IndexFunc(d.book.Shared, func(sent failure) bool { return sent.Version == f.Version })
	if i < 0 {
		return true
	}
	sent := d.book.Shared[i]
	if sent.Reason != f.Reason {
		return true
	}
	if sent.Time.Equal(f.Time) {
		return false
	}
	// A version that is marked failed fails again only after a retry.
	return f.Time.Sub(sent.Time).Abs() >= repeatAfter || versions.On(d.Host).Read().HasFailed(f.Version)
}

// noteShared remembers that the server has some evidence. The caller holds the lock.
func (d *Desk) noteShared(e evidence.Evidence) {
	list := slices.DeleteFunc(d.book.Shared, func(sent failure) bool { return sent.Version == e.Version })
	list = append(list, failureOf(e))
	d.book.Shared = list[max(0, len(list)-2*evidence.Kept):]
}
