package store

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/fetch"
	"holdfast/internal/fleet"
	"holdfast/internal/layout"
)

const (
	labelLimit = 16
	// credentialMinimum is the length of the credentials that holdfast makes.
	credentialMinimum = 26
	// StateEnrolled is the state of a host that has not yet reported.
	StateEnrolled = "enrolled"
)

// Setup is what the server was last started with, and invitations pass on.
type Setup struct {
	// Feed is the URL that the server follows. ServesFeed is set if it serves the feed itself.
	Feed       string   `json:"feed,omitempty"`
	ServesFeed bool     `json:"serves_feed,omitempty"`
	Keys       []string `json:"keys"`
	CA         string   `json:"ca,omitempty"`
	// LacksCA is set if hosts would not trust the server's certificate, and its file does not have the CA.
	LacksCA bool `json:"lacks_ca,omitempty"`
}

// SetSetup records how the server runs.
func (s *Store) SetSetup(ctx context.Context, setup Setup) error {
	return s.write(ctx, func(q *queries) error {
		q.setSetting("setup", setup)
		return nil
	})
}

// Invite is a request for an invitation.
type Invite struct {
	URL     string            `json:"url"`
	Channel string            `json:"channel"`
	Labels  map[string]string `json:"labels,omitempty"`
	Uses    int64             `json:"uses"`
	Seconds float64           `json:"lifetime_seconds"`
	// FeedURL and CA replace what the server was started with.
	FeedURL string `json:"feed_url,omitempty"`
	CA      string `json:"ca,omitempty"`
}

// Invitation is what is kept of an invitation. Line is set only when it is made.
type Invitation struct {
	ID      int64             `json:"id"`
	Channel string            `json:"channel"`
	Labels  map[string]string `json:"labels"`
	Uses    int64             `json:"uses"`
	Used    int64             `json:"used"`
	Expires time.Time         `json:"expires"`
	Line    string            `json:"invitation,omitempty"`
}

func (i Invite) check() error {
	const century = 100 * 365 * 24 * 3600
	if err := fleet.CheckURL(i.URL); err != nil {
		return invalid("%v", err)
	} else if _, err := fetch.ParseURL(i.FeedURL); err != nil && i.FeedURL != "" {
		return invalid("the feed's URL: %v", err)
	} else if _, err := fleet.Transport([]byte(i.CA)); err != nil {
		return invalid("%v", err)
	} else if strings.Contains(i.CA, "PRIVATE KEY") {
		return invalid("the CA's file holds a private key, which no host should get")
	}
	for key, value := range i.Labels {
		if !layout.ValidName(key) || value != text(value) {
			return invalid("label %q needs a name of letters, digits and . _ + ~ -, and a value of at most %d bytes", key, fleet.NameLimit)
		}
	}
	switch {
	case !layout.ValidName(i.Channel):
		return invalid("the channel must be a plain name, such as stable")
	case len(i.Labels) > labelLimit:
		return invalid("a host may have at most %d labels", labelLimit)
	case i.Uses < 1:
		return invalid("an invitation needs at least one use")
	case i.Seconds <= 0 || i.Seconds > century:
		return invalid("an invitation must expire in the future, and within 100 years")
	}
	return nil
}

// Invite makes an invitation. Only the hash of its secret is kept.
func (s *Store) Invite(ctx context.Context, who string, i Invite) (made Invitation, err error) {
	if err := i.check(); err != nil {
		return made, err
	}
	err = s.write(ctx, func(q *queries) error {
		var setup Setup
		if !q.setting("setup", doc(&setup)) {
			return invalid("no server has run on this database yet, so its feed and key are unknown: start holdfast-fleet serve first")
		}
		if setup.LacksCA && i.CA == "" {
			return invalid("the server's --tls-cert lacks the CA that signed it, so hosts could trust no renewal: " +
				"put the rest of the chain at the end of that file and restart the server, or give --ca FILE")
		}
		server := strings.TrimRight(i.URL, "/")
		if setup.ServesFeed {
			setup.Feed = server + "/feed"
		}
		line := fleet.Invitation{Server: server, Feed: cmp.Or(i.FeedURL, setup.Feed), Channel: i.Channel, Keys: setup.Keys, CA: cmp.Or(i.CA, setup.CA), Secret: fleet.NewSecret("hfi")}
		if line.Feed == "" {
			return invalid("hosts cannot read the feed as the server does: give their URL for it with --feed-url")
		}
		made = Invitation{Channel: i.Channel, Labels: map[string]string{}, Uses: i.Uses, Line: line.Line(), Expires: q.now.Add(time.Duration(i.Seconds * float64(time.Second))).UTC()}
		if maps.Copy(made.Labels, i.Labels); len(made.Line) >= fleet.InvitationLimit {
			return invalid("an invitation may be at most %d KiB: give it fewer certificates", fleet.InvitationLimit>>10)
		}
		q.one(into{&made.ID}, "INSERT INTO invitations (hash, channel, labels, uses, used, created, expires) VALUES ($1, $2, $3, $4, 0, $5, $6) RETURNING id",
			fleet.Hash(line.Secret), i.Channel, encode(made.Labels), i.Uses, ms(q.now), ms(made.Expires))
		q.exec("INSERT INTO channels VALUES ($1, 0, 0, 0) ON CONFLICT DO NOTHING", i.Channel)
		q.audit(who, "invite", "invitation %d to channel %s, uses %d", made.ID, i.Channel, i.Uses)
		return nil
	})
	return made, err
}

// Invitations lists those that can still be used, the newest first.
func (s *Store) Invitations(ctx context.Context) ([]Invitation, error) {
	list := []Invitation{}
	err := s.read(ctx, func(q *queries) error {
		var i Invitation
		q.each(into{&i.ID, &i.Channel, doc(&i.Labels), &i.Uses, &i.Used, at(&i.Expires)}, func() { list = append(list, i) },
			"SELECT id, channel, labels, uses, used, expires FROM invitations WHERE used < uses AND expires > $1 ORDER BY id DESC", ms(q.now))
		return nil
	})
	return list, err
}

// RevokeInvitation ends an invitation. The hosts that used it stay.
func (s *Store) RevokeInvitation(ctx context.Context, who string, id int64) error {
	return s.write(ctx, func(q *queries) error {
		if q.exec("DELETE FROM invitations WHERE id = $1", id) == 0 {
			return notFound("there is no invitation %d", id)
		}
		q.audit(who, "revoke", "invitation %d", id)
		return nil
	})
}

// Enrol adds a host, and returns its name. Asked again with the same credential,
// as after a lost reply, it uses the invitation no further.
func (s *Store) Enrol(ctx context.Context, e fleet.Enrolment) (name string, err error) {
	if len(e.Credential) < credentialMinimum || e.Name != text(e.Name) || e.Machine != text(e.Machine) {
		return "", invalid("an enrolment needs a credential of at least %d characters, and a name of at most %d bytes", credentialMinimum, fleet.NameLimit)
	}
	secret, credential := fleet.Hash(e.Secret), fleet.Hash(e.Credential)
	// A wrong secret is turned away without taking a turn from the writers.
	err = s.read(ctx, func(q *queries) error {
		if !q.one(into{new(int64)}, "SELECT id FROM invitations WHERE hash = $1", secret) {
			return Refuse(http.StatusUnauthorized, "the server does not know this invitation: it was revoked, ended long ago, or is another server's")
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	err = s.write(ctx, func(q *queries) error {
		var i Invitation
		q.one(into{&i.ID, &i.Channel, doc(&i.Labels), &i.Uses, &i.Used, at(&i.Expires)},
			"SELECT id, channel, labels, uses, used, expires FROM invitations WHERE hash = $1 {for update}", secret)
		switch {
		case q.one(into{&name}, "SELECT name FROM hosts WHERE credential = $1", credential):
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
	var id int64
	if e.Previous == "" || !q.one(into{&id, &name}, "SELECT id, name FROM hosts WHERE credential = $1 {for update}", fleet.Hash(e.Previous)) {
		return "", nil
	}
	if e.Rename {
		if name, err = q.rename(name, strings.TrimSpace(e.Name)); err != nil {
			return "", err
		}
	}
	q.exec(`UPDATE hosts SET name = $1, credential = $2, channel = $3, labels = $4, canary = $5, search = $6, machine = $7,
		boots = '', cloned = 0, serial = 0, digest = '' WHERE id = $8`,
		name, fleet.Hash(e.Credential), i.Channel, encode(i.Labels), i.isForCanaries(), searchText(name, i.Labels), e.Machine, id)
	return name, nil
}

// rename returns the name that a host has from now on.
func (q *queries) rename(old, wanted string) (string, error) {
	switch {
	case wanted == old:
		return old, nil
	case !usableName(wanted):
		return "", invalid("%q cannot be a host's name", wanted)
	case !q.one(into{new(int64)}, "SELECT id FROM hosts WHERE name = $1", wanted):
		q.audit(old, "rename", "%s", wanted)
		return wanted, nil
	case fleet.NamedAfter(old, wanted):
		return old, nil // it asked for this name before, and got a suffix then
	}
	return "", Refuse(http.StatusConflict, "another host is named %s: choose another name, or have the server forget that host", wanted)
}

// usableName is false for a name of dots and slashes alone, which could not be part of a URL.
func usableName(name string) bool { return strings.Trim(name, "./") != "" }

func (q *queries) addHost(e fleet.Enrolment, i Invitation) (name string) {
	credential, canary := fleet.Hash(e.Credential), i.isForCanaries()
	if name = strings.TrimSpace(e.Name); !usableName(name) {
		name = "host"
	}
	for base, n := name, 1; q.err == nil; n++ {
		if q.exec(`INSERT INTO hosts (name, credential, channel, labels, canary, search, machine, enrolled, state)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (name) DO NOTHING`,
			name, credential, i.Channel, encode(i.Labels), canary, searchText(name, i.Labels), e.Machine, ms(q.now), StateEnrolled) == 1 {
			break
		}
		// Machines made from one image all have one name, so counting up would take ever longer.
		name = fleet.WithSuffix(base, credential+strconv.Itoa(n))
	}
	return name
}

func (i Invitation) isForCanaries() bool {
	return slices.ContainsFunc(LabelList(i.Labels), func(label string) bool { return strings.EqualFold(label, "canary=true") })
}

// LabelList spells labels as K=V, in order.
func LabelList(labels map[string]string) (list []string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		list = append(list, key+"="+labels[key])
	}
	return list
}

func searchText(name string, labels map[string]string, more ...string) string {
	return strings.ToLower(strings.Join(slices.Concat([]string{name}, LabelList(labels), more), " "))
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
		q.exec("DELETE FROM standings WHERE host = $1", id)
		q.exec("DELETE FROM hosts WHERE id = $1", id)
		q.audit(who, "forget", "%s", name)
		return nil
	})
}
