package main

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/fleet/internal/store"
	"holdfast/internal/base/config"
	"holdfast/internal/feed"
)

func inviteCommand() *cobra.Command {
	var i store.Invite
	var labels, firstValues []string
	var expires string
	cmd := &cobra.Command{
		Use:   "invite --url URL",
		Short: "Print an invitation, with which hosts enrol",
		Args:  cobra.NoArgs,
		Long: `Invite prints one line for holdfast enrol, or for /etc/holdfast/invitation in an image.
Keep it secret: whoever has it can enrol. With --ca, hosts trust that CA for the server's
TLS, in place of the last certificate in the server's --tls-cert.`,
		Example: "  holdfast-fleet invite --data ./fleet --url https://fleet.example.org --label canary=true",
	}
	onFleet(cmd, func(s session, _ []string) error {
		i.Seconds = config.ParseDays(expires).Seconds()
		if i.Seconds <= 0 {
			return usagef("--expires needs a time such as 7d or 12h")
		}
		var err error
		i.Labels, err = parseLabels(labels)
		if err != nil {
			return err
		}
		values, err := parseFirstValues(firstValues)
		if err != nil {
			return err
		}
		ca, err := readPEM(cmd.Flag("ca").Value.String())
		if err != nil {
			return err
		}
		i.CA = string(ca)
		var made store.Invitation
		if err := s.call(http.MethodPost, []string{"invitations"}, nil, i, &made); err != nil {
			return err
		}
		if made.Line, err = withValues(made.Line, values); err != nil {
			return err
		}
		return s.printLine(made, made.Line)
	})
	flags := cmd.Flags()
	flags.StringVar(&i.URL, "url", "", "the `URL` at which hosts reach the server")
	flags.StringVar(&i.FeedURL, "feed-url", "", "the `URL` at which hosts read the feed, if that is not the server's")
	flags.StringVar(&i.Channel, "channel", feed.DefaultChannel, "the `CHANNEL` that the hosts follow")
	flags.StringArrayVar(&labels, "label", nil,
		"give the hosts the label `K=V`; canary=true puts them in the first wave")
	flags.StringArrayVar(&firstValues, "set", nil,
		"give the hosts `KEY=VALUE`, unless they have a value for KEY; not for a secret")
	flags.Int64Var(&i.Uses, "uses", 1, "how many hosts may enrol with it")
	flags.StringVar(&expires, "expires", "7d", "the `TIME` for which it can be used")
	_ = cmd.MarkFlagRequired("url") // it fails only for a flag that does not exist
	return cmd
}

func parseLabels(list []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, label := range list {
		key, value, found := strings.Cut(label, "=")
		key = strings.TrimSpace(key)
		if _, twice := labels[key]; !found || twice {
			return nil, usagef("--label needs K=V, and each K once: %q", label)
		}
		labels[key] = strings.TrimSpace(value)
	}
	return labels, nil
}

func invitationCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the invitations that can still be used", Args: cobra.NoArgs}
	onFleet(list, listInvitations)
	revoke := revokeCommand("invitation", "ID", "Revoke an invitation; hosts that have used it stay enrolled")
	return parent("invitation", "List and revoke invitations", list, revoke)
}

// revokeCommand returns the command that revokes one invitation or one token.
func revokeCommand(noun, argument, short string) *cobra.Command {
	cmd := &cobra.Command{Use: "revoke " + argument, Short: short, Args: cobra.ExactArgs(1)}
	onFleet(cmd, func(s session, args []string) error {
		return s.change(http.MethodDelete, []string{noun + "s", args[0]}, nil, "revoked "+noun+" "+args[0])
	})
	return cmd
}

func listInvitations(s session, _ []string) error {
	var all []store.Invitation
	if err := s.call(http.MethodGet, []string{"invitations"}, nil, nil, &all); err != nil {
		return err
	}
	return s.print(all, func() error {
		t := newTable("ID", "CHANNEL", "USED", "EXPIRES", "LABELS")
		for _, i := range all {
			used := fmt.Sprintf("%d of %d", i.Used, i.Uses)
			t.row(i.ID, i.Channel, used, localTime(i.Expires), labelText(i.Labels))
		}
		return t.Flush()
	})
}

func labelText(labels map[string]string) string { return strings.Join(store.LabelList(labels), " ") }

func tokenCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the tokens", Args: cobra.NoArgs}
	onFleet(list, listTokens)
	revoke := revokeCommand("token", "NAME", "Revoke a token, and end the logins that were made with it")
	return parent("token", "Create, list and revoke tokens", createTokenCommand(), list, revoke)
}

func createTokenCommand() *cobra.Command {
	var t store.Token
	cmd := &cobra.Command{
		Use:     "create --role viewer|operator",
		Short:   "Print a new token, for the pages, the API and --server",
		Args:    cobra.NoArgs,
		Example: "  holdfast-fleet token create --data ./fleet --role operator --name ci",
	}
	onFleet(cmd, func(s session, _ []string) error {
		if t.Role != store.Viewer && t.Role != store.Operator {
			return usagef("--role must be viewer or operator")
		}
		if err := s.call(http.MethodPost, []string{"tokens"}, nil, t, &t); err != nil {
			return err
		}
		return s.printLine(t, t.Secret)
	})
	cmd.Flags().StringVar((*string)(&t.Role), "role", "",
		"the `ROLE`: a viewer may only look, and an operator may also change things")
	cmd.Flags().StringVar(&t.Name, "name", "", "the `NAME` under which the log shows its holder")
	return cmd
}

func listTokens(s session, _ []string) error {
	var all []store.Token
	if err := s.call(http.MethodGet, []string{"tokens"}, nil, nil, &all); err != nil {
		return err
	}
	return s.print(all, func() error {
		rows := newTable("NAME", "ROLE", "CREATED")
		for _, t := range all {
			rows.row(t.Name, t.Role, localTime(t.Created))
		}
		return rows.Flush()
	})
}
