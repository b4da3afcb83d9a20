//go:build linux

package main

import "github.com/spf13/cobra"

func init() { register(rollbackCommand) }

// rollbackCommand only names the script, because a rollback must not depend on a holdfast program.
func rollbackCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:                "rollback",
		Short:              "See holdfast-rollback",
		Hidden:             true,
		Args:               cobra.ArbitraryArgs,
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return usagef("rolling back is a separate command, " +
				"so that it works even when this program does not: holdfast-rollback")
		},
	}
}
