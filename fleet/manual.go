//go:build manual

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// Only the build has this command, so the program ships without a Markdown converter.
func init() {
	commands = append(commands, func() *cobra.Command {
		return &cobra.Command{
			Use:    "manual DIR",
			Short:  "Write the man pages",
			Hidden: true,
			Args:   cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				cmd.Root().DisableAutoGenTag = true
				header := &doc.GenManHeader{Section: "1", Source: "holdfast", Manual: "holdfast manual"}
				return doc.GenManTree(cmd.Root(), header, args[0])
			},
		}
	})
}
