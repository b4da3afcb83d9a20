package store

import (
	"context"
	"fmt"
	"math"
	"time"

	"holdfast/internal/feed/fleet"
)

// auditKept applies to enrolments, to orders and to the rest separately, so that
// a new batch of hosts, or an order to all of them, pushes out nothing else.
const auditKept = 100_000

// Entry is a line in the log of who did what.
type Entry struct {
	ID      int64     `json:"id"`
	Time    time.Time `json:"time"`
	Who     string    `json:"who"`
	Action  string    `json:"action"`
	Subject string    `json:"subject"`
}

func (q *queries) audit(who, action, format string, args ...any) {
	subject := fleet.Clip(fmt.Sprintf(format, args...), fleet.TextLimit)
	const query = "INSERT INTO audit (time, who, action, subject) VALUES ($1, $2, $3, $4)"
	q.exec(query, ms(q.now), text(who), action, subject)
}

// Log returns up to limit entries, the newest first. With before set, it starts below that id.
func (s *Store) Log(ctx context.Context, before int64, limit int) ([]Entry, error) {
	if before <= 0 {
		before = math.MaxInt64
	}
	list := []Entry{}
	err := s.read(ctx, func(q *queries) error {
		var e Entry
		add := func() { list = append(list, e) }
		const query = "SELECT id, time, who, action, subject FROM audit WHERE id < $1 ORDER BY id DESC LIMIT $2"
		q.each(into{&e.ID, at(&e.Time), &e.Who, &e.Action, &e.Subject}, add, query, before, pageSize(limit))
		return nil
	})
	return list, err
}
