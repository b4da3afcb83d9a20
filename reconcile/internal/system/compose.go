package system

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/host/docker"
)

func (l liveServices) PullImages(
	ctx context.Context, actions []Action, before map[string]UnitState, staged map[string]string,
) error {
	s := l.sys
	for _, a := range actions {
		if a.Op != OpCompose || a.Dir != "" {
			continue
		}
		wholeProject := slices.ContainsFunc(actions, Action.RunsComposeUp)
		for _, v := range docker.OrUnstarted(ComposeServices(before, a.Name), a.File, a.Name) {
			// Files that Compose cannot read yet are judged by the action, once they are all in place.
			declared, _ := s.Docker.Declarations(ctx, v, staged)
			for _, name := range slices.Sorted(maps.Keys(declared)) {
				d := declared[name]
				needed := name == v.Name || (wholeProject && len(d.Profiles) == 0)
				if !needed {
					continue
				}
				if err := s.Docker.Pull(ctx, v, staged, name, d, true); err != nil {
					return err
				}
			}
		}
	}
	return ctx.Err()
}

// RunsComposeUp reports whether the action is a command that has Compose start or recreate services.
func (a Action) RunsComposeUp() bool {
	mentionsCompose := a.Op == OpRun && strings.Contains(a.Command, "compose")
	return mentionsCompose && regexp.MustCompile(`compose.* up\b`).MatchString(a.Command)
}

// recreate replaces one service's containers, and those that share their namespaces.
func (actor *Actor) recreate(ctx context.Context, a Action, before map[string]UnitState) error {
	s := actor.Sys
	services, lookedAt := before[wholeHost].Services[a.Name]
	if len(services) == 0 { // an earlier action may have started the project since
		all, err := s.Docker.Containers(ctx)
		if actor.undoing && errors.Is(err, exec.ErrNotFound) {
			return nil // Docker came with the change, and has gone with it
		}
		if err != nil {
			return err
		}
		services = s.Docker.ServicesOf(ctx, a.File, a.Name, all)
		for i := range services {
			if lookedAt { // it had no container before the change
				services[i].Count = 0
				services[i].Stopped = false
			}
		}
	}
	for _, v := range docker.OrUnstarted(services, a.File, a.Name) {
		if v.Name != a.Name && !actor.undoing {
			const follows = "the service %s shares a namespace with %s, so it is recreated too"
			s.Note(report.Infof("container-follows", follows, v.Name, a.Name))
		}
		if err := actor.recreateService(ctx, a, v); err != nil {
			return err
		}
	}
	return nil
}

func (actor *Actor) recreateService(ctx context.Context, a Action, v docker.Service) error {
	s := actor.Sys
	declared, err := s.Docker.Declarations(ctx, v, nil)
	d, listed := declared[v.Name]
	gone := (err == nil && !listed) || errors.Is(err, fs.ErrNotExist)
	switch {
	case actor.undoing && v.Count == 0: // the change that is being undone made it
		return s.Docker.End(ctx, v, "rm", "--force")
	case gone && (actor.undoing || a.Dir != "" || v.Name != a.Name):
		return s.Docker.End(ctx, v, "stop") // to remove it would lose its anonymous volumes
	case errors.Is(err, docker.ErrNoCompose):
		return err
	case err != nil:
		return report.BlameRelease(err)
	}
	if err := s.Docker.Pull(ctx, v, nil, v.Name, d, !actor.undoing); err != nil {
		return err
	}
	args := []string{"--no-deps", "--detach", "--force-recreate"}
	if v.Stopped {
		args[1] = "--no-start"
	}
	if a.Dir != "" { // only an earlier release asks, to stop what is gone or, in an undo, to start it again
		args[2] = "--no-recreate"
	}
	// The scale that it ran at stays, unless this change is to the scale itself.
	if v.Count > 0 && d.Copies() == v.Declared {
		args = append(args, fmt.Sprintf("--scale=%s=%d", v.Name, v.Count))
	}
	return report.BlameRelease(s.Docker.Up(ctx, v, d, a.Timeout, append(args, "--", v.Name)...))
}
