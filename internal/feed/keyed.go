package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/bundle"
	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/fetch"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

// Followable returns a function to call before and after a commit. The later calls fail if the
// feed no longer answers, or if the host no longer has a key for it. Each of the two is checked
// only if it held at the first call, so a lost key is noticed even while the feed is down.
// reached reports whether the feed was reachable at the first call.
func Followable(host layout.Layout) (test func(context.Context) error, reached func() bool) {
	reachable, answered := Reachable(host), false
	var before *trust
	return func(ctx context.Context) (err error) {
		now := readTrust(host)
		if before == nil {
			before, answered = &now, reachable(ctx) == nil
			return nil
		}
		// Most releases change neither keys nor feed, and then no request is needed for this part.
		if !now.equal(*before) {
			if err = now.keyed(ctx, host); err != nil && before.keyed(ctx, host) != nil {
				err = nil
			}
		}
		if answered {
			err = errors.Join(err, reachable(ctx))
		}
		return err
	}, func() bool { return answered }
}

// trust is a host's feed and its keys at one moment.
type trust struct {
	// feed is nil if there is none, or if the configuration cannot be used, which Reachable reports.
	feed *config.Feed
	keys bundle.Keys
	err  error
}

func readTrust(host layout.Layout) (t trust) {
	if cfg, findings := config.Load(host); report.Err(findings) == nil {
		t.feed = cfg.Feed
	}
	t.keys, t.err = bundle.TrustedKeys(host)
	return t
}

func (t trust) equal(o trust) bool {
	return t.feed != nil && o.feed != nil && t.feed.URL == o.feed.URL && t.feed.Channel == o.feed.Channel &&
		t.err == nil && o.err == nil && slices.Equal(t.keys.Current(), o.keys.Current())
}

// keyed returns an error if none of the keys can verify the feed's index.
func (t trust) keyed(ctx context.Context, host layout.Layout) error {
	if t.feed == nil {
		return nil
	} else if t.err != nil {
		return t.err
	}
	keys := t.keys
	r, err := fetch.ForFeed(host, *t.feed)
	if err != nil {
		return nil //nolint:nilerr // Reachable reports this
	}
	// The index that the host last accepted usually settles it, with no request.
	channel := t.feed.Channel
	kept, unread := durable.ReadFile(keptPath(host, r.Feed, channel), indexLimit)
	if _, err = openIndex(keys, channel, kept); err == nil {
		return nil
	} else if unread != nil {
		err = nil
	}
	report.Step(ctx, "asking which key signs the feed", probeLimit)
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	if file, unread := (webSource{r}).Read(ctx, channel+indexSuffix, indexLimit); unread == nil {
		if _, _, now := followIndex(ctx, webSource{r}, &keys, channel, file.Data); now == nil || errors.Is(now, bundle.ErrUnknownKey) {
			err = now
		}
	}
	if len(keys.Current()) == 0 {
		err = fmt.Errorf("%s holds no usable key", host.Etc("keys"))
	}
	if err != nil {
		return report.Hint(fmt.Errorf("the host would have no key for its feed: %s", report.OneLine(err.Error())),
			"keep the feed's key in the release, and change keys with: holdfast release rotate")
	}
	return nil
}
