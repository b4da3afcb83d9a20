package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"holdfast/internal/base/report"
)

// Colours, as a terminal numbers them.
const (
	bold   = "1"
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

// inColour is asked once, since a converge may print thousands of lines.
var inColour = sync.OnceValue(func() bool { return os.Getenv("NO_COLOR") == "" && isTerminal(os.Stdout) })

// paint makes text printable and, if standard output is a terminal, colours it.
func paint(colour, text string) string {
	text = report.Printable(text)
	if colour == "" || !inColour() {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

// say prints one line of a command's result.
func say(format string, args ...any) { fmt.Println(report.Printable(fmt.Sprintf(format, args...))) }

// progress rewrites one line on a terminal, and prints nothing in a pipe. Empty text clears it.
func progress(text string) {
	if isTerminal(os.Stderr) {
		fmt.Fprint(os.Stderr, "\r\x1b[K", report.OneLine(text))
	}
}

func printFindings(findings []report.Finding) {
	colours := map[report.Severity]string{report.Warning: yellow, report.Error: red}
	for _, f := range findings {
		severity, rest, _ := strings.Cut(f.String(), ":")
		fmt.Println(paint(colours[f.Severity], severity+":") + report.Printable(rest))
	}
}

// verdict is the result of a command that lists findings.
type verdict struct {
	OK       bool             `json:"ok"`
	Findings []report.Finding `json:"findings"`
}

// printVerdict fails the command unless the verdict is OK.
func (a *app) printVerdict(v verdict, ifNone string) (err error) {
	if a.json {
		err = printJSON(v)
	} else if len(v.Findings) == 0 {
		say("%s", ifNone)
	} else {
		printFindings(v.Findings)
	}
	if err == nil && !v.OK {
		return exitStatus(exitFailed)
	}
	return err
}

func printDiff(diff string) {
	colours := map[byte]string{'+': green, '-': red, '@': cyan}
	for line := range strings.Lines(diff) {
		fmt.Println(paint(colours[line[0]], strings.TrimSuffix(line, "\n")))
	}
}

// reports gives cmd the --json flag.
func (a *app) reports(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON, whose fields are only ever added to")
	return cmd
}

// printedJSON is set once a command has given its one document.
var printedJSON bool

func printJSON(v any) error {
	printedJSON = true
	enc := json.NewEncoder(os.Stdout)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}
