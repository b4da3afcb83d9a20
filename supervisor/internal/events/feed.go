package events

import (
	"slices"
	"strings"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/versions"
)

const keepFeedFaults = 20

// ObserveFeed records what went wrong in a poll: why a delta was not used, and the
// poll's error. A fault is one event, however often it comes up before a poll goes well.
func ObserveFeed(host layout.Layout, fallback string, fault error) error {
	var seen []Event
	if fallback != "" {
		seen = append(seen, Event{Message: fallback, Next: "the whole bundle is used instead"})
	}
	if fault != nil {
		seen = append(seen, Event{Message: fault.Error(), Next: report.NextStep(fault)})
	}
	if f, err := load(host); err == nil && len(seen)+len(f.FeedFaults) == 0 {
		return nil // nothing is wrong and nothing was, so the lock is not needed
	}
	return update(host, func(f *file) (changed bool) {
		for _, e := range seen {
			if id := faultID(e.Message); !slices.Contains(f.FeedFaults, id) {
				selected, _ := versions.On(host).Read().Select()
				e.Kind = Feed
				e.Version = selected.Name
				f.add(e)
				f.FeedFaults = append(f.FeedFaults, id)
				f.FeedFaults = f.FeedFaults[max(0, len(f.FeedFaults)-keepFeedFaults):]
				changed = true
			}
		}
		if fault == nil && len(f.FeedFaults) > 0 {
			f.FeedFaults = nil
			changed = true
		}
		return changed
	})
}

// faultID is the same for two messages that differ only in ports, counts and times.
// What stands before the first colon names the file or the version, and counts in full.
func faultID(message string) string {
	what, why, _ := strings.Cut(message, ": ")
	words := strings.FieldsFunc(why, func(r rune) bool { return r >= '0' && r <= '9' })
	return release.Hash([]byte(what + strings.Join(words, "")))[:16]
}
