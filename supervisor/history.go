//go:build linux

package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/loop"
)

func init() { register(historyCommand) }

func historyCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:   "history",
		Short: "List upgrades, rollbacks, failures and changes, oldest first",
		Long: `History lists the last 200 events. A converge that changed nothing is not one.
A rollback appears once the version that follows it has started.`,
		Example: "  holdfast history | tail\n  holdfast history --json",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			history, err := events.List(a.host)
			if err != nil {
				return err
			}
			if a.json {
				return printJSON(struct {
					Events []events.Event `json:"events"`
				}{history})
			}
			if len(history) == 0 {
				say("nothing has happened yet")
			}
			colours := map[events.Kind]string{
				events.Upgrade:   green,
				events.Rollback:  red,
				events.Failure:   yellow,
				events.Unproven:  yellow,
				events.Unhealthy: red,
				events.Recovered: green,
			}
			for _, e := range history {
				subject := cmp.Or(e.Version, "-")
				if e.From != "" {
					subject = e.From + " -> " + subject
				} else if e.To != "" {
					subject += " -> " + e.To
				}
				kind := paint(colours[e.Kind], fmt.Sprintf("%-9s", e.Kind))
				fmt.Printf("%s  %s  %s\n", loop.Clock(e.Time), kind, report.OneLine(subject+": "+e.Message))
			}
			return nil
		},
	})
}
