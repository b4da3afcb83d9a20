//go:build linux

package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"holdfast/supervisor/internal/loop"
)

func init() { register(runCommand) }

func runCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Run the supervisor; the launcher starts this command",
		Long: `Run keeps the host equal to this version's release, puts the version on trial, and
follows the feed. SIGHUP asks for a converge.

It exits 0 when it is stopped or another version is selected, and 1 when this
version has failed its trial. Either way the init system starts the launcher again.`,
		Example: "  # Each starts the launcher, which becomes holdfast run:\n  systemctl start holdfast\n" +
			"  HOLDFAST_ROOT=./host holdfast-launcher",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := loop.Run(cmd.Context(), loop.Options{
				Host:     a.host,
				Program:  programVersion,
				Status:   func() any { return a.status() },
				Check:    func(ctx context.Context) any { return a.check(ctx) },
				FindData: a.oneData,
			})
			if errors.Is(err, loop.ErrFailed) {
				return exitStatus(exitFailed)
			}
			return err
		},
	}
}
