// Package evidence is what a host keeps of a failure: the output of the command that failed,
// and the last lines that its services logged.
//
// Whoever collects it hides the secrets. This package bounds it, makes it safe to print, and stores
// it in /var/lib/holdfast/evidence, as one JSON file for each version's latest failure.
package evidence

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"
	"unicode"

	"holdfast/internal/base/report"
)

// The limits that Bounded enforces. All but the counts are in bytes.
const (
	// SizeLimit is for the whole of one Evidence, as encoding/json writes it.
	SizeLimit = 64 << 10
	// LogLimit is how many logs it has, and LinesLimit how many lines each of them has.
	LogLimit   = 16
	LinesLimit = 100
	LineLimit  = 1 << 10
	// ReasonLimit is for the reason, and NameLimit for any other text.
	ReasonLimit = 3 << 10
	NameLimit   = 128
)

// Evidence is what is known of one failure.
type Evidence struct {
	// Version is empty on a host that has no versions.
	Version string    `json:"version"`
	Time    time.Time `json:"time"`
	Reason  string    `json:"reason"`
	// Shared is set if the release that failed has health.share_evidence. Without it,
	// the evidence leaves the host only on a signed order.
	Shared bool `json:"shared"`
	// Logs has those that failed first.
	Logs []Log `json:"logs"`
}

// Kind says what wrote a log.
type Kind string

// The kinds.
const (
	Command   Kind = "command"
	Unit      Kind = "unit"
	Container Kind = "container"
)

// SystemdPrefix begins the lines of a unit's log that systemd wrote, and not the service.
const SystemdPrefix = "systemd: "

// Log is the end of what one command, unit or container wrote.
type Log struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// Failed is set if it failed itself, and was not only watched.
	Failed bool `json:"failed"`
	// Lines are oldest first. Cut is set if earlier ones are left out.
	Lines []string `json:"lines"`
	Cut   bool     `json:"cut,omitempty"`
	// Missing says why the lines could not be read, or not all of them.
	Missing string `json:"missing,omitempty"`
}

// Title names the log for people.
func (l Log) Title() string {
	if l.Kind == Container {
		return "the container " + l.Name
	}
	return l.Name
}

// Bounded returns the evidence within the limits, with every control character spelled as text.
// It changes nothing that is so already, so whoever gets evidence from elsewhere can call it too.
func (e Evidence) Bounded() Evidence {
	e.Version = oneLine(e.Version, NameLimit)
	e.Reason = report.Shorten(report.Printable(strings.Map(plainBlank, e.Reason)), ReasonLimit)
	logs := slices.Clone(e.Logs)
	slices.SortStableFunc(logs, func(a, b Log) int { return cmp.Compare(b.weight(), a.weight()) })
	e.Logs = []Log{}
	for _, l := range logs[:min(len(logs), LogLimit)] {
		e.Logs = append(e.Logs, l.bounded())
	}
	for e.size() > SizeLimit {
		e.shrink()
	}
	return e
}

// plainBlank turns the rarer blanks into spaces, as the messages that quote a reason do.
func plainBlank(r rune) rune {
	if unicode.IsSpace(r) && r != '\n' {
		return ' '
	}
	return r
}

// weight says how much room a log deserves.
func (l Log) weight() int {
	if l.Failed {
		return 4
	}
	return 1
}

func (l Log) bounded() Log {
	l.Kind = Kind(oneLine(string(l.Kind), NameLimit))
	l.Name = oneLine(l.Name, NameLimit)
	l.Missing = oneLine(l.Missing, NameLimit)
	dropped := max(0, len(l.Lines)-LinesLimit)
	l.Cut = l.Cut || dropped > 0
	lines := []string{}
	for _, line := range l.Lines[dropped:] {
		lines = append(lines, oneLine(line, LineLimit))
	}
	l.Lines = lines
	return l
}

func oneLine(text string, limit int) string {
	return report.Shorten(strings.ReplaceAll(report.Printable(text), "\n", `\n`), limit)
}

func (e Evidence) size() int {
	data, _ := json.Marshal(e) // only a year past 9999 fails
	return len(data)
}

// shrink drops the oldest lines of the log that has most beyond its share.
func (e *Evidence) shrink() {
	load := func(l Log) int {
		size := len(strings.Join(l.Lines, "")) + len(l.Lines)
		return (size + l.weight() - 1) / l.weight()
	}
	largest := 0
	for i, l := range e.Logs {
		if load(l) > load(e.Logs[largest]) {
			largest = i
		}
	}
	l := &e.Logs[largest]
	if len(l.Lines) == 0 { // only names are left, each of which JSON spells at great length
		e.Logs = e.Logs[:len(e.Logs)-1]
		return
	}
	l.Lines = l.Lines[max(1, len(l.Lines)/4):]
	l.Cut = true
}

// Explains reports whether this is the evidence of the failure that a message tells of.
// Messages wrap a reason in further words, and cut a long one short.
func (e Evidence) Explains(message string) bool {
	const compared = 80
	reason := report.OneLine(e.Reason)
	return strings.Contains(report.OneLine(message), reason[:min(len(reason), compared)])
}
