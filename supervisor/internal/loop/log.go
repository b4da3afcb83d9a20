package loop

import (
	"fmt"
	"os"

	"github.com/coreos/go-systemd/v22/journal"

	"holdfast/internal/report"
)

// logger writes findings to the journal, with fields, or else to standard error.
type logger struct {
	version string
	journal bool
}

func newLogger(version string) logger {
	toJournal, _ := journal.StderrIsJournalStream()
	return logger{version, toJournal}
}

func (l logger) infof(code, format string, args ...any) { l.log(report.Infof(code, format, args...)) }

func (l logger) errorf(code, format string, args ...any) { l.log(report.Errorf(code, format, args...)) }

func (l logger) log(f report.Finding) {
	priority, text := journal.PriWarning, f.String()
	switch f.Severity {
	case report.Info:
		priority, text = journal.PriInfo, text[len("info: "):]
	case report.Error:
		priority = journal.PriErr
	}
	text = report.Printable(text)
	fields := map[string]string{"SYSLOG_IDENTIFIER": "holdfast", "HOLDFAST_VERSION": l.version, "HOLDFAST_CODE": f.Code}
	if !l.journal || journal.Send(text, priority, fields) != nil {
		fmt.Fprintln(os.Stderr, "holdfast:", text)
	}
}

// troublePrefix begins the code of each of the troubles.
const troublePrefix = "supervisor-"

// troubles are the supervisor's own errors that do not stop it, by code.
type troubles map[string]report.Finding

// note reports err until it is called again with none.
func (t troubles) note(code, doing string, err error) {
	if delete(t, code); err != nil {
		t[code] = report.FromError(report.Warning, troublePrefix+code, fmt.Errorf("cannot %s: %w", doing, err))
	}
}
