package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"holdfast/internal/report"
	"holdfast/reconcile"
)

func init() { register(checkCommand) }

func checkCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:   "check",
		Short: "List what needs attention",
		Long: `Check lists drift, overrides, failed versions and whatever else needs attention,
each with a next step. It changes nothing, and exits 1 if a finding is an error.`,
		Example: "  holdfast check",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := a.handOff(); err != nil {
				return err
			}
			return a.printVerdict(a.check(cmd.Context()), "nothing needs attention")
		},
	})
}

// check is also the control socket's answer.
func (a *app) check(ctx context.Context) verdict {
	o, findings, err := a.options(a.selectedVersion())
	var result reconcile.Result
	if err != nil {
		findings = append(findings, report.FromError(report.Error, "converge-blocked", err))
	} else {
		result = reconcile.Check(ctx, o)
	}
	findings = append([]report.Finding{}, slices.Concat(result.Findings, findings, a.hostFindings(ctx, o, result))...)
	return verdict{report.Err(findings) == nil, findings}
}
