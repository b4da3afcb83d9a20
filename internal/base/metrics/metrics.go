// Package metrics writes Prometheus's text format, for the supervisor's metrics file and the fleet server's /metrics.
package metrics

import (
	"fmt"
	"strings"

	"holdfast/internal/base/report"
)

// ContentType is the media type of a page.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// Page is a list of metrics that is being written.
type Page struct {
	// Prefix stands before the name of each metric.
	Prefix string

	text strings.Builder
	// name is the whole name of the metric that was begun last.
	name string
}

// Begin starts a metric. It is a counter if its name ends in _total, and otherwise a gauge.
func (p *Page) Begin(name, help string) {
	kind := "gauge"
	if strings.HasSuffix(name, "_total") {
		kind = "counter"
	}
	p.name = p.Prefix + name
	fmt.Fprintf(&p.text, "# HELP %s %s\n# TYPE %s %s\n", p.name, help, p.name, kind)
}

// Sample adds a value to the metric that was begun last. Its labels are names and values in turn.
func (p *Page) Sample(value int64, labels ...string) {
	var pairs []string
	for i := 0; i < len(labels); i += 2 {
		pairs = append(pairs, fmt.Sprintf(`%s="%s"`, labels[i], escape(labels[i+1])))
	}
	p.text.WriteString(p.name)
	if len(pairs) > 0 {
		p.text.WriteString("{" + strings.Join(pairs, ",") + "}")
	}
	fmt.Fprintf(&p.text, " %d\n", value)
}

// Number writes a metric that has one value and no labels.
func (p *Page) Number(name, help string, value int64) {
	p.Begin(name, help)
	p.Sample(value)
}

// Flag writes a metric that is 1 for yes and 0 for no.
func (p *Page) Flag(name, help string, yes bool) { p.Number(name, help, OneIf(yes)) }

// String returns what has been written so far.
func (p *Page) String() string { return p.text.String() }

// OneIf returns 1 for yes and 0 for no.
func OneIf(yes bool) int64 {
	if yes {
		return 1
	}
	return 0
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// escape spells any text as a label's value.
func escape(value string) string {
	// Backslashes are doubled first, or a control character and its spelling would be one series twice.
	printable := report.Printable(strings.ReplaceAll(value, `\`, `\\`))
	return labelEscapes.Replace(printable)
}
