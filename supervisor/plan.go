//go:build linux

package main

import (
	"github.com/spf13/cobra"

	"holdfast/reconcile"
)

func init() { register(planCommand) }

func planCommand(a *app) *cobra.Command {
	var from string
	var exitCode bool
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what a converge would change",
		Long: `Plan shows each change with its diff, and the actions that would run. It changes
nothing. A secret or overridden file is named, and not shown.

With --from, it shows what the release source in DIR would change.`,
		Example: "  holdfast plan\n  holdfast plan --from ./my-release --exit-code",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o, findings, err := a.preview(from)
			if err != nil {
				return err
			}
			result, err := reconcile.Plan(cmd.Context(), o)
			result.Findings = append(result.Findings, findings...)
			if a.json {
				err = printOutcome(result, err)
			} else if err != nil {
				printFindings(result.Findings)
			} else {
				printChanges(result, nil, "would run")
				printFindings(result.Findings)
				say("%s", summary(result, "pending: %s"))
			}
			if err == nil && exitCode && len(result.Changes) > 0 {
				return exitStatus(exitPending)
			}
			return err
		},
	}
	fromFlag(cmd, &from)
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit 3 if there are changes")
	return a.reports(cmd)
}
