package store

import (
	"slices"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/base/evidence"
	"holdfast/internal/feed/fleet"
)

// evidenceKept is how many versions' evidence the server has of one host.
const evidenceKept = 5

// keepEvidence stores evidence in the place of the host's earlier evidence of that version.
func (q *queries) keepEvidence(host int64, e evidence.Evidence) {
	q.exec("DELETE FROM evidence WHERE host = $1 AND version = $2", host, e.Version)
	q.exec("INSERT INTO evidence (host, version, doc) VALUES ($1, $2, $3)", host, e.Version, encode(e))
	const dropOld = `DELETE FROM evidence WHERE host = $1
		AND n <= (SELECT n FROM evidence WHERE host = $1 ORDER BY n DESC LIMIT 1 OFFSET $2)`
	q.exec(dropOld, host, evidenceKept)
}

// evidenceOf returns a host's evidence, what arrived last first.
func (q *queries) evidenceOf(host int64) []evidence.Evidence {
	list := []evidence.Evidence{}
	var e evidence.Evidence
	add := func() { list = append(list, e) }
	q.each(into{doc(&e)}, add, "SELECT doc FROM evidence WHERE host = $1 ORDER BY n DESC", host)
	return list
}

// HasFailed reports whether a version counts as failed on the host. Evidence
// of any other is of something that failed under it, such as a new value.
func (h HostDetail) HasFailed(version string) bool {
	marked := slices.ContainsFunc(h.Report.Failed, func(f fleet.Failure) bool {
		return f.Version == version && !f.Revoked()
	})
	failing := h.Report.Version == version && h.Report.State == fleet.StateFailed
	return version != "" && (marked || failing)
}

// Example is the evidence of one of the hosts that share a reason.
type Example struct {
	Host string `json:"host"`
	evidence.Evidence
}

// addExamples gives each group of a rollout the latest evidence of its version from one of the group's hosts.
func (q *queries) addExamples(r *rollout, lists ...[]Group) {
	type source struct {
		n    int64
		host string
	}
	type group struct {
		stage waves.Stage
		key   string
	}
	sources := map[group]source{}
	var from source
	var stage waves.Stage
	var reason string
	add := func() {
		g := group{stage, groupKey(reason)}
		if from.n > sources[g].n {
			sources[g] = from
		}
	}
	const query = `SELECT n, name, stage, reason FROM places JOIN hosts ON id = places.host
		JOIN evidence ON evidence.host = places.host AND evidence.version = $1
		WHERE rollout = $2 AND stage IN ('failed', 'excused', 'unproven') LIMIT $3`
	q.each(into{&from.n, &from.host, &stage, &reason}, add, query, r.version, r.id, groupedLimit)
	for _, list := range lists {
		for i, g := range list {
			from, known := sources[group{g.Stage, g.Key}]
			example := &Example{Host: from.host}
			if known && q.one(into{doc(&example.Evidence)}, "SELECT doc FROM evidence WHERE n = $1", from.n) {
				list[i].Evidence = example
			}
		}
	}
}
