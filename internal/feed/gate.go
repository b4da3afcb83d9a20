package feed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fetch"
)

// Gate gives permission for one try of a version. What let the host take the version may
// no longer hold by the time of its first change: the host may have been blocked, switched
// off or busy with a download meanwhile.
type Gate struct {
	Host    layout.Layout
	Version string
	// Began is when the try did.
	Began time.Time
	// Config is used if config.yaml has become unreadable since the try began.
	Config config.Config
	// Admit returns nil if the fleet server lets the host go on with a release that has waves.
	Admit func(context.Context, Release) error
}

// Refusal says why a version may not make its first change now.
type Refusal struct {
	Version string
	Why     Delay
	// Detail is what the fleet server said, or why it could not be asked.
	Detail error
}

func (r *Refusal) Error() string {
	if r.Detail != nil {
		return fmt.Sprintf("version %s waits: it goes out in waves, and %v", r.Version, r.Detail)
	}
	return fmt.Sprintf("version %s waits: %s", r.Version, r.Why.Explain())
}

// Permit returns an error that holds a *Refusal if the version is pending, and may not change the host now.
// It reads the feed anew. If that fails it goes by the last index, so that an outage of the feed stops no upgrade.
// The caller holds the converge's lock.
func (g Gate) Permit(ctx context.Context) error {
	err := g.check(ctx, func(cfg config.Feed) Index {
		report.Step(ctx, "asking whether the feed still offers this release", probeLimit)
		ctx, cancel := context.WithTimeout(ctx, probeLimit)
		defer cancel()
		if x, err := currentIndex(ctx, g.Host, cfg); err == nil {
			return x
		}
		return keptIndex(g.Host, cfg)
	})
	if err != nil {
		return err
	}
	return g.dropOvertaken(ctx)
}

// Recheck is Permit for a try that was blocked. It goes by the last index, since tries follow each other closely.
func (g Gate) Recheck(ctx context.Context) error {
	return g.check(ctx, func(cfg config.Feed) Index { return keptIndex(g.Host, cfg) })
}

func (g Gate) check(ctx context.Context, index func(config.Feed) Index) error {
	o, isPending := pending(g.Host, g.Version)
	if !isPending {
		return nil
	}
	cfg := g.feed()
	if cfg == nil {
		return nil
	}
	x := index(*cfg)
	entry, why, err := g.delay(*cfg, o, x)
	if err != nil {
		return err
	}
	if why == "" && entry.Waves != nil {
		if detail := g.Admit(ctx, entry); detail != nil {
			return &Refusal{Version: g.Version, Why: NotAdmitted, Detail: detail}
		}
		// The server may have taken a while to answer.
		_, why, err = g.delay(*cfg, o, x)
		if err != nil {
			return err
		}
	}
	switch why {
	case "":
		return nil
	case OutsideWindow:
		return report.Hint(&Refusal{Version: g.Version, Why: why}, "take it now with: holdfast update")
	}
	return &Refusal{Version: g.Version, Why: why}
}

// feed returns the feed that the host follows now, or nil if its releases come from elsewhere.
func (g Gate) feed() *config.Feed {
	cfg, findings := config.Load(g.Host)
	if report.Err(findings) != nil {
		cfg = g.Config
	}
	if cfg.Release == "local" {
		return nil
	}
	return cfg.Feed
}

// delay returns the version's entry in the index, and all but the fleet server that stands in its way.
func (g Gate) delay(cfg config.Feed, o origin, x Index) (Release, Delay, error) {
	c := Client{Host: g.Host, Asked: o.waivesWindow(g.Began)}
	h, err := c.readHostState(&pollState{cfg: cfg})
	if err != nil {
		return Release{}, "", err
	}
	entry, _ := x.entry(g.Version)
	return entry, h.delay(x, g.Version), nil
}

// delay applies the rules by which a host takes a release to a version that it has, but has not applied.
func (h hostState) delay(x Index, version string) Delay {
	entry, listed := x.entry(version)
	// A host that has no other release has nothing to protect, and waits for no window.
	protected := slices.ContainsFunc(h.installed, func(v installed) bool {
		return v.name != version && h.runnable(x, v)
	})
	revoked := slices.ContainsFunc(h.installed, func(v installed) bool {
		return v.name == version && x.revokes(v.name, v.tag)
	})
	switch {
	case revoked:
		return Withdrawn
	case !listed && h.moved && protected:
		// Only the channel that it came from knows whether it is halted.
		return OtherChannel
	case !listed && !h.moved && len(x.Releases) > 0:
		// Its entry may have been halted, or have had waves, when it was pruned.
		return Unlisted
	case listed && !h.inRollout(entry):
		return OutsideRollout
	case h.outsideWindow && protected && !h.asked && !entry.Urgent:
		return OutsideWindow
	}
	return ""
}

// entry returns the entry of a version that suits this host.
func (x Index) entry(version string) (Release, bool) {
	i := slices.IndexFunc(x.Releases, func(r Release) bool { return r.Version == version && bundle.Fits(r.Arch) })
	if i < 0 {
		return Release{}, false
	}
	return x.Releases[i], true
}

// currentIndex reads a feed's index as a poll does, but leaves it to the next poll to keep it.
func currentIndex(ctx context.Context, host layout.Layout, cfg config.Feed) (Index, error) {
	remote, err := fetch.ForFeed(host, cfg)
	if err != nil {
		return Index{}, err
	}
	c := Client{Host: host}
	x, _, err := c.readIndex(ctx, &pollState{Result: &Result{}, cfg: cfg, remote: remote})
	return x, err
}
