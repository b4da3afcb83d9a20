package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/fleet/internal/store"
	"holdfast/fleet/internal/waves"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
)

const (
	askAgain = 500 * time.Millisecond
	// A release that was just published may not have reached the server yet. halt and resume try
	// again for steerPatience, and --wait for appearPatience, which allows for a CDN.
	steerPatience  = 3 * time.Second
	appearPatience = 90 * time.Second
	// rereadPatience is a little longer than the server takes between two readings of the feed.
	rereadPatience = 6 * time.Second
	// outagePatience is how long --wait keeps trying a server that it has reached before.
	outagePatience = 10 * time.Minute
)

func rolloutsCommand() *cobra.Command {
	var version, channel string
	cmd := &cobra.Command{
		Use:     "rollouts",
		Short:   "List the rollouts, or wait for one to end",
		Args:    cobra.NoArgs,
		Example: "  holdfast-fleet rollouts --server https://fleet.example.org --wait 2.0",
	}
	onFleet(cmd, func(s session, _ []string) error {
		if cmd.Flags().Changed("wait") {
			if version == "" {
				return usagef("--wait needs a version")
			}
			return s.await(channel, version)
		}
		list, err := s.rollouts(channel, "")
		if err != nil {
			return err
		}
		return s.printRollouts(list)
	})
	cmd.Flags().StringVar(&version, "wait", "",
		"wait for the rollout of `VERSION`: exit 0 when it is complete, and 1 when it halts")
	cmd.Flags().StringVar(&channel, "channel", "", "only the rollouts in `CHANNEL`")
	return cmd
}

// rollouts lists those of a channel and a version, each of which may be "" for all.
func (s session) rollouts(channel, version string) (list []store.Rollout, err error) {
	err = s.call(http.MethodGet, []string{"rollouts"}, nil, nil, &list)
	list = slices.DeleteFunc(list, func(r store.Rollout) bool {
		otherChannel := channel != "" && r.Channel != channel
		otherVersion := version != "" && r.Version != version
		return otherChannel || otherVersion
	})
	return list, err
}

func (s session) printRollouts(list []store.Rollout) error {
	return s.print(list, func() error {
		t := newTable("VERSION", "CHANNEL", "STATE", "WAVE", "ADMITTED", "PASSED", "FAILED", "NOTE")
		for _, r := range list {
			wave := fmt.Sprintf("%d of %d", r.Wave, len(r.Waves))
			t.row(r.Version, r.Channel, r.Status(), wave, r.Admitted, r.Passed, r.Failed, r.Reason)
		}
		return t.Flush()
	})
}

// firstIn returns the first of the rollouts that is in a state, or nil.
func firstIn(list []store.Rollout, state waves.State) *store.Rollout {
	for i := range list {
		if list[i].State == state {
			return &list[i]
		}
	}
	return nil
}

// refusalStatus returns the HTTP status with which the server refused a call, or 0 if err is no refusal.
func refusalStatus(err error) int {
	if refusal, ok := errors.AsType[*fleet.Refusal](err); ok {
		return refusal.Status
	}
	return 0
}

// worthRetrying reports whether a call failed for an outage of a server that last answered at that time.
func worthRetrying(err error, answered time.Time) bool {
	status := refusalStatus(err)
	outage := status == 0 || status >= http.StatusInternalServerError
	return outage && time.Since(answered) <= outagePatience
}

// await follows a version's rollouts until all are complete or one halts.
func (s session) await(channel, version string) error {
	var answered time.Time
	sawRunning := false
	began := time.Now()
	shown := ""
	for {
		list, err := s.rollouts(channel, version)
		halted := firstIn(list, waves.Halted)
		running := firstIn(list, waves.Running)
		progress := ""
		switch {
		case err != nil && !worthRetrying(err, answered):
			return err
		case err != nil:
			progress = "trying again: " + err.Error()
		case len(list) == 0 && time.Since(began) > appearPatience:
			return store.NoRollout(version)
		case len(list) == 0:
			const message = "the server has no rollout of %s yet; waiting up to %s for it to appear in the feed"
			progress = fmt.Sprintf(message, version, appearPatience)
		case halted != nil:
			printErr := s.printRollouts(list)
			return errors.Join(printErr, s.whyHalted(*halted))
		case running == nil && !sawRunning && time.Since(began) < rereadPatience:
			// The job may have just promoted the release, or given it more waves, and this verdict be from before.
			progress = "the rollout was complete already; waiting a few seconds in case the feed has changed"
		case running == nil:
			s.warnOfKeptBack(list)
			return s.printRollouts(list)
		default:
			sawRunning = true
			progress = fmt.Sprintf("wave %d of %d in %s: %d admitted, %d passed, %d failed",
				running.Wave, len(running.Waves), running.Channel, running.Admitted, running.Passed, running.Failed)
		}
		if err == nil {
			answered = time.Now()
		}
		if progress != shown {
			shown = progress
			fmt.Fprintln(os.Stderr, report.OneLine(progress))
		}
		if err := s.pause(); err != nil {
			return err
		}
	}
}

// warnOfKeptBack names the hosts that a complete rollout has not reached, because of another host's trouble.
func (s session) warnOfKeptBack(list []store.Rollout) {
	for _, r := range list {
		var d store.RolloutDetail
		if r.Apart != "" {
			// The verdict stands, with or without these details.
			_ = s.call(http.MethodGet, []string{"rollouts", r.Channel, r.Version}, nil, nil, &d)
		}
		for _, g := range d.KeptBack {
			names := strings.Join(g.Names, ", ")
			line := fmt.Sprintf("warning: %s kept back (%s): %s", waves.Hosts(g.Hosts), names, g.Reason)
			fmt.Fprintln(os.Stderr, report.OneLine(line))
		}
	}
}

func (s session) pause() error {
	select {
	case <-s.ctx.Done():
		return errors.New("interrupted")
	case <-time.After(askAgain):
		return nil
	}
}

func (s session) whyHalted(r store.Rollout) error {
	err := fmt.Errorf("the rollout of %s in %s has halted: %s", r.Version, r.Channel, r.Reason)
	var d store.RolloutDetail
	// The halt is reported, with or without its details.
	_ = s.call(http.MethodGet, []string{"rollouts", r.Channel, r.Version}, nil, nil, &d)
	for _, g := range d.Failures {
		line := fmt.Sprintf("%s (%s): %s", waves.Hosts(g.Hosts), strings.Join(g.Names, ", "), g.Reason)
		err = report.Hint(err, "%s", report.OneLine(line))
	}
	if r.Ended {
		return err
	}
	if host := exampleHost(d); host != "" {
		err = report.Hint(err, "for each such host, %s", report.OneLine(whyStep(host)))
		err = report.Hint(err, "%s", report.OneLine(retryStep(host)))
	}
	const next = "publish a fix under a new version, or go on anyway with: holdfast-fleet resume %s"
	return report.Hint(err, next, r.Version)
}

func haltCommand() *cobra.Command {
	return steerCommand("halt", "halted", "Admit no more hosts to a release")
}

func resumeCommand() *cobra.Command {
	return steerCommand("resume", "resumed", "Let a halted rollout go on; its failures so far no longer count")
}

func steerCommand(verb, done, short string) *cobra.Command {
	var channel string
	cmd := &cobra.Command{
		Use:     verb + " VERSION",
		Short:   short,
		Args:    cobra.ExactArgs(1),
		Example: "  holdfast-fleet " + verb + " 2.0 --data ./fleet",
	}
	onFleet(cmd, func(s session, args []string) error {
		began := time.Now()
		query := url.Values{"channel": {channel}}
		for {
			err := s.change(http.MethodPost, []string{verb, args[0]}, query, done+" the rollout of "+args[0])
			if refusalStatus(err) != http.StatusNotFound || time.Since(began) > steerPatience {
				return err
			}
			if interrupted := s.pause(); interrupted != nil {
				return err
			}
		}
	})
	cmd.Flags().StringVar(&channel, "channel", "", "only in `CHANNEL`, and not in every channel that has the version")
	return cmd
}
