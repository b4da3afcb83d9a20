package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/fleet/internal/store"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/release/secret"
)

const (
	// hostComment begins the line that says whose recipient is on the next.
	hostComment     = "# host: "
	recipientsLimit = 64 << 20
)

func recipientsCommand() *cobra.Command {
	var label string
	cmd := &cobra.Command{
		Use:   "recipients",
		Short: "Print the hosts' recipients, as an .age-recipients file",
		Long: `Recipients prints what each host has reported as its recipient, under a comment with its
name. Keep the file in version control, and read each change before you rekey: a server that
has been broken into could list a recipient of its own.`,
		Args:    cobra.NoArgs,
		Example: "  holdfast-fleet recipients --label site=lisbon --data ./fleet >site/secrets/lisbon/.age-recipients",
	}
	onFleet(cmd, func(s session, _ []string) error {
		hosts, err := s.recipients("", label)
		if err != nil {
			return err
		}
		return s.print(hosts, func() error { return printRecipients(hosts) })
	})
	selectorFlag(cmd, &label)
	return cmd
}

// recipients returns the hosts with a name and a selector, each of which may be "". That may take several calls.
func (s session) recipients(name, label string) ([]store.Recipient, error) {
	hosts := []store.Recipient{}
	query := url.Values{"host": {name}, "label": {label}}
	for {
		var page []store.Recipient
		if err := s.call(http.MethodGet, []string{"recipients"}, query, nil, &page); err != nil {
			return nil, err
		}
		hosts = append(hosts, page...)
		if len(page) < store.PageLimit || name != "" {
			return hosts, nil
		}
		query.Set("after", page[len(page)-1].Host)
	}
}

func printRecipients(hosts []store.Recipient) error {
	warn := func(host store.Recipient, what string) {
		fmt.Fprintln(os.Stderr, "warning:", report.OneLine(host.Host), what)
	}
	listed := 0
	for _, host := range hosts {
		// What a host reports must add no line of its own to the file.
		if _, err := secret.OneRecipient(host.Recipient); err != nil {
			warn(host, "is left out, since it has reported no recipient")
			continue
		}
		if host.Cloned {
			warn(host, "is cloned, so its recipient may be that of either machine")
		}
		say("%s%s", hostComment, host.Host)
		say("%s", host.Recipient)
		listed++
	}
	if listed == 0 {
		return errors.New("no host has reported a recipient")
	}
	return nil
}

// knownRecipients is the operator's own copy of the hosts' recipients. The zero value accepts any.
type knownRecipients struct {
	path string
	// hosts has the name of each recipient's host, or "" if the file gives none.
	hosts map[string]string
}

func readKnownRecipients(path string) (knownRecipients, error) {
	data, err := durable.ReadFile(path, recipientsLimit)
	known := knownRecipients{path: path, hosts: map[string]string{}}
	name := ""
	for line := range strings.Lines(textfile.TrimBOM(string(data))) {
		line = strings.TrimSpace(line)
		if host, found := strings.CutPrefix(line, hostComment); found {
			name = report.OneLine(host)
		}
		recipient, _, _ := strings.Cut(line, "#")
		recipient = strings.TrimSpace(recipient)
		if recipient != "" {
			known.hosts[strings.ToLower(recipient)] = name
			name = ""
		}
	}
	return known, err
}

// check refuses a recipient that the server may have made up, or taken from another host.
func (k knownRecipients) check(host store.Recipient) error {
	if k.path == "" {
		return nil
	}
	name, listed := k.hosts[strings.ToLower(host.Recipient)]
	shown := report.OneLine(host.Recipient)
	switch {
	case !listed:
		return fmt.Errorf("the server gives the recipient %s, which is not in %s", shown, k.path)
	case name != "" && name != report.OneLine(host.Host):
		return fmt.Errorf("the server gives the recipient %s, which %s has for %s", shown, k.path, name)
	}
	return nil
}

// printForgotten says which secrets are to be changed if the host was stolen.
func printForgotten(name string, f store.Exposure) {
	say("forgot %s", name)
	if f.Secrets == nil && f.Recipient == "" {
		return
	}
	say("if it is lost or stolen, change the secrets that it could read:")
	item := func(format string, args ...any) { printIndented(report.OneLine(fmt.Sprintf(format, args...))) }
	if s := f.Secrets; s != nil {
		for _, file := range s.Files {
			item("%s, in the release", file)
		}
		for _, key := range s.Keys {
			item("%s, in a file of the host's own", key)
		}
		for _, recipient := range s.Identities {
			item("every file that is encrypted to %s, an identity that other hosts may share", recipient)
		}
		if s.More {
			item("more, for whose names there was no room")
		}
	} else {
		item("whatever is in its /etc/holdfast/secrets, since it has not named its secrets")
	}
	if f.Recipient != "" {
		item("every file that is encrypted to its own recipient, %s", f.Recipient)
	}
	say("take those recipients out of .age-recipients first, and run: holdfast secret rekey")
}
