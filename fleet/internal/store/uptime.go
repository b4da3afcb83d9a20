package store

import (
	"context"
	"time"
)

// uptimeInterval is how often a running server notes that it is.
const uptimeInterval = 2 * time.Second

// uptime says when a server could last take reports. Only such time counts towards a host's silence.
type uptime struct {
	// It could without a break from Since to Until.
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// A host whose report was due before Down was silent already, and the break does not excuse it.
	Down time.Time `json:"down"`
}

// isSilent is a condition on a host. It has the parameters of hostArguments.
// After a break, a host has as long to be heard again as it has after a report.
const isSilent = "(due > 0 AND due < $1 AND (due < $3 OR due - seen < $4))"

// hostArguments returns the first parameters of a query that shows hosts.
func (q *queries) hostArguments() []any {
	u := q.uptime()
	return []any{ms(u.Until), ms(q.now.Add(-clonedFor)), ms(u.Down), ms(u.Until) - ms(u.Since)}
}

func (q *queries) uptime() (u uptime) {
	if !q.setting("uptime", doc(&u)) {
		u.Until = q.now
	}
	return u
}

// noteUptime stores since when this server has been listening, for the commands and the other servers too.
func (s *Store) noteUptime(ctx context.Context, listening time.Time) error {
	var was uptime
	var down time.Time
	due := false
	err := s.read(ctx, func(q *queries) error {
		q.setting("uptime", doc(&was))
		broken := listening.After(was.Since)
		due = broken || q.now.Sub(was.Until).Abs() >= uptimeInterval
		if broken {
			down = q.downSince(was)
		}
		return nil
	})
	if err != nil || !due {
		return err
	}
	return s.write(ctx, func(q *queries) error {
		var u uptime
		q.one(into{doc(&u)}, "SELECT value FROM settings WHERE name = 'uptime' {for update}")
		if listening.After(u.Since) {
			u.Since = listening
			u.Down = down
		}
		u.Until = q.now
		q.setSetting("uptime", u)
		return nil
	})
}

// downSince returns when a break began. It takes in the break before, if some host has yet to be heard after that one.
func (q *queries) downSince(was uptime) (down time.Time) {
	if was.Until.IsZero() {
		// No server has noted its uptime, so the last report is the last sign of one.
		q.one(into{at(&down)}, "SELECT max(seen) FROM hosts")
		return down
	}
	const query = `SELECT coalesce(min(due), $1) FROM hosts
		WHERE due > 0 AND due < $1 AND due >= $2 AND due - seen >= $3`
	q.one(into{at(&down)}, query, ms(was.Until), ms(was.Down), ms(was.Until)-ms(was.Since))
	return down
}
