package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"time"

	"holdfast/internal/bundle"
	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/fetch"
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/internal/versions"
)

// After failures the wait between polls doubles, up to the lesser of these limits.
const (
	backoffDoublings = 3
	backoffLimit     = time.Hour
)

// Client follows a feed for one host. Keep it between polls, and run one at a time.
type Client struct {
	Host layout.Layout
	// Deliver verifies the signed bundle at path and adds it as a version. After an
	// error that blames the release, that version is not downloaded again.
	Deliver func(ctx context.Context, path string) error
	// OnTrial, if set, is asked whether a trial that is not blocked is under way.
	OnTrial func() bool
	// Admit is asked whether the host may take a release with waves, when nothing else
	// stands in the way: before the download, and again after it. If it is nil, the host waits.
	Admit func(ctx context.Context, r Release, downloaded bool) bool
	// Asked is for a person's command: it waits for neither the window nor a trial.
	Asked    bool
	Progress Progress

	// The server's ETag and date are kept in memory only. They can change while the
	// index does not, as between a CDN's nodes, and an idle host must write nothing.
	conditions    http.Header
	conditionsFor string // the hash of the file that they came with
	read          time.Time
	failures      int
}

// Result is what a poll did. It is filled in even if the poll failed.
type Result struct {
	// Read is when this client last accepted an index, and Expires is when the host's copy does.
	Read    time.Time `json:"read,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Channel is the one that the host follows, and Serial that of the index that this poll accepted.
	Channel string `json:"channel"`
	Serial  int64  `json:"serial,omitempty"`
	// Taken is the version that was delivered.
	Taken string `json:"taken,omitempty"`
	// Revoked are the host's versions that were marked failed. The selection has moved off them if it could.
	Revoked []string `json:"revoked"`
	// Waiting is a version that the host will take or roll back from, once Why no longer holds.
	Waiting string `json:"waiting,omitempty"`
	Why     Delay  `json:"why,omitempty"`
	// Next is how long to wait before the next poll.
	Next time.Duration `json:"-"`
}

// Poll reads the feed once, rolls back from what is revoked and takes what is due.
// It may last as long as a download. Its errors are never a reason to roll back.
func (c *Client) Poll(ctx context.Context, cfg config.Feed) (Result, error) {
	res := Result{Channel: cfg.Channel, Revoked: []string{}}
	err := c.poll(ctx, cfg, &res)
	if c.failures++; err == nil {
		c.failures = 0
	}
	res.Read, res.Next = c.read, pause(cfg.Interval, c.failures, err)
	return res, report.BlameHost(err)
}

// pause returns the wait until the next poll. It varies at random, or hosts that
// started together would ask together for ever.
func pause(interval time.Duration, failures int, err error) time.Duration {
	wait := max(interval, min(interval<<min(failures, backoffDoublings), backoffLimit))
	if status, ok := errors.AsType[fetch.StatusError](err); ok {
		wait = max(wait, status.RetryAfter+status.RetryAfter/4)
	}
	return wait - wait/5 + rand.N(2*(wait/5)+1)
}

func (c *Client) poll(ctx context.Context, cfg config.Feed, res *Result) error {
	r, err := fetch.ForFeed(c.Host, cfg)
	if err != nil {
		return err
	}
	unlock, err := lock(ctx, c.Host, "feed.lock")
	if err != nil {
		return err
	}
	defer unlock()
	x, keep, err := c.readIndex(ctx, r, cfg.Channel, res)
	if err != nil {
		return err
	}
	c.read, res.Serial = time.Now(), x.Serial
	// A full disk must not keep the host on a revoked release.
	return errors.Join(keep(), c.follow(ctx, r, cfg, x, res))
}

// readIndex returns the channel's index if it is acceptable, and a function that remembers it.
func (c *Client) readIndex(ctx context.Context, r *fetch.Client, channel string, res *Result) (x Index, keep func() error, err error) {
	keys, err := bundle.TrustedKeys(c.Host)
	if err != nil {
		return x, nil, err
	}
	u := r.Feed.JoinPath(channel + indexSuffix)
	path := c.Host.State("feed", release.Hash([]byte(fetch.Shown(u)))[:32]+indexSuffix)
	// A copy that no longer verifies is forgotten, serial and all: its key was
	// rotated out, and may have been stolen to sign a serial that none could follow.
	kept, _ := durable.ReadFile(path, indexLimit)
	last, err := openIndex(keys, channel, kept)
	header := http.Header{}
	if err == nil && release.Hash(kept) == c.conditionsFor {
		header = c.conditions
	}
	res.Expires = last.Expires

	answer, err := r.Read(ctx, fetch.Download{URL: u, Header: header, Limit: indexLimit, Text: true})
	file := answer.Data
	var chainErr error
	if err == nil {
		if answer.NotModified {
			file = kept
		} else {
			c.conditions, c.conditionsFor = conditions(answer.Header), release.Hash(file)
		}
		x, chainErr, err = followIndex(ctx, webSource{r}, &keys, channel, file)
		if errors.Is(errors.Join(chainErr, err), bundle.ErrFork) {
			const next = "someone else may have the old key; to change sides, put only the right key into %s, and delete %s"
			chainErr = report.Hint(chainErr, next, c.Host.Etc("keys"), bundle.ChainPath(c.Host))
		}
		// A rotation holds even if the index that came with it does not.
		chainErr = errors.Join(chainErr, keys.KeepRotations(c.Host))
		if _, stale := openIndex(keys, channel, kept); stale != nil {
			last = Index{}
		}
	}
	switch {
	case err != nil:
	case x.Serial < last.Serial:
		err = report.Hint(fmt.Errorf("older serial: it has %d, and this host has seen %d", x.Serial, last.Serial),
			"a mirror or a cache is behind; if an older copy replaced the feed, repeat the changes that it lacks, revocations first")
	case !time.Now().Before(x.Expires):
		res.Expires = x.Expires
		err = report.Hint(fmt.Errorf("expired index: it was valid until %s", x.Expires.Format(time.RFC3339)),
			"run holdfast release refresh on the feed, or set this host's clock")
	}
	if err != nil {
		return x, nil, fmt.Errorf("%s: %w", fetch.Shown(u), errors.Join(chainErr, explain(err)))
	}
	res.Expires = x.Expires
	return x, func() error {
		if bytes.Equal(file, kept) {
			return chainErr
		}
		return errors.Join(chainErr, save(path, file))
	}, nil
}

// conditions returns the headers that ask whether an answer still holds. Servers
// derive them from the second in which a file changed. If that second is not over,
// the file may change again and keep them, so they are not used.
func conditions(answer http.Header) http.Header {
	header := http.Header{}
	etag, modified := answer.Get("ETag"), answer.Get("Last-Modified")
	switch {
	case modified != "" && modified == answer.Get("Date"):
	case etag != "":
		header.Set("If-None-Match", etag)
	case modified != "":
		header.Set("If-Modified-Since", modified)
	}
	return header
}

// follow does what the index asks of this host.
func (c *Client) follow(ctx context.Context, r *fetch.Client, cfg config.Feed, x Index, res *Result) error {
	store, downloads := versions.On(c.Host), c.Host.State("feed", "download")
	fetched, rolledBack := Release{}, false
	var notAdmitted []string
	// The host is looked at anew after each step: a download can outlast the window.
	for {
		h, err := c.standing(cfg)
		if err != nil {
			return err
		}
		h.notAdmitted = notAdmitted
		d := decide(x, h)
		res.Waiting, res.Why = d.waiting, d.why
		switch {
		case len(d.rollBack) > 0 && !rolledBack:
			marked, err := store.Revoke(ctx, d.rollBack, versions.RevokedReason)
			if res.Revoked, rolledBack = append(res.Revoked, marked...), true; err != nil {
				return err
			}
		case d.take == nil && (d.waiting == "" || d.why == OutsideRollout) && exists(downloads):
			return durable.RemoveAll(downloads)
		case d.take == nil:
			return c.remember(h.taken, h.gotElsewhere(x)...)
		case d.take.Waves != nil && (c.Admit == nil || !c.Admit(ctx, *d.take, d.take.SHA256 == fetched.SHA256)):
			notAdmitted = append(notAdmitted, d.take.Version)
		case d.take.SHA256 != fetched.SHA256:
			fetched = *d.take
			if err := fetchRelease(ctx, r, fetched, filepath.Join(downloads, filepath.Base(fetched.file())), c.Progress); err != nil {
				return fmt.Errorf("download %s: %w", fetched.Version, err)
			}
		default:
			return c.take(ctx, fetched, filepath.Join(downloads, filepath.Base(fetched.file())), h.taken, res)
		}
	}
}

func (c *Client) take(ctx context.Context, rel Release, path string, taken []string, res *Result) error {
	err := c.Deliver(ctx, path)
	if err == nil {
		res.Taken = rel.Version
		return errors.Join(c.remember(taken, rel.Version), durable.RemoveAll(filepath.Dir(path)))
	}
	err = renamed(err, path, "its bundle")
	// After a fault of the host's the download stays, for the next try.
	if report.ReleaseAtFault(err) && ctx.Err() == nil {
		_, unmarked := versions.On(c.Host).Revoke(ctx, []string{rel.Version}, "refused at delivery: "+err.Error())
		err = errors.Join(err, unmarked, durable.RemoveAll(filepath.Dir(path)))
	}
	return fmt.Errorf("deliver %s: %w", rel.Version, err)
}
