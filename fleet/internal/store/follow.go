package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/feed"
)

// rolloutsKept is how many of a channel's rollouts keep their hosts' places.
const rolloutsKept = 20

// Channel is the newest index that a server has read of one channel. Serial is 0 if none has.
type Channel struct {
	Name string
	// Rotations counts the key rotations that came before the index.
	Rotations int
	Serial    int64
	Expires   time.Time
}

// Channels lists those that an invitation or an index has named.
func (s *Store) Channels(ctx context.Context) (list []Channel, err error) {
	err = s.read(ctx, func(q *queries) error {
		var c Channel
		const query = "SELECT name, rotations, serial, expires FROM channels ORDER BY name"
		q.each(into{&c.Name, &c.Rotations, &c.Serial, at(&c.Expires)}, func() { list = append(list, c) }, query)
		return nil
	})
	return list, err
}

// Follow brings a channel's rollouts into line with a verified index. It ignores an
// index that is no newer than the last, as a server behind a slow mirror may bring.
// After a further key rotation any serial will do, since a stolen key may have signed
// one that no later index could exceed.
func (s *Store) Follow(ctx context.Context, x feed.Index, rotations int) error {
	return s.write(ctx, func(q *queries) error {
		everywhere := q.rollouts()
		all := slices.DeleteFunc(slices.Clone(everywhere), func(r *rollout) bool { return r.channel != x.Channel })
		const query = `INSERT INTO channels VALUES ($1, $2, $3, $4) ON CONFLICT (name) DO UPDATE
			SET rotations = excluded.rotations, serial = excluded.serial, expires = excluded.expires
			WHERE channels.serial < excluded.serial OR channels.rotations < excluded.rotations`
		changed := q.exec(query, x.Channel, rotations, x.Serial, ms(x.Expires))
		if changed == 0 {
			return nil
		}
		// A version has an entry for each architecture, and the last with a plan counts.
		entries := map[string]feed.Release{}
		for _, e := range x.Releases {
			if e.Waves != nil || entries[e.Version].Waves == nil {
				entries[e.Version] = e
			}
			if e.Waves != nil && !slices.ContainsFunc(all, func(r *rollout) bool { return r.version == e.Version }) {
				all = slices.Insert(all, 0, q.startRollout(x, e, everywhere))
			}
		}
		completeSeen := map[string]bool{}
		for age, r := range all {
			e, listed := entries[r.version]
			was := r.Plan
			r.follow(x, e, listed)
			r.Overtaken = offeredToAllAfter(x, r.version)
			aimedAnew := r.stored == "" || r.Plan.Only != was.Only || r.Plan.Apart != was.Apart
			if aimedAnew && r.Ended == nil {
				r.Census = waves.Census{Hosts: q.countHosts(r), Canaries: q.countCanaries(r)}
				r.PassedOutside = r.Total.Passed - q.passedWithinAim(r)
				q.checkAim(r)
			}
			// However many later rollouts have halted, or were for other hosts, a new
			// host must still get the last one that completed.
			state, _ := r.Shown()
			lastComplete := listed && state == waves.Complete && !completeSeen[r.Plan.Only] && !completeSeen[""]
			if lastComplete {
				completeSeen[r.Plan.Only] = true
			}
			if age >= rolloutsKept && !lastComplete {
				q.retire(r, listed)
			}
		}
		q.saveRollouts(all)
		return nil
	})
}

// offeredToAllAfter returns the first version after the given one that every host may take, or "".
func offeredToAllAfter(x feed.Index, version string) string {
	i := slices.IndexFunc(x.Releases, func(e feed.Release) bool { return e.Version == version })
	if i < 0 {
		return ""
	}
	for _, e := range x.Releases[i:] {
		if e.Version != version && e.Waves == nil && e.Rollout == 100 && !x.Revokes(e) {
			return e.Version
		}
	}
	return ""
}

// startRollout adds the rollout of an entry that has waves.
func (q *queries) startRollout(x feed.Index, e feed.Release, everywhere []*rollout) *rollout {
	r := &rollout{channel: x.Channel, version: e.Version, was: waves.Running}
	r.Rollout = waves.Rollout{
		Plan:    *e.Waves,
		Started: q.now.UTC(),
		Serial:  x.Serial,
		State:   waves.Running,
	}
	const query = "INSERT INTO rollouts (channel, version, ended, doc) VALUES ($1, $2, FALSE, '{}') RETURNING id"
	q.one(into{&r.id}, query, r.channel, r.version)
	q.audit("server", "start", "%s in %s", r.version, r.channel)
	if q.unread().has(x.Channel) {
		r.Halt(RestoredReason)
	}
	if other := haltedElsewhere(everywhere, e.Version); other != nil {
		r.Halt(fmt.Sprintf("the release has halted in %s: %s", other.channel, other.Reason))
	}
	return r
}

// retire ends an old rollout, and deletes its places. Its row stays while the
// index lists its release, or a halted rollout would start afresh.
func (q *queries) retire(r *rollout, listed bool) {
	r.end(fmt.Sprintf("%d later rollouts have replaced it", rolloutsKept))
	q.exec("DELETE FROM places WHERE rollout = $1", r.id)
	if !listed {
		q.exec("DELETE FROM rollouts WHERE id = $1", r.id)
	}
}

// follow brings a rollout into line with its entry in the index, if it is listed.
func (r *rollout) follow(x feed.Index, e feed.Release, listed bool) {
	if r.revoked() {
		return
	}
	revokedByEntry := listed && x.Revokes(e)
	switch {
	case slices.Contains(x.Revoked, r.version) || revokedByEntry:
		r.Ended = &waves.Ending{State: waves.Halted, Reason: "the release was revoked", Revoked: true}
	case !listed:
		r.end("the feed no longer lists the release")
	case e.Waves != nil:
		r.followPlan(*e.Waves)
	case e.Rollout == 100:
		r.Ended = &waves.Ending{State: waves.Complete, Reason: "the feed now offers the release to every host"}
	default:
		reason := fmt.Sprintf("the feed now offers the release to %d%% of hosts, without waves", e.Rollout)
		r.Ended = &waves.Ending{State: waves.Halted, Reason: reason}
	}
}

// followPlan refuses a plan from a later holdfast, which this server might misread, and so let out too fast.
func (r *rollout) followPlan(plan feed.Waves) {
	if err := plan.Check(); err != nil {
		reason := fmt.Sprintf("this server cannot follow the plan, and may need an upgrade: %v", err)
		r.Ended = &waves.Ending{State: waves.Halted, Reason: reason}
		return
	}
	r.Follow(plan)
}

// end stops pacing a rollout. One that was complete or revoked stays so.
func (r *rollout) end(reason string) {
	if r.revoked() {
		return
	}
	state, _ := r.Shown()
	if state == waves.Running {
		state = waves.Halted
	}
	r.Ended = &waves.Ending{State: state, Reason: reason}
}
