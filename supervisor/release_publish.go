package main

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/selector"
	"holdfast/internal/versions"
)

func releasePublishCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "publish BUNDLE --feed FEED --key FILE",
		Short: "Offer a bundle in a feed",
		Long: `Add a bundle to a channel of a feed, with deltas from the releases before it.
For a release that the feed has already, BUNDLE may be just its version. Publishing
a release again changes only what a flag names, so it never widens a rollout by itself.`,
		Example: `  holdfast release publish 1.4.tar.gz --feed ./feed --key release.key --rollout 10
  holdfast release publish 1.4.tar.gz --feed s3://updates/app --key release.key --waves 1,10%,100% --bake 30m`,
		Args: cobra.ExactArgs(1),
	}
	to := publicationFlags(cmd)
	channelFlag(cmd, &to.Channel, "channel", feed.DefaultChannel, "the channel's `NAME`")
	return a.editsFeed(cmd, func(ctx context.Context, p feed.Publisher, args []string) (feed.Outcome, error) {
		info, err := os.Stat(args[0])
		isFile := err == nil && !info.IsDir()
		version := strings.TrimSuffix(args[0], ".tar.gz")
		if !isFile && versions.ValidName(version) {
			out, err := p.Republish(ctx, version, *to)
			return out, report.Hint(err,
				"there is no bundle file %s, so it was taken for a version that the feed has", args[0])
		}
		b, err := p.OpenBundle(ctx, args[0])
		if err != nil {
			return feed.Outcome{}, err
		}
		defer b.Close()
		return p.Publish(ctx, b, *to)
	})
}

func releasePromoteCommand(a *app) *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:   "promote V --from CHANNEL --to CHANNEL --feed FEED --key FILE",
		Short: "Offer a release of one channel in another",
		Long: `Offer version V, which one channel has, in another channel too. It gets the same
bundles, for every architecture, so no bundle file is needed. If that channel has V
already, only what a flag names is changed.`,
		Example: "  holdfast release promote 1.4 --from beta --to stable --feed ./feed --key release.key --rollout 10",
		Args:    cobra.ExactArgs(1),
	}
	to := publicationFlags(cmd)
	channelFlag(cmd, &from, "from", "", "the `CHANNEL` that has the release")
	channelFlag(cmd, &to.Channel, "to", "", "the `CHANNEL` to offer it in")
	_ = cmd.MarkFlagRequired("from")
	_ = cmd.MarkFlagRequired("to")
	return a.editsFeed(cmd, func(ctx context.Context, p feed.Publisher, args []string) (feed.Outcome, error) {
		if from == to.Channel {
			return feed.Outcome{}, usagef("--from and --to are the same channel; to change a percentage, " +
				"use: holdfast release rollout")
		}
		return p.Promote(ctx, args[0], from, *to)
	})
}

// publicationFlags adds the flags that say who may take a release. The result is filled in before the command runs.
func publicationFlags(cmd *cobra.Command) *feed.Publication {
	var to feed.Publication
	var percent, waves, bake, tolerate, deadline string
	var only, apart []string
	flags := cmd.Flags()
	flags.StringVar(&percent, "rollout", "100", "offer it to this `PERCENT` of hosts")
	flags.BoolVar(&to.Urgent, "urgent", false, "let hosts take it outside their window")
	flags.IntVar(&to.Deltas, "deltas", 3, "write deltas from the last `N` releases")
	flags.StringVar(&waves, "waves", "",
		"let a fleet server admit hosts in waves: a `LIST` of running totals, such as 1,10%,100%")
	flags.StringVar(&bake, "bake", "0s", "with --waves: wait this `DURATION` after a wave has passed")
	flags.StringVar(&tolerate, "tolerate", "0",
		"with --waves: halt after more than `N` failures, or a share such as 5%")
	flags.StringVar(&deadline, "deadline", "30m",
		"with --waves: count a host on trial as failed after this `DURATION` of silence")
	flags.StringArrayVar(&only, "only", []string{everyHost},
		"with --waves: admit only the hosts whose labels match a `SELECTOR`, such as customer=acme,model!=v1")
	flags.StringArrayVar(&apart, "apart", []string{noLabel},
		"with --waves: admit hosts that share a value of this `LABEL` one at a time, and none beside a sick one")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		to.Unnamed = feed.Unnamed{
			Reach:    !flags.Changed("rollout") && !flags.Changed("waves"),
			Urgent:   !flags.Changed("urgent"),
			Bake:     !flags.Changed("bake"),
			Tolerate: !flags.Changed("tolerate"),
			Deadline: !flags.Changed("deadline"),
			Only:     !flags.Changed("only"),
			Apart:    !flags.Changed("apart"),
		}
		aimsWaves := flags.Changed("only") || flags.Changed("apart")
		tunesWaves := flags.Changed("bake") || flags.Changed("tolerate") || flags.Changed("deadline")
		switch {
		case to.Deltas < 0:
			return usagef("--deltas is a number of releases, 0 or more")
		case !flags.Changed("waves") && tunesWaves:
			return usagef("--bake, --tolerate and --deadline need --waves")
		case !flags.Changed("waves") && aimsWaves:
			return usagef("--only and --apart need --waves")
		case !flags.Changed("waves"):
			to.Rollout, err = parsePercent("--rollout", percent)
		case flags.Changed("rollout"):
			return usagef("give either --rollout or --waves")
		default:
			to.Waves, err = parseWaves(waves, bake, tolerate, deadline)
			if err == nil {
				// If only the last of a repeated flag counted, the release would reach hosts that the first leaves out.
				err = aim(to.Waves, strings.Join(only, ","), strings.Join(apart, ","))
			}
		}
		return err
	}
	return &to
}

// These words take an aim away again. An empty text does not, since it may be a variable that a script forgot to set.
const (
	everyHost = "all"
	noLabel   = "none"
)

// aim adds --only and --apart to a plan.
func aim(w *feed.Waves, only, apart string) error {
	if strings.TrimSpace(only) != everyHost {
		hosts, err := selector.Parse(only)
		if err != nil {
			return usagef("--only: %v", err)
		}
		w.Only = hosts.String()
	}
	apart = strings.TrimSpace(apart)
	if !layout.ValidName(apart) {
		return usagef("--apart needs the name of one label, such as site, and not %.200q", apart)
	}
	if apart != noLabel {
		w.Apart = apart
	}
	return nil
}

// parsePercent is used in place of an integer flag, which would read 010 as octal.
func parsePercent(what, text string) (int, error) {
	percent, err := strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")))
	if err != nil || percent < 0 || percent > 100 {
		return 0, usagef("%s is a percentage, from 0 to 100", what)
	}
	return percent, nil
}

func parseWaves(sizes, bake, tolerate, deadline string) (*feed.Waves, error) {
	amount := func(text string) feed.Amount {
		number, share := strings.CutSuffix(strings.TrimSpace(text), "%")
		if share {
			return feed.Amount(strings.TrimSpace(number) + "%")
		}
		return feed.Amount(number)
	}
	w := &feed.Waves{Tolerate: amount(tolerate)}
	for size := range strings.SplitSeq(sizes, ",") {
		w.Sizes = append(w.Sizes, amount(size))
	}
	var err error
	if w.BakeSeconds, err = parseSeconds("--bake", bake); err != nil {
		return nil, err
	}
	if w.DeadlineSeconds, err = parseSeconds("--deadline", deadline); err != nil {
		return nil, err
	}
	if err := w.Check(); err != nil {
		return nil, usageError{err}
	}
	return w, nil
}

// parseSeconds reads the duration that a flag was given, and rounds it up.
func parseSeconds(flag, text string) (int64, error) {
	d := config.ParseDays(text)
	if d < 0 {
		return 0, usagef("%s %s: give a duration, such as 30m or 1d", flag, text)
	}
	return int64((d + time.Second - 1) / time.Second), nil
}
