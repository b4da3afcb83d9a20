package store

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/feed/fleet"
)

const (
	// credentialMinimum is the length of the credentials that holdfast makes.
	credentialMinimum = 26
	// StateEnrolled is the state of a host that has not yet reported.
	StateEnrolled = "enrolled"
)

// Enrol adds a host, and returns its name. Asked again with the same credential,
// as after a lost reply, it uses the invitation no further.
func (s *Store) Enrol(ctx context.Context, e fleet.Enrolment) (name string, err error) {
	if len(e.Credential) < credentialMinimum || e.Name != text(e.Name) || e.Machine != text(e.Machine) {
		const message = "an enrolment needs a credential of at least %d characters, and a name of at most %d bytes"
		return "", invalid(message, credentialMinimum, fleet.NameLimit)
	}
	secret := fleet.Hash(e.Secret)
	// A wrong secret is turned away without taking a turn from the writers.
	err = s.read(ctx, func(q *queries) error {
		if !q.one(into{new(int64)}, "SELECT id FROM invitations WHERE hash = $1", secret) {
			const message = "the server does not know this invitation: " +
				"it was revoked, ended long ago, or is another server's"
			return Refuse(http.StatusUnauthorized, message)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	err = s.write(ctx, func(q *queries) error {
		var i Invitation
		q.one(i.columns(), "SELECT "+invitationColumns+" FROM invitations WHERE hash = $1 {for update}", secret)
		const again = "SELECT enrolled_as FROM hosts WHERE credential = $1"
		enrolled := q.one(into{&name}, again, fleet.Hash(e.Credential))
		switch {
		case enrolled:
			return nil
		case i.Used >= i.Uses:
			return Refuse(http.StatusForbidden, "the invitation is used up: it was for %s", waves.Hosts(int(i.Uses)))
		case !q.now.Before(i.Expires):
			return Refuse(http.StatusForbidden, "the invitation expired at %s", i.Expires.Format(time.RFC3339))
		}
		q.exec("UPDATE invitations SET used = used + 1 WHERE id = $1", i.ID)
		var err error
		if name, err = q.enrolAgain(e, i); err != nil {
			return err
		}
		if name == "" {
			name = q.addHost(e, i)
		}
		q.audit(name, "enrol", "invitation %d", i.ID)
		return nil
	})
	return name, err
}

// enrolAgain gives a known host its new credential, channel and labels. For any other host it returns no name.
func (q *queries) enrolAgain(e fleet.Enrolment, i Invitation) (name string, err error) {
	// Only the holder of a host's credential can take over its name and history.
	if e.Previous == "" {
		return "", nil
	}
	var id int64
	const find = "SELECT id, name FROM hosts WHERE credential = $1 {for update}"
	if !q.one(into{&id, &name}, find, fleet.Hash(e.Previous)) {
		return "", nil
	}
	if e.Rename {
		if name, err = q.rename(name, strings.TrimSpace(e.Name)); err != nil {
			return "", err
		}
		q.setName(id, name)
	}
	const update = `UPDATE hosts SET enrolled_as = name, credential = $1, channel = $2,
		machine = $3, boots = '', cloned = 0, serial = 0, digest = '' WHERE id = $4`
	q.exec(update, fleet.Hash(e.Credential), i.Channel, e.Machine, id)
	q.setLabels(id, i.Labels)
	q.cancelSentMoves(id)
	return name, nil
}

// rename returns the name that a host has from now on.
func (q *queries) rename(old, wanted string) (string, error) {
	if wanted == old {
		return old, nil
	}
	if !usableName(wanted) {
		return "", invalid("%q cannot be a host's name", wanted)
	}
	taken := q.one(into{new(int64)}, "SELECT id FROM hosts WHERE name = $1", wanted)
	if !taken {
		q.audit(old, "rename", "%s", wanted)
		return wanted, nil
	}
	if fleet.NamedAfter(old, wanted) {
		return old, nil // it asked for this name before, and got a suffix then
	}
	return "", nameTaken(wanted)
}

// usableName is false for a name of dots and slashes alone, which could not be part of a URL.
func usableName(name string) bool { return strings.Trim(name, "./") != "" }

func (q *queries) addHost(e fleet.Enrolment, i Invitation) (name string) {
	credential := fleet.Hash(e.Credential)
	base := strings.TrimSpace(e.Name)
	if !usableName(base) {
		base = "host"
	}
	const query = `INSERT INTO hosts
		(name, enrolled_as, credential, channel, machine, enrolled, state, labels, canary, search)
		VALUES ($1, $2, $3, $4, $5, $6, $7, '{}', FALSE, '') ON CONFLICT (name) DO NOTHING RETURNING id`
	name = base
	for n := 1; q.err == nil; n++ {
		var id int64
		if q.one(into{&id}, query, name, name, credential, i.Channel, e.Machine, ms(q.now), StateEnrolled) {
			q.setLabels(id, i.Labels)
			break
		}
		// Machines made from one image all have one name, so counting up would take ever longer.
		name = fleet.WithSuffix(base, credential+strconv.Itoa(n))
	}
	return name
}

// Forget removes a host and its history. Its credential stops working at once.
func (s *Store) Forget(ctx context.Context, who, name string) error {
	return s.write(ctx, func(q *queries) error {
		var id int64
		if !q.one(into{&id}, "SELECT id FROM hosts WHERE name = $1 {for update}", text(name)) {
			return notFound("there is no host %q", name)
		}
		all := q.rollouts()
		for _, p := range q.placesOf(id, all) {
			p.rollout.Forget(&p.Place, q.now)
			q.savePlace(p)
		}
		q.saveRollouts(all)
		q.exec("DELETE FROM events WHERE host = $1", id)
		q.giveList(id, "")
		q.exec("DELETE FROM labels WHERE host = $1", id)
		q.forgetOrders(id)
		q.exec("DELETE FROM standings WHERE host = $1", id)
		q.exec("DELETE FROM hosts WHERE id = $1", id)
		q.audit(who, "forget", "%s", name)
		return nil
	})
}
