package loop

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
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
	inMemory := layout.Within(path, host.Path("/run"))
	_, missing := os.Stat(path)
	if missing == nil && path == e.path && facts == e.facts && (times == e.times || !inMemory && time.Since(e.exported) < diskRefresh) {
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
	*e = exporter{path, facts, times, time.Now()}
	return nil
}

// metrics returns Prometheus's text format in two parts: the facts, and the times that change at every converge.
// %q is safe for labels, because version names, keys and hashes hold nothing that needs an escape.
func metrics(st live.Status, k *keeper, l *ledger, checked bool) (facts, times string) {
	var b strings.Builder
	head := func(name, help string) {
		kind := "gauge"
		if strings.HasSuffix(name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(&b, "# HELP holdfast_%[1]s %[2]s\n# TYPE holdfast_%[1]s %[3]s\n", name, help, kind)
	}
	number := func(name, help string, value any) {
		head(name, help)
		if yes, ok := value.(bool); ok {
			value = map[bool]int{true: 1}[yes]
		}
		fmt.Fprintf(&b, "holdfast_%s %d\n", name, value)
	}
	moment := func(name, help string, t time.Time) {
		if !t.IsZero() {
			number(name+"_timestamp_seconds", help, t.Unix())
		}
	}
	stale := slices.DeleteFunc(slices.Clone(l.result.Findings), func(found report.Finding) bool { return found.Code != "override-stale" })
	_, pinned := k.state.Find(k.state.Pin)
	head("version_info", "The running version and the known-good one.")
	fmt.Fprintf(&b, "holdfast_version_info{version=%q,known_good=%q} 1\n", st.Version, k.state.UnlessFailed(k.state.KnownGood))
	number("trial", "Whether the running version is on trial.", st.OnTrial)
	number("unproven", "Whether the running version finished its trial with failing health checks.", st.Unproven)
	number("pinned", "Whether a version is pinned.", pinned)
	number("paused", "Whether the supervisor is paused.", st.State == live.Paused)
	number("reboot_due", "Whether a change takes effect only with a reboot.", l.result.Reboot.Due)
	number("rollbacks_total", "Rollbacks on this host.", k.rollbacks)
	if st.Converge.Result != "" {
		number("last_converge_success", "Whether the last converge worked.", l.fault == nil)
	}
	if checked {
		number("healthy", "Whether every health check passed when it last ran.", st.Unhealthy == "")
	}
	number("drift_files", "Hand edits that the last converge found.", drifted(l.result))
	number("drift_repairs_total", "Hand edits repaired since the supervisor started.", l.repairs)
	number("stale_overrides", "Overrides whose file the release has since changed.", len(stale))
	if st.Feed != (live.Feed{}) {
		number("feed_up", "Whether the last poll of the feed worked.", st.Feed.Error == "")
	}
	moment("feed_expiry", "When the feed's index expires.", st.Feed.Expires)
	if len(l.hashes) > 0 {
		head("config_hash_info", "The hash recorded for each sha_key.")
	}
	for _, key := range slices.Sorted(maps.Keys(l.hashes)) {
		fmt.Fprintf(&b, "holdfast_config_hash_info{key=%q,sha256=%q} 1\n", key, l.hashes[key])
	}
	facts = b.String()
	moment("last_converge", "When the last converge began.", st.Converge.Time)
	moment("feed_read", "When the feed's index was last accepted.", st.Feed.Read)
	return facts, b.String()[len(facts):]
}
