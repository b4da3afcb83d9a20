package feed

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/fetch"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

const (
	probeLimit = 10 * time.Second
	// restartTime is how long a feed that has just answered may be away, as its server is while it restarts.
	restartTime = 5 * time.Second
	probeGap    = 250 * time.Millisecond
)

// Reachable returns a function to call before and after a commit. It fails if the host's
// feed does not answer on a new connection. Any answer will do, since a 429 or a 503 came
// through the firewall too. But an index that was served and is now missing or forbidden
// means a wrong channel, path or token, and that fails as well.
func Reachable(host layout.Layout) func(context.Context) error {
	served, answered := false, false
	return func(ctx context.Context) error {
		began := time.Now()
		status, err := ask(ctx, host)
		for err != nil && answered && time.Since(began) < restartTime && ctx.Err() == nil {
			time.Sleep(probeGap)
			status, err = ask(ctx, host)
		}
		answered = err == nil
		if served && slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusGone}, status) {
			return fmt.Errorf("the feed now answers %d %s for this host's index", status, http.StatusText(status))
		}
		served = served || status == http.StatusOK
		return err
	}
}

// ask reads the configuration anew, since the release that is being judged may
// have written it. A host with no feed, or with a file:// one, cannot be cut off.
func ask(ctx context.Context, host layout.Layout) (status int, err error) {
	cfg, findings := config.Load(host)
	if err := report.Err(findings); err != nil || cfg.Feed == nil {
		return 0, err
	}
	r, err := fetch.ForFeed(host, *cfg.Feed)
	if err != nil || r.Feed.Scheme == "file" {
		return 0, err
	}
	report.Step(ctx, "asking whether the feed answers", probeLimit)
	ctx, cancel := context.WithTimeoutCause(ctx, probeLimit, fmt.Errorf("no answer within %s", probeLimit))
	defer cancel()
	if err := r.Probe(ctx, r.Feed.JoinPath(cfg.Feed.Channel+indexSuffix)); fetch.Status(err) != 0 {
		return fetch.Status(err), nil
	} else if err != nil {
		return 0, fmt.Errorf("cannot reach the feed at %s: %w", fetch.Shown(r.Feed), err)
	}
	return http.StatusOK, nil
}
