package store

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"holdfast/fleet/internal/waves"
)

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

func (r *rollout) revoked() bool { return r.Ended != nil && r.Ended.Revoked }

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
	add := func() {
		r.was = r.State
		r.wasWave = r.Wave
		all = append(all, new(r))
	}
	const query = "SELECT id, channel, version, doc, doc FROM rollouts WHERE $1 OR NOT ended ORDER BY id DESC"
	q.each(into{&r.id, &r.channel, &r.version, &r.stored, doc(&r.Rollout)}, add, query, ended)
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
		q.logChange(r)
	}
}

// logChange tells the log that a rollout has opened a wave or changed its state, and the webhook of a halt.
func (q *queries) logChange(r *rollout) {
	who := cmp.Or(r.by, "server")
	what := r.version + " in " + r.channel
	if r.State == r.was {
		if r.Wave > r.wasWave {
			q.audit(who, "open", "wave %d of %s", r.Wave+1, what)
		}
		return
	}
	switch r.State {
	case waves.Halted:
		q.audit(who, "halt", "%s: %s", what, r.Reason)
		q.announce(r)
	case waves.Complete:
		q.audit(who, "complete", "%s", what)
	default:
		q.audit(who, "resume", "%s", what)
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
	add := func() {
		if i := slices.IndexFunc(all, func(r *rollout) bool { return r.id == id }); i >= 0 {
			p.rollout = all[i]
			p.stored = p.Place
			places = append(places, new(p))
		}
	}
	q.each(p.columns(&id), add, "SELECT "+placeColumns+" FROM places WHERE host = $1", host)
	return places
}

func (q *queries) savePlace(p *place) {
	if p.Place == p.stored {
		return
	}
	clear(q.neighbourhoods)
	const query = `INSERT INTO places VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (host, rollout) DO UPDATE SET
		stage = excluded.stage, wave = excluded.wave, sick = excluded.sick, reason = excluded.reason,
		since = excluded.since, told = excluded.told`
	q.exec(query, p.Host, p.rollout.id, string(p.Stage), p.Wave, p.Sick, p.Reason, ms(p.Since), ms(p.Told))
}

// Halt stops the rollouts of a version, in one channel or, if that is "", in all.
func (s *Store) Halt(ctx context.Context, who, channel, version string) error {
	return s.steer(ctx, who, channel, version, func(r *rollout) { r.Halt("halted by " + who) })
}

// Resume lets the halted rollouts of a version go on.
func (s *Store) Resume(ctx context.Context, who, channel, version string) error {
	return s.steer(ctx, who, channel, version, func(r *rollout) { r.Resume(s.Now()) })
}

// ResumeFrom is Resume for the one halt that an operator has seen, by its HaltKey.
// It reports whether that halt still held.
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
		var named, paced []*rollout
		for _, r := range q.rollouts() {
			inChannel := channel == "" || r.channel == channel
			if r.version != version || !inChannel {
				continue
			}
			named = append(named, r)
			if r.Ended == nil {
				paced = append(paced, r)
			}
		}
		if len(named) == 0 {
			return NoRollout(version)
		}
		if len(paced) == 0 {
			return Refuse(http.StatusConflict, "the server no longer paces %s: %s", version, named[0].Ended.Reason)
		}
		for _, r := range paced {
			r.by = who
			change(r)
		}
		q.saveRollouts(paced)
		return nil
	})
}

// NoRollout returns the refusal for a version that has no rollout.
func NoRollout(version string) error {
	const message = "there is no rollout of %q: the server paces only releases that were published with --waves"
	return notFound(message, version)
}
