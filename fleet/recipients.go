package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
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
	hostKeyFile     = secret.IdentitiesDir + "/host.key"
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
		warnOfSharedRecipients(hosts)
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

// warnOfSharedRecipients tells of each recipient that is not one host's alone.
func warnOfSharedRecipients(hosts []store.Recipient) {
	told := map[string]bool{}
	for _, host := range hosts {
		if len(host.SharedWith) == 0 || told[host.Recipient] {
			continue
		}
		told[host.Recipient] = true
		const warning = "warning: %s shares its recipient with %s, so each can read what is encrypted to the other"
		line := fmt.Sprintf(warning, host.Host, strings.Join(host.SharedWith, ", "))
		fmt.Fprintln(os.Stderr, report.OneLine(line))
	}
	if len(told) > 0 {
		fmt.Fprintln(os.Stderr, "  a host makes a key of its own once you rename its", hostKeyFile, "to old.key")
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
	// hosts has the names that the file gives for each recipient, which may be none.
	hosts map[string][]string
}

func readKnownRecipients(path string) (knownRecipients, error) {
	data, err := durable.ReadFile(path, recipientsLimit)
	known := knownRecipients{path: path, hosts: map[string][]string{}}
	var names []string
	for line := range strings.Lines(textfile.TrimBOM(string(data))) {
		line = strings.TrimSpace(line)
		if host, found := strings.CutPrefix(line, hostComment); found {
			names = []string{report.OneLine(host)}
		}
		recipient, _, _ := strings.Cut(line, "#")
		recipient = strings.ToLower(strings.TrimSpace(recipient))
		if recipient != "" {
			known.hosts[recipient] = append(known.hosts[recipient], names...)
			names = nil
		}
	}
	return known, err
}

// check refuses a recipient that the server may have made up, or taken from another host.
func (k knownRecipients) check(host store.Recipient) error {
	if k.path == "" {
		return nil
	}
	names, listed := k.hosts[strings.ToLower(host.Recipient)]
	shown := report.OneLine(host.Recipient)
	switch {
	case !listed:
		return fmt.Errorf("the server gives the recipient %s, which is not in %s", shown, k.path)
	case len(names) > 0 && !slices.Contains(names, report.OneLine(host.Host)):
		return fmt.Errorf("the server gives the recipient %s, which %s has for %s", shown, k.path, names[0])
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
	if len(f.SharedWith) > 0 {
		others := strings.Join(f.SharedWith, ", ")
		item("every file that is encrypted to %s, a recipient that it shares with %s", f.Recipient, others)
		say("a rekey would lock out each host that shares it, so rename %s to old.key on those,", hostKeyFile)
		say("and add the recipients that they then report to .age-recipients")
	} else if f.Recipient != "" {
		item("every file that is encrypted to its own recipient, %s", f.Recipient)
	}
	if f.Secrets != nil && len(f.Secrets.Identities) > 0 {
		say("a host that has one of those identities needs another before the rekey, or that locks it out")
	}
	say("take those recipients out of .age-recipients first, and run: holdfast secret rekey")
}
