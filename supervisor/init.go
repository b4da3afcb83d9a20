//go:build linux

package main

import (
	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/supervisor/internal/adopt"
)

func init() { register(initCommand) }

func initCommand(a *app) *cobra.Command {
	var paths []string
	cmd := &cobra.Command{
		Use:   "init DIR [--adopt PATH...]",
		Short: "Start a release source, empty or from this host's files",
		Long: `Init writes a manifest in DIR. With --adopt it also copies this host's files at and
below each PATH, and declares them with their modes and owners, so that the first
plan shows no change. It reports, and leaves out, a file that not everyone may read
or that holds a private key. It changes nothing outside DIR.`,
		Example: "  holdfast init ./my-release\n  holdfast init ./web --adopt /etc/nginx /var/www/html/index.html",
		GroupID: groupRelease,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 && len(paths) > 0 {
				return nil
			}
			return cobra.ExactArgs(1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := adopt.Init(cmd.Context(), a.host, args[0], append(paths, args[1:]...))
			if a.json && err == nil {
				return printJSON(result)
			}
			if !a.json {
				printFindings(result.Findings)
			}
			if err != nil {
				return err
			}
			dir := report.Quote(args[0])
			say("wrote %s/manifest.yaml; files adopted: %d", args[0], len(result.Adopted))
			say("  see what it would change: holdfast plan --from %s", dir)
			say("  put it in charge:         holdfast deliver %s --version 1 --wait", dir)
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&paths, "adopt", nil, "manage the file or directory at `PATH`; more may follow it")
	return a.reports(cmd)
}
