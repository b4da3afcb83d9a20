package main

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/bundle"
	"holdfast/internal/feed"
	"holdfast/internal/versions"
)

func releasePublishCommand(a *app) *cobra.Command {
	var percent string
	var rollout int
	var urgent bool
	cmd := &cobra.Command{
		Use:   "publish BUNDLE --feed DIR --key FILE",
		Short: "Offer a bundle in a feed, or change its rollout",
		Long: `Add a bundle to a channel of the feed in DIR, which can then be copied to any web
server. Publishing the same bundle again sets its rollout and urgency anew.`,
		Example: `  holdfast release publish 1.4.tar.gz --feed ./feed --key release.key --rollout 10
  holdfast release publish 1.4.tar.gz --feed ./feed --key release.key --rollout 100`,
		Args: cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) (err error) {
			// Not an integer flag, which would read 010 as octal.
			if rollout, err = strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(percent, "%"))); err != nil || rollout < 0 || rollout > 100 {
				return usagef("--rollout is a percentage, from 0 to 100")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&percent, "rollout", "100", "offer it to this `PERCENT` of hosts")
	cmd.Flags().BoolVar(&urgent, "urgent", false, "let hosts take it outside their window")
	return a.editsFeed(cmd, "stable", func(ctx context.Context, p feed.Publisher, channel string, args []string) ([]feed.Index, string, error) {
		b, err := bundle.Open(ctx, args[0], p.Trusted)
		if err != nil {
			return nil, "", err
		}
		defer b.Close()
		x, err := p.Publish(ctx, channel, b, rollout, urgent)
		done := "published " + b.Version + " (" + b.Arch + ") to " + strconv.Itoa(rollout) + "% of hosts"
		if urgent {
			done += ", urgently"
		}
		return []feed.Index{x}, done, err
	})
}

func releaseRefreshCommand(a *app) *cobra.Command {
	return a.editsFeed(&cobra.Command{
		Use:   "refresh --feed DIR --key FILE",
		Short: "Renew a feed's expiry",
		Long:  "Sign a feed's indexes anew, with a later expiry. Hosts take nothing from an expired one.",
		Example: `  holdfast release refresh --feed ./feed --key release.key
  holdfast release refresh --feed ./feed --key new.key --trust old.pub`,
		Args: cobra.NoArgs,
	}, "", func(ctx context.Context, p feed.Publisher, channel string, _ []string) ([]feed.Index, string, error) {
		written, err := p.Refresh(ctx, channel)
		return written, "refreshed", err
	})
}

func releaseRevokeCommand(a *app) *cobra.Command {
	var unlisted bool
	cmd := &cobra.Command{
		Use:     "revoke V --feed DIR --key FILE",
		Short:   "Move every host off a release, for good",
		Long:    "Hosts leave every version that carries release V, whatever their window, and never take it.",
		Example: "  holdfast release revoke 1.4 --feed ./feed --key release.key",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&unlisted, "unlisted", false, "revoke V even though the feed does not list it")
	return a.editsFeed(cmd, "", func(ctx context.Context, p feed.Publisher, channel string, args []string) ([]feed.Index, string, error) {
		if strings.TrimSpace(args[0]) == "" {
			return nil, "", usagef("name the release to revoke")
		}
		written, err := p.Revoke(ctx, channel, args[0], unlisted)
		return written, "revoked " + args[0], err
	})
}

// feedEdit changes a feed, and returns the indexes that it wrote and what to say of it.
type feedEdit func(ctx context.Context, p feed.Publisher, channel string, args []string) ([]feed.Index, string, error)

// editsFeed finishes a command that signs indexes. An empty channel stands for all.
func (a *app) editsFeed(cmd *cobra.Command, channel string, edit feedEdit) *cobra.Command {
	var p feed.Publisher
	var keyPath, expires string
	var trust []string
	channelHelp := "the channel's `NAME`"
	if channel == "" {
		channelHelp += " (default every channel)"
	}
	cmd.Flags().StringVar(&p.Dir, "feed", "", "the feed's `DIR`")
	cmd.Flags().StringVar(&channel, "channel", channel, channelHelp)
	cmd.Flags().StringVar(&expires, "expires", "30d", "keep the index valid for `DURATION`, such as 12h or 90d")
	cmd.Flags().StringArrayVar(&trust, "trust", nil, "also accept an index or bundle signed by the public key in `FILE`")
	keyFlag(cmd, &keyPath)
	_ = cmd.MarkFlagRequired("feed")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch p.Lifetime = parseDays(expires); {
		case p.Lifetime < time.Second:
			return usagef("--expires %s: give a duration, such as 12h or 90d", expires)
		case cmd.Flags().Changed("channel") && !versions.ValidName(channel):
			return usagef("%q is not a channel's name: use letters, digits and ._+~-", channel)
		case p.Dir == "" || strings.Contains(p.Dir, "://"):
			return usagef("--feed is a directory, which you then copy to the server")
		}
		if p.Key, err = loadKey(cmd.Context(), keyPath); err != nil {
			return err
		}
		p.Trusted = p.Key.Public()
		for _, path := range trust {
			if err := p.Trusted.Add(path); err != nil {
				return err
			}
		}
		written, done, err := edit(cmd.Context(), p, channel, args)
		if err != nil {
			return err
		} else if a.json {
			return printJSON(struct {
				Channels []feed.Index `json:"channels"`
			}{written})
		}
		for _, x := range written {
			say("%s: %s; the index expires %s", x.Channel, done, x.Expires.Format(time.RFC3339))
		}
		return nil
	}
	return a.reports(cmd)
}

// parseDays is time.ParseDuration with whole days besides, and 0 for a mistake.
func parseDays(text string) time.Duration {
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			return time.Duration(n) * 24 * time.Hour
		}
	}
	d, _ := time.ParseDuration(text)
	return d
}
