package feed

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

const probeLimit = 10 * time.Second

// Reachable asks whether the host's feed answers on a new connection. Any answer
// will do: a 429 or a 503 came through the firewall too. It reads the
// configuration anew, since the release that is being judged may have written it.
// A host with no feed, or one of files, cannot be cut off.
func Reachable(ctx context.Context, host layout.Layout) error {
	cfg, findings := config.Load(host)
	if err := report.Err(findings); err != nil || cfg.Feed == nil {
		return err
	}
	r, err := newRemote(host, *cfg.Feed)
	if err != nil || r.base.Scheme == "file" {
		return err
	}
	report.Step(ctx, "asking whether the feed answers", probeLimit)
	ctx, cancel := context.WithTimeoutCause(ctx, probeLimit, fmt.Errorf("no answer within %s", probeLimit))
	defer cancel()
	u := r.base.JoinPath(cfg.Feed.Channel + indexSuffix)
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, u.String(), nil)
	if err != nil {
		return r.discreet(u, err)
	}
	resp, err := r.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("cannot reach the feed at %s: %w", shown(r.base), r.discreet(u, err))
	}
	_ = resp.Body.Close()
	return nil
}
