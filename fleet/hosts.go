package main

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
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
		if cmd.Flags().Changed("package") && f.Package == "" {
			return usagef("--package needs a package's name")
		}
		hosts, err := s.hosts(f)
		if err != nil {
			return err
		}
		if f.Package != "" {
			others := f
			others.Package = ""
			others.PackagesUnknown = true
			unknown, err := s.hosts(others)
			if err != nil {
				return err
			}
			warnOfUnknownPackages(len(unknown))
		}
		return s.print(hosts, func() error { return printHosts(hosts, f.Package != "") })
	})
	flags := cmd.Flags()
	flags.StringVar(&f.Search, "search", "",
		"only hosts with `TEXT` in their name, labels, version, state, note or serial number, "+
			"or with it as an address or another fact")
	flags.StringVar(&f.State, "state", "", "only hosts in `STATE`, such as good, blocked or silent")
	flags.StringVar(&f.Version, "version", "", "only hosts that run `VERSION`")
	flags.StringVar(&f.Channel, "channel", "", "only hosts of `CHANNEL`")
	selectorFlag(cmd, &f.Label)
	flags.StringVar(&f.Package, "package", "",
		"only hosts that have a `PACKAGE`, or such a version of it as in 'openssl<3.0.17-1~deb12u3'")
	flags.BoolVar(&f.PackagesUnknown, "packages-unknown", false, "only hosts whose packages are not known")
	cmd.MarkFlagsMutuallyExclusive("package", "packages-unknown")
	flags.BoolVar(&f.Attention, "attention", false, "only hosts that need attention")
	flags.BoolVar(&f.RebootDue, "reboot-due", false, "only hosts on which a reboot is due")
	return cmd
}

// printHosts has a column for the serial number if some host has one, and for the versions that a search has found.
func printHosts(hosts []store.Host, withPackage bool) error {
	withSerial := slices.ContainsFunc(hosts, func(h store.Host) bool { return h.SerialNumber != "" })
	t := newTable()
	row := func(first []any, serial, versions, note string) {
		if withSerial {
			first = append(first, cmp.Or(serial, "-"))
		}
		if withPackage {
			first = append(first, versions)
		}
		t.row(append(first, note)...)
	}
	row([]any{"NAME", "CHANNEL", "VERSION", "STATE", "LAST SEEN"}, "SERIAL NUMBER", "PACKAGE", "NOTE")
	for _, h := range hosts {
		first := []any{h.Name, h.Channel, cmp.Or(h.Version, "-"), stateOf(h), server.Ago(h.LastSeen)}
		row(first, h.SerialNumber, strings.Join(h.PackageVersions, ","), noteOf(h))
	}
	return t.Flush()
}

// hosts returns all that pass the filter, which may take several calls.
func (s session) hosts(f store.Filter) ([]store.Host, error) {
	query := url.Values{
		"q":                {f.Search},
		"state":            {f.State},
		"version":          {f.Version},
		"channel":          {f.Channel},
		"label":            {f.Label},
		"package":          {f.Package},
		"packages_unknown": {fmt.Sprint(f.PackagesUnknown)},
		"attention":        {fmt.Sprint(f.Attention)},
		"reboot_due":       {fmt.Sprint(f.RebootDue)},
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

func noteOf(h store.Host) string {
	if h.RebootDue {
		return strings.TrimSuffix("a reboot is due; "+h.Note, "; ")
	}
	return h.Note
}

func hostCommand() *cobra.Command {
	var sbom bool
	cmd := &cobra.Command{
		Use:     "host NAME",
		Short:   "Show which machine a host is, with its findings, history, orders and evidence",
		Args:    cobra.ExactArgs(1),
		Example: "  holdfast-fleet host edge-12 --data ./fleet",
	}
	onFleet(cmd, func(s session, args []string) error {
		if sbom {
			return s.printSBOM(args[0])
		}
		var h store.HostDetail
		if err := s.call(http.MethodGet, []string{"hosts", args[0]}, nil, nil, &h); err != nil {
			return err
		}
		return s.print(h, func() error { return printHost(h) })
	})
	cmd.Flags().BoolVar(&sbom, "sbom", false, "print its packages as CycloneDX")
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
	for _, fact := range append(facts, machineFacts(h)...) {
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
	for _, step := range stepsForHost(h) {
		t.row("from here", step)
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
	if err := t.Flush(); err != nil {
		return err
	}
	return printOrdersAndEvidence(h)
}

func forgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "forget NAME",
		Short:   "Remove a host, revoke its credential, and say which secrets it could read",
		Args:    cobra.ExactArgs(1),
		Example: "  holdfast-fleet forget edge-12 --data ./fleet",
	}
	onFleet(cmd, func(s session, args []string) error {
		answer := struct {
			OK bool `json:"ok"`
			store.Exposure
		}{OK: true}
		if err := s.call(http.MethodDelete, []string{"hosts", args[0]}, nil, nil, &answer.Exposure); err != nil {
			return err
		}
		return s.print(answer, func() error {
			printForgotten(args[0], answer.Exposure)
			return nil
		})
	})
	return cmd
}
