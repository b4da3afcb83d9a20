package store

import (
	"context"
	"fmt"
	"time"
)

const noticesKeptFor = 24 * time.Hour

// Notice is what the webhook is told. One that is sent twice has the same ID.
type Notice struct {
	ID int64 `json:"id"`
	// Event is halt, attention, expiring or expired.
	Event string    `json:"event"`
	Time  time.Time `json:"time"`
	// Text is the field that chat services show. It holds nothing that a host wrote.
	Text string `json:"text"`
	// Rollout and Failures are set for a halt.
	*Rollout
	Failures  []Group    `json:"failures,omitzero"`
	Attention *Attention `json:"attention,omitempty"`
	Index     *Expiry    `json:"index,omitempty"`
}

// Attention is the hosts that have come to need attention since the last such notice.
type Attention struct {
	Hosts  int     `json:"hosts"`
	Groups []Group `json:"groups"`
}

// Expiry says when a channel's index expires.
type Expiry struct {
	Channel string    `json:"channel"`
	Expires time.Time `json:"expires"`
}

func (q *queries) announce(r *rollout) {
	text := fmt.Sprintf("The rollout of %s in %s has halted: %s", r.version, r.channel, r.Reason)
	if r.Total.Failed > 0 {
		text += ". Fetch a host's logs with holdfast-fleet why, and have it try again with holdfast-fleet retry."
	}
	q.queue(Notice{Event: "halt", Text: text, Rollout: new(r.view(q.now)), Failures: q.groups(r.id, "failed")})
}

func (q *queries) queue(n Notice) {
	n.Time = q.now.UTC()
	q.exec("INSERT INTO outbox (doc, created, due, tries) VALUES ($1, $2, $2, 0)", encode(n), ms(q.now))
}

// Notify gives send the oldest notice that is due, if there is one. While send runs,
// for at most limit, no other server takes that notice. If it fails, the notice is due again later.
func (s *Store) Notify(ctx context.Context, limit time.Duration, send func(Notice) error) error {
	var n Notice
	var id, due, tries int64
	err := s.read(ctx, func(q *queries) error {
		const query = "SELECT id, doc, due, tries FROM outbox WHERE due <= $1 ORDER BY id LIMIT 1"
		q.one(into{&id, doc(&n), &due, &tries}, query, ms(q.now))
		return nil
	})
	if err != nil || id == 0 {
		return err
	}
	claimed := false
	err = s.write(ctx, func(q *queries) error {
		const query = "UPDATE outbox SET due = $1, tries = tries + 1 WHERE id = $2 AND due = $3"
		claimed = q.exec(query, ms(q.now.Add(2*limit)), id, due) == 1
		return nil
	})
	if err != nil || !claimed {
		return err
	}
	n.ID = id
	failed := send(n)
	return s.write(ctx, func(q *queries) error {
		if failed == nil {
			q.exec("DELETE FROM outbox WHERE id = $1", id)
		} else {
			wait := time.Second << min(tries, 8)
			q.exec("UPDATE outbox SET due = $1 WHERE id = $2", ms(q.now.Add(wait)), id)
		}
		return nil
	})
}
