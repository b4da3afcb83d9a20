package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/versions"
)

// rereadInterval is the longest time for which a download keeps the host from reading the index.
const rereadInterval = 15 * time.Second

// errIndexChanged ends a download that a newer index has made pointless.
var errIndexChanged = errors.New("the feed has changed")

// follow does what the index asks of this host.
func (c *Client) follow(ctx context.Context, p *pollState, x Index) error {
	t := &transfer{faults: &downloadFaults{}}
	rolledBack := false
	defer func() { p.Fallback = t.faults.DeltaFault }()
	// The host is looked at anew after each step: a download can outlast the window.
	for p.Taken == "" {
		h, err := c.readHostState(p)
		if err != nil {
			return err
		}
		d := decide(x, h)
		p.Waiting = d.waiting
		p.Why = d.why
		if d.take != nil && d.take.SHA256 != t.SHA256 {
			t = newTransfer(downloadDir(c.Host), x, *d.take, h.installed)
		}
		if len(d.rollBack) > 0 && !rolledBack {
			marked, err := versions.On(c.Host).Revoke(ctx, d.rollBack, versions.Revoked, versions.RevokedReason)
			p.Revoked = append(p.Revoked, marked...)
			if err != nil {
				return err
			}
			rolledBack = true
			continue
		}
		if d.take == nil {
			return c.tidy(ctx, p, x, h)
		}
		if !c.admitted(ctx, *d.take, t.arrived) {
			p.notAdmitted = append(p.notAdmitted, t.Version)
			continue
		}
		if t.arrived {
			err = c.take(ctx, p, x, t, h)
		} else {
			var newer Index
			newer, err = c.fetchWatching(ctx, p, x, t)
			if newer.Serial != x.Serial {
				x = newer
				rolledBack = false
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// admitted asks the fleet server about a release that has waves. Any other needs no admission.
func (c *Client) admitted(ctx context.Context, r Release, downloaded bool) bool {
	if r.Waves == nil {
		return true
	}
	return c.Admit != nil && c.Admit(ctx, r, downloaded)
}

// tidy ends a poll that takes nothing. It deletes a download that is
// no longer needed, and remembers the releases that the host got in another way.
func (c *Client) tidy(ctx context.Context, p *pollState, x Index, h hostState) error {
	var got []string
	for _, name := range h.gotElsewhere(x) {
		// A version from the feed that does not count as taken, and is not in place, is to be offered again.
		_, fromFeed := readOrigin(c.Host, name)
		if !fromFeed || Applied(c.Host, name) {
			got = append(got, name)
		}
	}
	if err := markElsewhere(c.Host, got); err != nil {
		return err
	}
	tidyErr := c.tidyDownloads(x, h, p.Waiting)
	rememberErr := c.remember(ctx, p, x, got...)
	return errors.Join(tidyErr, rememberErr)
}

// fetchWatching downloads a release, and reads the index meanwhile, so that a slow
// download holds back neither a fix nor a revocation. It returns the latest index.
func (c *Client) fetchWatching(ctx context.Context, p *pollState, x Index, t *transfer) (Index, error) {
	if c.Downloading != nil {
		c.Downloading(t.Version)
		defer c.Downloading("")
	}
	fetching, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = c.fetch(fetching, p, t)
		stop(nil)
	}()
	for fetching.Err() == nil {
		select {
		case <-fetching.Done():
		case <-time.After(min(p.cfg.Interval, rereadInterval)):
			// The next poll reports whatever fails here.
			newer, keep, err := c.readIndex(fetching, p)
			if err != nil || newer.Serial == x.Serial {
				continue
			}
			x = newer
			_ = keep()
			if !c.stillWanted(p, x, t.SHA256) {
				stop(errIndexChanged)
			}
		}
	}
	<-done
	if err == nil || errors.Is(context.Cause(fetching), errIndexChanged) {
		return x, nil
	}
	return x, fmt.Errorf("download %s: %w", t.Version, err)
}

// stillWanted reports whether the host should still take the bundle with that hash, and has nothing to roll back first.
func (c *Client) stillWanted(p *pollState, x Index, sum string) bool {
	h, err := c.readHostState(p)
	if err != nil {
		return true // the poll reports this after the download
	}
	d := decide(x, h)
	unmarked := slices.ContainsFunc(d.rollBack, func(name string) bool { return !slices.Contains(h.failed, name) })
	return d.take != nil && d.take.SHA256 == sum && !unmarked
}
