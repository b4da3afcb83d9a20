//go:build linux

package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/base/evidence"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
)

func init() { register(whyCommand) }

func whyCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:   "why [VERSION]",
		Short: "Show what commands and services printed when a version failed",
		Long: `Why shows the evidence of the last trial or converge that failed, or of the last
failure of VERSION: the output of the failing command or check, dpkg's, and what
the watched units and containers logged since the change. Secrets are hidden.

It only reads files. It exits 1 if the host has no such evidence.`,
		Example: "  holdfast why\n  holdfast why 1.5 --json",
		GroupID: groupHost,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			var version string
			if len(args) > 0 {
				version = args[0]
				if err := versions.CheckName(version); err != nil {
					return usageError{err}
				}
			}
			found, err := evidence.Read(a.host, version)
			if errors.Is(err, evidence.ErrNone) {
				return a.noEvidence(version)
			}
			if err != nil {
				return err
			}
			if a.json {
				return printJSON(found)
			}
			printEvidence(found)
			return nil
		},
	})
}

func printEvidence(e evidence.Evidence) {
	subject := "a converge"
	if e.Version != "" {
		subject = "version " + e.Version
	}
	fmt.Println(paint(bold, subject+" failed at "+when(e.Time)))
	say("%s", indent(e.Reason))
	for _, l := range e.Logs {
		fmt.Print("\n", evidence.Evidence{Logs: []evidence.Log{l}}.Text())
	}
}

func indent(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") }

// noEvidence says what the host knows instead.
func (a *app) noEvidence(version string) error {
	if version == "" {
		err := errors.New("this host has no evidence of a failure")
		return report.Hint(err, "see its events with: holdfast history")
	}
	err := fmt.Errorf("this host has no evidence of a failure of version %s", version)
	if reason, failed := versions.On(a.host).Read().Failed[version]; failed {
		return fmt.Errorf("%w, only its reason: %s", err, reason)
	}
	all, _ := evidence.List(a.host) // it has just been read
	var names []string
	for _, e := range all {
		if e.Version != "" {
			names = append(names, e.Version)
		}
	}
	if len(names) == 0 {
		return err
	}
	return report.Hint(err, "it has that of: %s", strings.Join(names, ", "))
}

// withEvidence adds the telling lines to the error of a trial or a converge, if the host has its evidence.
func (a *app) withEvidence(version string, failure error) (*evidence.Evidence, error) {
	found, err := evidence.Read(a.host, version)
	if err != nil || !found.Explains(failure.Error()) {
		return nil, failure
	}
	if len(found.Logs) == 0 {
		return &found, failure
	}
	lines := found.Telling() + strings.TrimSpace("see all of the evidence with: holdfast why "+version)
	if closed, ok := errors.AsType[closing](failure); ok {
		lines += "\n" + closed.lastLine
	}
	return &found, closing{failure, lines}
}
