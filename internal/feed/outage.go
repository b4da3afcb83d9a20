package feed

import (
	"context"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
	"holdfast/internal/versions"
)

// JudgeOutage follows the rollback of a version that lost the feed at its reboot, and
// otherwise does nothing. If the feed now answers within wait, that version cut the
// host off. If it does not, the feed is down, and the version is excused.
func JudgeOutage(ctx context.Context, host layout.Layout, wait time.Duration) error {
	store := versions.On(host)
	name, stage := store.Outage(store.Read())
	if stage != versions.Suspected {
		return nil
	}
	began := time.Now()
	for {
		if err := Answers(ctx, host); err == nil {
			return store.SetOutage(name, "")
		}
		if ctx.Err() != nil {
			return nil // the next start asks again
		}
		if time.Since(began) >= wait {
			return store.SetOutage(name, versions.Excused)
		}
		time.Sleep(probeGap)
	}
}

// RetryAfterOutage follows a poll that has worked. It tries an excused version again, and
// returns its name. That reboots the host, so it waits for the window as a new release does.
func RetryAfterOutage(ctx context.Context, host layout.Layout, cfg config.Feed) (string, error) {
	store := versions.On(host)
	name, stage := store.Outage(store.Read())
	window, err := config.ParseWindow(cfg.Window)
	if err != nil {
		return "", err
	}
	if stage != versions.Excused || !window.OpenOn(host) {
		return "", nil
	}
	if Revoked(host, name) {
		return "", store.SetOutage(name, "")
	}
	return store.RetryExcused(ctx)
}
