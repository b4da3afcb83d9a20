package loop

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
)

// publisher keeps the status file, systemd's status line and the log up to date.
type publisher struct {
	logger
	host layout.Layout
	// troubles are the supervisor's own errors that do not stop it, by code.
	troubles map[string]report.Finding
	// status is the latest, and written is what its file holds.
	status, written live.Status
	logged          []report.Finding
}

// note reports that the supervisor cannot do something, until it is called again with no error.
func (p *publisher) note(code, doing string, err error) {
	if err == nil {
		delete(p.troubles, code)
		return
	}
	err = fmt.Errorf("cannot %s: %w", doing, err)
	p.troubles[code] = report.FromError(report.Warning, troublePrefix+code, err)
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
			p.log(f)
		}
	}
	p.status = status
	p.logged = findings
	p.note("status", "write the status", p.write(status))
}

// logNow logs a finding, which the next publish then does not repeat.
func (p *publisher) logNow(f report.Finding) {
	p.log(f)
	p.logged = append(p.logged, f)
}

func (p *publisher) write(status live.Status) error {
	if reflect.DeepEqual(status, p.written) {
		return nil
	}
	notify("STATUS=" + report.OneLine(Headline(status)))
	if err := live.Write(p.host, status); err != nil {
		return err
	}
	p.written = status
	return nil
}
