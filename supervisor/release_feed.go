package main

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/base/prompt"
	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
)

const newPasswordVar = "HOLDFAST_NEW_KEY_PASSWORD"

func releaseRolloutCommand(a *app) *cobra.Command {
	var percent int
	cmd := &cobra.Command{
		Use:   "rollout V PERCENT --feed FEED --key FILE",
		Short: "Widen or halt the rollout of a release",
		Long: `Offer version V to PERCENT of hosts. If V went out in waves, this replaces them.
A PERCENT of 0 halts the rollout, in every channel unless --channel names one. Hosts
that have applied V keep it.`,
		Example: "  holdfast release rollout 1.4 50 --feed ./feed --key release.key",
		Args:    cobra.ExactArgs(2),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			percent, err = parsePercent("the rollout", args[1])
			return err
		},
	}
	const which = "the channel's `NAME` (default stable, or the only channel that lists V; for 0, every channel)"
	edit := func(ctx context.Context, p feed.Publisher, channel string, args []string) (feed.Outcome, error) {
		return p.Rollout(ctx, channel, args[0], percent)
	}
	return a.editsChannel(cmd, which, edit)
}

func releaseRefreshCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "refresh --feed FEED --key FILE",
		Short:   "Renew a feed's expiry",
		Long:    "Sign a feed's indexes anew, with a later expiry. Hosts take nothing from an expired one.",
		Example: "  holdfast release refresh --feed ./feed --key release.key",
		Args:    cobra.NoArgs,
	}
	edit := func(ctx context.Context, p feed.Publisher, channel string, _ []string) (feed.Outcome, error) {
		return p.Refresh(ctx, channel)
	}
	return a.editsChannel(cmd, everyChannel, edit)
}

func releaseRevokeCommand(a *app) *cobra.Command {
	var unlisted bool
	cmd := &cobra.Command{
		Use:     "revoke V --feed FEED --key FILE",
		Short:   "Move every host off a release, for good",
		Long:    "Hosts roll back from every version that carries release V, whatever their window, and never take it.",
		Example: "  holdfast release revoke 1.4 --feed ./feed --key release.key",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&unlisted, "unlisted", false, "revoke V even though the feed does not list it")
	edit := func(ctx context.Context, p feed.Publisher, channel string, args []string) (feed.Outcome, error) {
		if strings.TrimSpace(args[0]) == "" {
			return feed.Outcome{}, usagef("name the release to revoke")
		}
		return p.Revoke(ctx, channel, args[0], unlisted)
	}
	return a.editsChannel(cmd, everyChannel, edit)
}

func releasePruneCommand(a *app) *cobra.Command {
	var keep int
	cmd := &cobra.Command{
		Use:   "prune --feed FEED --key FILE",
		Short: "Drop a feed's old releases, and delete their files",
		Long: `Drop all but the newest releases of each channel and architecture, and delete the
bundles, deltas and packages that no release names. The newest release that goes to
every host always stays, as do later ones that are in waves, and every revocation.`,
		Example: "  holdfast release prune --feed ./feed --key release.key --keep 5 --dry-run",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().IntVar(&keep, "keep", feed.KeptReleases, "keep the newest `N` releases that are not revoked")
	cmd.Flags().Bool("dry-run", false, "only say what would be dropped and deleted; this needs no key")
	edit := func(ctx context.Context, p feed.Publisher, channel string, _ []string) (feed.Outcome, error) {
		if keep < 1 {
			return feed.Outcome{}, usagef("--keep is a number of releases, 1 or more")
		}
		return p.Prune(ctx, channel, keep)
	}
	return a.editsChannel(cmd, everyChannel, edit)
}

func releaseRotateCommand(a *app) *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "rotate --feed FEED --key OLD --to NEW",
		Short: "Change the key that signs a feed",
		Long: `Add a link, signed by both keys, to the feed's key chain, and sign every index and
bundle with the new key. Hosts follow the chain however long they were away, and
then refuse the old key. If it is interrupted, run it again.`,
		Example: "  holdfast release keygen next\n" +
			"  holdfast release rotate --feed ./feed --key release.key --to next.key",
		Args: cobra.NoArgs,
	}
	const help = "the new secret key's `FILE` (its password comes from " + newPasswordVar +
		" if that is set, and otherwise as for --key)"
	cmd.Flags().StringVar(&to, "to", "", help)
	_ = cmd.MarkFlagRequired("to")
	return a.editsFeed(cmd, func(ctx context.Context, p feed.Publisher, _ []string) (feed.Outcome, error) {
		key, err := bundle.LoadKey(to, func() (string, error) {
			if word, ok := os.LookupEnv(newPasswordVar); ok {
				return word, nil
			}
			return prompt.Password(ctx, "Password for "+to)
		})
		if err != nil {
			return feed.Outcome{}, err
		}
		return p.Rotate(ctx, key)
	})
}
