package store

import (
	"context"

	"holdfast/fleet/internal/waves"
)

// Member is a host's part in a rollout. Name is "" if the host has since been forgotten.
type Member struct {
	ID   int64
	Name string
	Part
}

// Admitted stands for every stage at which a host holds a place.
const Admitted waves.Stage = "admitted"

// MemberFilter picks among a rollout's hosts. An empty field picks all.
type MemberFilter struct {
	Stage waves.Stage
	// Wave is counted from 1.
	Wave int
	// Group is the Key of the hosts that share a reason.
	Group string
	// After is the last ID on the page before.
	After int64
	Limit int
}

// Members returns one page of a rollout's hosts, in the order in which they enrolled.
func (s *Store) Members(ctx context.Context, channel, version string, f MemberFilter) ([]Member, error) {
	var list []Member
	limit := pageSize(f.Limit)
	err := s.read(ctx, func(q *queries) error {
		var id int64
		const query = "SELECT id FROM rollouts WHERE channel = $1 AND version = $2"
		if !q.one(into{&id}, query, text(channel), text(version)) {
			return NoRollout(version)
		}
		// The database cannot tell a reason's group, so it may take several batches to fill the page.
		for len(list) < limit {
			batch := q.members(id, f)
			for _, m := range batch {
				if f.Group == "" || groupKey(m.Reason) == f.Group {
					list = append(list, m)
				}
			}
			if len(batch) < PageLimit {
				break
			}
			f.After = batch[PageLimit-1].ID
		}
		return nil
	})
	return list[:min(len(list), limit)], err
}

func (q *queries) members(rollout int64, f MemberFilter) (batch []Member) {
	var m Member
	add := func() { batch = append(batch, m) }
	const query = `SELECT host, coalesce(name, ''), wave + 1, stage, reason, since
		FROM places LEFT JOIN hosts ON id = host
		WHERE rollout = $1 AND host > $2 AND CAST($3 AS BIGINT) IN (0, wave + 1)
		AND ($4 IN ('', stage) OR ($4 = 'admitted' AND stage <> 'excused')) ORDER BY host LIMIT $5`
	columns := into{&m.ID, &m.Name, &m.Wave, &m.Stage, &m.Reason, at(&m.Since)}
	q.each(columns, add, query, rollout, f.After, f.Wave, text(string(f.Stage)), PageLimit)
	return batch
}
