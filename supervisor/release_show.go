package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
	"holdfast/internal/feed/fetch"
)

type shownFeed struct {
	Channels []feed.Index `json:"channels"`
	// Verified is set if the signatures were checked.
	Verified bool `json:"verified"`
}

func releaseShowCommand(a *app) *cobra.Command {
	var place, channel, keyPath string
	var trust []string
	cmd := &cobra.Command{
		Use:   "show --feed FEED",
		Short: "List what a feed offers",
		Long: `List each channel's releases, rollouts, revocations and expiry. The signatures are
checked only if --trust or --key names a key, which may be one that was rotated out.`,
		Example: "  holdfast release show --feed ./feed\n" +
			"  holdfast release show --feed https://updates.example.org/app --trust release.pub --json",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys, err := showKeys(cmd.Context(), keyPath, trust)
			if err != nil {
				return err
			}
			r, err := feed.NewReaderOver(fetch.ForHost(a.host), place, keys)
			if errors.Is(err, feedstore.ErrNoStore) {
				return usagef("--feed is a directory, a URL or s3://BUCKET/PREFIX")
			}
			if err != nil {
				return err
			}
			out := shownFeed{Verified: len(keys.Current()) > 0}
			if err := out.read(cmd.Context(), r, channel); err != nil {
				return err
			}
			if a.json {
				return printJSON(out)
			}
			out.print()
			return nil
		},
	}
	cmd.Flags().StringVar(&place, "feed", "", "the `FEED`: a directory, a URL or s3://BUCKET/PREFIX")
	channelFlag(cmd, &channel, "channel", "", everyChannel)
	cmd.Flags().StringArrayVar(&trust, "trust", nil, "check the signatures with the public key in `FILE`")
	cmd.Flags().StringVar(&keyPath, "key", "", "check the signatures with the secret or public key in `FILE`")
	_ = cmd.MarkFlagRequired("feed")
	return a.reports(cmd)
}

func showKeys(ctx context.Context, keyPath string, trust []string) (keys bundle.Keys, err error) {
	if keyPath != "" && keys.Add(keyPath) != nil {
		secret, err := loadKey(ctx, keyPath)
		if err != nil {
			return keys, err
		}
		keys = secret.Public()
	}
	return withPublicKeys(keys, trust)
}

func (s *shownFeed) read(ctx context.Context, r *feed.Reader, only string) (err error) {
	names := []string{only}
	read := r.Unverified
	if s.Verified {
		read = r.Index
	}
	if only == "" {
		if names, err = r.Channels(ctx); err != nil {
			return err
		}
		if len(names) == 0 {
			return feed.NoChannel(r.String())
		}
	}
	for _, name := range names {
		x, err := read(ctx, name)
		if err != nil {
			return err
		}
		s.Channels = append(s.Channels, x)
	}
	return nil
}

func (s shownFeed) print() {
	for _, x := range s.Channels {
		expiry := "expires"
		if !time.Now().Before(x.Expires) {
			expiry = "has expired, so hosts take nothing; it was valid until"
		}
		say("%s: the index %s %s", x.Channel, expiry, x.Expires.Format(time.RFC3339))
		width := 0
		for _, r := range x.Releases {
			width = max(width, len(r.Version))
		}
		for _, r := range slices.Backward(x.Releases) {
			offer := r.Offer().String()
			if x.Revokes(r) {
				offer = "revoked"
			}
			var from []string
			for _, d := range r.Deltas {
				from = append(from, d.From)
			}
			if len(from) > 0 {
				offer += "; deltas from " + strings.Join(from, ", ")
			}
			say("  %-*s  %-7s %10d bytes  %s", width, r.Version, r.Arch, r.Size, offer)
		}
		if len(x.Revoked) > 0 {
			say("  revoked: %s", strings.Join(x.Revoked, ", "))
		}
	}
	if !s.Verified {
		say("the signatures were not checked; to check them, add --trust FILE.pub")
	}
}
