package store

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"time"

	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/feed/fleet"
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
	// Values go into the invitation, and are not stored. The command adds its own after the server has answered.
	Values map[string]string `json:"values,omitempty"`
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
	}
	if _, err := fetch.ParseURL(i.FeedURL); err != nil && i.FeedURL != "" {
		return invalid("the feed's URL: %v", err)
	}
	if _, err := fleet.Transport([]byte(i.CA)); err != nil {
		return invalid("%v", err)
	}
	if _, err := envfile.Set("state.env", nil, i.Values); err != nil {
		return invalid("the values: %v", err)
	}
	if strings.Contains(i.CA, "PRIVATE KEY") {
		return invalid("the CA's file holds a private key, which no host should get")
	}
	if err := checkLabels(i.Labels); err != nil {
		return err
	}
	switch {
	case !layout.ValidName(i.Channel):
		return invalid("the channel must be a plain name, such as stable")
	case i.Uses < 1:
		return invalid("an invitation needs at least one use")
	case i.Seconds <= 0 || i.Seconds > century:
		return invalid("an invitation must expire in the future, and within 100 years")
	}
	return nil
}

// line returns what a host is given, with a new secret.
func (i Invite) line(setup Setup) (fleet.Invitation, error) {
	if setup.LacksCA && i.CA == "" {
		const message = "the server's --tls-cert lacks the CA that signed it, so hosts could trust no renewal: " +
			"put the rest of the chain at the end of that file and restart the server, or give --ca FILE"
		return fleet.Invitation{}, invalid(message)
	}
	server := strings.TrimRight(i.URL, "/")
	if setup.ServesFeed {
		setup.Feed = server + "/feed"
	}
	line := fleet.Invitation{
		Server:  server,
		Feed:    cmp.Or(i.FeedURL, setup.Feed),
		Channel: i.Channel,
		Keys:    setup.Keys,
		CA:      cmp.Or(i.CA, setup.CA),
		Secret:  fleet.NewSecret("hfi"),
		Values:  i.Values,
	}
	if line.Feed == "" {
		return line, invalid("hosts cannot read the feed as the server does: give their URL for it with --feed-url")
	}
	return line, nil
}

// Invite makes an invitation. Only the hash of its secret is kept.
func (s *Store) Invite(ctx context.Context, who string, i Invite) (made Invitation, err error) {
	if err := i.check(); err != nil {
		return made, err
	}
	err = s.write(ctx, func(q *queries) error {
		var setup Setup
		if !q.setting("setup", doc(&setup)) {
			const message = "no server has run on this database yet, so its feed and key are unknown: " +
				"start holdfast-fleet serve first"
			return invalid(message)
		}
		line, err := i.line(setup)
		if err != nil {
			return err
		}
		lifetime := time.Duration(i.Seconds * float64(time.Second))
		made = Invitation{
			Channel: i.Channel,
			Labels:  map[string]string{},
			Uses:    i.Uses,
			Line:    line.Line(),
			Expires: q.now.Add(lifetime).UTC(),
		}
		maps.Copy(made.Labels, i.Labels)
		if len(made.Line) >= fleet.InvitationLimit {
			const message = "an invitation may be at most %d KiB: give it fewer certificates or values"
			return invalid(message, fleet.InvitationLimit>>10)
		}
		const query = `INSERT INTO invitations (hash, channel, labels, uses, used, created, expires)
			VALUES ($1, $2, $3, $4, 0, $5, $6) RETURNING id`
		q.one(into{&made.ID}, query,
			fleet.Hash(line.Secret), i.Channel, encode(made.Labels), i.Uses, ms(q.now), ms(made.Expires))
		q.exec("INSERT INTO channels VALUES ($1, 0, 0, 0) ON CONFLICT DO NOTHING", i.Channel)
		q.audit(who, "invite", "invitation %d to channel %s, uses %d", made.ID, i.Channel, i.Uses)
		return nil
	})
	return made, err
}

const invitationColumns = "id, channel, labels, uses, used, expires"

func (i *Invitation) columns() into {
	return into{&i.ID, &i.Channel, doc(&i.Labels), &i.Uses, &i.Used, at(&i.Expires)}
}

// Invitations lists those that can still be used, the newest first.
func (s *Store) Invitations(ctx context.Context) ([]Invitation, error) {
	list := []Invitation{}
	err := s.read(ctx, func(q *queries) error {
		var i Invitation
		const query = "SELECT " + invitationColumns + ` FROM invitations
			WHERE used < uses AND expires > $1 ORDER BY id DESC`
		q.each(i.columns(), func() { list = append(list, i) }, query, ms(q.now))
		return nil
	})
	return list, err
}

// RevokeInvitation ends an invitation. The hosts that used it stay.
func (s *Store) RevokeInvitation(ctx context.Context, who string, id int64) error {
	return s.write(ctx, func(q *queries) error {
		deleted := q.exec("DELETE FROM invitations WHERE id = $1", id)
		if deleted == 0 {
			return notFound("there is no invitation %d", id)
		}
		q.audit(who, "revoke", "invitation %d", id)
		return nil
	})
}
