package store

import (
	"context"
	"fmt"
	"math"
	"time"

	"holdfast/internal/fleet"
)

const (
	// auditKept applies to enrolments and to the rest separately, so that a new batch of hosts pushes out nothing else.
	auditKept      = 100_000
	noticesKeptFor = 24 * time.Hour
)

// Entry is a line in the log of who did what.
type Entry struct {
	ID      int64     `json:"id"`
	Time    time.Time `json:"time"`
	Who     string    `json:"who"`
	Action  string    `json:"action"`
	Subject string    `json:"subject"`
}

func (q *queries) audit(who, action, format string, args ...any) {
	q.exec("INSERT INTO audit (time, who, action, subject) VALUES ($1, $2, $3, $4)", ms(q.now), text(who), action, fleet.Clip(fmt.Sprintf(format, args...), fleet.TextLimit))
}

// Log returns up to limit entries, the newest first. With before set, it starts below that id.
func (s *Store) Log(ctx context.Context, before int64, limit int) ([]Entry, error) {
	if before <= 0 {
		before = math.MaxInt64
	}
	list := []Entry{}
	err := s.read(ctx, func(q *queries) error {
		var e Entry
		q.each(into{&e.ID, at(&e.Time), &e.Who, &e.Action, &e.Subject}, func() { list = append(list, e) },
			"SELECT id, time, who, action, subject FROM audit WHERE id < $1 ORDER BY id DESC LIMIT $2", before, pageSize(limit))
		return nil
	})
	return list, err
}

// Notice is what the webhook is told of a halt. One that is sent twice has the same ID.
type Notice struct {
	ID    int64     `json:"id"`
	Event string    `json:"event"`
	Time  time.Time `json:"time"`
	// Text is the field that chat services show. It holds nothing that a host wrote.
	Text string `json:"text"`
	Rollout
	Failures []Group `json:"failures"`
}

func (q *queries) announce(r *rollout) {
	n := Notice{Event: "halt", Time: q.now.UTC(), Rollout: r.view(q.now), Failures: q.groups(r.id, "failed")}
	n.Text = fmt.Sprintf("The rollout of %s in %s has halted: %s", r.version, r.channel, r.Reason)
	q.exec("INSERT INTO outbox (doc, created, due, tries) VALUES ($1, $2, $2, 0)", encode(n), ms(q.now))
}

// Notify gives send the oldest notice that is due, if there is one. While send runs,
// for at most limit, no other server takes that notice. If it fails, the notice is due again later.
func (s *Store) Notify(ctx context.Context, limit time.Duration, send func(Notice) error) error {
	var n Notice
	var id, due, tries int64
	err := s.read(ctx, func(q *queries) error {
		q.one(into{&id, doc(&n), &due, &tries}, "SELECT id, doc, due, tries FROM outbox WHERE due <= $1 ORDER BY id LIMIT 1", ms(q.now))
		return nil
	})
	if err != nil || id == 0 {
		return err
	}
	claimed := false
	err = s.write(ctx, func(q *queries) error {
		claimed = q.exec("UPDATE outbox SET due = $1, tries = tries + 1 WHERE id = $2 AND due = $3", ms(q.now.Add(2*limit)), id, due) == 1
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
			q.exec("UPDATE outbox SET due = $1 WHERE id = $2", ms(q.now.Add(time.Second<<min(tries, 8))), id)
		}
		return nil
	})
}
