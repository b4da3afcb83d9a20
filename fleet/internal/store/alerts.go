package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"holdfast/fleet/internal/waves"
)

const (
	// longestGathering bounds how long a notice waits for further hosts, whatever their interval.
	longestGathering = time.Hour
	// earliestExpiryNotice is how long before it expires the webhook may hear of an index.
	earliestExpiryNotice = 7 * 24 * time.Hour
	// gatheringSince is the setting that says when the first host of the next notice was found.
	gatheringSince = "gathering since"
)

// troubleOf sorts a host that needs attention. It has the parameters of hostArguments.
// The webhook hears of a host again if that changes, so a lasting warning hides no outage.
const troubleOf = "CASE WHEN " + isSilent + ` THEN 'silent' WHEN unhealthy THEN 'unhealthy'
	WHEN cloned > $2 THEN 'cloned' ELSE 'in other trouble' END`

// troubledHost is one that needs attention, and of which the webhook has not heard that.
type troubledHost struct {
	id                  int64
	name, trouble, note string
	// patience is how long after a report it counts as silent, in milliseconds.
	patience int64
}

// alerts is what there is to tell the webhook.
type alerts struct {
	troubled []troubledHost
	// since is when the first of those was found.
	since     time.Time
	recovered []int64
	indexes   []expiringIndex
}

// Alert queues the notices of hosts that need attention, and of indexes that are about to expire.
func (s *Store) Alert(ctx context.Context) error {
	due := false
	err := s.read(ctx, func(q *queries) error {
		a := q.alerts()
		beginsOrEnds := a.since.IsZero() != (len(a.troubled) == 0)
		due = beginsOrEnds || a.gathered(q.now) || len(a.recovered) > 0 || len(a.indexes) > 0
		return nil
	})
	if err != nil || !due {
		return err
	}
	return s.write(ctx, func(q *queries) error {
		q.lockRollouts()
		a := q.alerts() // another server may have come first
		switch {
		case a.gathered(q.now):
			q.tellOfHosts(a.troubled)
			a.since = time.Time{}
		case len(a.troubled) == 0:
			a.since = time.Time{}
		case a.since.IsZero():
			a.since = q.now
		}
		q.setSetting(gatheringSince, a.since)
		if len(a.recovered) > 0 {
			q.exec("DELETE FROM told_hosts WHERE host IN ("+idsIn+"($1))", encode(a.recovered))
		}
		for _, x := range a.indexes {
			q.tellOfIndex(x)
		}
		return nil
	})
}

func (q *queries) alerts() (a alerts) {
	q.setting(gatheringSince, doc(&a.since))
	args := q.hostArguments()
	var h troubledHost
	const untold = "SELECT id, name, " + troubleOf + ", note, due - seen FROM hosts WHERE " + needsAttention +
		" AND NOT EXISTS (SELECT 1 FROM told_hosts WHERE host = id AND told = " + troubleOf + ")"
	add := func() { a.troubled = append(a.troubled, h) }
	q.each(into{&h.id, &h.name, &h.trouble, &h.note, &h.patience}, add, untold, args...)
	const recovered = "SELECT host FROM told_hosts WHERE NOT EXISTS (SELECT 1 FROM hosts WHERE id = host AND " +
		needsAttention + ")"
	a.recovered = q.ids(recovered, args...)
	a.indexes = q.expiringIndexes()
	return a
}

// gathered reports whether the notice has waited long enough. Hosts that lose their link at one moment
// made their last reports within one interval, and so fall silent within one. Half of their patience is a little more.
func (a alerts) gathered(now time.Time) bool {
	if len(a.troubled) == 0 || a.since.IsZero() {
		return false
	}
	var wait time.Duration
	for _, h := range a.troubled {
		wait = max(wait, time.Duration(h.patience)*time.Millisecond/2)
	}
	return now.Sub(a.since) >= min(wait, longestGathering)
}

func (q *queries) tellOfHosts(hosts []troubledHost) {
	slices.SortFunc(hosts, func(a, b troubledHost) int { return strings.Compare(a.name, b.name) })
	byTrouble := map[string][]int64{}
	var groups grouping
	for _, h := range hosts {
		byTrouble[h.trouble] = append(byTrouble[h.trouble], h.id)
		reason := h.note
		// The note of a silent host is from before.
		if reason == "" || h.trouble == StateSilent || h.trouble == "cloned" {
			reason = h.trouble
		}
		groups.add(groupKey(reason), reason, h.name)
	}
	var counts []string
	for _, trouble := range slices.Sorted(maps.Keys(byTrouble)) {
		counts = append(counts, fmt.Sprint(len(byTrouble[trouble]), " ", trouble))
		const query = `INSERT INTO told_hosts SELECT CAST(value AS BIGINT), CAST($1 AS TEXT) FROM {elements}($2)
			WHERE TRUE ON CONFLICT (host) DO UPDATE SET told = excluded.told`
		q.exec(query, trouble, encode(byTrouble[trouble]))
	}
	need := "need"
	if len(hosts) == 1 {
		need = "needs"
	}
	q.queue(Notice{
		Event:     "attention",
		Text:      fmt.Sprintf("%s %s attention: %s", waves.Hosts(len(hosts)), need, strings.Join(counts, ", ")),
		Attention: &Attention{Hosts: len(hosts), Groups: groups.largest()},
	})
}

// expiringIndex is a channel's index, with the event that the webhook has yet to hear of.
type expiringIndex struct {
	Expiry
	event string
}

// expiringIndexes finds those in the last quarter of their life, so that
// one which is signed for a day and refreshed each hour raises no alarm.
func (q *queries) expiringIndexes() (list []expiringIndex) {
	var x expiringIndex
	var serial int64
	var told string
	consider := func() {
		life := x.Expires.Sub(time.Unix(serial, 0)) // a serial is the time of signing, unless a clock was wrong
		warning := earliestExpiryNotice
		if life > 0 {
			warning = min(warning, life/4)
		}
		left := x.Expires.Sub(q.now)
		x.event = "expiring"
		if left <= 0 {
			x.event = "expired"
		}
		if left <= warning && told != x.event {
			list = append(list, x)
		}
	}
	const query = `SELECT channels.name, serial, channels.expires, coalesce(event, '') FROM channels
		LEFT JOIN told_channels AS told ON told.name = channels.name AND told.expires = channels.expires
		WHERE serial > 0 ORDER BY 1`
	q.each(into{&x.Channel, &serial, at(&x.Expires), &told}, consider, query)
	return list
}

func (q *queries) tellOfIndex(x expiringIndex) {
	const query = `INSERT INTO told_channels VALUES ($1, $2, $3)
		ON CONFLICT (name) DO UPDATE SET expires = excluded.expires, event = excluded.event`
	q.exec(query, x.Channel, ms(x.Expires), x.event)
	format := "The index of %s expires at %s, and hosts will then take nothing new: run holdfast release refresh"
	if x.event == "expired" {
		format = "The index of %s expired at %s, so hosts take nothing new: run holdfast release refresh"
	}
	when := x.Expires.Format("2006-01-02 15:04 UTC")
	q.queue(Notice{Event: x.event, Text: fmt.Sprintf(format, x.Channel, when), Index: &x.Expiry})
}
