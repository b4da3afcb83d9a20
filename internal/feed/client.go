package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"holdfast/internal/bundle"
	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/fetch"
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/report"
)

// After failures the wait between polls doubles, up to the lesser of these limits.
const (
	backoffDoublings = 3
	backoffLimit     = time.Hour
)

// Client follows a feed for one host. Keep it between polls, and run one at a time.
type Client struct {
	Host layout.Layout
	// Deliver adds a verified bundle as a version. After an error that blames the
	// release, that version is not downloaded again.
	Deliver func(context.Context, *bundle.Bundle) error
	// OnTrial, if set, is asked whether a trial that is not blocked is under way.
	OnTrial func() bool
	// Failing, if set, is asked for the version on trial if it fails by its own fault, and for the reason.
	// With no release to roll back to, such a version keeps running, and the markers do not show its failure.
	Failing func() (version, reason string)
	// Admit is asked whether the host may take a release with waves, when nothing else
	// stands in the way: before the download, and again after it. If it is nil, the host waits.
	Admit func(ctx context.Context, r Release, downloaded bool) bool
	// Asked is set for holdfast update, which waits for neither the window nor a trial.
	Asked    bool
	Progress Progress
	// Downloading, if set, hears which version is being downloaded, and "" when that has ended.
	Downloading func(version string)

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
	// Fallback says why the host downloads a whole bundle, though the feed has a delta for it.
	Fallback string `json:"fallback,omitempty"`
	// Next is how long to wait before the next poll.
	Next time.Duration `json:"-"`
}

// Poll reads the feed once, rolls back from what is revoked and takes what is due.
// It may last as long as a download. Its errors are never a reason to roll back.
func (c *Client) Poll(ctx context.Context, cfg config.Feed) (Result, error) {
	res := Result{Channel: cfg.Channel, Revoked: []string{}}
	v := &visit{Result: &res, cfg: cfg}
	err := c.poll(ctx, v)
	if c.failures++; err == nil {
		c.failures = 0
	}
	res.Read, res.Next = c.read, pause(cfg.Interval, c.failures, err)
	// A lost revocation does not slow the polls down, so the host sees the repair in good time.
	return res, report.BlameHost(errors.Join(err, v.lost))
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

// visit is one poll of one feed.
type visit struct {
	*Result
	cfg    config.Feed
	remote *fetch.Client
	// keys are the host's, as of the last reading of the index.
	keys bundle.Keys
	// notAdmitted are the versions for which Admit has said no.
	notAdmitted []string
	// lost is set if the index offers a release that an earlier one revoked.
	lost error
}

func (c *Client) poll(ctx context.Context, v *visit) (err error) {
	if v.remote, err = fetch.ForFeed(c.Host, v.cfg); err != nil {
		return err
	}
	unlock, err := lock(ctx, c.Host, "feed.lock")
	if err != nil {
		return err
	}
	defer unlock()
	x, keep, err := c.readIndex(ctx, v)
	if err != nil {
		return err
	}
	// A full disk must not keep the host on a revoked release.
	return errors.Join(keep(), c.follow(ctx, v, x))
}

// keptPath returns where a host keeps the last index that it accepted from a feed and channel.
func keptPath(host layout.Layout, feed *url.URL, channel string) string {
	return host.State("feed", release.Hash([]byte(fetch.Shown(feed.JoinPath(channel + indexSuffix))))[:32]+indexSuffix)
}

// readIndex returns the channel's index if it is acceptable, and a function that
// remembers it. That function also reports any fault of the key chain.
func (c *Client) readIndex(ctx context.Context, v *visit) (x Index, keep func() error, err error) {
	keys, err := bundle.TrustedKeys(c.Host)
	if err != nil {
		return x, nil, err
	}
	channel := v.cfg.Channel
	u, path := v.remote.Feed.JoinPath(channel+indexSuffix), keptPath(c.Host, v.remote.Feed, channel)
	kept, _ := durable.ReadFile(path, indexLimit)
	file, err := c.getIndex(ctx, v.remote, u, kept)
	var chainErr error
	if err == nil {
		x, chainErr, err = followIndex(ctx, webSource{v.remote}, &keys, channel, file)
		if errors.Is(chainErr, bundle.ErrFork) {
			const next = "someone else may have the old key; to change sides, leave only the right key in %s, and delete %s"
			chainErr = report.Hint(chainErr, next, c.Host.Etc("keys"), bundle.ChainPath(c.Host))
		}
		// A rotation holds even if the index that came with it does not.
		chainErr = errors.Join(chainErr, keys.KeepRotations(ctx, c.Host))
	}
	// If the kept index no longer verifies, its key was retired, and its serial is ignored.
	// The key may have been stolen, and used to sign a serial that no later index could exceed.
	last, _ := openIndex(keys, channel, kept)
	switch v.Expires = last.Expires; {
	case err != nil:
	case x.Serial < last.Serial:
		err = report.Hint(fmt.Errorf("older serial: it has %d, and this host has seen %d", x.Serial, last.Serial),
			"a mirror or a cache is behind; if an older copy has replaced the feed, repeat the changes that it lacks, revocations first")
	case !time.Now().Before(x.Expires):
		v.Expires = x.Expires
		err = report.Hint(fmt.Errorf("expired index: it was valid until %s", x.Expires.Format(time.RFC3339)),
			"run holdfast release refresh on the feed, or set this host's clock")
	}
	if err != nil {
		return x, nil, errors.Join(chainErr, fmt.Errorf("%s: %w", fetch.Shown(u), explain(err)))
	}
	c.read, v.keys, v.Serial, v.Expires = time.Now(), keys, x.Serial, x.Expires
	lost := lostRevocations(path, last, x)
	v.lost, x.Revoked = lostFault(x, lost), append(x.Revoked, lost...)
	return x, func() error {
		// The lost revocations are stored first, since the new index replaces the one that had them.
		if err := keepLost(path, lost); err != nil || bytes.Equal(file, kept) {
			return errors.Join(chainErr, err)
		}
		return errors.Join(chainErr, durable.WriteWithDirs(path, file, 0o644))
	}, nil
}

// getIndex returns the file that the server has, and does not download the one that the host kept.
func (c *Client) getIndex(ctx context.Context, r *fetch.Client, u *url.URL, kept []byte) ([]byte, error) {
	d := fetch.Download{URL: u, Limit: indexLimit, Text: true}
	if release.Hash(kept) == c.conditionsFor {
		d.Header = c.conditions
	}
	answer, err := r.Read(ctx, d)
	if err != nil || answer.NotModified {
		return kept, err
	}
	c.conditions, c.conditionsFor = conditions(answer.Header), release.Hash(answer.Data)
	return answer.Data, nil
}

// conditions returns the headers that make the next request a conditional one.
// Servers derive them from the second in which a file changed. If that second is
// not over, the file may change again and keep them, so they are not used.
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
