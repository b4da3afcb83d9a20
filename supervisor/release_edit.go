package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/base/config"
	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
	"holdfast/internal/versions"
)

const everyChannel = "the channel's `NAME` (default every channel)"

// channelName is a flag that holds a channel's name.
type channelName string

func (c *channelName) String() string { return string(*c) }
func (c *channelName) Type() string   { return "string" }

func (c *channelName) Set(name string) error {
	*c = channelName(name)
	if !versions.ValidName(name) {
		return errors.New("it is not a channel's name: use letters, digits and ._+~-")
	}
	return nil
}

func channelFlag(cmd *cobra.Command, to *string, name, value, help string) {
	*to = value
	cmd.Flags().Var((*channelName)(to), name, help)
}

// feedEdit is what a command does to a feed, and channelEdit to the channel that --channel names.
type (
	feedEdit    func(ctx context.Context, p feed.Publisher, args []string) (feed.Outcome, error)
	channelEdit func(ctx context.Context, p feed.Publisher, channel string, args []string) (feed.Outcome, error)
)

// editsChannel is editsFeed for a command with a --channel flag that has no default.
func (a *app) editsChannel(cmd *cobra.Command, help string, edit channelEdit) *cobra.Command {
	var channel string
	channelFlag(cmd, &channel, "channel", "", help)
	return a.editsFeed(cmd, func(ctx context.Context, p feed.Publisher, args []string) (feed.Outcome, error) {
		return edit(ctx, p, channel, args)
	})
}

// editsFeed gives cmd the flags that name a feed and its keys, and has it run edit and print
// the outcome. If cmd has a --dry-run flag, it can do without the key.
func (a *app) editsFeed(cmd *cobra.Command, edit feedEdit) *cobra.Command {
	var place, keyPath, expires string
	var trust []string
	cmd.Flags().StringVar(&place, "feed", "", "the `FEED`: a directory, or s3://BUCKET/PREFIX")
	cmd.Flags().StringVar(&expires, "expires", "30d", "keep the index valid for `DURATION`, such as 12h or 90d")
	cmd.Flags().StringArrayVar(&trust, "trust", nil,
		"also accept an index or bundle signed by the public key in `FILE`")
	keyFlag(cmd, &keyPath)
	_ = cmd.MarkFlagRequired("feed")
	if cmd.Flags().Lookup("dry-run") == nil {
		_ = cmd.MarkFlagRequired("key")
	} else {
		cmd.MarkFlagsOneRequired("key", "dry-run")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		p := feed.Publisher{Lifetime: config.ParseDays(expires)}
		p.DryRun, _ = cmd.Flags().GetBool("dry-run") // false for a command that has no such flag
		if p.Lifetime < time.Second {
			return usagef("--expires %s: give a duration, such as 12h or 90d", expires)
		}
		p.Store, err = feedstore.Open(place)
		if errors.Is(err, feedstore.ErrNoStore) {
			return usageError{err}
		}
		if err != nil {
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
		}
		if a.json {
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
