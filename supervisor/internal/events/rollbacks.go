package events

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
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
		before := f.Rollbacks
		noted, tries := f.addFailures(host, running, st)
		// A version that is gone was put off, and had changed nothing.
		left := f.Running != running && f.Running != "" && durable.Exists(host.Versions(f.Running))
		if st.Pin == running && f.Rollbacks == before && left {
			f.addRollback(versions.Failure{Version: f.Running, Reason: "an operator pinned " + running}, running)
		}
		sameFailures := maps.EqualFunc(f.Noted, noted, time.Time.Equal) && maps.Equal(f.Tries, tries)
		changed := f.Running != running || !sameFailures
		f.Running = running
		f.Noted = noted
		f.Tries = tries
		rollbacks = f.Rollbacks
		return changed
	})
	return rollbacks, err
}

// try tells one failure of a version from the next. Each retry gives a version a new arrival.
type try struct {
	Arrival int64  `json:"arrival"`
	Reason  string `json:"reason"`
}

// has reports whether the history has a failure already. gone is set if its version is not on the disk.
func (f *file) has(failure versions.Failure, now try, gone bool) bool {
	noted, ok := f.Noted[failure.Version]
	if !ok {
		return false
	}
	was := f.Tries[failure.Version]
	sameTry := was == now && now.Arrival > 0
	retired := gone && was.Reason == now.Reason
	// A copy of the markers has other times. But only the time shows that the marker is the same
	// if an older program has noted it, or if the failed version has been delivered once more.
	return sameTry || retired || noted.Equal(failure.Time)
}

// addFailures adds an event for each failure that is new, and returns the failures that the history now has.
func (f *file) addFailures(
	host layout.Layout, running string, st versions.State,
) (noted map[string]time.Time, tries map[string]try) {
	noted = map[string]time.Time{}
	tries = map[string]try{}
	for _, failure := range versions.On(host).Failures(st) {
		name := failure.Version
		now := try{Arrival: st.ArrivalOf(name), Reason: failure.Reason}
		_, err := os.Lstat(host.Versions(name))
		gone := err != nil
		seen := f.has(failure, now, gone)
		if !seen && name == running {
			continue // the rollback has yet to happen
		}
		noted[name] = failure.Time
		tries[name] = now
		if seen {
			continue
		}
		// A version that was refused or revoked is a rollback only if it was running.
		refusedOrRevoked := gone || st.Cause(name) == versions.Revoked
		// A host's first release has nothing to go back to, and gives way to the next one.
		replaced := st.KnownGood == "" && now.Arrival > 0 && st.ArrivalOf(running) > now.Arrival
		if replaced || (refusedOrRevoked && name != f.Running) {
			f.add(Event{Time: failure.Time, Kind: Failure, Version: name, Message: failure.Reason})
		} else {
			f.addRollback(failure, running)
		}
	}
	return noted, tries
}

// addRollback adds a rollback's event, and holds it back until CloseRollback.
func (f *file) addRollback(from versions.Failure, to string) {
	f.add(Event{Time: from.Time, Kind: Rollback, Version: from.Version, To: to, Message: from.Reason})
	f.Open = f.LastID
	f.OpenUntil = time.Now().Add(rollbackWait)
	f.Rollbacks++
}

// CloseRollback adds to the last rollback's event what its converge has left, and lets the event be sent.
// It does nothing unless that converge is the first since the rollback.
func CloseRollback(host layout.Layout, left []string) error {
	return update(host, func(f *file) bool {
		if f.Open == 0 {
			return false
		}
		if i := f.index(f.Open); i >= 0 {
			f.complete(i, left)
		}
		f.Open = 0
		f.OpenUntil = time.Time{}
		return true
	})
}

// complete adds the sentences that an event does not have yet. If it may have been sent, they get an event of
// their own.
func (f *file) complete(index int, sentences []string) {
	e := decode(f.Events[index])
	sentences = slices.DeleteFunc(slices.Clone(sentences), func(s string) bool {
		return strings.Contains(e.Message, s)
	})
	if len(sentences) == 0 {
		return
	}
	added := strings.Join(sentences, "; ")
	if !f.heldBack(e.ID) {
		f.add(Event{Kind: Failure, Version: e.Version, Message: "after its rollback, " + added})
		return
	}
	// A long reason must not crowd them out.
	room := max(textLimit/2, textLimit-len(added)-len("; "))
	reason := strings.ToValidUTF8(e.Message[:min(len(e.Message), room)], "")
	e.Message = clip(reason + "; " + added)
	f.Events[index], _ = json.Marshal(e) // it has been decoded
}
