//go:build linux

package main

import (
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/feed"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
)

func init() { register(retryCommand) }

func retryCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:   "retry [VERSION]",
		Short: "Forget a failure and try again",
		Long: `Retry forgets that VERSION failed, or the newest version if none is named, and
treats it as just delivered. It also lets the supervisor repeat a change that it
had to undo, and has it converge now.`,
		Example: "  holdfast retry\n  holdfast retry 1.4",
		GroupID: groupVersion,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var name string
			if len(args) > 0 {
				name = args[0]
				if err := versions.CheckName(name); err != nil {
					return err
				}
			}
			if err := durable.RemoveAll(a.host.State(layout.CommandNotes)); err != nil {
				return err
			}
			var r retryReport
			store := versions.On(a.host)
			revoked := func(v string) bool { return feed.Revoked(a.host, v) }
			if r.Forgot, err = store.Retry(cmd.Context(), name, revoked); err != nil {
				return err
			}
			// An earlier holdfast update does not open the window for a second trial.
			if r.Forgot != "" {
				if err := feed.SetAsked(cmd.Context(), a.host, false); err != nil {
					return err
				}
			}
			// The supervisor's note of a change that it must not repeat.
			_, err = os.Lstat(a.host.State("undone"))
			r.Undone = err == nil
			if err := durable.Delete(a.host.State("undone")); err != nil {
				return err
			}
			// A supervisor that is starting converges anyway, and may not catch the signal yet.
			status, running := live.Read(a.host)
			r.Running = running
			if running && status.State != live.Starting {
				_ = syscall.Kill(status.PID, syscall.SIGHUP) // if it has gone, its successor converges
			}
			st := store.Read()
			selected, _ := st.Select()
			r.Selected = selected.Name
			if a.json {
				return printJSON(r)
			}
			r.print(st, name)
			return nil
		},
	})
}

type retryReport struct {
	Forgot   string `json:"forgot_version"`
	Undone   bool   `json:"forgot_undone_change"`
	Selected string `json:"selected"`
	Running  bool   `json:"supervisor_running"`
}

func (r retryReport) print(st versions.State, asked string) {
	_, here := st.Find(r.Forgot)
	switch {
	case r.Forgot != "" && !here:
		say("forgot that %s failed; it is no longer here, so deliver it again or let the feed bring it", r.Forgot)
	case r.Forgot != "" && r.Forgot != r.Selected:
		say("forgot that %s failed, but the host is held at %s; release it with: holdfast-rollback --unpin",
			r.Forgot, r.Selected)
	case r.Forgot != "":
		say("forgot that %s failed; it is selected again", r.Forgot)
	case asked != "" && asked != r.Selected:
		say("%s has not failed; to run it instead of %s: holdfast-rollback --to %s", asked, r.Selected, asked)
	case !r.Undone:
		say("there was no failure to forget")
	}
	if r.Undone {
		say("the change that was undone may be tried again")
	}
	switch {
	case st.Paused():
		say("holdfast is paused; end that with: holdfast resume")
	case r.Running:
		say("the supervisor tries again now; follow it with: holdfast status")
	default:
		say("no supervisor is running; start the service to try again")
	}
}
