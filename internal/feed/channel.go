package feed

import (
	"context"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
)

// CheckChannel returns why a host could not follow another channel of its feed.
func CheckChannel(ctx context.Context, host layout.Layout, cfg config.Feed, channel string) error {
	cfg.Channel = channel
	_, err := currentIndex(ctx, host, cfg)
	return err
}
