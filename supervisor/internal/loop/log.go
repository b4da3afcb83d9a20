package loop

import (
	"fmt"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"

	"holdfast/internal/base/report"
)

// logger writes findings to the journal, with fields, or else to standard error. It is the running version's name.
type logger string

func (l logger) infof(code, format string, args ...any) { l.log(report.Infof(code, format, args...)) }

func (l logger) log(f report.Finding) {
	priority := journal.PriWarning
	text := f.String()
	switch f.Severity {
	case report.Info:
		priority = journal.PriInfo
		text = strings.TrimPrefix(text, "info: ")
	case report.Error:
		priority = journal.PriErr
	}
	text = report.Printable(text)
	fields := map[string]string{
		"SYSLOG_IDENTIFIER": "holdfast",
		"HOLDFAST_VERSION":  string(l),
		"HOLDFAST_CODE":     f.Code,
	}
	if toJournal, _ := journal.StderrIsJournalStream(); toJournal {
		if err := journal.Send(text, priority, fields); err == nil {
			return
		}
	}
	fmt.Fprintln(os.Stderr, "holdfast:", text)
}

// message returns the text of an error that may be nil.
func message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
