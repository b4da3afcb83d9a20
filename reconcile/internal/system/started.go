package system

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/proc"
)

// A release also starts services that its manifest never names: through a
// script, a target, a dependency, or a unit that runs Compose. So holdfast looks
// at what has started while the actions ran, and watches that too. The record is
// written before the actions, so this list has a file of its own.
const startedFile = "started.json"

// allStarted stands in Check.Alive for the services in that list.
const allStarted = "started services"

// started lists what came up during the actions of the commit whose Watch has this Since.
type started struct {
	Since      time.Time `json:"since"`
	Units      []string  `json:"units,omitempty"`
	Containers []string  `json:"containers,omitempty"`
}

// arrival is what a commit remembers from before its actions until after them.
type arrival struct {
	// unwell holds the units and containers that were failing already.
	unwell map[string]bool
	// previous is the installed release's Watch, which is in force again if this commit is undone.
	previous *Watch
}

// active returns the units that match a pattern and are not inactive.
func (u *units) active(ctx context.Context, patterns ...string) (names []string, err error) {
	err = u.call(ctx, 0, func(ctx context.Context) error {
		list, err := u.conn.ListUnitsByPatternsContext(ctx, nil, patterns)
		for _, unit := range list {
			if unit.ActiveState != "inactive" {
				names = append(names, unit.Name)
			}
		}
		return err
	})
	return sorted(names), err
}

// daemons returns the services that are meant to go on running, whether they do or have failed.
func (u *units) daemons(ctx context.Context) (daemons []unitStatus) {
	names, _ := u.active(ctx, "*.service") // a host need not have systemd
	for _, name := range names {
		if now, err := u.status(ctx, name); err == nil && now.daemon {
			daemons = append(daemons, now)
		}
	}
	return daemons
}

// presentContainers lists the containers if Docker runs. Asking an idle Docker socket would start it.
func (s *System) presentContainers(ctx context.Context) []*container {
	if !exists("/run/docker.pid") {
		return nil
	}
	all, _ := s.containers(ctx) // the release may not need Docker at all
	return all
}

// expect notes what is failing before the actions run.
func (s *System) expect(ctx context.Context, previous *Watch, containers []*container) {
	s.arriving = &arrival{unwell: map[string]bool{}, previous: previous}
	for _, now := range s.units.daemons(ctx) {
		s.arriving.unwell[now.id] = now.failed() || looping(int(now.restarts), now.started)
	}
	for _, c := range containers {
		s.arriving.unwell[c.Name] = c.unwell()
	}
}

// looping reports whether a service is in a crash loop. One restart is not a loop.
func looping(restarts int, last time.Time) bool {
	return restarts > 1 && time.Since(last).Abs() < Recently
}

// noteStarted stores what has started since the commit began.
func (s *System) noteStarted(ctx context.Context) error {
	arriving, w := s.arriving, s.watch
	if s.arriving = nil; arriving == nil || w == nil {
		return nil
	}
	found := started{Since: w.Since}
	for _, now := range s.units.daemons(ctx) {
		named := slices.Contains(w.Units, now.id) || slices.Contains(w.Indirect, now.id)
		// A service that fails before its main process runs has no time of starting.
		_, present := arriving.unwell[now.id]
		neverRan := !present && now.failed() && now.started.Unix() <= 0
		if !named && !arriving.unwell[now.id] && (neverRan || now.started.After(w.Since) && s.units.afterBoot(ctx, now.started)) {
			found.Units = append(found.Units, now.id)
		}
	}
	for _, c := range s.presentContainers(ctx) {
		// One outside Compose that has ended already is a job, and the command that ran it has judged it.
		lasts := c.State.Running || c.label("service") != ""
		if lasts && !slices.Contains(w.Containers, c.Name) && !arriving.unwell[c.Name] && c.State.StartedAt.After(w.Since) {
			found.Containers = append(found.Containers, c.Name)
		}
	}
	if len(found.Units)+len(found.Containers) == 0 {
		return nil
	}
	data, _ := json.Marshal([]started{found, s.startedUnder(arriving.previous)}) // it holds only strings and times
	return durable.WriteFile(s.Host.State(startedFile), data, 0o600)
}

// startedUnder returns the list that belongs to a Watch. A damaged file reads as empty.
func (s *System) startedUnder(w *Watch) started {
	var lists []started
	if data, err := durable.ReadFile(s.Host.State(startedFile), proc.OutputLimit); w != nil && err == nil && json.Unmarshal(data, &lists) == nil {
		if i := slices.IndexFunc(lists, func(l started) bool { return l.Since.Equal(w.Since) }); i >= 0 {
			return lists[i]
		}
	}
	return started{}
}

// checkStarted holds only failures and restarts against these services. Nothing
// says that one which exits with 0 was meant to go on.
func (s *System) checkStarted(ctx context.Context) error {
	list := s.startedUnder(s.watch)
	errs := []error{s.checkContainers(ctx, allStarted, list.Containers)}
	for _, unit := range list.Units {
		now, err := s.units.status(ctx, unit)
		if err == nil {
			err = s.judgeUnit(ctx, allStarted, now)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
