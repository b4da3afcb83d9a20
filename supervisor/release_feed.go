package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/bundle"
	"holdfast/internal/config"
	"holdfast/internal/feed"
	"holdfast/internal/feedstore"
	"holdfast/internal/versions"
)

const (
	newPasswordVar = "HOLDFAST_NEW_KEY_PASSWORD"
	everyChannel   = "the channel's `NAME` (default every channel)"
)

func releaseRolloutCommand(a *app) *cobra.Command {
	var channel string
	var percent int
	cmd := &cobra.Command{
		Use:     "rollout V PERCENT --feed FEED --key FILE",
		Short:   "Widen or halt the rollout of a release",
		Long:    "Offer version V to PERCENT of hosts, in place of any waves. 0 halts it; hosts that have it keep it.",
		Example: "  holdfast release rollout 1.4 50 --feed ./feed --key release.key",
		Args:    cobra.ExactArgs(2),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			percent, err = parsePercent("the rollout", args[1])
			return err
		},
	}
	channelFlag(cmd, &channel, "channel", "", "the channel's `NAME` (default stable, or else the one channel that lists V)")
	return a.editsFeed(cmd, func(ctx context.Context, p feed.Publisher, args []string) (feed.Outcome, error) {
		return p.Rollout(ctx, channel, args[0], percent)
	})
}

func releaseRefreshCommand(a *app) *cobra.Command {
	var channel string
	cmd := &cobra.Command{
		Use:     "refresh --feed FEED --key FILE",
		Short:   "Renew a feed's expiry",
		Long:    "Sign a feed's indexes anew, with a later expiry. Hosts take nothing from an expired one.",
		Example: "  holdfast release refresh --feed ./feed --key release.key",
		Args:    cobra.NoArgs,
	}
	channelFlag(cmd, &channel, "channel", "", everyChannel)
	return a.editsFeed(cmd, func(ctx context.Context, p feed.Publisher, _ []string) (feed.Outcome, error) {
		return p.Refresh(ctx, channel)
	})
}

func releaseRevokeCommand(a *app) *cobra.Command {
	var channel string
	var unlisted bool
	cmd := &cobra.Command{
		Use:     "revoke V --feed FEED --key FILE",
		Short:   "Move every host off a release, for good",
		Long:    "Hosts roll back from every version that carries release V, whatever their window, and never take it.",
		Example: "  holdfast release revoke 1.4 --feed ./feed --key release.key",
		Args:    cobra.ExactArgs(1),
	}
	channelFlag(cmd, &channel, "channel", "", everyChannel)
	cmd.Flags().BoolVar(&unlisted, "unlisted", false, "revoke V even though the feed does not list it")
	return a.editsFeed(cmd, func(ctx context.Context, p feed.Publisher, args []string) (feed.Outcome, error) {
		if strings.TrimSpace(args[0]) == "" {
			return feed.Outcome{}, usagef("name the release to revoke")
		}
		return p.Revoke(ctx, channel, args[0], unlisted)
	})
}

func releasePruneCommand(a *app) *cobra.Command {
	var channel string
	var keep int
	cmd := &cobra.Command{
		Use:   "prune --feed FEED --key FILE",
		Short: "Drop a feed's old releases, and delete their files",
		Long: `Drop all but the newest releases of each channel and architecture, and delete the
bundles and deltas that no index names. The newest release that goes to every
host always stays, and so does every revocation.`,
		Example: "  holdfast release prune --feed ./feed --key release.key --keep 5 --dry-run",
		Args:    cobra.NoArgs,
	}
	channelFlag(cmd, &channel, "channel", "", everyChannel)
	cmd.Flags().IntVar(&keep, "keep", feed.KeptReleases, "keep the newest `N` releases that are not revoked")
	cmd.Flags().Bool("dry-run", false, "only say what would be dropped and deleted; this needs no key")
	a.editsFeed(cmd, func(ctx context.Context, p feed.Publisher, _ []string) (feed.Outcome, error) {
		if keep < 1 {
			return feed.Outcome{}, usagef("--keep is a number of releases, 1 or more")
		}
		return p.Prune(ctx, channel, keep)
	})
	delete(cmd.Flags().Lookup("key").Annotations, cobra.BashCompOneRequiredFlag)
	cmd.MarkFlagsOneRequired("key", "dry-run")
	return cmd
}

func releaseRotateCommand(a *app) *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "rotate --feed FEED --key OLD --to NEW",
		Short: "Hand a feed to a new key",
		Long: `Add a link, signed by both keys, to the feed's key chain, and sign every index and
bundle with the new key. Hosts follow the chain however long they were away, and
then refuse the old key. If it is interrupted, run it again.`,
		Example: "  holdfast release keygen next\n  holdfast release rotate --feed ./feed --key release.key --to next.key",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().StringVar(&to, "to", "", "the new secret key's `FILE` (its password: "+newPasswordVar+", or as for --key)")
	_ = cmd.MarkFlagRequired("to")
	return a.editsFeed(cmd, func(ctx context.Context, p feed.Publisher, _ []string) (feed.Outcome, error) {
		key, err := bundle.LoadKey(to, func() (string, error) {
			if word, ok := os.LookupEnv(newPasswordVar); ok {
				return word, nil
			}
			return password(ctx, "Password for "+to)
		})
		if err != nil {
			return feed.Outcome{}, err
		}
		return p.Rotate(ctx, key)
	})
}

// channelName is a flag that holds a channel's name.
type channelName string

func (c *channelName) String() string { return string(*c) }
func (c *channelName) Type() string   { return "string" }

func (c *channelName) Set(name string) error {
	if *c = channelName(name); !versions.ValidName(name) {
		return errors.New("it is not a channel's name: use letters, digits and ._+~-")
	}
	return nil
}

func channelFlag(cmd *cobra.Command, to *string, name, value, help string) {
	*to = value
	cmd.Flags().Var((*channelName)(to), name, help)
}

// editsFeed finishes a command that signs indexes.
func (a *app) editsFeed(cmd *cobra.Command, edit func(ctx context.Context, p feed.Publisher, args []string) (feed.Outcome, error)) *cobra.Command {
	var place, keyPath, expires string
	var trust []string
	cmd.Flags().StringVar(&place, "feed", "", "the `FEED`: a directory, or s3://BUCKET/PREFIX")
	cmd.Flags().StringVar(&expires, "expires", "30d", "keep the index valid for `DURATION`, such as 12h or 90d")
	cmd.Flags().StringArrayVar(&trust, "trust", nil, "also accept an index or bundle signed by the public key in `FILE`")
	keyFlag(cmd, &keyPath)
	_ = cmd.MarkFlagRequired("feed")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		p := feed.Publisher{Lifetime: config.ParseDays(expires)}
		p.DryRun, _ = cmd.Flags().GetBool("dry-run") // false for a command that has no such flag
		if p.Lifetime < time.Second {
			return usagef("--expires %s: give a duration, such as 12h or 90d", expires)
		}
		if p.Store, err = feedstore.Open(place); errors.Is(err, feedstore.ErrNoStore) {
			return usageError{err}
		} else if err != nil {
			return err
		}
		if keyPath != "" || !p.DryRun {
			if p.Key, err = loadKey(cmd.Context(), keyPath); err != nil {
				return err
			}
			p.Trusted = p.Key.Public()
		}
		if p.Trusted, err = withPublicKeys(p.Trusted, trust); err != nil {
			return err
		}
		out, err := edit(cmd.Context(), p, args)
		if err != nil {
			return err
		} else if a.json {
			return printJSON(out)
		}
		printFeedOutcome(out, p.DryRun)
		return nil
	}
	return a.reports(cmd)
}

func withPublicKeys(keys bundle.Keys, paths []string) (bundle.Keys, error) {
	for _, path := range paths {
		if err := keys.Add(path); err != nil {
			return keys, err
		}
	}
	return keys, nil
}

func printFeedOutcome(out feed.Outcome, dryRun bool) {
	printFindings(out.Findings)
	would := ""
	if dryRun {
		would = "would have "
	}
	for i, x := range out.Channels {
		say("%s: %s%s; the index expires %s", x.Channel, would, out.Done[i], x.Expires.Format(time.RFC3339))
	}
	for _, name := range out.Deleted {
		say("%sdeleted %s", would, name)
	}
	if len(out.Channels) == 0 {
		say("there is nothing to drop or delete")
	}
}
