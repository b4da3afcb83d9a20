//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/bundle"
	"holdfast/internal/config"
	"holdfast/internal/feed"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/deliver"
	"holdfast/supervisor/internal/live"
)

func init() { register(updateCommand) }

type updateResult struct {
	feed.Result
	// Findings are the warnings about config.yaml.
	Findings []report.Finding `json:"findings"`
	trialOutcome
}

func updateCommand(a *app) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "update",
		Short: "Take what the feed offers now, whatever the window",
		Long: `Update reads the feed, rolls back from what it has revoked, and takes the newest release
whose rollout includes this host. It does not wait for the window or for a trial
to end, but a pause or a hold stops it.`,
		Example: "  holdfast update --wait",
		GroupID: groupVersion,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out, err := a.update(cmd.Context(), wait)
			if !a.json {
				return err
			} else if err != nil {
				out.Reason = err.Error()
			}
			return errors.Join(err, printJSON(out))
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "follow the trial, and exit 1 if the version fails or is blocked")
	return a.reports(cmd)
}

func (a *app) update(ctx context.Context, wait bool) (out updateResult, err error) {
	out.Revoked, out.Findings = []string{}, []report.Finding{}
	cfg, findings := config.Load(a.host)
	if err := report.Err(findings); err != nil {
		return out, err
	}
	if out.Findings = append(out.Findings, findings...); !a.json {
		printFindings(findings)
	}
	if cfg.Feed == nil {
		return out, report.Hint(errors.New("this host follows no feed"), "in %s, set feed: {url: URL}", a.host.Etc(config.FileName))
	}
	// The host may have taken the release already, and be blocked.
	if err := feed.SetAsked(ctx, a.host, true); err != nil {
		return out, err
	}
	client := feed.Client{Host: a.host, Asked: true, Progress: downloadProgress(), Deliver: func(ctx context.Context, b *bundle.Bundle) error {
		progress("checking and unpacking")
		return deliver.FromFeed(a.host, true)(ctx, b)
	}}
	var notAdmitted error
	var newest string
	client.Admit = func(ctx context.Context, r feed.Release, downloaded bool) bool {
		newest = cmp.Or(newest, r.Version)
		err := a.reporter(cfg.Feed).ByHand(newest).Ask(ctx, r, downloaded)
		notAdmitted = cmp.Or(notAdmitted, err)
		return err == nil
	}
	if status, running := live.Read(a.host); running {
		client.Failing = status.Failing
	}
	progress("reading the feed")
	out.Result, err = client.Poll(ctx, *cfg.Feed)
	progress("")
	tell := func(format string, args ...any) {
		if !a.json {
			say(format, args...)
		}
	}
	if out.Fallback != "" {
		f := report.Warnf("delta", "%s", out.Fallback).Then("the whole bundle is used instead")
		if out.Findings = append(out.Findings, f); !a.json {
			printFindings([]report.Finding{f})
		}
	}
	for _, name := range out.Revoked {
		tell("rolling back from %s: %s", name, versions.RevokedReason)
	}
	st := versions.On(a.host).Read()
	switch {
	case out.Taken != "":
		tell("delivered %s", out.Taken)
	case err != nil:
	case out.Why == feed.Paused:
		err = report.Hint(fmt.Errorf("the feed offers or revokes %s, but holdfast is paused", out.Waiting), "end the pause with: holdfast resume")
	case out.Why == feed.Held:
		err = report.Hint(fmt.Errorf("the feed offers or revokes %s, but the host is held", out.Waiting), "release the hold with: holdfast-rollback --unpin")
	default:
		tell("the feed has nothing new for this host in channel %s", out.Channel)
		if out.Waiting != "" {
			tell("version %s waits: %s", out.Waiting, out.Why.Explain())
		}
		if notAdmitted != nil {
			tell("  %v", notAdmitted)
		}
		if len(st.Versions) > 0 {
			if newest := st.Versions[0].Name; st.HasFailed(newest) && st.Cause(newest) != versions.Revoked {
				tell("version %s has failed here; publish a fix, or try it again with: holdfast retry %s", newest, newest)
			}
		}
	}
	// The supervisor may have taken the release first, so --wait follows whichever version is selected.
	name := out.Taken
	if selected, _ := st.Select(); name == "" && (selected.Name != st.KnownGood || st.HasFailed(selected.Name)) {
		name = selected.Name
	}
	if err != nil || !wait || name == "" {
		return out, err
	}
	out.trialOutcome, err = a.awaitTrial(ctx, name)
	_, here := versions.On(a.host).Read().Find(name)
	if b, putOff := feed.WasBlocked(a.host, name); putOff && !here && err != nil {
		err = report.Hint(fmt.Errorf("version %s is blocked by the host: %s", name, b.Reason), "%s", b.Next)
	}
	return out, err
}

// gate returns the gate for a command's converge to a version. The command asks the fleet server only once.
func (a *app) gate(cfg config.Config, version string) feed.Gate {
	admit := func(ctx context.Context, r feed.Release) error {
		return a.reporter(cfg.Feed).ByHand(version).Confirm(ctx, r, 0)
	}
	return feed.Gate{Host: a.host, Version: version, Began: time.Now(), Config: cfg, Admit: admit}
}
