package evidence

import (
	"slices"
	"strings"
)

// The telling lines are the last tellingLines of up to tellingLogs logs.
const (
	tellingLines = 8
	tellingLogs  = 3
)

// Text returns every log under its title, with the lines indented.
func (e Evidence) Text() string {
	var out strings.Builder
	for _, l := range e.Logs {
		l.write(&out)
	}
	return out.String()
}

// Telling is like Text, but has only the few lines that most likely say what went wrong. Those are
// the last words of the services that failed or, if none did, of those that were watched.
// A command's last words are in the reason already.
func (e Evidence) Telling() string {
	services := slices.DeleteFunc(slices.Clone(e.Logs), func(l Log) bool {
		return l.Kind == Command || len(l.Lines) == 0
	})
	anyFailed := slices.ContainsFunc(services, func(l Log) bool { return l.Failed })
	var spoke, silent []Log
	for _, l := range services {
		if anyFailed && !l.Failed {
			continue
		}
		own := slices.DeleteFunc(slices.Clone(withoutNewRun(l.Lines)), func(line string) bool {
			return strings.HasPrefix(line, SystemdPrefix) || strings.TrimSpace(line) == ""
		})
		if len(own) > 0 {
			l.Lines = own
			spoke = append(spoke, l)
		} else if l.Failed { // what systemd says of it is all there is
			silent = append(silent, l)
		}
	}
	var out strings.Builder
	shown := slices.Concat(spoke, silent)
	for _, l := range shown[:min(len(shown), tellingLogs)] {
		l.Lines = lastDistinct(l.Lines, tellingLines)
		l.Cut = false
		l.write(&out)
	}
	return out.String()
}

// withoutNewRun drops what a service has printed since systemd last restarted it, unless that run has ended too.
// The cause is in the last words of the run before.
func withoutNewRun(lines []string) []string {
	for i, line := range slices.Backward(lines) {
		message, bySystemd := strings.CutPrefix(line, SystemdPrefix)
		switch {
		case !bySystemd:
		case strings.Contains(message, "process exited"), strings.Contains(message, "Failed with result"):
			return lines
		case strings.Contains(message, "Scheduled restart job"):
			return lines[:i]
		}
	}
	return lines
}

// lastDistinct returns the last lines, each once, since a service that keeps crashing repeats itself.
func lastDistinct(lines []string, limit int) (last []string) {
	for _, line := range slices.Backward(lines) {
		if len(last) < limit && !slices.Contains(last, line) {
			last = append(last, line)
		}
	}
	slices.Reverse(last)
	return last
}

func (l Log) write(out *strings.Builder) {
	out.WriteString(l.Title())
	switch {
	case l.Missing != "" && len(l.Lines) > 0:
		out.WriteString(" (" + l.Missing + "):")
	case l.Missing != "":
		out.WriteString(" (" + l.Missing + ")")
	case len(l.Lines) == 0:
		out.WriteString(" (it wrote nothing)")
	case l.Cut:
		out.WriteString(" (earlier lines are left out):")
	default:
		out.WriteString(":")
	}
	out.WriteString("\n")
	for _, line := range l.Lines {
		out.WriteString(strings.TrimRight("  "+line, " ") + "\n")
	}
}
