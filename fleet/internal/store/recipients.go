package store

import (
	"context"
	"slices"
	"time"

	"holdfast/internal/feed/fleet"
)

// Recipient is what is needed to encrypt to a host, and to sign an order for it. It is the host's own word.
type Recipient struct {
	Host string `json:"host"`
	// Recipient is empty until the host has reported.
	Recipient string `json:"recipient"`
	Machine   string `json:"machine"`
	Version   string `json:"version"`
	Cloned    bool   `json:"cloned,omitempty"`
	// SharedWith names the first few other hosts that have the same recipient, as copies of one disk do.
	SharedWith []string `json:"shared_with,omitempty"`

	Reported    bool   `json:"-"`
	TakesOrders bool   `json:"-"`
	Program     string `json:"-"`

	shared bool
}

// recipients runs a query of hosts, given from its WHERE on.
func (q *queries) recipients(where string, args ...any) []Recipient {
	list := []Recipient{}
	var r Recipient
	var status fleet.Status
	var cloned time.Time
	add := func() {
		r.Recipient = status.Recipient
		r.Version = status.Version
		r.Cloned = q.now.Sub(cloned) < clonedFor
		r.Reported = status.State != ""
		r.TakesOrders = status.TakesOrders
		r.Program = status.Program
		list = append(list, r)
	}
	// LIMIT keeps PostgreSQL from reading the whole table for one host.
	const query = `SELECT name, machine, cloned, doc, (SELECT 1 FROM standings AS other
			WHERE other.recipient = standings.recipient AND other.recipient <> '' AND other.host <> id
			LIMIT 1) IS NOT NULL
		FROM hosts LEFT JOIN standings ON host = id WHERE `
	q.each(into{&r.Host, &r.Machine, at(&cloned), doc(&status), &r.shared}, add, query+where, args...)
	return list
}

// sharedWith names up to namesShown other hosts that have a host's recipient.
func (q *queries) sharedWith(r Recipient) (names []string) {
	if !r.shared {
		return nil
	}
	var name string
	const query = `SELECT name FROM standings JOIN hosts ON id = host
		WHERE recipient = $1 AND name <> $2 ORDER BY host LIMIT $3`
	q.each(into{&name}, func() { names = append(names, name) }, query, text(r.Recipient), r.Host, namesShown)
	return names
}

// Recipients returns one page, by name, of the hosts with a name and a selector, each of which may be "".
func (s *Store) Recipients(ctx context.Context, name, label, after string) (list []Recipient, err error) {
	err = s.read(ctx, func(q *queries) error {
		where, args, err := q.hostsBy(name, label, []any{text(after), PageLimit})
		if err != nil {
			return err
		}
		list = q.recipients("name > $1"+where+" ORDER BY name LIMIT $2", args...)
		for i, r := range list {
			list[i].SharedWith = q.sharedWith(r)
		}
		return nil
	})
	return list, err
}

func (q *queries) secretsOf(host int64) (s fleet.Secrets, known bool) {
	known = q.one(into{doc(&s)}, "SELECT doc FROM secrets WHERE host = $1", host)
	return s, known
}

// addSecrets adds to the names of what a host could read. None is taken away: the host may have kept a copy.
func (q *queries) addSecrets(host int64, more fleet.Secrets) {
	had, known := q.secretsOf(host)
	all := fleet.Secrets{
		Files:      slices.Concat(had.Files, more.Files),
		Keys:       slices.Concat(had.Keys, more.Keys),
		Identities: slices.Concat(had.Identities, more.Identities),
		More:       had.More || more.More,
	}.Bounded()
	if !known || encode(all) != encode(had) {
		const query = "INSERT INTO secrets VALUES ($1, $2) ON CONFLICT (host) DO UPDATE SET doc = excluded.doc"
		q.exec(query, host, encode(all))
	}
}

// Exposure says which secrets a thief of the host would have.
type Exposure struct {
	Recipient string `json:"recipient,omitempty"`
	// SharedWith is as in Recipient.
	SharedWith []string `json:"shared_with,omitempty"`
	// Secrets is absent if the host never named them.
	Secrets *fleet.Secrets `json:"secrets,omitempty"`
}

// Exposure returns what a host could read.
func (s *Store) Exposure(ctx context.Context, name string) (e Exposure, err error) {
	err = s.read(ctx, func(q *queries) error {
		var id int64
		if !q.one(into{&id}, "SELECT id FROM hosts WHERE name = $1", text(name)) {
			return q.noHost(name)
		}
		for _, r := range q.recipients("id = $1", id) {
			e.Recipient = r.Recipient
			e.SharedWith = q.sharedWith(r)
		}
		if secrets, known := q.secretsOf(id); known {
			e.Secrets = &secrets
		}
		return nil
	})
	return e, err
}

// forgetOrders deletes a host's orders, its evidence and the names of its secrets.
func (q *queries) forgetOrders(host int64) {
	q.exec("DELETE FROM orders WHERE host = $1", host)
	q.exec("DELETE FROM evidence WHERE host = $1", host)
	q.exec("DELETE FROM secrets WHERE host = $1", host)
}
