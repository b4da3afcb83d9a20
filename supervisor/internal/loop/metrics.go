package loop

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/metrics"
	"holdfast/supervisor/internal/live"
)

// diskRefresh is how often a metrics file outside /run is written for its times
// alone. It may be on a flash card, which a write a minute would wear out.
const diskRefresh = time.Hour

// exporter remembers the metrics file as it was last written.
type exporter struct {
	path, facts, times string
	exported           time.Time
}

// export writes the metrics file if it has changed.
func (e *exporter) export(host layout.Layout, file, facts, times string) error {
	path := host.Path(host.HostPath(file))
	onDisk := !layout.Within(path, host.Path("/run"))
	timesCanWait := onDisk && time.Since(e.exported) < diskRefresh
	upToDate := path == e.path && facts == e.facts && (times == e.times || timesCanWait)
	if _, err := os.Stat(path); err == nil && upToDate {
		return nil
	}
	if e.path != "" && e.path != path {
		_ = durable.Remove(e.path) // or the old file would go on being served
	}
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := durable.WriteFile(path, []byte(facts+times), 0o644); err != nil {
		return err
	}
	*e = exporter{path: path, facts: facts, times: times, exported: time.Now()}
	return nil
}

// metricsText returns Prometheus's text format in two parts: the facts, and the times that change at every converge.
func metricsText(st live.Status, m *markerStore, l *convergeLog, checked bool) (facts, times string) {
	page := metrics.Page{Prefix: "holdfast_"}
	moment := func(name, help string, t time.Time) {
		if !t.IsZero() {
			page.Number(name+"_timestamp_seconds", help, t.Unix())
		}
	}
	var stale int64
	for _, f := range l.result.Findings {
		if f.Code == "override-stale" {
			stale++
		}
	}
	_, pinned := m.state.Find(m.state.Pin)
	page.Begin("version_info", "The running version and the known-good one.")
	page.Sample(1, "version", st.Version, "known_good", m.state.UnlessFailed(m.state.KnownGood))
	page.Flag("trial", "Whether the running version is on trial.", st.OnTrial)
	page.Flag("unproven", "Whether the running version finished its trial with failing health checks.", st.Unproven)
	page.Flag("pinned", "Whether a version is pinned.", pinned)
	page.Flag("paused", "Whether the supervisor is paused.", st.State == live.Paused)
	page.Flag("reboot_due", "Whether a change takes effect only with a reboot.", l.result.Reboot.Due)
	page.Number("rollbacks_total", "Rollbacks on this host.", int64(m.rollbacks))
	if st.Converge.Result != "" {
		page.Flag("last_converge_success", "Whether the last converge worked.", l.fault == nil)
	}
	if checked {
		page.Flag("healthy", "Whether every health check passed when it last ran.", st.Unhealthy == "")
	}
	page.Number("drift_files", "Hand edits that the last converge found.", int64(drifted(l.result)))
	page.Number("drift_repairs_total", "Hand edits repaired since the supervisor started.", int64(l.repairs))
	page.Number("stale_overrides", "Overrides whose file the release has since changed.", stale)
	if st.Feed != (live.Feed{}) {
		page.Flag("feed_up", "Whether the last poll of the feed worked.", st.Feed.Error == "")
	}
	moment("feed_expiry", "When the feed's index expires.", st.Feed.Expires)
	if len(l.hashes) > 0 {
		page.Begin("config_hash_info", "The hash recorded for each sha_key.")
	}
	for _, key := range slices.Sorted(maps.Keys(l.hashes)) {
		page.Sample(1, "key", key, "sha256", l.hashes[key])
	}
	facts = page.String()
	moment("last_converge", "When the last converge began.", st.Converge.Time)
	moment("feed_read", "When the feed's index was last accepted.", st.Feed.Read)
	return facts, page.String()[len(facts):]
}
