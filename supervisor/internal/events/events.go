// Package events keeps the host's history, which is also the queue for on_event.
//
// Both live in one file, /var/lib/holdfast/events.json, replaced whole under a
// lock. So an event is recorded, counted and queued together or not at all, and
// a kill can neither lose nor double it.
package events

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// FileName is the history's name in the state directory.
const FileName = "events.json"

const (
	// keep bounds the history. Events that wait for on_event or the fleet server stay longer, up to keepQueued of them.
	keep       = 200
	keepQueued = 1000
	textLimit  = 4 << 10
	sizeLimit  = 64 << 20
	lockWait   = 5 * time.Second
	// rollbackWait is how long a rollback's event waits for its outcome.
	rollbackWait = time.Minute
)

// Kind says what happened.
type Kind string

// The kinds. All but Converge go to on_event.
const (
	// Upgrade is a version passing its trial.
	Upgrade Kind = "upgrade"
	// Rollback is a rollback from a version.
	Rollback Kind = "rollback"
	// Failure is a converge that failed, or a trial that cannot go on.
	Failure Kind = "failure"
	// Unproven is a version finishing its trial while excused health checks still fail.
	Unproven Kind = "unproven"
	// Unhealthy is a health check beginning to fail, and Recovered is all of them passing again.
	Unhealthy Kind = "unhealthy"
	Recovered Kind = "recovered"
	// Feed is a fault of the feed, or of a download from it.
	Feed Kind = "feed"
	// Order is the end of an order from the fleet server, whatever its result.
	Order Kind = "order"
	// Converge is a converge that changed something.
	Converge Kind = "converge"
)

// Event is one entry of the history, and what on_event reads.
type Event struct {
	// ID rises by one with each event of a host. Record sets it, with Time and Host.
	ID   int64     `json:"id"`
	Time time.Time `json:"time"`
	Host string    `json:"host"`
	Kind Kind      `json:"kind"`
	// Version is the one that the event is about.
	Version string `json:"version"`
	// From is the known-good before an upgrade; To is what runs after a rollback.
	From    string `json:"from,omitempty"`
	To      string `json:"to,omitempty"`
	Message string `json:"message"`
	Next    string `json:"next,omitempty"`
}

// file is the stored form. Events stay raw, so that fields from later programs survive.
type file struct {
	LastID int64             `json:"last_id"`
	Events []json.RawMessage `json:"events"`
	// Queueing is set while on_event is. Queue holds the ids that it has yet to take.
	Queueing bool    `json:"queueing"`
	Queue    []int64 `json:"queue"`
	// Running is the version that last observed the markers, and Noted the failures that it saw.
	Running   string               `json:"running"`
	Noted     map[string]time.Time `json:"noted"`
	Rollbacks int                  `json:"rollbacks"`
	// Tries says of each failure in Noted which try of its version it was.
	Tries map[string]try `json:"tries,omitempty"`
	// Open is the rollback whose converge has yet to end. Until then, or until OpenUntil, it and later events
	// are not sent.
	Open      int64     `json:"open,omitempty"`
	OpenUntil time.Time `json:"open_until,omitzero"`
	// Sick is set from an Unhealthy event until the Recovered one.
	Sick bool `json:"sick,omitempty"`
	// Reported is the last id that the fleet server has. It is absent on a host that never had one.
	Reported *int64 `json:"reported,omitempty"`
	// FeedFaults stands for the Feed events since the last poll that went well.
	FeedFaults []string `json:"feed_faults,omitempty"`
}

// Record adds an event to the history, and returns its ID.
func Record(host layout.Layout, e Event) (id int64, err error) {
	err = update(host, func(f *file) bool {
		f.add(e)
		id = f.LastID
		return true
	})
	if err != nil {
		return 0, err
	}
	return id, nil
}

// ObserveHealth records that the health checks have begun to fail, or that they pass
// again if failing is nil. It records nothing if the history already says so.
func ObserveHealth(host layout.Layout, version string, failing error) error {
	return update(host, func(f *file) bool {
		if f.Sick == (failing != nil) {
			return false
		}
		e := Event{Kind: Recovered, Version: version, Message: "every health check passes again"}
		f.Sick = failing != nil
		if f.Sick {
			e = Event{Kind: Unhealthy, Version: version, Message: failing.Error(), Next: report.NextStep(failing)}
		}
		f.add(e)
		return true
	})
}

// List returns the history, oldest first.
func List(host layout.Layout) ([]Event, error) {
	f, err := load(host)
	list := []Event{}
	for _, raw := range f.Events {
		if e := decode(raw); e.ID != 0 {
			list = append(list, e)
		}
	}
	return list, err
}

func (f *file) add(e Event) {
	f.LastID++
	e.ID = f.LastID
	e.Message = clip(e.Message)
	e.Next = clip(e.Next)
	e.Host, _ = os.Hostname()
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	e.Time = e.Time.UTC().Truncate(time.Second)
	raw, _ := json.Marshal(e) // only a year past 9999 fails, and null is skipped on reading
	f.Events = append(f.Events, raw)
	if f.Queueing && e.Kind != Converge {
		f.Queue = append(f.Queue, e.ID)
		f.Queue = f.Queue[max(0, len(f.Queue)-keepQueued):]
	}
	cut := max(0, len(f.Events)-keep)
	old := slices.DeleteFunc(f.Events[:cut:cut], func(raw json.RawMessage) bool { return !f.awaited(decode(raw).ID) })
	f.Events = append(old, f.Events[cut:]...)
}

// index returns the place of an event in f.Events, or -1.
func (f *file) index(id int64) int {
	return slices.IndexFunc(f.Events, func(raw json.RawMessage) bool { return decode(raw).ID == id })
}

// heldBack reports whether an event has to wait for the outcome of a rollback.
func (f *file) heldBack(id int64) bool {
	left := time.Until(f.OpenUntil)
	// A clock that is set back must not make the wait longer.
	return f.Open != 0 && id >= f.Open && left > 0 && left <= rollbackWait
}

func clip(text string) string {
	return report.Shorten(text, textLimit)
}

// decode gives the zero event for what is not one.
func decode(raw json.RawMessage) (e Event) {
	if json.Unmarshal(raw, &e) != nil {
		return Event{}
	}
	return e
}

// load reads a damaged file as an empty one: history must never stop a host.
func load(host layout.Layout) (f file, err error) {
	data, err := durable.ReadFile(host.State(FileName), sizeLimit)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if json.Unmarshal(data, &f) != nil {
		f = file{}
	}
	// Empty lists are stored as [], and not as null.
	f.Events = append([]json.RawMessage{}, f.Events...)
	f.Queue = append([]int64{}, f.Queue...)
	return f, nil
}

// update writes the file only if change says that it changed.
func update(host layout.Layout, change func(*file) bool) error {
	// What happened is recorded even while holdfast is being stopped.
	ctx, cancel := context.WithTimeout(context.Background(), lockWait)
	defer cancel()
	unlock, err := durable.Lock(ctx, host.Run("events.lock"))
	if err != nil {
		return err
	}
	defer unlock()
	f, err := load(host)
	if err != nil {
		return err
	}
	if changed := change(&f); !changed {
		return nil
	}
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(host.State(), 0o755); err != nil {
		return err
	}
	return durable.WriteFile(host.State(FileName), append(data, '\n'), 0o600)
}
