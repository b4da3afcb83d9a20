package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/fleet/internal/server"
	"holdfast/fleet/internal/store"
	"holdfast/fleet/internal/waves"
)

func packagesCommand() *cobra.Command {
	var label string
	cmd := &cobra.Command{
		Use:     "packages",
		Short:   "Print the names of all packages that the hosts have, one on a line",
		Args:    cobra.NoArgs,
		Example: "  holdfast-fleet packages --data ./fleet --label model=mk2 >installed.txt",
	}
	onFleet(cmd, func(s session, _ []string) error {
		var found store.PackageNames
		if err := s.call(http.MethodGet, []string{"packages"}, url.Values{"label": {label}}, nil, &found); err != nil {
			return err
		}
		warnOfUnknownPackages(found.Unknown)
		return s.print(found, func() error {
			for _, name := range found.Names {
				say("%s", name)
			}
			return nil
		})
	})
	selectorFlag(cmd, &label)
	return cmd
}

// selectorText is the value of a flag that picks hosts by their labels. If it is repeated, all must hold.
type selectorText string

func (t *selectorText) String() string { return string(*t) }
func (t *selectorText) Type() string   { return "string" }

// Set refuses an empty text, since a shell's unset variable must not pick more hosts than were meant.
func (t *selectorText) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("it needs a selector, such as site=cork")
	}
	if *t != "" {
		text = string(*t) + "," + text
	}
	*t = selectorText(text)
	return nil
}

func selectorFlag(cmd *cobra.Command, text *string) {
	cmd.Flags().Var((*selectorText)(text), "label",
		"only hosts whose labels match a `SELECTOR`, such as site=cork or customer=acme,model!=v1")
}

// warnOfUnknownPackages keeps an answer about packages from passing for the whole truth.
func warnOfUnknownPackages(hosts int) {
	if hosts > 0 {
		const message = "warning: this leaves out %s whose packages are not known\n" +
			"  see: holdfast-fleet hosts --packages-unknown\n"
		fmt.Fprintf(os.Stderr, message, waves.Hosts(hosts))
	}
}

func (s session) printSBOM(name string) error {
	var bom json.RawMessage
	if err := s.call(http.MethodGet, []string{"hosts", name, "sbom"}, nil, nil, &bom); err != nil {
		return err
	}
	return printJSON(bom)
}

// machineFacts returns the rows that say which machine a host is.
func machineFacts(h store.HostDetail) [][2]string {
	f := h.Report.Facts
	packages := fmt.Sprint(h.Packages, " installed")
	if h.Packages == 0 {
		packages = "not known: " + h.NoPackages
	}
	return [][2]string{
		{"serial number", f.SerialNumber},
		{"model", f.Model},
		{"machine id", f.MachineID},
		{"addresses", strings.Join(f.Addresses, " ")},
		{"system", f.OS},
		{"kernel", f.Kernel},
		{"packages", packages},
	}
}

func labelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "label HOST K=V|K-...",
		Short:   "Set a host's labels with K=V, and remove them with K-",
		Args:    cobra.MinimumNArgs(2),
		Example: "  holdfast-fleet label edge-12 site=cork canary- --data ./fleet",
	}
	onFleet(cmd, func(s session, args []string) error {
		change, err := store.ParseRelabelling(args[1:])
		if err != nil {
			return usageError{err}
		}
		var labels map[string]string
		if err := s.call(http.MethodPost, []string{"hosts", args[0], "labels"}, nil, change, &labels); err != nil {
			return err
		}
		if len(labels) == 0 {
			return s.printLine(labels, args[0]+" has no labels")
		}
		return s.printLine(labels, args[0]+" has the labels "+labelText(labels))
	})
	return cmd
}

func renameCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rename HOST NAME",
		Short:   "Give a host another name on the server",
		Args:    cobra.ExactArgs(2),
		Example: "  holdfast-fleet rename debian-3f9a1c till-cork-1 --data ./fleet",
	}
	onFleet(cmd, func(s session, args []string) error {
		to := server.Renaming{Name: args[1]}
		if err := s.call(http.MethodPost, []string{"hosts", args[0], "rename"}, nil, to, nil); err != nil {
			return err
		}
		return s.printDone("renamed " + args[0] + " to " + args[1])
	})
	return cmd
}
