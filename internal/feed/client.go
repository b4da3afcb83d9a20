package feed

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fetch"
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
	p := &pollState{Result: &res, cfg: cfg}
	err := c.poll(ctx, p)
	if fetch.Status(err) == http.StatusUnauthorized && c.renewCredential(ctx, &p.cfg) {
		err = c.poll(ctx, p)
	}
	if err == nil {
		c.failures = 0
	} else {
		c.failures++
	}
	res.Read = c.read
	res.Next = pause(cfg.Interval, c.failures, err)
	// A lost revocation does not slow the polls down, so the host sees the repair in good time.
	return res, report.BlameHost(errors.Join(err, p.lost))
}

// renewCredential reports whether the host has enrolled during a poll, and gives cfg its new credential.
// Enrolling ends the old one, or uses up the invitation with which a new machine's first poll began.
func (c *Client) renewCredential(ctx context.Context, cfg *config.Feed) bool {
	if cfg.Credential == "" {
		return false
	}
	// The server may have accepted an enrolment whose answer is still on its way.
	unlock, err := config.LockEnrolment(ctx, c.Host)
	if err != nil {
		return false
	}
	defer unlock()
	e, _ := config.LoadEnrolment(c.Host) // the configuration's findings tell of a damaged one
	renewed := e.Server == cfg.Server && e.Credential != "" && e.Credential != cfg.Credential
	if renewed {
		cfg.Credential = e.Credential
	}
	return renewed
}

// pause returns the wait until the next poll. It varies at random, or hosts that
// started together would ask together for ever.
func pause(interval time.Duration, failures int, err error) time.Duration {
	backedOff := min(interval<<min(failures, backoffDoublings), backoffLimit)
	wait := max(interval, backedOff)
	if status, ok := errors.AsType[fetch.StatusError](err); ok {
		wait = max(wait, status.RetryAfter+status.RetryAfter/4)
	}
	spread := wait / 5
	return wait - spread + rand.N(2*spread+1)
}

// pollState is one poll of one feed.
type pollState struct {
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

func (c *Client) poll(ctx context.Context, p *pollState) (err error) {
	if p.remote, err = fetch.ForFeed(c.Host, p.cfg); err != nil {
		return err
	}
	unlock, err := lock(ctx, c.Host, "feed.lock")
	if err != nil {
		return err
	}
	defer unlock()
	x, keep, err := c.readIndex(ctx, p)
	if err != nil {
		return err
	}
	// A full disk must not keep the host on a revoked release, so it goes on even if the index cannot be kept.
	keepErr := keep()
	followErr := c.follow(ctx, p, x)
	return errors.Join(keepErr, followErr)
}
