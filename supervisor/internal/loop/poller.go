package loop

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/deliver"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop/trial"
	"holdfast/supervisor/internal/uplink"
)

// poller follows the feed. The loop learns of its deliveries and revocations
// from the markers, as it does of a command's.
type poller struct {
	news  chan<- struct{}
	nudge chan struct{}

	mu   sync.Mutex
	feed config.Feed
	// host is the supervisor's status, and onTrial is set during a trial that a new version must wait for.
	host    live.Status
	onTrial bool
	// last is the outcome of the last poll of feed. Its Channel is empty until one has ended.
	last        live.Feed
	downloading string
}

// follow gives the poller its feed, which may be nil, and the host's state. It
// polls at once if the feed has changed, or if what held a version back has gone.
func (p *poller) follow(cfg *config.Feed, host live.Status, markers versions.State, onTrial bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	cfg = cmp.Or(cfg, &config.Feed{})
	was, _ := p.host.Failing()
	failing, _ := host.Failing()
	switch {
	case p.feed != *cfg:
		p.last = live.Feed{}
		proc.Ring(p.nudge)
	case lifted(feed.Delay(p.last.Why), markers, onTrial):
		p.last.Serial = 0
		p.last.Waiting = ""
		p.last.Why = ""
		proc.Ring(p.nudge)
	case failing != "" && was == "":
		proc.Ring(p.nudge) // the feed may have another release to take its place
	}
	p.feed = *cfg
	p.host = host
	p.onTrial = onTrial
}

// lifted reports whether what held a version back has gone.
func lifted(why feed.Delay, markers versions.State, onTrial bool) bool {
	switch why {
	case feed.OnTrial:
		return !onTrial
	case feed.Paused:
		return !markers.Paused()
	case feed.Held:
		return !markers.Held()
	}
	return false
}

// status returns the outcome of the last poll, and whether a poll of cfg has ended, however it went.
func (p *poller) status(cfg *config.Feed) (status live.Feed, polled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	status = p.last
	status.Downloading = p.downloading
	return status, cfg == nil || (p.feed == *cfg && p.last.Channel != "")
}

// told returns what follow was last given.
func (p *poller) told() (cfg config.Feed, host live.Status, onTrial bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.feed, p.host, p.onTrial
}

// update changes the poller's fields, and wakes the loop to publish them.
func (p *poller) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	proc.Ring(p.news)
}

func (p *poller) run(ctx context.Context, host layout.Layout, server *uplink.Reporter, log logger) {
	client := feed.Client{
		Host:    host,
		Deliver: deliver.FromFeed(host, false),
		Admit:   server.Admit,
		OnTrial: func() bool {
			_, _, onTrial := p.told()
			return onTrial
		},
		Failing: func() (string, string) {
			_, status, _ := p.told()
			return status.Failing()
		},
		Downloading: func(version string) { p.update(func() { p.downloading = version }) },
	}
	var timer <-chan time.Time
	for await(ctx, p.nudge, timer) {
		cfg, _, _ := p.told()
		timer = nil
		if cfg.URL == "" {
			continue
		}
		_ = feed.JudgeOutage(ctx, host, trial.FeedWait) // a verdict that cannot be written is sought again
		server.BeginPoll()
		r, err := client.Poll(ctx, cfg)
		var retried string
		if err == nil {
			retried, err = feed.RetryAfterOutage(ctx, host, cfg)
		}
		if r.Taken != "" {
			log.infof("feed-taken", "took version %s from the feed", r.Taken)
		} else if retried != "" {
			log.infof("feed-retry", "the feed answers again, so version %s gets a second try", retried)
		} else if ctx.Err() != nil {
			return
		}
		_ = events.ObserveFeed(host, r.Fallback, err) // the status shows the fault in any case
		p.update(func() {
			if p.feed == cfg && ctx.Err() == nil {
				p.last = pollStatus(r, err)
			}
		})
		timer = time.After(r.Next)
	}
}

func pollStatus(r feed.Result, err error) live.Feed {
	status := live.Feed{
		Channel: r.Channel,
		Serial:  r.Serial,
		Read:    r.Read,
		Expires: r.Expires,
		Waiting: r.Waiting,
		Why:     string(r.Why),
		Error:   message(err),
		Next:    report.NextStep(err),
	}
	if failure, ok := errors.AsType[*feed.DeliveryError](err); ok {
		status.Undelivered = failure.Version
	}
	return status
}
