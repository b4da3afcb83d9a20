package health

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/host/docker"
	"holdfast/reconcile/internal/system"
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
	Timers     []string  `json:"timers,omitempty"`
}

// arrival is what a commit remembers from before its actions until after them.
type arrival struct {
	// unwell holds the units and containers that were failing already.
	unwell map[string]bool
	// counted holds the units that systemd had restarted before.
	counted map[string]bool
	// previous is the installed release's Watch, which is in force again if this commit is undone.
	previous *Watch
	// timers were running already.
	timers []string
}

// expect notes what is failing before the actions run.
func expect(ctx context.Context, sys *system.System, previous *Watch, containers []*docker.Container) *arrival {
	arriving := &arrival{unwell: map[string]bool{}, counted: map[string]bool{}, previous: previous}
	for _, now := range sys.Units.Daemons(ctx) {
		arriving.unwell[now.ID] = now.Failed() || looping(int(now.Restarts), now.Started)
		arriving.counted[now.ID] = now.Restarts > 0
	}
	arriving.timers = runningTimers(ctx, sys)
	for _, c := range containers {
		arriving.unwell[c.Name] = containerUnwell(c)
	}
	return arriving
}

func runningTimers(ctx context.Context, sys *system.System) []string {
	names, _ := sys.Units.Active(ctx, "*.timer", "*.path") // a host need not have systemd
	return names
}

// noteStarted stores what has started since the commit began.
func noteStarted(ctx context.Context, sys *system.System, arriving *arrival, w *Watch) error {
	if arriving == nil || w == nil {
		return nil
	}
	earlier := startedUnder(sys, arriving.previous)
	found := started{Since: w.Since, Units: arriving.startedUnits(ctx, sys, w, earlier.Units)}
	for _, c := range sys.Docker.Present(ctx) {
		// One outside Compose that has ended already is a job, and the command that ran it has judged it.
		lasts := c.State.Running || c.Label("service") != ""
		known := slices.Contains(w.Containers, c.Name) || arriving.unwell[c.Name]
		if lasts && !known && c.State.StartedAt.After(w.Since) {
			found.Containers = append(found.Containers, c.Name)
		}
	}
	for _, timer := range runningTimers(ctx, sys) {
		if !slices.Contains(arriving.timers, timer) && !slices.Contains(w.Timers, timer) && !sys.Booting(ctx) {
			found.Timers = append(found.Timers, timer)
		}
	}
	if len(found.Units)+len(found.Containers)+len(found.Timers) == 0 {
		return nil
	}
	data, _ := json.Marshal([]started{found, earlier}) // it holds only strings and times
	return durable.WriteFile(sys.Host.State(startedFile), data, 0o600)
}

// startedUnits returns the services that have started since the commit began, and that w does not name.
// It also resets the count of restarts of each watched service that the commit has restarted.
func (a *arrival) startedUnits(ctx context.Context, sys *system.System, w *Watch, earlier []string) (found []string) {
	for _, now := range sys.Units.Daemons(ctx) {
		named := slices.Contains(w.Units, now.ID) || slices.Contains(w.Indirect, now.ID)
		watched := named || slices.Contains(earlier, now.ID)
		startedSince := now.Started.After(w.Since)
		// systemd keeps the old count of a unit that a command restarts while it waits for its own restart.
		if watched && a.counted[now.ID] && now.Running() && startedSince {
			sys.Units.ResetCounts(ctx, now.ID)
		}
		wasUnwell, wasPresent := a.unwell[now.ID]
		if named || wasUnwell {
			continue
		}
		// A service that fails before its main process runs has no time of starting.
		neverRan := !wasPresent && now.Failed() && now.Started.Unix() <= 0
		isSince := func(moment time.Time) bool { return moment.After(w.Since) && sys.Units.AfterBoot(ctx, moment) }
		if neverRan || isSince(now.Started) || isSince(now.Activated) {
			found = append(found, now.ID)
		}
	}
	return found
}

// startedUnder returns the list that belongs to a Watch. A damaged file reads as empty.
func startedUnder(sys *system.System, w *Watch) started {
	if w == nil {
		return started{}
	}
	var lists []started
	data, err := durable.ReadFile(sys.Host.State(startedFile), proc.OutputLimit)
	if err != nil || json.Unmarshal(data, &lists) != nil {
		return started{}
	}
	for _, list := range lists {
		if list.Since.Equal(w.Since) {
			return list
		}
	}
	return started{}
}
