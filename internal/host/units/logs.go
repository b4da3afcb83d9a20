package units

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/base/proc"
)

// Entry is one message in a unit's journal.
type Entry struct {
	Text string
	// BySystemd is set if it is about the unit, and not from it.
	BySystemd bool
}

// field is a value as journalctl writes it: a string or, if it is not printable, a list of bytes.
type field string

func (f *field) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) {
		return json.Unmarshal(data, (*string)(f))
	}
	var raw []byte
	err := json.Unmarshal(data, &raw)
	*f = field(raw)
	return err
}

// FlushJournal waits until the journal has all that has been sent to it.
func FlushJournal(ctx context.Context) error {
	return proc.Command{Args: []string{"journalctl", "--sync"}}.Run(ctx)
}

// Logged returns the last entries of a unit since a moment, oldest first, and at most limit of them.
func Logged(ctx context.Context, unit string, since time.Time, limit int) (entries []Entry, err error) {
	from := fmt.Sprintf("--since=@%d.%06d", since.Unix(), since.Nanosecond()/1000)
	if since.After(time.Now()) { // the clock has been set back
		from = "--boot"
	}
	// Without --reverse, some versions give the first entries after --since, and not the last.
	out, err := proc.Command{Args: []string{
		"journalctl", "--unit=" + unit, from, "--reverse", fmt.Sprint("--lines=", limit),
		"--all", "--output=json", "--output-fields=MESSAGE,_PID",
	}}.Output(ctx)
	for line := range bytes.Lines(out) {
		var e struct {
			Message field `json:"MESSAGE"`
			PID     field `json:"_PID"`
		}
		if json.Unmarshal(line, &e) == nil {
			entries = append(entries, Entry{Text: string(e.Message), BySystemd: e.PID == "1"})
		}
	}
	slices.Reverse(entries)
	if len(entries) > 0 { // the newest have come, though there may have been more than Output takes
		return entries, nil
	}
	return nil, err
}
