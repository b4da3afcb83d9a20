package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"holdfast/internal/base/report"
)

// localTime names its zone, since a host's words beside it may give the same time in another.
func localTime(t time.Time) string { return t.Local().Format(time.DateTime + " MST") }

// say prints one line, which may hold a host's words.
func say(format string, args ...any) { fmt.Println(report.OneLine(fmt.Sprintf(format, args...))) }

func printJSON(v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	// JSON may hold DEL and the C1 controls as they are, and a terminal would obey them.
	var out strings.Builder
	for _, r := range string(data) {
		if r >= 0x7f && r <= 0x9f {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	_, err = fmt.Println(out.String())
	return err
}

// table prints rows in columns. Each cell stays on its line, and cannot drive the terminal.
type table struct{ *tabwriter.Writer }

func newTable(headings ...any) table {
	t := table{tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	if len(headings) > 0 {
		t.row(headings...)
	}
	return t
}

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = report.OneLine(fmt.Sprint(cell))
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}
