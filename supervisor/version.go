package main

import (
	"runtime"

	"github.com/spf13/cobra"
)

// programVersion is set by the build.
var programVersion = "dev"

func init() { register(versionCommand) }

func versionCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  holdfast version",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if a.json {
				return printJSON(struct {
					Version string `json:"version"`
					Arch    string `json:"arch"`
				}{programVersion, runtime.GOARCH})
			}
			say("holdfast %s", programVersion)
			return nil
		},
	})
}
