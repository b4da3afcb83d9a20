package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fetch"
)

// Followable returns a function to call before and after a commit. The later calls fail if the
// feed no longer answers, or if the host no longer has a key for it. Each of the two is checked
// only if it held at the first call, so a lost key is noticed even while the feed is down.
// reached reports whether the feed was reachable at the first call.
func Followable(host layout.Layout) (test func(context.Context) error, reached func() bool) {
	reachable := Reachable(host)
	answered := false
	var before *trust
	test = func(ctx context.Context) error {
		now := readTrust(host)
		if before == nil {
			before = &now
			answered = reachable(ctx) == nil
			return nil
		}
		var keyErr error
		// Most releases change neither keys nor feed, and then no request is needed for this part.
		if !now.equal(*before) {
			keyErr = now.checkKeys(ctx, host)
		}
		if keyErr != nil && before.checkKeys(ctx, host) != nil {
			keyErr = nil // the host had no key before either
		}
		if !answered {
			return keyErr
		}
		reachErr := reachable(ctx)
		return errors.Join(keyErr, reachErr)
	}
	reached = func() bool { return answered }
	return test, reached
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
	if t.feed == nil || o.feed == nil || t.err != nil || o.err != nil {
		return false
	}
	sameFeed := t.feed.URL == o.feed.URL && t.feed.Channel == o.feed.Channel
	return sameFeed && slices.Equal(t.keys.Current(), o.keys.Current())
}

// checkKeys returns an error if none of the keys can verify the feed's index.
func (t trust) checkKeys(ctx context.Context, host layout.Layout) error {
	if t.feed == nil {
		return nil
	}
	if t.err != nil {
		return t.err
	}
	keys := t.keys
	r, err := fetch.ForFeed(host, *t.feed)
	if err != nil {
		return nil //nolint:nilerr // Reachable reports this
	}
	// The index that the host last accepted usually settles it, with no request.
	channel := t.feed.Channel
	kept, readErr := durable.ReadFile(keptPath(host, r.Feed, channel), indexLimit)
	if readErr == nil {
		if _, err = openIndex(keys, channel, kept); err == nil {
			return nil
		}
	}
	report.Step(ctx, "asking which key signs the feed", probeLimit)
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	server := webSource{r}
	if file, readErr := server.Read(ctx, channel+indexSuffix, indexLimit); readErr == nil {
		// Any other fault of the served index says nothing about the keys.
		_, _, servedErr := followIndex(ctx, server, &keys, channel, file.Data)
		if servedErr == nil || errors.Is(servedErr, bundle.ErrUnknownKey) {
			err = servedErr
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
