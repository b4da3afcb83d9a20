package loop

import (
	"maps"
	"reflect"
	"slices"

	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
)

// publisher keeps the status file, systemd's status line and the log up to date.
type publisher struct {
	host     layout.Layout
	log      logger
	troubles troubles
	// status is the latest, and written is what its file holds.
	status, written live.Status
	logged          []report.Finding
}

// publish adds the troubles to a status, logs the findings that are new, and writes it.
func (p *publisher) publish(status live.Status, markers versions.State) {
	for _, code := range slices.Sorted(maps.Keys(p.troubles)) {
		status.Findings = append(status.Findings, p.troubles[code])
	}
	// Readers of the status add the markers' findings themselves, so those are never stale.
	findings := slices.Concat(status.Findings, Findings(p.host, markers, status, true))
	for _, f := range findings {
		// Only the message is compared, because a fault's next step grows once it is held back.
		if !slices.ContainsFunc(p.logged, func(old report.Finding) bool { return old.Message == f.Message }) {
			p.log.log(f)
		}
	}
	p.status, p.logged = status, findings
	p.write()
}

// logNow logs a finding, which the next publish then does not repeat.
func (p *publisher) logNow(f report.Finding) {
	p.log.log(f)
	p.logged = append(p.logged, f)
}

func (p *publisher) write() {
	if reflect.DeepEqual(p.status, p.written) {
		return
	}
	notify("STATUS=" + report.OneLine(Headline(p.status)))
	err := live.Write(p.host, p.status)
	if p.troubles.note("status", "write the status", err); err == nil {
		p.written = p.status
	}
}
