package feed

import (
	"context"
	"errors"
	"fmt"

	"holdfast/internal/bundle"
	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/fetch"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

// Followable returns a test, for before and after one commit, of whether the host can
// still follow its feed: the feed answers, and the host has a key for it. Each part
// counts only if it held at the first call, so keys are watched while the feed is down.
func Followable(host layout.Layout) func(context.Context) error {
	tests, first := []func(context.Context) error{func(ctx context.Context) error { return keyed(ctx, host) }, Reachable(host)}, true
	return func(ctx context.Context) (failed error) {
		var held []func(context.Context) error
		for _, test := range tests {
			if err := test(ctx); err == nil {
				held = append(held, test)
			} else {
				failed = errors.Join(failed, err)
			}
		}
		if first {
			tests, first, failed = held, false, nil
		}
		return failed
	}
}

// keyed fails if none of the host's keys can verify its feed.
func keyed(ctx context.Context, host layout.Layout) error {
	cfg, findings := config.Load(host)
	if report.Err(findings) != nil || cfg.Feed == nil {
		return nil //nolint:nilerr // Reachable reports a configuration that cannot be used
	}
	keys, err := bundle.TrustedKeys(host)
	if err != nil {
		return err
	}
	r, err := fetch.ForFeed(host, *cfg.Feed)
	if err != nil {
		return nil //nolint:nilerr // as above
	}
	// The index that the host last accepted usually settles it, with no request.
	channel := cfg.Feed.Channel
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
