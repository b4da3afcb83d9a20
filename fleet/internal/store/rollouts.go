package store

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/feed"
)

// rolloutsKept is how many of a channel's rollouts keep their hosts' places.
const rolloutsKept = 20

// rollout is a row of the table, together with what it held when it was read.
type rollout struct {
	waves.Rollout
	id               int64
	channel, version string
	stored           string
	was              waves.State
	wasWave          int
	// by is who is changing it, if that is a person.
	by string
}

type place struct {
	waves.Place
	rollout *rollout
	stored  waves.Place
}

// rollouts returns them all, the newest first. In a transaction it locks them.
func (q *queries) rollouts() []*rollout { return q.loadRollouts(true) }

// paced returns the rollouts that have not ended. Reports and deadlines change no others.
func (q *queries) paced() []*rollout { return q.loadRollouts(false) }

func (q *queries) loadRollouts(ended bool) (all []*rollout) {
	if q.tx != nil {
		q.lockRollouts()
	}
	var r rollout
	q.each(into{&r.id, &r.channel, &r.version, &r.stored, doc(&r.Rollout)}, func() {
		r.was, r.wasWave = r.State, r.Wave
		all = append(all, new(r))
	}, "SELECT id, channel, version, doc, doc FROM rollouts WHERE $1 OR NOT ended ORDER BY id DESC", ended)
	return all
}

// saveRollouts writes those that changed, and tells the log and the webhook in the same transaction.
func (q *queries) saveRollouts(all []*rollout) {
	for _, r := range all {
		encoded := encode(r.Rollout)
		if encoded == r.stored {
			continue
		}
		q.exec("UPDATE rollouts SET doc = $1, ended = $2, complete = $3 WHERE id = $4",
			encoded, r.Ended != nil, r.State == waves.Complete, r.id)
		who, what := cmp.Or(r.by, "server"), r.version+" in "+r.channel
		switch {
		case r.State == r.was && r.Wave > r.wasWave:
			q.audit(who, "open", "wave %d of %s", r.Wave+1, what)
		case r.State == r.was:
		case r.State == waves.Halted:
			q.audit(who, "halt", "%s: %s", what, r.Reason)
			q.announce(r)
		case r.State == waves.Complete:
			q.audit(who, "complete", "%s", what)
		default:
			q.audit(who, "resume", "%s", what)
		}
	}
}

const placeColumns = "places.rollout, places.host, stage, wave, sick, reason, since, told"

func (p *place) columns(rolloutID *int64) into {
	return into{rolloutID, &p.Host, &p.Stage, &p.Wave, &p.Sick, &p.Reason, at(&p.Since), at(&p.Told)}
}

func (q *queries) placesOf(host int64, all []*rollout) (places []*place) {
	if len(all) == 0 {
		return nil
	}
	var p place
	var id int64
	q.each(p.columns(&id), func() {
		if i := slices.IndexFunc(all, func(r *rollout) bool { return r.id == id }); i >= 0 {
			p.rollout, p.stored = all[i], p.Place
			places = append(places, new(p))
		}
	}, "SELECT "+placeColumns+" FROM places WHERE host = $1", host)
	return places
}

func (q *queries) savePlace(p *place) {
	if p.Place != p.stored {
		q.exec(`INSERT INTO places VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (host, rollout) DO UPDATE SET
			stage = excluded.stage, wave = excluded.wave, sick = excluded.sick, reason = excluded.reason, since = excluded.since, told = excluded.told`,
			p.Host, p.rollout.id, string(p.Stage), p.Wave, p.Sick, p.Reason, ms(p.Since), ms(p.Told))
	}
}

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
		q.each(into{&c.Name, &c.Rotations, &c.Serial, at(&c.Expires)}, func() { list = append(list, c) }, "SELECT name, rotations, serial, expires FROM channels ORDER BY name")
		return nil
	})
	return list, err
}

// Follow brings a channel's rollouts into line with a verified index. It ignores an
// index that is no newer than the last, as a server behind a slow mirror may bring.
// After a further key rotation any serial will do, since a stolen key may have signed
// one that no later index could exceed.
func (s *Store) Follow(ctx context.Context, x feed.Index, rotations int) error {
	var census waves.Census
	if err := s.read(ctx, func(q *queries) error { census = q.census(x.Channel); return nil }); err != nil {
		return err
	}
	return s.write(ctx, func(q *queries) error {
		all := slices.DeleteFunc(q.rollouts(), func(r *rollout) bool { return r.channel != x.Channel })
		if q.exec(`INSERT INTO channels VALUES ($1, $2, $3, $4) ON CONFLICT (name) DO UPDATE
			SET rotations = excluded.rotations, serial = excluded.serial, expires = excluded.expires
			WHERE channels.serial < excluded.serial OR channels.rotations < excluded.rotations`, x.Channel, rotations, x.Serial, ms(x.Expires)) == 0 {
			return nil
		}
		// A version has an entry for each architecture, and the last with a plan counts.
		entries := map[string]feed.Release{}
		for _, e := range x.Releases {
			if e.Waves != nil || entries[e.Version].Waves == nil {
				entries[e.Version] = e
			}
			if e.Waves != nil && !slices.ContainsFunc(all, func(r *rollout) bool { return r.version == e.Version }) {
				r := &rollout{channel: x.Channel, version: e.Version, was: waves.Running}
				r.Rollout = waves.Rollout{Plan: *e.Waves, Started: q.now.UTC(), Serial: x.Serial, State: waves.Running, Census: census}
				q.one(into{&r.id}, "INSERT INTO rollouts (channel, version, ended, doc) VALUES ($1, $2, FALSE, '{}') RETURNING id", r.channel, r.version)
				q.audit("server", "start", "%s in %s", r.version, r.channel)
				if q.unread().has(x.Channel) {
					r.Halt(RestoredReason)
				}
				all = slices.Insert(all, 0, r)
			}
		}
		completeSeen := false
		for age, r := range all {
			e, listed := entries[r.version]
			r.follow(x, e, listed)
			// However many later rollouts have halted, a new host must still get the last one that completed.
			state, _ := r.Shown()
			lastComplete := listed && state == waves.Complete && !completeSeen
			completeSeen = completeSeen || lastComplete
			if age < rolloutsKept || lastComplete {
				continue
			}
			// A row stays while the index lists its release, or a halted rollout would start afresh.
			r.end(fmt.Sprintf("%d later rollouts have replaced it", rolloutsKept))
			if q.exec("DELETE FROM places WHERE rollout = $1", r.id); !listed {
				q.exec("DELETE FROM rollouts WHERE id = $1", r.id)
			}
		}
		q.saveRollouts(all)
		return nil
	})
}

func (r *rollout) follow(x feed.Index, e feed.Release, listed bool) {
	switch {
	case r.Ended != nil && r.Ended.Revoked:
	case slices.Contains(x.Revoked, r.version) || listed && x.Revokes(e):
		r.Ended = &waves.Ending{State: waves.Halted, Reason: "the release was revoked", Revoked: true}
	case !listed:
		r.end("the feed no longer lists the release")
	case e.Waves != nil && e.Waves.Check() != nil:
		// A later holdfast may write plans that this server would misread, and so let out too fast.
		r.Ended = &waves.Ending{State: waves.Halted, Reason: fmt.Sprintf("this server cannot follow the plan, and may need an upgrade: %v", e.Waves.Check())}
	case e.Waves != nil:
		r.Follow(*e.Waves)
	case e.Rollout == 100:
		r.Ended = &waves.Ending{State: waves.Complete, Reason: "the feed now offers the release to every host"}
	default:
		r.Ended = &waves.Ending{State: waves.Halted, Reason: fmt.Sprintf("the feed now offers the release to %d%% of hosts, without waves", e.Rollout)}
	}
}

// end stops pacing a rollout. One that was complete or revoked stays so.
func (r *rollout) end(reason string) {
	if r.Ended != nil && r.Ended.Revoked {
		return
	}
	state, _ := r.Shown()
	if state == waves.Running {
		state = waves.Halted
	}
	r.Ended = &waves.Ending{State: state, Reason: reason}
}

// Halt stops the rollouts of a version, in one channel or, if that is "", in all.
func (s *Store) Halt(ctx context.Context, who, channel, version string) error {
	return s.steer(ctx, who, channel, version, func(r *rollout) { r.Halt("halted by " + who) })
}

// Resume lets the halted rollouts of a version go on.
func (s *Store) Resume(ctx context.Context, who, channel, version string) error {
	return s.steer(ctx, who, channel, version, func(r *rollout) { r.Resume(s.Now()) })
}

// ResumeFrom is Resume for the one halt that an operator has seen, by its HaltKey. It reports whether that halt still held.
func (s *Store) ResumeFrom(ctx context.Context, who, channel, version, haltKey string) (held bool, err error) {
	err = s.steer(ctx, who, channel, version, func(r *rollout) {
		held = r.State == waves.Halted && r.haltKey() == haltKey
		if held {
			r.Resume(s.Now())
		}
	})
	return held, err
}

func (s *Store) steer(ctx context.Context, who, channel, version string, change func(*rollout)) error {
	return s.write(ctx, func(q *queries) error {
		named := slices.DeleteFunc(q.rollouts(), func(r *rollout) bool { return r.version != version || channel != "" && r.channel != channel })
		if len(named) == 0 {
			return NoRollout(version)
		}
		first := named[0]
		if named = slices.DeleteFunc(named, func(r *rollout) bool { return r.Ended != nil }); len(named) == 0 {
			return Refuse(http.StatusConflict, "the server no longer paces %s: %s", version, first.Ended.Reason)
		}
		for _, r := range named {
			r.by = who
			change(r)
		}
		q.saveRollouts(named)
		return nil
	})
}

// NoRollout returns the refusal for a version that has no rollout.
func NoRollout(version string) error {
	return notFound("there is no rollout of %q: the server paces only releases that were published with --waves", version)
}
