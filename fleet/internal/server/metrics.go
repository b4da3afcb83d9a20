package server

import (
	"fmt"
	"net/http"
	"strings"

	"holdfast/fleet/internal/store"
	"holdfast/fleet/internal/waves"
	"holdfast/internal/report"
)

// seriesLimit bounds the series of hosts, whose versions and states are the hosts' own words.
const seriesLimit = 1000

// exposition is a page in Prometheus's text format.
type exposition struct {
	strings.Builder
	name string
}

func (e *exposition) family(name, kind, help string) {
	e.name = "holdfast_fleet_" + name
	fmt.Fprintf(e, "# HELP %s %s\n# TYPE %s %s\n", e.name, help, e.name, kind)
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// sample adds a value to the last family. Its labels are names and values in turn.
func (e *exposition) sample(value int64, labels ...string) {
	var pairs []string
	for i := 0; i < len(labels); i += 2 {
		// Backslashes are doubled first, or a control character and its spelling would be one series twice.
		plain := report.Printable(strings.ReplaceAll(labels[i+1], `\`, `\\`))
		pairs = append(pairs, fmt.Sprintf(`%s="%s"`, labels[i], labelEscapes.Replace(plain)))
	}
	if e.WriteString(e.name); len(pairs) > 0 {
		e.WriteString("{" + strings.Join(pairs, ",") + "}")
	}
	fmt.Fprintf(e, " %d\n", value)
}

func oneIf(ok bool) int64 {
	if ok {
		return 1
	}
	return 0
}

func (s *Server) metrics(w http.ResponseWriter, r *http.Request, _ store.Token) error {
	o, err := s.overview(r.Context())
	if err != nil {
		return err
	}
	channels, err := s.Store.Channels(r.Context())
	if err != nil {
		return err
	}
	var e exposition
	e.family("hosts", "gauge", "Hosts by channel, version and state.")
	for _, c := range o.counts[:min(len(o.counts), seriesLimit)] {
		e.sample(int64(c.Hosts), "channel", c.Channel, "version", c.Version, "state", c.State)
	}
	e.family("hosts_needing_attention", "gauge", "Hosts that are silent, unhealthy, blocked or cloned, or have failed a version.")
	e.sample(int64(o.Attention))
	e.family("rollout_state", "gauge", "1 for the state of each rollout that the server paces.")
	for _, v := range o.paced {
		for _, state := range []waves.State{waves.Running, waves.Halted, waves.Complete} {
			e.sample(oneIf(v.State == state), "channel", v.Channel, "version", v.Version, "state", string(state))
		}
	}
	e.family("rollout_wave", "gauge", "The open wave, counted from 1.")
	for _, v := range o.paced {
		e.sample(int64(v.Wave), "channel", v.Channel, "version", v.Version)
	}
	e.family("rollout_hosts", "gauge", "A rollout's hosts by stage.")
	for _, v := range o.paced {
		for _, part := range stages(v.Tally) {
			e.sample(int64(part.N), "channel", v.Channel, "version", v.Version, "stage", part.Name)
		}
	}
	e.family("feed_up", "gauge", "Whether this server's last reading of the feed worked.")
	e.sample(oneIf(*s.feedFault.Load() == ""))
	e.family("feed_expiry_timestamp_seconds", "gauge", "When each channel's index expires.")
	for _, c := range channels {
		if c.Serial > 0 {
			e.sample(c.Expires.Unix(), "channel", c.Name)
		}
	}
	e.family("reports_total", "counter", "Reports that this server has stored since it started.")
	e.sample(s.reports.Load())
	e.family("reports_dropped_total", "counter", "Reports that this server was too busy to take.")
	e.sample(s.dropped.Load())
	e.family("wrong_credentials_total", "counter", "Requests to this server with a wrong credential.")
	e.sample(s.refused.Load())
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = w.Write([]byte(e.String()))
	return nil
}
