package orders

import (
	"context"
	"errors"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fleet"
)

// errUndecided leaves an order open. The server hands it over again in the answer to a later report.
var errUndecided = errors.New("the feed has yet to say whether the order's key has taken over")

// keysFor returns the keys by which a signed order is judged. The order may
// come from the new key of a rotation that no poll has followed yet. The caller holds the lock.
func (d *Desk) keysFor(ctx context.Context, file string) (bundle.Keys, error) {
	keys, err := bundle.TrustedKeys(d.Host)
	if err != nil {
		return keys, err
	}
	if _, _, err := fleet.OpenOrder(file, keys); !errors.Is(err, bundle.ErrUnknownKey) {
		return keys, nil
	}
	cfg, _ := config.Load(d.Host) // a broken config.yaml still gives the enrolment's feed
	if cfg.Feed == nil {
		return keys, nil
	}
	// The server can have the host report several times a second. Ordinary reports are further apart than this.
	if time.Since(d.chainRead) < cfg.Feed.Interval/2 {
		return keys, errUndecided
	}
	d.chainRead = time.Now()
	followed, err := feed.FollowChain(ctx, d.Host, *cfg.Feed, keys)
	if err != nil {
		return keys, errUndecided
	}
	// Only the new key's signature makes the host keep the rotation, so a forged order changes nothing.
	if _, _, err := fleet.OpenOrder(file, followed); err == nil {
		_ = followed.KeepRotations(ctx, d.Host) // the next poll does it again, and reports a failure
	}
	return followed, nil
}
