package store

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
)

const (
	// A host's history holds at most eventsKept events, and none that arrived eventsKeptFor before its latest.
	eventsKept    = 1000
	eventsKeptFor = 90 * 24 * time.Hour
	noteLimit     = 200
	bootsKept     = 6
	// clonedFor is how long a host stays flagged after two machines last used its credential.
	clonedFor = 24 * time.Hour
)

var errUnknownHost = Refuse(http.StatusUnauthorized,
	"the server does not know this host's credential: the host was forgotten, or has enrolled again")

// HostID returns the id of the host that has a credential.
func (s *Store) HostID(ctx context.Context, credential string) (id int64, err error) {
	err = s.read(ctx, func(q *queries) error {
		if !q.one(into{&id}, "SELECT id FROM hosts WHERE credential = $1", fleet.Hash(credential)) {
			return errUnknownHost
		}
		return nil
	})
	return id, err
}

// Incoming is a report on its way into the store. Record sets Answer or Refused.
type Incoming struct {
	HostID  int64
	Report  fleet.Report
	Answer  fleet.Answer
	Refused error

	// What Prepare works out.
	encodedStatus, digest string
	// What the rollouts need to know of the host.
	channel, labels string
	host            waves.Host
	// otherPackages is set if the host's stored list is no longer the one that it has.
	otherPackages bool
	orders        orderNews
}

// Prepare checks a report, and does the work on it that needs no lock.
func (in *Incoming) Prepare() error {
	r := &in.Report
	validSerial := r.Serial >= 1 && r.Serial <= fleet.SerialLimit
	if r.Host == "" || r.State == "" || !validSerial || r.Interval <= 0 {
		const message = "a report needs a host, a state, a serial from 1 to %d and an interval"
		return invalid(message, int64(fleet.SerialLimit))
	}
	if len(r.Events) > fleet.EventLimit || len(r.Findings) > fleet.FindingLimit || len(r.Failed) > fleet.FailedLimit {
		const message = "a report may have at most %d events, %d findings and %d failed versions"
		return invalid(message, fleet.EventLimit, fleet.FindingLimit, fleet.FailedLimit)
	}
	if len(r.Facts.Addresses) > fleet.AddressLimit {
		return invalid("a report may have at most %d addresses", fleet.AddressLimit)
	}
	// JSON cannot spell any other time in UTC, so the host's history could not be shown again.
	outOfRange := func(e fleet.Event) bool { return e.Time.UTC().Year() < 0 || e.Time.UTC().Year() > 9999 }
	if slices.ContainsFunc(r.Events, outOfRange) {
		return invalid("an event's time must be in the years 0 to 9999")
	}
	if err := in.prepareOrders(); err != nil {
		return err
	}
	r.Clip()
	in.encodedStatus = encode(r.Status)
	in.digest = fleet.Hash(in.encodedStatus)[:16]
	return nil
}

// Record stores prepared reports in one transaction, so that they share its wait for the disk.
func (s *Store) Record(ctx context.Context, batch []*Incoming) error {
	slices.SortStableFunc(batch, func(a, b *Incoming) int { return cmp.Compare(a.HostID, b.HostID) })
	return s.write(ctx, func(q *queries) error {
		var judged []*Incoming
		for _, in := range batch {
			if q.recordHost(in) {
				judged = append(judged, in)
			}
		}
		for _, in := range batch {
			if in.otherPackages {
				q.lockRollouts()
				q.giveList(in.HostID, in.Report.Facts.Packages)
			}
		}
		if len(judged) > 0 {
			all := q.paced()
			for _, in := range judged {
				q.judge(in, all)
			}
			q.saveRollouts(all)
		}
		return nil
	})
}

// recordHost stores one report, and says whether it may matter to a rollout.
func (q *queries) recordHost(in *Incoming) bool {
	var name, enrolledAs, machine, boots, digest string
	var serial, packageList int64
	var cloned time.Time
	var ordered bool
	r := &in.Report
	const find = `SELECT name, enrolled_as, channel, labels, canary, machine, boots, cloned, serial, digest,
		package_list, ordered FROM hosts WHERE id = $1 {for update}`
	columns := into{
		&name, &enrolledAs, &in.channel, &in.labels, &in.host.Canary, &machine, &boots, at(&cloned), &serial, &digest,
		&packageList, &ordered,
	}
	known := q.one(columns, find, in.HostID)
	switch {
	case !known:
		in.Refused = errUnknownHost
	case r.Host != enrolledAs:
		const message = "the report is about another host than the one whose credential it has"
		in.Refused = Refuse(http.StatusForbidden, message)
	case r.Serial <= serial:
		const message = "the report was replayed or overtaken: its serial is not above the last one"
		in.Refused = &fleet.Refusal{Status: http.StatusConflict, Serial: serial, Message: message}
	}
	if in.Refused != nil {
		return false
	}
	boots, returned := noteBoot(boots, r.Boot)
	if returned || r.Machine != machine {
		cloned = q.now
	}
	in.host.Report = r
	in.host.Cloned = q.now.Sub(cloned) < clonedFor
	q.exec("UPDATE hosts SET seen = $1, due = $2, serial = $3, machine = $4, boots = $5, cloned = $6 WHERE id = $7",
		ms(q.now), ms(q.now.Add(patience(r.Interval))), r.Serial, r.Machine, boots, ms(cloned), in.HostID)
	if digest != in.digest {
		q.recordStatus(in, name)
	}
	if digest != in.digest || packageList == 0 {
		list := q.listWith(r.Facts.Packages)
		in.otherPackages = list != packageList
		in.Answer.SendPackages = list == 0 && r.Facts.Packages != ""
	}
	q.recordEvents(in.HostID, r.Events)
	q.recordOrders(in, ordered)
	news := digest != in.digest || r.Result != nil || len(r.Events) > 0
	eventful := news || r.Ask != nil || r.OnTrial
	// A failure may have been reported before the server knew of the rollout.
	failing := slices.ContainsFunc(r.Failed, func(f fleet.Failure) bool { return !f.Past })
	return eventful || failing || q.awaited(in.HostID, r.Version)
}

// labelsOf decodes the labels of the host that reports. Most reports have no need of them.
func (q *queries) labelsOf(in *Incoming) map[string]string {
	if in.host.Labels == nil && q.err == nil {
		q.err = doc(&in.host.Labels).Scan(in.labels)
	}
	return in.host.Labels
}

// recordStatus stores a status that has changed, and what lists show of it.
func (q *queries) recordStatus(in *Incoming, name string) {
	r := &in.Report
	h := Host{Name: name, Labels: q.labelsOf(in), Version: r.Version, State: r.State}
	h.SerialNumber = r.Facts.SerialNumber
	h.Note, h.Attention = summary(&r.Status)
	h.RebootDue = slices.ContainsFunc(r.Findings, func(f report.Finding) bool { return f.Code == rebootDueCode })
	const update = `UPDATE hosts SET version = $1, state = $2, note = $3, trouble = $4, search = $5, content_with = $6,
		digest = $7, on_trial = $8, unhealthy = $9, serial_number = $10, facts = $11, reboot_due = $12 WHERE id = $13`
	q.exec(update, h.Version, h.State, h.Note, h.Attention, h.searchText(), contentWith(r.Feed),
		in.digest, r.OnTrial, waves.IsUnhealthy(&r.Status), h.SerialNumber, factsText(r.Facts), h.RebootDue, in.HostID)
	const store = `INSERT INTO standings VALUES ($1, $2, $3)
		ON CONFLICT (host) DO UPDATE SET doc = excluded.doc, recipient = excluded.recipient`
	q.exec(store, in.HostID, in.encodedStatus, text(r.Recipient))
}

// awaited reports whether a rollout waits for a host to begin, to end its trial, or to report after the bake.
func (q *queries) awaited(host int64, version string) bool {
	const query = `SELECT rollout FROM places JOIN rollouts ON id = rollout WHERE host = $1 AND NOT ended
		AND (stage IN ('trial', 'downloading') OR (stage = 'passed' AND version = $2 AND NOT complete)) LIMIT 1`
	return q.one(into{new(int64)}, query, host, version)
}

// patience is how long a host may be unheard before it is shown as silent. One report may be lost.
func patience(interval float64) time.Duration {
	const day = 24 * 3600
	return time.Duration(min(interval, day)*2.5*float64(time.Second)) + 5*time.Second
}

// noteBoot puts a boot first in the list of recent ones. One machine never returns
// to an earlier boot, so if that happens, two machines have the credential.
func noteBoot(boots, boot string) (_ string, returned bool) {
	list := strings.Fields(boots)
	boot = fleet.Hash(boot)[:8]
	i := slices.Index(list, boot)
	if i >= 0 {
		list = slices.Delete(list, i, i+1)
	}
	list = slices.Insert(list, 0, boot)
	list = list[:min(len(list), bootsKept)]
	return strings.Join(list, " "), i > 0
}

// stuck is what contentWith gives for a host that takes nothing for now.
const stuck int64 = math.MaxInt64

// contentWith returns the serial of the newest index that holds no release for which the host will still ask.
func contentWith(f fleet.Feed) int64 {
	switch {
	case f.Stuck:
		return stuck
	case f.Waiting != "":
		return 0
	}
	return f.Serial
}

// troubleCodes are those of the warnings for which a host needs attention. The
// third is for a set-aside copy of data that holds a service's writes.
var troubleCodes = []string{"feed", fleet.PutOffCode, "data-copy-written", "version-damaged"}

// rebootDueCode is not among them, since most patches of libc bring it to every host.
const rebootDueCode = "reboot-due"

// summary returns the note that lists show for a host, and whether the host needs attention.
func summary(s *fleet.Status) (note string, trouble bool) {
	failed := slices.IndexFunc(s.Failed, func(f fleet.Failure) bool {
		return !f.Past && !f.Revoked()
	})
	finding := slices.IndexFunc(s.Findings, func(f report.Finding) bool {
		return f.Severity == report.Error || slices.Contains(troubleCodes, f.Code)
	})
	trouble = true
	switch {
	case s.Reason != "":
		note = s.Reason
	case s.Unhealthy != "" && s.State != fleet.StateTrial:
		note = s.Unhealthy
	case failed >= 0:
		note = fmt.Sprintf("%s failed: %s", s.Failed[failed].Version, s.Failed[failed].Reason)
	case finding >= 0:
		note = s.Findings[finding].Message
	case s.Held:
		note = "on hold"
		trouble = false
	case s.Feed.Waiting != "":
		note = waitingNote(s.Feed.Waiting, s.Feed.Why)
		trouble = false
	default:
		trouble = s.State == fleet.StateStopped
	}
	return report.Shorten(strings.Join(strings.Fields(note), " "), noteLimit), trouble
}

func waitingNote(version, why string) string { return fmt.Sprintf("waits for %s (%s)", version, why) }

// recordEvents stores each event once, however often it is sent. Its time is part
// of its identity, because a host whose history was lost counts from 1 again.
func (q *queries) recordEvents(host int64, events []fleet.Event) {
	added := int64(0)
	const insert = `INSERT INTO events (host, id, time, received, kind, version, message)
		VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING`
	for _, e := range events {
		added += q.exec(insert, host, e.ID, ms(e.Time), ms(q.now), e.Kind, e.Version, e.Message)
	}
	if added > 0 {
		const dropOld = `DELETE FROM events WHERE host = $1
			AND (received < $2 OR n <= (SELECT n FROM events WHERE host = $1 ORDER BY n DESC LIMIT 1 OFFSET $3))`
		q.exec(dropOld, host, ms(q.now.Add(-eventsKeptFor)), eventsKept)
	}
}

// judge applies a report to the rollouts that concern the host, and answers its request for a place.
func (q *queries) judge(in *Incoming, all []*rollout) {
	places := q.placesOf(in.HostID, all)
	for _, r := range all {
		held := slices.ContainsFunc(places, func(p *place) bool { return p.rollout == r })
		if r.channel == in.channel && !held {
			// This is stored only if the host is admitted, or has failed the version.
			none := waves.Place{Host: in.HostID}
			places = append(places, &place{Place: none, stored: none, rollout: r})
		}
	}
	ask := in.Report.Ask
	if ask != nil {
		in.Answer.Why = "the server has not yet seen this release in the feed, or no longer paces it"
	}
	if whyNot := q.followOrders(in, places); whyNot != "" && ask != nil {
		in.Answer.Why = whyNot
		ask = nil
	}
	for _, p := range places {
		r := p.rollout
		if r.Plan.Aimed() {
			in.host.Labels = q.labelsOf(in)
		}
		// A host forgets only the failure of its newest version, and goes on telling of the others.
		dismissed := in.hasLeft(r) && p.Reason == waves.Retried
		if !dismissed {
			r.Observe(r.version, &p.Place, in.host, q.now)
		}
		if ask != nil && r.channel == in.channel && r.version == ask.Version {
			r.Advance(q.now, false)
			in.host.Neighbours = q.neighbours(r, in.host.Labels)
			in.Answer.Why = r.Ask(&p.Place, in.host, q.now)
			in.Answer.Admitted = in.Answer.Why == ""
		}
		q.savePlace(p)
		next := r.NextReport(&p.Place, q.now).Seconds()
		soonest := in.Answer.Next == 0 || next < in.Answer.Next
		if next > 0 && soonest {
			in.Answer.Next = next
		}
	}
}
