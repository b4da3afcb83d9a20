//go:build linux

package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop"
	"holdfast/supervisor/internal/uplink"
)

func init() { register(enrolCommand) }

type enrolResult struct {
	Name    string `json:"name"`
	Server  string `json:"server"`
	Channel string `json:"channel"`
	// KeptValues are the keys for which the host has kept its own value, and not taken the invitation's.
	KeptValues []string `json:"kept_values,omitempty"`
}

func enrolCommand(a *app) *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:     "enrol FILE",
		Aliases: []string{"enroll"},
		Short:   "Join a fleet server, and follow its feed",
		Long: `Enrol reads an invitation from FILE, or from standard input if FILE is -. The host
then trusts the invitation's release key, follows its feed, and reports to its server.
No rollback undoes this.

The supervisor does the same by itself with /etc/holdfast/invitation.`,
		Example: "  holdfast enrol invitation.txt",
		GroupID: groupHost,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			invitation, err := readInvitation(args[0])
			if err != nil {
				return err
			}
			if len(name) > fleet.NameLimit {
				return usagef("--name may be at most %d bytes", fleet.NameLimit)
			}
			name = strings.TrimSpace(name)
			if cmd.Flags().Changed("name") && strings.Trim(name, "./") == "" {
				return usagef("--name needs a name")
			}
			copied := uplink.Copied(a.host)
			e, err := uplink.Enrol(cmd.Context(), a.host, invitation, name)
			if err != nil {
				return err
			}
			if name != "" && !fleet.NamedAfter(e.Name, name) {
				err := fmt.Errorf("the host is enrolled, but the server has kept its name %s", report.OneLine(e.Name))
				return report.Hint(err, "upgrade holdfast-fleet, and enrol the host again")
			}
			kept := uplink.KeptValues(a.host, invitation.Values)
			if a.json {
				return printJSON(enrolResult{e.Name, e.Server, e.Channel, kept})
			}
			say("enrolled as %s with %s, following the channel %s", report.OneLine(e.Name), e.Server, e.Channel)
			if copied {
				say("this disk was enrolled as another machine, so the host has a new identity: see holdfast identity")
				say("once its secrets are encrypted to that, delete %s", a.host.Etc("identities", "copied-*.key"))
			}
			for _, key := range kept {
				say("the host keeps its own value of %s; change that with: holdfast set", key)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&name, "name", "",
		"enrol under `NAME`, and not the host's own; a host that is enrolled is renamed")
	return a.reports(cmd)
}

// reporter returns one that speaks for the host as it stands now, for a command that asks for a place in a wave.
func (a *app) reporter(cfg *config.Feed) *uplink.Reporter {
	status, running := live.Read(a.host)
	markers := versions.On(a.host).Read()
	r := uplink.New(a.host, programVersion, nil)
	findings := append(status.Findings, loop.Findings(a.host, markers, status, running)...)
	r.Tell(uplink.View{Status: status, Markers: markers, Findings: findings}, cfg)
	return r
}

func readInvitation(path string) (i fleet.Invitation, err error) {
	if _, err := fleet.ParseInvitation(path); err == nil {
		return i, usagef("put the invitation in a file, or on standard input: other users can see a command line")
	}
	in := os.Stdin
	if path != "-" {
		if in, err = os.Open(path); err != nil {
			return i, err
		}
		defer in.Close()
	}
	text, err := io.ReadAll(durable.Limit(in, "the invitation", fleet.InvitationLimit))
	if err != nil {
		return i, err
	}
	if i, err = fleet.ParseInvitation(string(text)); err != nil {
		return i, fmt.Errorf("%s: %w", in.Name(), err)
	}
	return i, nil
}
