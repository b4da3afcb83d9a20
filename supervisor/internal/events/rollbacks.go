package events

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/versions"
)

// Observe records each rollback that the markers show and the history does not,
// and returns how many the host has ever had. The launcher and the script write
// no history, so every rollback is recorded this way, by the version that runs
// afterwards.
func Observe(host layout.Layout, running string, st versions.State) (rollbacks int, err error) {
	if running == "" {
		return 0, nil
	}
	err = update(host, func(f *file) bool {
		before, noted := f.Rollbacks, map[string]time.Time{}
		record := func(l versions.Failure) {
			f.add(Event{Time: l.Time, Kind: Rollback, Version: l.Version, To: running, Message: l.Reason})
			f.Open, f.OpenUntil = f.LastID, time.Now().Add(rollbackWait)
			f.Rollbacks++
		}
		for _, l := range versions.On(host).Failures(st) {
			if seen, ok := f.Noted[l.Version]; !ok || !seen.Equal(l.Time) {
				// A version that was refused or revoked is a rollback only if it was running.
				switch _, gone := os.Lstat(host.Versions(l.Version)); {
				case l.Version == running:
					continue // the rollback has yet to happen
				case (gone != nil || st.Cause(l.Version) == versions.Revoked) && l.Version != f.Running:
					f.add(Event{Time: l.Time, Kind: Failure, Version: l.Version, Message: l.Reason})
				default:
					record(l)
				}
			}
			noted[l.Version] = l.Time
		}
		// A version that is gone was put off, and had changed nothing.
		left := f.Running != running && f.Running != "" && durable.Exists(host.Versions(f.Running))
		if st.Pin == running && f.Rollbacks == before && left {
			record(versions.Failure{Version: f.Running, Reason: "an operator pinned " + running})
		}
		changed := f.Running != running || !maps.EqualFunc(f.Noted, noted, time.Time.Equal)
		f.Running, f.Noted, rollbacks = running, noted, f.Rollbacks
		return changed
	})
	return rollbacks, err
}

// CloseRollback adds to the last rollback's event what its converge has left, and lets the event be sent.
// It does nothing unless that converge is the first since the rollback.
func CloseRollback(host layout.Layout, left []string) error {
	return update(host, func(f *file) bool {
		if f.Open == 0 {
			return false
		}
		i := slices.IndexFunc(f.Events, func(raw json.RawMessage) bool { return decode(raw).ID == f.Open })
		if i >= 0 {
			f.complete(i, left)
		}
		f.Open, f.OpenUntil = 0, time.Time{}
		return true
	})
}

// complete adds the sentences that an event does not have yet. If it may have been sent, they get an event of their own.
func (f *file) complete(index int, sentences []string) {
	e := decode(f.Events[index])
	sentences = slices.DeleteFunc(slices.Clone(sentences), func(s string) bool { return strings.Contains(e.Message, s) })
	if len(sentences) == 0 {
		return
	}
	added := strings.Join(sentences, "; ")
	if !f.heldBack(e.ID) {
		f.add(Event{Kind: Failure, Version: e.Version, Message: "after its rollback, " + added})
		return
	}
	// A long reason must not crowd them out.
	reason := strings.ToValidUTF8(e.Message[:min(len(e.Message), max(textLimit/2, textLimit-len(added)-2))], "")
	e.Message = clip(reason + "; " + added)
	f.Events[index], _ = json.Marshal(e) // it has been decoded
}
