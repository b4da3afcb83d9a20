package main

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/internal/release/lint"
)

func init() { register(lintCommand) }

func lintCommand(a *app) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "lint DIR",
		Short: "Report every fault of a release source",
		Long: `Lint checks a release source's manifest, templates and checksums, and reports
every fault with its file and line. It reads nothing of the host, runs no
command, and exits 1 if it finds an error.`,
		Example: "  holdfast lint ./my-release\n  holdfast lint . --strict   # in CI",
		GroupID: groupRelease,
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			check := lint.Release
			if sealed := os.Getenv(lint.JustSealedVar); sealed != "" && sealed == args[0] {
				check = lint.JustSealed
			}
			findings := append([]report.Finding{}, check(args[0])...)
			ok := !slices.ContainsFunc(findings, func(f report.Finding) bool {
				return f.Severity == report.Error || (strict && f.Severity == report.Warning)
			})
			return a.printVerdict(verdict{ok, findings}, args[0]+": no faults")
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on a warning too")
	return a.reports(cmd)
}
