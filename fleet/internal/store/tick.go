package store

import (
	"context"
	"fmt"
	"time"

	"holdfast/fleet/internal/waves"
)

const (
	censusSpan = 24 * time.Hour
	canarySpan = time.Hour
	// expiredAtOnce bounds how long one tick keeps reports waiting.
	expiredAtOnce = 2000
)

// countHosts counts the hosts that a rollout is for. Like nobodyLeft it reads the whole table.
func (q *queries) countHosts(r *rollout) (n int) {
	where, args := r.included([]any{ms(q.now.Add(-censusSpan))})
	q.one(into{&n}, "SELECT count(*) FROM hosts WHERE seen > $1"+where, args...)
	return n
}

// countCanaries counts those that have had a place, or may yet ask for one. A canary never will if it
// came by the version in another way, or has read the index and wants nothing of it.
// One that has gone straight to a later rollout counts, so that no other host gets the release that it has skipped.
func (q *queries) countCanaries(r *rollout) (n int) {
	where, args := r.included([]any{ms(q.now.Add(-canarySpan)), r.id, r.version, r.Serial, stuck, r.channel})
	const query = `SELECT count(*) FROM hosts WHERE canary AND seen > $1
		AND (EXISTS (SELECT 1 FROM places WHERE places.host = hosts.id
				AND rollout IN (SELECT id FROM rollouts WHERE id >= $2 AND channel = $6))
			OR (version <> $3 AND (content_with < $4 OR content_with = $5)))`
	q.one(into{&n}, query+where, args...)
	return n
}

// allRunIt reports whether each host that a rollout is for is well on its version.
func (q *queries) allRunIt(r *rollout) bool {
	where, args := r.included([]any{ms(q.now.Add(-censusSpan)), r.version})
	const query = "SELECT id FROM hosts WHERE seen > $1 AND (version <> $2 OR state <> 'good')"
	return !q.one(into{new(int64)}, query+where+" LIMIT 1", args...)
}

// passedWithinAim counts the hosts that have passed, among those that a rollout is for now.
func (q *queries) passedWithinAim(r *rollout) (n int) {
	where, args := r.included([]any{r.id})
	const query = "SELECT count(*) FROM hosts WHERE id IN (SELECT host FROM places WHERE rollout = $1 AND stage = 'passed')"
	q.one(into{&n}, query+where, args...)
	return n
}

// scan is what a tick finds out about one rollout before it takes the lock.
type scan struct {
	// only is the plan's selector, for which all the rest holds.
	only   string
	census waves.Census
	// nobodyLeft holds for this wave only.
	wave       int
	nobodyLeft bool
	overdue    []int64
	heardAfter time.Time
	allRunIt   bool
}

// Tick applies deadlines, opens waves and completes rollouts.
// listening is since when this server has been able to take reports. No host is silent for longer than that.
func (s *Store) Tick(ctx context.Context, listening time.Time) error {
	if err := s.noteUptime(ctx, listening); err != nil {
		return err
	}
	scans := map[int64]scan{}
	// The scans of all hosts come first, so that reports do not wait for them.
	err := s.read(ctx, func(q *queries) error {
		counted := map[[2]string]int{}
		for _, r := range q.paced() {
			if r.State != waves.Running && r.Total.Downloading+r.Total.OnTrial == 0 {
				continue
			}
			hosts := [2]string{r.channel, r.Plan.Only}
			if _, ok := counted[hosts]; !ok {
				counted[hosts] = q.countHosts(r)
			}
			if found, due := q.scan(r, counted[hosts], listening); due {
				scans[r.id] = found
			}
		}
		return nil
	})
	if err != nil || len(scans) == 0 {
		return err
	}
	return s.write(ctx, func(q *queries) error {
		all := q.paced()
		for _, r := range all {
			found, ok := scans[r.id]
			if !ok || found.only != r.Plan.Only {
				continue
			}
			r.Census = found.census
			r.HeardAfter = found.heardAfter
			for _, host := range found.overdue {
				q.expire(r, host, listening)
			}
			if found.allRunIt {
				r.CompleteUntried()
			}
			r.Advance(q.now, found.nobodyLeft && r.Wave == found.wave)
		}
		q.saveRollouts(all)
		return nil
	})
}

// scan looks at a copy of a rollout, and reports whether the tick has anything to change in it.
func (q *queries) scan(r *rollout, hosts int, listening time.Time) (found scan, due bool) {
	kept := q.keptBack(r)
	census := waves.Census{Hosts: hosts, Canaries: q.countCanaries(r), KeptBack: len(kept)}
	found = scan{census: census, only: r.Plan.Only, wave: r.Wave, heardAfter: r.HeardAfter}
	found.overdue = q.overdue(r, listening)
	if r.AwaitsReports(q.now) && len(q.unheard(r, 1)) == 0 {
		found.heardAfter = r.Baked()
	}
	changed := r.Census != found.census || !r.HeardAfter.Equal(found.heardAfter)
	r.Census = found.census
	r.HeardAfter = found.heardAfter
	found.nobodyLeft = r.Settled(q.now) && q.nobodyLeft(r, kept, listening)
	found.allRunIt = r.Untried() && hosts > 0 && q.allRunIt(r)
	was := r.State
	advances := r.Advance(q.now, found.nobodyLeft)
	return found, changed || len(found.overdue) > 0 || found.allRunIt || advances || r.State != was
}

// unheard lists hosts of the open wave that have passed, still run the version, and have not reported since the bake.
func (q *queries) unheard(r *rollout, limit int) (hosts []int64) {
	const query = `SELECT host FROM places JOIN hosts ON hosts.id = host
		WHERE rollout = $1 AND stage = 'passed' AND wave >= $2 AND version = $3 AND seen < $4 LIMIT $5`
	return q.ids(query, r.id, r.Wave, r.version, ms(r.Baked()), limit)
}

// ids runs a query whose one column is an id.
func (q *queries) ids(query string, args ...any) (list []int64) {
	var id int64
	q.each(into{&id}, func() { list = append(list, id) }, query, args...)
	return list
}

// overdue lists the hosts whose places may be past the deadline.
func (q *queries) overdue(r *rollout, listening time.Time) (hosts []int64) {
	cutoff := q.now.Add(-r.Plan.Deadline())
	const downloading = "SELECT host FROM places WHERE rollout = $1 AND stage = 'downloading' AND since < $2 LIMIT $3"
	hosts = q.ids(downloading, r.id, ms(cutoff), expiredAtOnce)
	if !listening.Before(cutoff) {
		return hosts // the server has not been up for long enough to call a host silent
	}
	const silent = `SELECT host FROM places JOIN hosts ON hosts.id = host
		WHERE rollout = $1 AND stage = 'trial' AND since < $2 AND seen < $2 LIMIT $3`
	hosts = append(hosts, q.ids(silent, r.id, ms(cutoff), expiredAtOnce)...)
	if r.AwaitsReports(q.now) && r.Baked().Before(cutoff) {
		hosts = append(hosts, q.unheard(r, expiredAtOnce)...)
	}
	return hosts
}

// expire looks at one place again, now under the lock, since the host may have reported meanwhile.
func (q *queries) expire(r *rollout, host int64, listening time.Time) {
	p := &place{rollout: r}
	var seen time.Time
	const query = "SELECT " + placeColumns + `, seen
		FROM places JOIN hosts ON hosts.id = host WHERE host = $1 AND rollout = $2`
	columns := append(p.columns(new(int64)), at(&seen))
	if q.one(columns, query, host, r.id) {
		p.stored = p.Place
		r.Expire(&p.Place, seen, listening, q.now)
		q.savePlace(p)
	}
}

// yetToAsk returns, as included does, the hosts that the rollout is for and that are still to ask for a place.
// Such a host has had none, does not run this version or a later one, and either waits for a release or has not
// yet read the index.
func (r *rollout) yetToAsk(values []any) (where string, _ []any) {
	n := len(values)
	where, values = r.included(append(values, r.Serial, r.id, encode(waves.Blameless), r.channel))
	const conditions = ` AND content_with < $%[1]d AND seen > 0
		AND version NOT IN (SELECT version FROM rollouts WHERE id >= $%[2]d AND channel = $%[4]d)
		AND NOT EXISTS (SELECT 1 FROM places WHERE places.host = hosts.id AND rollout = $%[2]d
			AND reason NOT IN (SELECT value FROM {elements}($%[3]d)))`
	return where + fmt.Sprintf(conditions, n+1, n+2, n+3, n+4), values
}

// nobodyLeft reports whether no host is still to ask for a place in the open wave, but for those that
// are silent or kept back. After an outage, each host has its usual time to be heard again.
func (q *queries) nobodyLeft(r *rollout, kept []keptHost, listening time.Time) bool {
	except := []int64{}
	for _, h := range kept {
		except = append(except, h.id)
	}
	up := q.now.Sub(listening).Milliseconds()
	where, args := r.yetToAsk([]any{
		ms(q.now.Add(-censusSpan)), ms(q.now), up, ms(q.now.Add(-clonedFor)), r.CanariesOnly(), encode(except),
	})
	const query = `SELECT id FROM hosts WHERE seen > $1 AND (due > $2 OR due - seen > $3) AND cloned < $4
		AND (canary OR NOT $5) AND id NOT IN (` + idsIn + "($6))"
	return !q.one(into{new(int64)}, query+where+" LIMIT 1", args...)
}

// Sweep deletes old logins, invitations, notices, log entries and packages. Events are bounded as they arrive.
func (s *Store) Sweep(ctx context.Context) error {
	if err := s.write(ctx, (*queries).sweepPackages); err != nil {
		return err
	}
	return s.write(ctx, func(q *queries) error {
		q.exec("DELETE FROM sessions WHERE expires < $1", ms(q.now))
		// For a month, a host that comes too late is told so.
		q.exec("DELETE FROM invitations WHERE expires < $1", ms(q.now.AddDate(0, -1, 0)))
		q.exec("DELETE FROM outbox WHERE created < $1", ms(q.now.Add(-noticesKeptFor)))
		for _, which := range []string{"action = 'enrol'", "action = 'order'", "action NOT IN ('enrol', 'order')"} {
			newestToDrop := "SELECT id FROM audit WHERE " + which + " ORDER BY id DESC LIMIT 1 OFFSET $1"
			q.exec("DELETE FROM audit WHERE "+which+" AND id <= ("+newestToDrop+")", auditKept)
		}
		return nil
	})
}
