package events

import (
	"slices"

	"holdfast/internal/base/layout"
)

// Unreported returns the events that the fleet server has not acknowledged, oldest
// first. From the first call on, the history keeps such events past its usual length.
func Unreported(host layout.Layout) (list []Event) {
	f, err := load(host)
	if err == nil && f.Reported == nil {
		_ = Reported(host, 0) // the next call tries again
	}
	for _, raw := range f.Events {
		if e := decode(raw); e.ID != 0 && !f.heldBack(e.ID) && (f.Reported == nil || e.ID > *f.Reported) {
			list = append(list, e)
		}
	}
	return list
}

// Reported notes that the fleet server has the events up to id.
func Reported(host layout.Layout, id int64) error {
	return update(host, func(f *file) bool {
		known := f.Reported != nil && id <= *f.Reported
		if known || id > f.LastID {
			return false
		}
		f.Reported = &id
		return true
	})
}

// awaited reports whether on_event or the fleet server has yet to get an event.
func (f *file) awaited(id int64) bool {
	unreported := f.Reported != nil && id > max(*f.Reported, f.LastID-keepQueued)
	return unreported || slices.Contains(f.Queue, id)
}
