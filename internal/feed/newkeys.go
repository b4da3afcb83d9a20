package feed

import (
	"context"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fetch"
)

// FollowChain returns the keys that the feed's key chain leads to from the given ones, without waiting
// for a poll. The caller decides whether the host keeps them. An error means that the feed cannot tell now.
func FollowChain(ctx context.Context, host layout.Layout, cfg config.Feed, keys bundle.Keys) (bundle.Keys, error) {
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	remote, err := fetch.ForFeed(host, cfg)
	if err != nil {
		return keys, err
	}
	stored, err := webSource{remote}.Read(ctx, bundle.ChainName, bundle.ChainLimit)
	if notServed(err) {
		// Only a sound index shows that the feed is there, and has had no rotation.
		_, err = currentIndex(ctx, host, cfg)
		return keys, err
	}
	if err != nil {
		return keys, err
	}
	chain, err := bundle.ParseChain(stored.Data)
	if err != nil {
		return keys, err
	}
	return keys.Follow(chain)
}
