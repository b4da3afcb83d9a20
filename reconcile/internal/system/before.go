package system

import (
	"context"
	"slices"
	"sync"

	"holdfast/internal/host/docker"
	"holdfast/internal/host/units"
)

// UnitState is what undo brings a unit back to.
type UnitState struct {
	Running bool `json:"running"`
	// Failed units were meant to run, so a change tries to start them. That is
	// how a fix lands on a sick host.
	Failed bool `json:"failed"`
	// Stopped says that it had not failed, and only counts as failed so that a rollback starts it.
	Stopped bool `json:"stopped,omitempty"`
	Enabled bool `json:"enabled"`
	// Links lists those of the unit's own links that existed.
	Links []string `json:"links,omitempty"`

	// Only the state of wholeHost has these: every link that enables anything, every
	// unit that was not inactive, and what each compose action is to recreate.
	AllLinks map[string]string           `json:"all_links,omitempty"`
	Active   []string                    `json:"active,omitempty"`
	Services map[string][]docker.Service `json:"services,omitempty"`
}

// wholeHost is the key for what belongs to no one unit. It is the name of
// systemd's root slice, so an older program that reads it finds nothing to do.
const wholeHost = "-.slice"

func (l liveServices) UnitStates(
	ctx context.Context, actions []Action, enabling map[string]bool,
) (map[string]UnitState, error) {
	s := l.sys
	states := map[string]UnitState{}
	host := UnitState{Services: map[string][]docker.Service{}}
	containers := sync.OnceValues(func() ([]*docker.Container, error) { return s.Docker.Containers(ctx) })
	s.watchSockets(ctx, actions)
	for _, a := range actions {
		if a.Op == OpCompose {
			// An earlier action may be what starts Docker. If not, this one fails in its turn.
			if all, err := containers(); err == nil {
				host.Services[a.Name] = s.Docker.ServicesOf(ctx, a.File, a.Name, all)
			}
			states[wholeHost] = host
		} else if changesLinks(a) && host.AllLinks == nil {
			host.AllLinks = units.BootLinks()
			states[wholeHost] = host
		}
		if _, seen := states[a.Unit()]; seen || a.Unit() == "" {
			continue
		}
		now, err := s.Units.Status(ctx, a.Name)
		if err == nil && host.Active == nil {
			host.Active, err = s.Units.Active(ctx, units.Stoppable...)
			states[wholeHost] = host
		}
		if err != nil {
			return nil, err
		}
		links := s.Units.PresentLinks(ctx, now, enabling)
		states[a.Name] = UnitState{
			Running: now.Running(),
			Failed:  now.Failed(),
			Enabled: units.Enabled(now, links),
			Links:   links,
		}
	}
	return states, nil
}

func changesLinks(a Action) bool { return a.Op == OpEnable || a.Op == OpRelink || a.Op == OpDisable }

// KeepEarlier gives each unit and compose service the state that it had before an earlier round of the same converge.
func KeepEarlier(states, earlier map[string]UnitState) {
	for unit, state := range earlier {
		if unit != wholeHost {
			states[unit] = state
		}
	}
	for name, services := range earlier[wholeHost].Services {
		if now := states[wholeHost].Services; now != nil && len(services) > 0 {
			now[name] = services
		}
	}
}

// ComposeServices returns what the action on a compose service is to recreate, as it ran before the change.
func ComposeServices(before map[string]UnitState, name string) []docker.Service {
	return before[wholeHost].Services[name]
}

// watchSockets looks at the sockets if the files of units change. A package's script may have systemd read those too.
func (s *System) watchSockets(ctx context.Context, actions []Action) {
	reloads := func(a Action) bool { return a.Op == OpDaemonReload }
	if s.Live() && slices.ContainsFunc(actions, reloads) {
		s.Units.WatchSockets(ctx)
	}
}
