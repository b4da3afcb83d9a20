//go:build linux

package main

import (
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/versions"
)

func init() {
	register(pauseCommand)
	register(resumeCommand)
}

func pauseCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:   "pause DURATION",
		Short: "Stop the supervisor from changing the host for a while",
		Long: `While paused, the supervisor reports but changes nothing and takes no version,
a trial waits, and nothing is rolled back. The pause outlasts a reboot, and ends
by itself. A converge that is already under way is finished.`,
		Example: "  holdfast pause 30m\n  holdfast pause 48h",
		GroupID: groupHost,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			length, err := time.ParseDuration(args[0])
			if err != nil || length < time.Second || length > versions.PauseLimit {
				return usagef("%q is not a duration from 1s to %.0fh, such as 30m or 2h",
					args[0], versions.PauseLimit.Hours())
			}
			// The marker holds whole seconds, and the pause must not come out shorter.
			until := time.Now().Add(length + time.Second).Truncate(time.Second)
			if err := versions.On(a.host).Pause(cmd.Context(), until); err != nil {
				return err
			}
			if a.json {
				return printJSON(pauseReport{true, until})
			}
			say("paused until %s; end it sooner with: holdfast resume", until.Format(time.DateTime+" MST"))
			return nil
		},
	})
}

func resumeCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:     "resume",
		Short:   "End a pause",
		Example: "  holdfast resume",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store := versions.On(a.host)
			paused := store.Read().Paused()
			if err := store.Resume(cmd.Context()); err != nil {
				return err
			}
			switch {
			case a.json:
				return printJSON(pauseReport{})
			case paused:
				say("resumed")
			default:
				say("holdfast was not paused")
			}
			return nil
		},
	})
}

type pauseReport struct {
	Paused bool      `json:"paused"`
	Until  time.Time `json:"paused_until,omitzero"`
}
