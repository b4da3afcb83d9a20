package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/versions"
)

// newsInterval is the longest time for which a download keeps the host from reading the index.
const newsInterval = 15 * time.Second

// errNews ends a download that a newer index has made pointless.
var errNews = errors.New("the feed has changed")

// follow does what the index asks of this host.
func (c *Client) follow(ctx context.Context, v *visit, x Index) error {
	store, downloads := versions.On(c.Host), downloadDir(c.Host)
	p, rolledBack := &parcel{setbacks: &setbacks{}}, false
	defer func() { v.Fallback = p.setbacks.DeltaFault }()
	// The host is looked at anew after each step: a download can outlast the window.
	for v.Taken == "" {
		h, err := c.standing(v)
		if err != nil {
			return err
		}
		d := decide(x, h)
		v.Waiting, v.Why = d.waiting, d.why
		if d.take != nil && d.take.SHA256 != p.SHA256 {
			p = newParcel(downloads, x, *d.take, h.installed)
		}
		switch {
		case len(d.rollBack) > 0 && !rolledBack:
			var marked []string
			marked, err = store.Revoke(ctx, d.rollBack, versions.RevokedReason)
			v.Revoked, rolledBack = append(v.Revoked, marked...), true
		case d.take == nil:
			// A version from the feed that does not count as taken, and is not in place, is to be offered again.
			got := slices.DeleteFunc(h.gotElsewhere(x), func(name string) bool {
				_, fromFeed := readTerms(c.Host, name)
				return fromFeed && !Applied(c.Host, name)
			})
			if err := markElsewhere(c.Host, got); err != nil {
				return err
			}
			return errors.Join(c.tidyDownloads(x, h, d.waiting), c.remember(ctx, v, x, got...))
		case d.take.Waves != nil && (c.Admit == nil || !c.Admit(ctx, *d.take, p.arrived)):
			v.notAdmitted = append(v.notAdmitted, p.Version)
		case !p.arrived:
			var newer Index
			if newer, err = c.fetchWatching(ctx, v, x, p); newer.Serial != x.Serial {
				x, rolledBack = newer, false
			}
		default:
			err = c.take(ctx, v, x, p, h)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fetchWatching downloads a parcel, and reads the index meanwhile, so that a slow
// download holds back neither a fix nor a revocation. It returns the latest index.
func (c *Client) fetchWatching(ctx context.Context, v *visit, x Index, p *parcel) (Index, error) {
	if c.Downloading != nil {
		c.Downloading(p.Version)
		defer c.Downloading("")
	}
	fetching, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = c.fetch(fetching, v, p)
		stop(nil)
	}()
	for fetching.Err() == nil {
		select {
		case <-fetching.Done():
		case <-time.After(min(v.cfg.Interval, newsInterval)):
			// The next poll reports whatever fails here.
			if newer, keep, err := c.readIndex(fetching, v); err == nil && newer.Serial != x.Serial {
				if x, _ = newer, keep(); !c.stillWanted(v, x, p.SHA256) {
					stop(errNews)
				}
			}
		}
	}
	if <-done; err == nil || errors.Is(context.Cause(fetching), errNews) {
		return x, nil
	}
	return x, fmt.Errorf("download %s: %w", p.Version, err)
}

// stillWanted reports whether the host should still take the bundle with that hash, and has nothing to roll back first.
func (c *Client) stillWanted(v *visit, x Index, sum string) bool {
	h, err := c.standing(v)
	d := decide(x, h)
	unmarked := slices.ContainsFunc(d.rollBack, func(name string) bool { return !slices.Contains(h.failed, name) })
	return err != nil || d.take != nil && d.take.SHA256 == sum && !unmarked
}
