package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/fleet"
)

const (
	// PageLimit is the most rows that one request returns.
	PageLimit = 1000
	// StateSilent replaces the state of a host whose reports have stopped.
	StateSilent = "silent"

	// In these, $1 is the time now and $2 the start of clonedFor.
	shownState     = "CASE WHEN due > 0 AND due < $1 THEN 'silent' ELSE state END"
	needsAttention = "(trouble OR due > 0 AND due < $1 OR cloned > $2)"
	hostColumns    = "name, version, " + shownState + ", CASE WHEN seen > 0 THEN seen ELSE enrolled END, channel, labels, note, " + needsAttention + ", cloned > $2"
)

func pageSize(limit int) int {
	if limit <= 0 {
		return PageLimit
	}
	return min(limit, PageLimit)
}

// Host is a host as lists show it.
type Host struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	State   string `json:"state"`
	// LastSeen is the time of its last report or, before the first, of its enrolment.
	LastSeen  time.Time         `json:"last_seen"`
	Channel   string            `json:"channel"`
	Labels    map[string]string `json:"labels"`
	Note      string            `json:"note,omitempty"`
	Attention bool              `json:"attention"`
	// Cloned flags a credential that two machines have used.
	Cloned bool `json:"cloned,omitempty"`
}

func (h *Host) columns() into {
	return into{&h.Name, &h.Version, &h.State, at(&h.LastSeen), &h.Channel, doc(&h.Labels), &h.Note, &h.Attention, &h.Cloned}
}

// Filter picks hosts. An empty field picks all.
type Filter struct {
	// Search is text in a host's name, labels, version, state or note, in any letter case.
	Search                  string
	State, Version, Channel string
	// Label is K=V.
	Label     string
	Attention bool
	// After is the last name on the page before.
	After string
	Limit int
}

// Hosts returns one page of hosts, by name.
func (s *Store) Hosts(ctx context.Context, f Filter) ([]Host, error) {
	label := ""
	if f.Label != "" {
		key, value, _ := strings.Cut(f.Label, "=")
		label = encode(key) + ":" + encode(value)
	}
	list := []Host{}
	err := s.read(ctx, func(q *queries) error {
		var h Host
		q.each(h.columns(), func() { list = append(list, h) }, "SELECT "+hostColumns+` FROM hosts
			WHERE name > $3 AND ($4 = '' OR {find}(search, $4) > 0) AND ($5 = '' OR `+shownState+` = $5) AND ($6 = '' OR version = $6)
			AND ($7 = '' OR channel = $7) AND ($8 = '' OR {find}(labels, $8) > 0) AND (NOT $9 OR `+needsAttention+`) ORDER BY name LIMIT $10`,
			ms(q.now), ms(q.now.Add(-clonedFor)), text(f.After), strings.ToLower(text(strings.TrimSpace(f.Search))),
			text(f.State), text(f.Version), text(f.Channel), label, f.Attention, pageSize(f.Limit))
		return nil
	})
	return list, err
}

// HostDetail is all that is known of one host.
type HostDetail struct {
	Host
	Enrolled time.Time `json:"enrolled"`
	// Report is the last that the host said of itself.
	Report fleet.Standing `json:"report"`
	// Rollouts and Events have the newest first.
	Rollouts []Part        `json:"rollouts"`
	Events   []fleet.Event `json:"events"`
}

// Part is a host's part in one rollout.
type Part struct {
	Channel string      `json:"channel"`
	Version string      `json:"version"`
	Wave    int         `json:"wave"`
	Stage   waves.Stage `json:"stage"`
	Reason  string      `json:"reason,omitempty"`
	Since   time.Time   `json:"since"`
}

// Host returns one host by name.
func (s *Store) Host(ctx context.Context, name string) (HostDetail, error) {
	h := HostDetail{Rollouts: []Part{}, Events: []fleet.Event{}}
	err := s.read(ctx, func(q *queries) error {
		var id int64
		if !q.one(append(h.columns(), &id, at(&h.Enrolled), doc(&h.Report)),
			"SELECT "+hostColumns+", id, enrolled, doc FROM hosts LEFT JOIN standings ON host = id WHERE name = $3", ms(q.now), ms(q.now.Add(-clonedFor)), text(name)) {
			return notFound("there is no host %q", name)
		}
		var p Part
		q.each(into{&p.Channel, &p.Version, &p.Wave, &p.Stage, &p.Reason, at(&p.Since)}, func() { h.Rollouts = append(h.Rollouts, p) },
			"SELECT channel, version, wave + 1, stage, reason, since FROM places JOIN rollouts ON id = rollout WHERE host = $1 ORDER BY id DESC", id)
		var e fleet.Event
		q.each(into{&e.ID, at(&e.Time), &e.Kind, &e.Version, &e.Message}, func() { h.Events = append(h.Events, e) },
			"SELECT id, time, kind, version, message FROM events WHERE host = $1 ORDER BY n DESC", id)
		return nil
	})
	return h, err
}

// Count is how many hosts of one channel and version are in one state, and how many of those need attention.
type Count struct {
	Channel, Version, State string
	Hosts, Attention        int
}

// Counts returns the fleet by channel, version and state, the largest groups first.
func (s *Store) Counts(ctx context.Context) (list []Count, err error) {
	err = s.read(ctx, func(q *queries) error {
		var c Count
		q.each(into{&c.Channel, &c.Version, &c.State, &c.Hosts, &c.Attention}, func() { list = append(list, c) },
			"SELECT channel, version, "+shownState+", count(*), count(*) FILTER (WHERE "+needsAttention+") FROM hosts GROUP BY 1, 2, 3",
			ms(q.now), ms(q.now.Add(-clonedFor)))
		return nil
	})
	slices.SortFunc(list, func(a, b Count) int {
		return cmp.Or(b.Hosts-a.Hosts, cmp.Compare(a.Channel, b.Channel), cmp.Compare(a.Version, b.Version), cmp.Compare(a.State, b.State))
	})
	return list, err
}
