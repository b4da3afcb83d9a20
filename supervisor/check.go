package main

import (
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
			o, findings, err := a.source("")
			var result reconcile.Result
			if err != nil {
				findings = append(findings, report.FromError(report.Error, "converge-blocked", err))
			} else {
				result = reconcile.Check(cmd.Context(), o)
			}
			findings = append(append(append([]report.Finding{}, result.Findings...), findings...), a.hostFindings(cmd.Context(), o, result)...)
			return a.printVerdict(findings, report.Err(findings) == nil, "nothing needs attention")
		},
	})
}
