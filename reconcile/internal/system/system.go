// Package system acts on the running host: commands, units, signals, health
// checks, nftables and sysctl.
package system

import (
	"context"
	"errors"
	"slices"
	"time"

	"holdfast/internal/layout"
	"holdfast/internal/proc"
	"holdfast/internal/report"
)

// System is the host during one converge.
type System struct {
	Host layout.Layout
	// NoActions leaves services, and the commands that act or judge, alone.
	NoActions bool
	// Undoing is set while actions are done again on the old files.
	Undoing bool
	// Dir is where commands run. Env holds the values, and SecretEnv those that
	// only a secret surface's commands get.
	Dir            string
	Env, SecretEnv []string
	// OldSecretEnv holds the installed release's encrypted values, if the new release has others. Its last actions need them.
	OldSecretEnv []string
	// Restored, if set, is called in an undo once the old files are back, to bring back the old secrets too.
	Restored func(context.Context)
	Hider    Hider
	Findings []report.Finding
	// Enabling holds the units that the release enables. Another unit's Also= never disables them.
	Enabling map[string]bool
	// Starting is set by a round of checks if Docker has yet to say whether a watched container is healthy.
	Starting bool

	units units
	// watch says what the Alive checks look for, and restarts holds what they last found.
	watch    *Watch
	restarts map[string][]restart
	// arriving is set from NewWatch until the commit's actions have run.
	arriving *arrival
	// composers lists the installed versions of Compose, the plugin first.
	composers [][]string
	// barred maps each data directory whose users may not start to the compose services among them.
	barred map[string][]string
	// refused names the verifies of earlier releases that have failed.
	refused []string
}

// Live reports whether units, signals, containers and the kernel are within reach.
func (s *System) Live() bool { return !s.Host.Rooted() && !s.NoActions }

// Close lets go of systemd.
func (s *System) Close() { s.units.close() }

// Skip reports something as left undone because of a root or --no-actions.
func (s *System) Skip(what string) {
	why := "under a root"
	if s.NoActions {
		why = "with --no-actions"
	}
	s.Note(report.Infof("skipped", "skipped %s: %s", why, what))
}

// Note adds findings.
func (s *System) Note(findings ...report.Finding) { s.Findings = append(s.Findings, findings...) }

// Shell runs one of a manifest's commands.
func (s *System) Shell(ctx context.Context, text string, timeout time.Duration, secret bool, env ...string) error {
	return s.Run(ctx, proc.Command{Args: proc.Shell(text), Timeout: timeout, Env: env}, secret)
}

// Run runs a command with the values, and takes what is private out of its failure.
func (s *System) Run(ctx context.Context, c proc.Command, secret bool) error {
	if c.Dir == "" {
		c.Dir = s.Dir
	}
	c.Env = slices.Concat(s.Env, c.Env)
	if s.Host.Rooted() {
		// A root that came from Options is not in this process's environment.
		c.Env = append(c.Env, layout.RootVar+"="+s.Host.Root)
	}
	if secret {
		c.Env = slices.Concat(c.Env, s.OldSecretEnv, s.SecretEnv)
	}
	return s.hide(c.Run(ctx))
}

func (s *System) hide(err error) error {
	if failure, ok := errors.AsType[*proc.Error](err); ok {
		failure.Output = s.Hider.Hide(failure.Output)
	}
	return err
}

// pause waits for d, and reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
