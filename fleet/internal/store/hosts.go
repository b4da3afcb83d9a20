package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/base/evidence"
	"holdfast/internal/base/layout"
	"holdfast/internal/feed/fleet"
)

const (
	// PageLimit is the most rows that one request returns.
	PageLimit = 1000
	// StateSilent replaces the state of a host whose reports have stopped.
	StateSilent = "silent"

	// These have the parameters of hostArguments.
	shownState     = "CASE WHEN " + isSilent + " THEN 'silent' ELSE state END"
	needsAttention = "(trouble OR " + isSilent + " OR cloned > $2)"
	lastSeen       = "CASE WHEN seen > 0 THEN seen ELSE enrolled END"
	hostColumns    = "name, version, " + shownState + ", " + lastSeen + ", channel, labels, note, " +
		needsAttention + ", cloned > $2, serial_number, package_list, reboot_due"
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
	Cloned       bool   `json:"cloned,omitempty"`
	SerialNumber string `json:"serial_number,omitempty"`
	RebootDue    bool   `json:"reboot_due,omitempty"`
	// PackageVersions are those that a search for a package has found on it.
	PackageVersions []string `json:"package_versions,omitempty"`

	packageList int64
}

func (h *Host) columns() into {
	return into{
		&h.Name, &h.Version, &h.State, at(&h.LastSeen), &h.Channel, doc(&h.Labels), &h.Note, &h.Attention, &h.Cloned,
		&h.SerialNumber, &h.packageList, &h.RebootDue,
	}
}

// Filter picks hosts. An empty field picks all.
type Filter struct {
	// Search is text in a host's name, labels, version, state, note or serial number, in any letter case.
	// If it has the form K=V, it matches a label only as a whole. So it does the host's other facts.
	Search                  string
	State, Version, Channel string
	// Label is a selector.
	Label string
	// Package is a package's name, perhaps with a condition on its version.
	Package                               string
	Attention, PackagesUnknown, RebootDue bool
	// After is the last name on the page before.
	After string
	Limit int
}

// conditions returns a filter as SQL, with its parameters. The first are those of hostArguments.
func (q *queries) conditions(f Filter) (where string, values []any, _ error) {
	values = q.hostArguments()
	add := func(value, condition string) {
		if value != "" {
			values = append(values, fleet.Clip(value, fleet.TextLimit))
			where += " AND " + strings.ReplaceAll(condition, "?", fmt.Sprint("$", len(values)))
		}
	}
	// The || keeps a database from choosing an index, through which reading every row is far slower.
	search := strings.ToLower(strings.TrimSpace(f.Search))
	if key, value, _ := strings.Cut(search, "="); layout.ValidName(key) && value != "" {
		add(search, "({find}(search || ' ', ' ' || ? || ' ') > 0 OR {find}(lower(name || ' ' || note), ?) > 0)")
	} else {
		add(search, "({find}(search, ?) > 0 OR {find}(facts, '\n' || ? || '\n') > 0)")
	}
	add(strings.ToLower(strings.TrimSpace(f.State)), shownState+" = ?")
	add(strings.TrimSpace(f.Version), "version = ?")
	add(strings.TrimSpace(f.Channel), "channel || '' = ?")
	if f.Label != "" {
		s, err := q.parseSelector(f.Label)
		if err != nil {
			return "", nil, err
		}
		var terms string
		terms, values = matching(s, values)
		where += terms
	}
	if f.PackagesUnknown {
		where += " AND package_list + 0 = 0"
	}
	if f.RebootDue {
		where += " AND reboot_due"
	}
	if f.Attention {
		where += " AND " + needsAttention
	}
	return where, values, nil
}

// Hosts returns one page of hosts, by name. It first tries the names that come next, which
// is quick if many hosts match. If those do not fill the page, it reads the whole table in its own order.
func (s *Store) Hosts(ctx context.Context, f Filter) ([]Host, error) {
	list := []Host{}
	err := s.read(ctx, func(q *queries) error {
		var h Host
		where, args, err := q.conditions(f)
		if err != nil {
			return err
		}
		var versions map[int64][]string
		if f.Package != "" {
			search, err := parsePackageSearch(f.Package)
			if err != nil {
				return err
			}
			versions = q.listsWith(search)
			if len(versions) == 0 {
				return nil
			}
			args = append(args, encode(slices.Collect(maps.Keys(versions))))
			where += fmt.Sprintf(" AND package_list + 0 IN (%s($%d))", idsIn, len(args))
		}
		after := fmt.Sprint("$", len(args)+1)
		limit := fmt.Sprint("$", len(args)+2)
		args = append(args, text(f.After), pageSize(f.Limit))
		read := func(from string) {
			list = list[:0]
			query := "SELECT " + hostColumns + " FROM " + from + " LIMIT " + limit
			q.each(h.columns(), func() { list = append(list, h) }, query, args...)
		}
		near := "SELECT * FROM hosts WHERE name > " + after + " ORDER BY name LIMIT " + strconv.Itoa(2*PageLimit)
		read("(" + near + ") AS near WHERE TRUE" + where + " ORDER BY name")
		if len(list) < pageSize(f.Limit) {
			read("hosts WHERE TRUE" + where + " AND name || '' > " + after + " ORDER BY name || ''")
		}
		for i := range list {
			list[i].PackageVersions = versions[list[i].packageList]
		}
		q.explainWaiting(list)
		return nil
	})
	return list, err
}

// HostDetail is all that is known of one host.
type HostDetail struct {
	Host
	Enrolled time.Time `json:"enrolled"`
	// Report is the last that the host said of itself.
	Report fleet.Status `json:"report"`
	// Packages is how many it has. If that is not known, NoPackages says why.
	Packages   int    `json:"packages,omitempty"`
	NoPackages string `json:"no_packages,omitempty"`
	// Rollouts and Events have the newest first.
	Rollouts []Part        `json:"rollouts"`
	Events   []fleet.Event `json:"events"`
	// Orders are the last few. They and the evidence have the newest first too.
	Orders   []Order             `json:"orders"`
	Evidence []evidence.Evidence `json:"evidence"`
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
		const query = "SELECT " + hostColumns + `, id, enrolled, doc
			FROM hosts LEFT JOIN standings ON host = id WHERE name = $5`
		columns := append(h.columns(), &id, at(&h.Enrolled), doc(&h.Report))
		args := append(q.hostArguments(), text(name))
		if !q.one(columns, query, args...) {
			return q.noHost(name)
		}
		one := []Host{h.Host}
		q.explainWaiting(one)
		h.Host = one[0]
		h.Packages = len(q.membersIn("SELECT members FROM package_lists WHERE id = $1", h.packageList))
		if h.Packages == 0 {
			h.NoPackages = whyNoPackages(h.Report)
		}
		h.Rollouts = q.partsOf(id)
		h.Events = q.eventsOf(id)
		h.Orders = q.orders("host = $1 ORDER BY orders.id DESC LIMIT $2", id, ordersShown)
		h.Evidence = q.evidenceOf(id)
		return nil
	})
	return h, err
}

func (q *queries) partsOf(host int64) []Part {
	list := []Part{}
	var p Part
	add := func() { list = append(list, p) }
	const query = `SELECT channel, version, wave + 1, stage, reason, since
		FROM places JOIN rollouts ON id = rollout WHERE host = $1 ORDER BY id DESC`
	q.each(into{&p.Channel, &p.Version, &p.Wave, &p.Stage, &p.Reason, at(&p.Since)}, add, query, host)
	return list
}

func (q *queries) eventsOf(host int64) []fleet.Event {
	list := []fleet.Event{}
	var e fleet.Event
	add := func() { list = append(list, e) }
	const query = "SELECT id, time, kind, version, message FROM events WHERE host = $1 ORDER BY n DESC"
	q.each(into{&e.ID, at(&e.Time), &e.Kind, &e.Version, &e.Message}, add, query, host)
	return list
}

// noHost returns the refusal for a name that no host has, with what became of the last one that had it.
func (q *queries) noHost(name string) error {
	var e Entry
	const query = `SELECT time, who, action, subject FROM audit
		WHERE (action = 'forget' AND subject = $1)
		OR (action = 'rename' AND (who = $1 OR {find}(subject, $2) = 1)) ORDER BY id DESC LIMIT 1`
	q.one(into{at(&e.Time), &e.Who, &e.Action, &e.Subject}, query, text(name), renamedFrom(text(name)))
	when := e.Time.Format("2006-01-02 15:04:05 UTC")
	switch e.Action {
	case "forget":
		return notFound("there is no host %q: it was forgotten by %s at %s", name, e.Who, when)
	case "rename":
		if to, byOperator := strings.CutPrefix(e.Subject, renamedFrom(name)); byOperator {
			return notFound("there is no host %q: it was renamed to %s by %s at %s", name, to, e.Who, when)
		}
		return notFound("there is no host %q: it was renamed to %q at %s", name, e.Subject, when)
	}
	return notFound("there is no host %q", name)
}

// Count is how many hosts of one channel and version are in one state, and how many of those need attention.
type Count struct {
	Channel, Version, State string
	Hosts, Attention        int
}

// Counts returns the fleet by channel, version and state, the largest groups first.
func (s *Store) Counts(ctx context.Context) (list []Count, err error) {
	groups := map[Count]Count{}
	add := func(key Count, hosts, attention int) {
		c := cmp.Or(groups[key], key)
		c.Hosts += hosts
		c.Attention += attention
		groups[key] = c
	}
	err = s.read(ctx, func(q *queries) error {
		var key Count
		var hosts, attention, silent int
		addRow := func() {
			add(key, hosts-silent, attention-silent)
			add(Count{Channel: key.Channel, Version: key.Version, State: StateSilent}, silent, silent)
		}
		// The first half reads only an index.
		// The second reads the table, but sorts only the hosts that need attention.
		const query = `SELECT channel, version, state, count(*), 0, 0 FROM hosts GROUP BY 1, 2, 3 UNION ALL
			SELECT channel || '', version, state, 0, count(*), count(*) FILTER (WHERE ` + isSilent + `)
			FROM hosts WHERE ` + needsAttention + " GROUP BY 1, 2, 3"
		columns := into{&key.Channel, &key.Version, &key.State, &hosts, &attention, &silent}
		q.each(columns, addRow, query, q.hostArguments()...)
		return nil
	})
	for _, c := range groups {
		if c.Hosts != 0 {
			list = append(list, c)
		}
	}
	slices.SortFunc(list, func(a, b Count) int {
		return cmp.Or(
			cmp.Compare(b.Hosts, a.Hosts),
			cmp.Compare(a.Channel, b.Channel),
			cmp.Compare(a.Version, b.Version),
			cmp.Compare(a.State, b.State),
		)
	})
	return list, err
}
