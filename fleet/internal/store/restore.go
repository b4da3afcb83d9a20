package store

import (
	"context"
	"slices"

	"holdfast/fleet/internal/waves"
)

// A backup knows nothing of what was revoked or halted after it was made. So the
// store notices by itself that its database is a copy, and then trusts neither.

// RestoredReason is why a rollout halts after a restore.
const RestoredReason = "the database was restored from a backup, which may not know of a halt"

// origin tells the database that a server wrote from a copy of it.
type origin interface {
	// examine says whether the database is a copy, and whether it has the mark that a copy would lose.
	examine(q *queries) (copied, marked bool)
	mark(q *queries)
}

// NoticeRestore does what Restored does, if the database is a copy that has not been through that.
func (s *Store) NoticeRestore(ctx context.Context) error {
	var copied, marked bool
	err := s.read(ctx, func(q *queries) error {
		copied, marked = s.origin.examine(q)
		return nil
	})
	if err != nil || (marked && !copied) {
		return err
	}
	return s.write(ctx, func(q *queries) error {
		q.lockRollouts()
		// Another server may have come first.
		copied, marked = s.origin.examine(q)
		if copied {
			q.revokeAndHalt("server")
		}
		if copied || !marked {
			s.origin.mark(q)
		}
		return nil
	})
}

// Restored revokes every token and invitation, and halts every rollout. It is for a
// restore that leaves no trace in the database, such as that of a whole disk.
func (s *Store) Restored(ctx context.Context, who string) error {
	return s.write(ctx, func(q *queries) error {
		q.revokeAndHalt(who)
		return nil
	})
}

func (q *queries) revokeAndHalt(who string) {
	all := q.rollouts()
	q.exec("DELETE FROM sessions")
	q.exec("DELETE FROM tokens")
	q.exec("DELETE FROM invitations")
	q.cancelAllOrders()
	q.audit(who, "restore",
		"the database is from a backup, so all tokens and invitations are revoked, and all rollouts halted")
	for _, r := range all {
		// Even a complete one admits hosts, and one that has ended may be given waves again.
		r.Halt(RestoredReason)
		if r.Ended != nil {
			r.was = waves.Halted // nobody needs to be told
		}
	}
	q.saveRollouts(all)
	q.setSetting("unread", Unread{All: true})
}

// Unread names the channels whose index no server has read since a restore. A
// rollout that is first seen in one of them may have halted before, so it begins halted.
type Unread struct {
	All      bool     `json:"all,omitempty"`
	Channels []string `json:"channels,omitempty"`
}

// Any reports whether there is such a channel.
func (u Unread) Any() bool { return u.All || len(u.Channels) > 0 }

func (u Unread) has(channel string) bool { return u.All || slices.Contains(u.Channels, channel) }

func (q *queries) unread() (u Unread) {
	q.setting("unread", doc(&u))
	return u
}

// Unread returns those channels.
func (s *Store) Unread(ctx context.Context) (u Unread, err error) {
	err = s.read(ctx, func(q *queries) error {
		u = q.unread()
		return nil
	})
	return u, err
}

// ReadAllBut notes that a server has read the whole feed since the restore, except for some channels.
func (s *Store) ReadAllBut(ctx context.Context, channels []string) error {
	return s.write(ctx, func(q *queries) error {
		q.lockRollouts()
		was := q.unread()
		var left []string
		for _, channel := range channels {
			if was.has(channel) {
				left = append(left, channel)
			}
		}
		if was.All || !slices.Equal(left, was.Channels) {
			q.setSetting("unread", Unread{Channels: left})
		}
		return nil
	})
}
