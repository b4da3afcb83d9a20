package server

import (
	"net/http"

	"holdfast/fleet/internal/store"
	"holdfast/fleet/internal/waves"
	"holdfast/internal/base/metrics"
)

// seriesLimit bounds the series of hosts, whose versions and states are the hosts' own words.
const seriesLimit = 1000

func (s *Server) metrics(w http.ResponseWriter, r *http.Request, _ store.Token) error {
	o, err := s.overview(r.Context())
	if err != nil {
		return err
	}
	channels, err := s.Store.Channels(r.Context())
	if err != nil {
		return err
	}
	open, err := s.feedIsOpen(r.Context())
	if err != nil {
		return err
	}
	page := metrics.Page{Prefix: "holdfast_fleet_"}
	page.Begin("hosts", "Hosts by channel, version and state.")
	for _, c := range o.counts[:min(len(o.counts), seriesLimit)] {
		page.Sample(int64(c.Hosts), "channel", c.Channel, "version", c.Version, "state", c.State)
	}
	page.Number("hosts_needing_attention",
		"Hosts that are silent, unhealthy, blocked or cloned, or have failed a version.", int64(o.Attention))
	rolloutMetrics(&page, o.paced)
	page.Flag("feed_up", "Whether this server's last reading of the feed worked.", *s.feedFault.Load() == "")
	page.Flag("feed_open", "Whether this server serves the feed to anyone.", open && s.FeedDir != "")
	page.Begin("feed_expiry_timestamp_seconds", "When each channel's index expires.")
	for _, c := range channels {
		if c.Serial > 0 {
			page.Sample(c.Expires.Unix(), "channel", c.Name)
		}
	}
	page.Number("reports_total", "Reports that this server has stored since it started.", s.reports.Load())
	page.Number("reports_dropped_total", "Reports that this server was too busy to take.", s.dropped.Load())
	page.Number("wrong_credentials_total", "Requests to this server with a wrong credential.", s.refused.Load())
	w.Header().Set("Content-Type", metrics.ContentType)
	_, _ = w.Write([]byte(page.String()))
	return nil
}

func rolloutMetrics(page *metrics.Page, paced []store.Rollout) {
	page.Begin("rollout_state", "1 for the state of each rollout that the server paces.")
	for _, v := range paced {
		for _, state := range []waves.State{waves.Running, waves.Halted, waves.Complete} {
			value := metrics.OneIf(v.State == state)
			page.Sample(value, "channel", v.Channel, "version", v.Version, "state", string(state))
		}
	}
	// A rollout that a fix has replaced stays halted, and must not raise an alert for ever.
	page.Begin("newest_rollout_halted", "Whether the newest rollout that the server paces in each channel has halted.")
	seen := map[string]bool{}
	for _, v := range paced {
		if !seen[v.Channel] {
			page.Sample(metrics.OneIf(v.State == waves.Halted), "channel", v.Channel)
		}
		seen[v.Channel] = true
	}
	page.Begin("rollout_wave", "The open wave, counted from 1.")
	for _, v := range paced {
		page.Sample(int64(v.Wave), "channel", v.Channel, "version", v.Version)
	}
	page.Begin("rollout_hosts", "A rollout's hosts by stage.")
	for _, v := range paced {
		for _, part := range stages(v.Tally) {
			page.Sample(int64(part.N), "channel", v.Channel, "version", v.Version, "stage", part.Name)
		}
	}
}
