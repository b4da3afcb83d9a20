// Package system is the running host as one converge sees it. It runs a release's
// commands, does its actions on units and containers, and does them again in an undo.
package system

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/docker"
	"holdfast/internal/host/units"
)

// System is the host during one converge.
type System struct {
	Services
	Users UserControl

	Host layout.Layout
	// NoActions leaves services, and the commands that act or judge, alone.
	NoActions bool
	Hider     Hider
	Findings  []report.Finding
	Units     units.Client
	Docker    docker.Client

	// blocked maps each data directory whose users may not start to the compose services among them.
	blocked map[string][]string
}

// New returns the host, with nothing connected yet.
func New(host layout.Layout, noActions bool) *System {
	s := &System{Host: host, NoActions: noActions, blocked: map[string][]string{}}
	s.Hider.former = s.readFormer
	s.Docker.Hide = s.Hider.Hide
	s.Docker.Note = s.Note
	if s.Live() {
		s.Services = liveServices{s}
		s.Users = liveUsers{s}
	} else {
		s.Services = skippedServices{}
		s.Users = skippedUsers{s}
	}
	return s
}

// Live reports whether units, signals, containers and the kernel are within reach.
func (s *System) Live() bool { return !s.Host.Rooted() && !s.NoActions }

// Close lets go of systemd.
func (s *System) Close() { s.Units.Close() }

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
func (s *System) Shell(ctx context.Context, env Env, text string, timeout time.Duration, secret bool) error {
	return s.Run(ctx, env, proc.Command{Args: proc.Shell(text), Timeout: timeout}, secret)
}

// Run runs a command in an environment, and takes what is private out of its failure.
func (s *System) Run(ctx context.Context, env Env, c proc.Command, secret bool) error {
	c.Dir = env.dir
	c.Env = slices.Concat(env.values, c.Env)
	if s.Host.Rooted() {
		c.Root = s.Host.Root
		// A root that came from Options is not in this process's environment.
		c.Env = append(c.Env, layout.RootVar+"="+s.Host.Root)
	}
	if secret {
		c.Env = append(c.Env, env.secrets...)
	}
	return proc.HideOutput(c.Run(ctx), s.Hider.Hide)
}

// HideFile adds what a file holds now, if anything, to what is private.
// holdfast's record is left out: it has the manifest's words and holdfast's own, and no secret.
func (s *System) HideFile(path string) {
	state, err := s.Host.Resolve(layout.StateDir)
	if err == nil && filepath.Dir(path) == state {
		return
	}
	if data, err := durable.ReadFile(path, proc.OutputLimit); err == nil {
		s.Hider.Private = append(s.Hider.Private, data)
	}
}

// Runs reports whether Act would do the action, and not skip it.
func (s *System) Runs(a Action) bool {
	if a.Command != "" {
		return !s.NoActions
	}
	return s.Live()
}
