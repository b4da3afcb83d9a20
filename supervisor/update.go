//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/base/config"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/bundle"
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
			}
			if err != nil {
				out.Reason = err.Error()
			}
			return errors.Join(err, printJSON(out))
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "follow the trial, and exit 1 if the version fails or is blocked")
	return a.reports(cmd)
}

func (a *app) update(ctx context.Context, wait bool) (out updateResult, err error) {
	out.Revoked = []string{}
	out.Findings = []report.Finding{}
	cfg, findings := config.Load(a.host)
	if err := report.Err(findings); err != nil {
		return out, err
	}
	a.addFindings(&out, findings...)
	if cfg.Feed == nil {
		err := errors.New("this host follows no feed")
		return out, report.Hint(err, "in %s, set feed: {url: URL}", a.host.Etc(config.FileName))
	}
	// The host may have taken the release already, and be blocked.
	if err := feed.SetAsked(ctx, a.host, true); err != nil {
		return out, err
	}
	asking := &admission{app: a, feed: cfg.Feed}
	out.Result, err = a.poll(ctx, *cfg.Feed, asking)
	if out.Fallback != "" {
		a.addFindings(&out, report.Warnf("delta", "%s", out.Fallback).Then("the whole bundle is used instead"))
	}
	for _, name := range out.Revoked {
		a.tell("rolling back from %s: %s", name, versions.RevokedReason)
	}
	st := versions.On(a.host).Read()
	if out.Taken != "" {
		a.tell("delivered %s", out.Taken)
	} else if err == nil {
		err = a.explainNothingTaken(out.Result, st, asking.refusal)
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

// tell is say for a line that --json leaves out.
func (a *app) tell(format string, args ...any) {
	if !a.json {
		say(format, args...)
	}
}

func (a *app) addFindings(out *updateResult, findings ...report.Finding) {
	out.Findings = append(out.Findings, findings...)
	if !a.json {
		printFindings(findings)
	}
}

// admission asks the fleet server for a place during one poll.
type admission struct {
	app  *app
	feed *config.Feed
	// newest is the first version that was asked for, and refusal the reason for the first no.
	newest  string
	refusal error
}

func (m *admission) admit(ctx context.Context, r feed.Release, downloaded bool) bool {
	m.newest = cmp.Or(m.newest, r.Version)
	err := m.app.reporter(m.feed).ByHand(m.newest).Ask(ctx, r, downloaded)
	m.refusal = cmp.Or(m.refusal, err)
	return err == nil
}

func (a *app) poll(ctx context.Context, cfg config.Feed, asking *admission) (feed.Result, error) {
	client := feed.Client{
		Host:     a.host,
		Asked:    true,
		Progress: downloadProgress(),
		Admit:    asking.admit,
		Deliver: func(ctx context.Context, b *bundle.Bundle) error {
			progress("checking and unpacking")
			return deliver.FromFeed(a.host, true)(ctx, b)
		},
	}
	if status, running := live.Read(a.host); running {
		client.Failing = status.Failing
	}
	progress("reading the feed")
	defer progress("")
	return client.Poll(ctx, cfg)
}

// explainNothingTaken says why a poll took no version. It is an error if the operator's pause or hold is why.
func (a *app) explainNothingTaken(r feed.Result, st versions.State, refusal error) error {
	switch r.Why {
	case feed.Paused:
		err := fmt.Errorf("the feed offers or revokes %s, but holdfast is paused", r.Waiting)
		return report.Hint(err, "end the pause with: holdfast resume")
	case feed.Held:
		err := fmt.Errorf("the feed offers or revokes %s, but the host is held", r.Waiting)
		return report.Hint(err, "release the hold with: holdfast-rollback --unpin")
	}
	a.tell("the feed has nothing new for this host in channel %s", r.Channel)
	if r.Waiting != "" {
		a.tell("version %s waits: %s", r.Waiting, r.Why.Explain())
	}
	if refusal != nil {
		a.tell("  %v", refusal)
	}
	if len(st.Versions) == 0 {
		return nil
	}
	if newest := st.Versions[0].Name; st.HasFailed(newest) && st.Cause(newest) != versions.Revoked {
		a.tell("version %s has failed here; publish a fix, or try it again with: holdfast retry %s", newest, newest)
	}
	return nil
}

// gate returns the gate for a command's converge to a version. The command asks the fleet server only once.
func (a *app) gate(cfg config.Config, version string) feed.Gate {
	admit := func(ctx context.Context, r feed.Release) error {
		return a.reporter(cfg.Feed).ByHand(version).Confirm(ctx, r, 0)
	}
	return feed.Gate{Host: a.host, Version: version, Began: time.Now(), Config: cfg, Admit: admit}
}
