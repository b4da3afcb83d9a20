package loop

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/bundle"
	"holdfast/internal/config"
	"holdfast/internal/feed"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop/trial"
)

// poller follows the feed. What it delivers or revokes reaches the loop as
// anyone else's would: through the markers.
type poller struct {
	client feed.Client
	log    logger
	news   chan<- struct{}
	nudge  chan struct{}
	// onTrial is set during a trial that is not blocked.
	onTrial atomic.Bool
	// downloading holds the name of the version that is being downloaded, or "".
	downloading atomic.Value

	mu     sync.Mutex
	feed   config.Feed
	polled bool
	result feed.Result
	// failing and failure are what Status.Failing last said.
	failing, failure string
	err              error
}

func newPoller(host layout.Layout, deliver func(context.Context, *bundle.Bundle) error, log logger, news chan<- struct{}) *poller {
	p := &poller{log: log, news: news, nudge: make(chan struct{}, 1)}
	p.client = feed.Client{Host: host, Deliver: deliver, OnTrial: p.onTrial.Load, Downloading: func(version string) {
		p.downloading.Store(version)
		ring(news)
	}}
	p.client.Failing = func() (string, string) {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.failing, p.failure
	}
	return p
}

// follow gives the poller its feed, which may be nil, and says what stands in a new version's way.
func (p *poller) follow(cfg *config.Feed, onTrial, paused, held bool) {
	p.onTrial.Store(onTrial)
	p.mu.Lock()
	defer p.mu.Unlock()
	if cfg == nil {
		cfg = &config.Feed{}
	}
	why := p.result.Why
	if p.feed != *cfg {
		p.feed, p.polled, p.result, p.err = *cfg, false, feed.Result{}, nil
		ring(p.nudge)
	} else if why == feed.OnTrial && !onTrial || why == feed.Paused && !paused || why == feed.Held && !held {
		p.result.Serial, p.result.Waiting, p.result.Why = 0, "", ""
		ring(p.nudge)
	}
}

// fails has the poller look for another release at once when the version on trial begins to fail.
func (p *poller) fails(version, reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if version != "" && p.failing == "" {
		ring(p.nudge)
	}
	p.failing, p.failure = version, reason
}

// hasPolled reports whether a poll of cfg has ended, however it went.
func (p *poller) hasPolled(cfg *config.Feed) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cfg == nil || p.polled && p.feed == *cfg
}

// status returns the outcome of the last poll.
func (p *poller) status() live.Feed {
	p.mu.Lock()
	defer p.mu.Unlock()
	status := live.Feed{Channel: p.result.Channel, Serial: p.result.Serial, Read: p.result.Read, Expires: p.result.Expires, Waiting: p.result.Waiting, Why: string(p.result.Why)}
	status.Downloading, _ = p.downloading.Load().(string)
	if p.err != nil {
		status.Error, status.Next = p.err.Error(), report.NextStep(p.err)
	}
	return status
}

func (p *poller) run(ctx context.Context) {
	var timer <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.nudge:
		case <-timer:
		}
		p.mu.Lock()
		cfg := p.feed
		p.mu.Unlock()
		if timer = nil; cfg.URL == "" {
			continue
		}
		_ = feed.JudgeOutage(ctx, p.client.Host, trial.FeedWait) // a verdict that cannot be written is sought again
		result, err := p.client.Poll(ctx, cfg)
		var retried string
		if err == nil {
			retried, err = feed.RetryAfterOutage(ctx, p.client.Host, cfg)
		}
		if retried != "" {
			p.log.infof("feed-retry", "the feed answers again, so version %s gets a second try", retried)
		}
		if result.Taken != "" {
			p.log.infof("feed-taken", "took version %s from the feed", result.Taken)
		}
		if ctx.Err() == nil || result.Taken != "" {
			_ = events.ObserveFeed(p.client.Host, result.Fallback, err) // the status shows the fault in any case
		}
		p.mu.Lock()
		if p.feed == cfg && ctx.Err() == nil {
			p.polled, p.result, p.err = true, result, err
		}
		p.mu.Unlock()
		ring(p.news)
		timer = time.After(result.Next)
	}
}
