package store

import (
	"context"
	"net/http"

	"holdfast/internal/feed/fleet"
)

// leftOpen is the setting with which a migration keeps the feed open for hosts that send no credential.
const leftOpen = "feed left open"

// FeedLeftOpen reports whether the feed is served to anyone, because it was before and nobody has closed it.
func (s *Store) FeedLeftOpen(ctx context.Context) (open bool, err error) {
	err = s.read(ctx, func(q *queries) error {
		q.setting(leftOpen, doc(&open))
		return nil
	})
	return open, err
}

// CloseFeed ends that for good.
func (s *Store) CloseFeed(ctx context.Context, who string) error {
	return s.write(ctx, func(q *queries) error {
		if q.exec("DELETE FROM settings WHERE name = $1", leftOpen) > 0 {
			q.audit(who, "close", "the feed, to all but enrolled hosts and holders of an invitation")
		}
		return nil
	})
}

// MayDownload refuses a secret unless it is a host's credential, or that of an invitation which can still be used.
func (s *Store) MayDownload(ctx context.Context, secret string) error {
	return s.read(ctx, func(q *queries) error {
		const query = `SELECT id FROM hosts WHERE credential = $1 UNION ALL
			SELECT id FROM invitations WHERE hash = $1 AND used < uses AND expires > $2 LIMIT 1`
		if !q.one(into{new(int64)}, query, fleet.Hash(secret), ms(q.now)) {
			const message = "the credential is neither that of an enrolled host, nor of an invitation that can be used"
			return Refuse(http.StatusUnauthorized, message)
		}
		return nil
	})
}

// HostsWithoutFacts counts the hosts that have reported, but not which machine they are.
// The programs that do not are those that send the feed no credential.
func (s *Store) HostsWithoutFacts(ctx context.Context) (hosts int, err error) {
	err = s.read(ctx, func(q *queries) error {
		q.one(into{&hosts}, "SELECT count(*) FROM hosts WHERE seen > 0 AND facts = ''")
		return nil
	})
	return hosts, err
}
