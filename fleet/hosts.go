package main

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/fleet/internal/server"
	"holdfast/fleet/internal/store"
)

const eventsShown = 20

func hostsCommand() *cobra.Command {
	var f store.Filter
	cmd := &cobra.Command{
		Use:     "hosts",
		Short:   "List the hosts",
		Args:    cobra.NoArgs,
		Example: "  holdfast-fleet hosts --data ./fleet --attention",
	}
	onFleet(cmd, func(s session, _ []string) error {
		hosts, err := s.hosts(f)
		if err != nil {
			return err
		}
		return s.print(hosts, func() error {
			t := newTable("NAME", "CHANNEL", "VERSION", "STATE", "LAST SEEN", "NOTE")
			for _, h := range hosts {
				t.row(h.Name, h.Channel, cmp.Or(h.Version, "-"), stateOf(h), server.Ago(h.LastSeen), h.Note)
			}
			return t.Flush()
		})
	})
	flags := cmd.Flags()
	flags.StringVar(&f.Search, "search", "", "only hosts with `TEXT` in their name, labels, version, state or note")
	flags.StringVar(&f.State, "state", "", "only hosts in `STATE`, such as good, blocked or silent")
	flags.StringVar(&f.Version, "version", "", "only hosts that run `VERSION`")
	flags.StringVar(&f.Channel, "channel", "", "only hosts of `CHANNEL`")
	flags.StringVar(&f.Label, "label", "", "only hosts with the label `K=V`")
	flags.BoolVar(&f.Attention, "attention", false, "only hosts that need attention")
	return cmd
}

// hosts returns all that pass the filter, which may take several calls.
func (s session) hosts(f store.Filter) ([]store.Host, error) {
	query := url.Values{
		"q":         {f.Search},
		"state":     {f.State},
		"version":   {f.Version},
		"channel":   {f.Channel},
		"label":     {f.Label},
		"attention": {fmt.Sprint(f.Attention)},
	}
	hosts := []store.Host{}
	for {
		var page []store.Host
		if err := s.call(http.MethodGet, []string{"hosts"}, query, nil, &page); err != nil {
			return nil, err
		}
		hosts = append(hosts, page...)
		if len(page) < store.PageLimit {
			return hosts, nil
		}
		query.Set("after", page[len(page)-1].Name)
	}
}

func stateOf(h store.Host) string {
	if h.Cloned {
		return h.State + ", cloned"
	}
	return h.State
}

func hostCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "host NAME",
		Short:   "Show one host's findings and history",
		Args:    cobra.ExactArgs(1),
		Example: "  holdfast-fleet host edge-12 --data ./fleet",
	}
	onFleet(cmd, func(s session, args []string) error {
		var h store.HostDetail
		if err := s.call(http.MethodGet, []string{"hosts", args[0]}, nil, nil, &h); err != nil {
			return err
		}
		return s.print(h, func() error { return printHost(h) })
	})
	return cmd
}

func printHost(h store.HostDetail) error {
	t := newTable()
	facts := [][2]string{
		{"name", h.Name},
		{"state", stateOf(h.Host)},
		{"note", h.Note},
		{"version", h.Version},
		{"channel", h.Channel},
		{"last seen", server.Ago(h.LastSeen)},
		{"labels", labelText(h.Labels)},
		{"program", h.Report.Program},
		{"recipient", h.Report.Recipient},
	}
	for _, fact := range facts {
		if fact[1] != "" {
			t.row(fact[0], fact[1])
		}
	}
	if h.Cloned {
		t.row("warning", "two machines have used this host's credential: enrol each of them again")
	}
	for _, f := range h.Report.Findings {
		t.row(f.Severity, f.Message)
		if f.Next != "" {
			t.row("", f.Next)
		}
	}
	for _, p := range h.Rollouts {
		text := fmt.Sprintf("%s, wave %d, %s: %s", p.Version, p.Wave, p.Stage, p.Reason)
		t.row("rollout", strings.TrimSuffix(text, ": "))
	}
	if len(h.Events) > 0 {
		t.row()
		t.row("TIME", "EVENT", "VERSION", "MESSAGE")
	}
	for _, e := range h.Events[:min(len(h.Events), eventsShown)] {
		t.row(localTime(e.Time), e.Kind, e.Version, e.Message)
	}
	if more := len(h.Events) - eventsShown; more > 0 {
		t.row(fmt.Sprintf("--json has %d earlier events", more))
	}
	return t.Flush()
}

func forgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "forget NAME",
		Short:   "Remove a host and its history, and revoke its credential",
		Args:    cobra.ExactArgs(1),
		Example: "  holdfast-fleet forget edge-12 --data ./fleet",
	}
	onFleet(cmd, func(s session, args []string) error {
		return s.change(http.MethodDelete, []string{"hosts", args[0]}, nil, "forgot "+args[0])
	})
	return cmd
}
