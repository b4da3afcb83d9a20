package main

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

func releaseHistoryCommand(a *app) *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "history [DIR]",
		Short: "Keep a release source's history.json current from git",
		Long: `Add to DIR/history.json the hash of every version of its files that git or the
working tree has. Hosts that come from a checkout use it to tell their own edits
from older versions. DIR is the current directory by default.`,
		Example: "  holdfast release history ./site\n  holdfast release history ./site --check",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			dir := "."
			if len(args) > 0 {
				dir = args[0]
			}
			added := []string{}
			file := filepath.Join(dir, release.HistoryName)
			if check {
				err = checkHistory(cmd.Context(), dir)
			} else {
				added, err = release.UpdateHistory(cmd.Context(), dir)
			}
			switch {
			case errors.Is(err, release.ErrNoGit):
				return report.Hint(err, "run this in the git checkout that the release is made from")
			case err != nil:
				return err
			case a.json:
				return printJSON(struct {
					File  string   `json:"file"`
					Added []string `json:"added"`
				}{file, added})
			case len(added) == 0:
				say("%s is up to date", file)
			default:
				say("%s now has the new versions of %s\n  commit it with them", file, release.List(added))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "change nothing, and fail if the file is missing or out of date")
	return a.reports(cmd)
}

// checkHistory fails if the history is out of date or, unlike a build, if there is none.
func checkHistory(ctx context.Context, dir string) error {
	if _, err := release.ReadHistory(dir); errors.Is(err, fs.ErrNotExist) {
		return report.Hint(err, "write it with: holdfast release history %s", report.Quote(dir))
	}
	return release.CheckHistory(ctx, dir)
}
