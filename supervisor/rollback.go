//go:build linux

package main

import "github.com/spf13/cobra"

func init() { register(rollbackCommand) }

// rollbackCommand only points the way: going back must not depend on a holdfast program.
func rollbackCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:                "rollback",
		Short:              "See holdfast-rollback",
		Hidden:             true,
		Args:               cobra.ArbitraryArgs,
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return usagef("going back is a command of its own, so that it works when this one does not: holdfast-rollback")
		},
	}
}
