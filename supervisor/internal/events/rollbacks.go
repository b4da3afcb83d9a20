package events

import (
	"maps"
	"time"

	"holdfast/internal/layout"
)

// Failed is a version that the markers call failed.
type Failed struct {
	Version, Reason string
	Time            time.Time
	// Untried marks one that was refused or revoked, which is a rollback only if it was running.
	Untried bool
}

// Observe records each rollback that the markers show and the history does not,
// and returns how many the host has ever had. The launcher and the script write
// no history, so every rollback is recorded this way, by the version that runs
// afterwards.
func Observe(host layout.Layout, running string, pinned bool, failed []Failed) (rollbacks int, err error) {
	err = update(host, func(f *file) bool {
		before, noted := f.Rollbacks, map[string]time.Time{}
		record := func(l Failed) {
			f.add(Event{Time: l.Time, Kind: Rollback, Version: l.Version, To: running, Message: l.Reason})
			f.Rollbacks++
		}
		for _, l := range failed {
			if seen, ok := f.Noted[l.Version]; !ok || !seen.Equal(l.Time) {
				switch {
				case l.Version == running:
					continue // the rollback has yet to happen
				case l.Untried && l.Version != f.Running:
					f.add(Event{Time: l.Time, Kind: Failure, Version: l.Version, Message: l.Reason})
				default:
					record(l)
				}
			}
			noted[l.Version] = l.Time
		}
		if pinned && f.Rollbacks == before && f.Running != running && f.Running != "" {
			record(Failed{Version: f.Running, Reason: "an operator pinned " + running})
		}
		changed := f.Running != running || !maps.EqualFunc(f.Noted, noted, time.Time.Equal)
		f.Running, f.Noted, rollbacks = running, noted, f.Rollbacks
		return changed
	})
	return rollbacks, err
}
