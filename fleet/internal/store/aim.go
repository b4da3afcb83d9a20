package store

import (
	"fmt"
	"slices"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/feed"
	"holdfast/internal/feed/selector"
)

// included returns the hosts that a rollout is for, as conditions that each follow an AND.
// It adds its values to the parameters that the query has so far.
func (r *rollout) included(values []any) (where string, _ []any) {
	values = append(values, r.channel)
	// The || stops the database from reading the whole table through an index, which is slower.
	channel := fmt.Sprint(" AND channel || '' = $", len(values))
	if r.Plan.Only == "" {
		return channel, values
	}
	only, err := selector.Parse(r.Plan.Only)
	if err != nil {
		return channel + " AND FALSE", values
	}
	where, values = matching(only, values)
	return channel + where, values
}

// checkAim halts a rollout whose plan names a label that no host has, or matches no host. That is most likely
// a slip of the pen, which would make it wait for ever, or admit the very hosts that it was to leave out.
func (q *queries) checkAim(r *rollout) {
	const next = "mend the labels or publish it again, and then resume it"
	only, _ := selector.Parse(r.Plan.Only) // a plan that does not parse has ended its rollout
	var names []string
	for _, t := range only {
		names = append(names, t.Key)
	}
	if r.Plan.Apart != "" {
		names = append(names, r.Plan.Apart)
	}
	for _, name := range names {
		const query = "SELECT host FROM labels JOIN hosts ON id = host WHERE labels.name = $1 AND channel = $2 LIMIT 1"
		if !q.one(into{new(int64)}, query, name, r.channel) {
			r.Halt(fmt.Sprintf("its plan names the label %s, which no host in %s has: %s", name, r.channel, next))
		}
	}
	where, args := r.included(nil)
	if len(only) > 0 && !q.one(into{new(int64)}, "SELECT id FROM hosts WHERE TRUE"+where+" LIMIT 1", args...) {
		r.Halt(fmt.Sprintf("no host in %s matches --only %s: %s", r.channel, r.Plan.Only, next))
	}
}

// These read neighbours. After the parameters of hostArguments come the rollout and the label's name.
const (
	neighbourColumns = "id, hosts.name, version, state, on_trial, unhealthy, " + isSilent + ", coalesce(stage, '')"
	neighbourTables  = ` JOIN hosts ON id = labels.host LEFT JOIN places ON places.host = id AND rollout = $5
		WHERE CAST($2 AS BIGINT) IS NOT NULL AND labels.name = $6`
)

func neighbourInto(n *waves.Neighbour) into {
	return into{&n.ID, &n.Name, &n.Version, &n.State, &n.OnTrial, &n.Unhealthy, &n.Silent, &n.Stage}
}

// neighbourhood is the hosts that one rollout keeps apart from each other.
type neighbourhood struct {
	rollout int64
	value   string
}

// neighbours returns the hosts that share the label by which a rollout keeps hosts apart, without those that are
// plainly well and idle. They are read once for a batch of reports, until a place changes. So the load stays
// bounded even if thousands of hosts share a value.
func (q *queries) neighbours(r *rollout, labels map[string]string) []waves.Neighbour {
	value, has := labels[r.Plan.Apart]
	if !has {
		return nil
	}
	key := neighbourhood{r.id, value}
	if list, known := q.neighbourhoods[key]; known {
		return list
	}
	const underway = `EXISTS (SELECT 1 FROM places AS held JOIN rollouts ON rollouts.id = held.rollout
		WHERE held.host = hosts.id AND held.stage || '' IN ('downloading', 'trial') AND NOT ended)`
	const query = "SELECT " + neighbourColumns + ", " + underway + " FROM labels" + neighbourTables + ` AND value = $7
		AND (state <> 'good' OR unhealthy OR stage <> 'passed' OR ` + isSilent + " OR " + underway + ")"
	var list []waves.Neighbour
	var n waves.Neighbour
	args := append(q.hostArguments(), r.id, r.Plan.Apart, value)
	q.each(append(neighbourInto(&n), &n.Underway), func() { list = append(list, n) }, query, args...)
	if q.neighbourhoods == nil {
		q.neighbourhoods = map[neighbourhood][]waves.Neighbour{}
	}
	q.neighbourhoods[key] = list
	return list
}

// keptHost is a host that waits until a neighbour has been mended.
type keptHost struct {
	id           int64
	name, reason string
}

// keptBack lists the hosts that would take a rollout's release, but for a neighbour in trouble.
func (q *queries) keptBack(r *rollout) (list []keptHost) {
	if r.Plan.Apart == "" || r.Ended != nil {
		return nil
	}
	// CROSS JOIN has SQLite begin with the few hosts that are in trouble.
	const query = "SELECT " + neighbourColumns + `, value FROM (
			SELECT id AS troubled FROM hosts WHERE unhealthy OR ` + isSilent + ` UNION
			SELECT host FROM places WHERE rollout = $5 AND stage IN ('failed', 'unproven')
		) AS some_hosts CROSS JOIN labels` + neighbourTables + " AND labels.host = troubled"
	troubled := map[string][]waves.Neighbour{}
	var values []string
	var n waves.Neighbour
	var value string
	add := func() {
		if troubled[value] == nil {
			values = append(values, value)
		}
		troubled[value] = append(troubled[value], n)
	}
	q.each(append(neighbourInto(&n), &value), add, query, append(q.hostArguments(), r.id, r.Plan.Apart)...)
	if len(values) == 0 {
		return nil
	}

	var h keptHost
	var unhealthy bool
	keep := func() {
		i := slices.IndexFunc(troubled[value], func(n waves.Neighbour) bool { return n.Trouble(unhealthy) != "" })
		if i >= 0 {
			h.reason = r.KeptBackBy(troubled[value][i], value, troubled[value][i].Trouble(unhealthy))
			list = append(list, h)
		}
	}
	where, args := r.yetToAsk(append(q.hostArguments(), r.Plan.Apart, encode(values)))
	waiting := `SELECT id, hosts.name, unhealthy, value FROM labels CROSS JOIN hosts
		WHERE labels.name = $5 AND value IN (SELECT value FROM {elements}($6)) AND id = labels.host
		AND cloned < $2 AND NOT ` + isSilent + where + " ORDER BY id"
	q.each(into{&h.id, &h.name, &unhealthy, &value}, keep, waiting, args...)
	return list
}

// keptBackGroups returns the hosts that are kept back, by the neighbour that they wait for.
func (q *queries) keptBackGroups(r *rollout) []Group {
	var groups grouping
	for _, h := range q.keptBack(r) {
		groups.add(h.reason, h.reason, h.name)
	}
	return groups.largest()
}

// haltedElsewhere returns a rollout of a version that has halted in some channel, or nil.
// One that an operator has since offered to every host does not count.
func haltedElsewhere(all []*rollout, version string) *rollout {
	for _, r := range all {
		shown, _ := r.Shown()
		if r.version == version && r.State == waves.Halted && shown == waves.Halted {
			return r
		}
	}
	return nil
}

// explainWaiting corrects the note of each host that waits for a release which is not meant for it.
// Only the server knows the host's labels, so the host cannot tell.
func (q *queries) explainWaiting(hosts []Host) {
	for _, r := range q.paced() {
		waits := waitingNote(r.version, string(feed.NotAdmitted))
		for i := range hosts {
			h := &hosts[i]
			if h.Channel == r.channel && h.Note == waits && !r.Plan.Includes(h.Labels) {
				h.Note = r.version + " is only for hosts with " + r.Plan.Only
			}
		}
	}
}
