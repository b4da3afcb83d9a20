package system

import (
	"cmp"
	"slices"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// The things an action can do. These names are stored in journals and records.
const (
	OpDisable       = "disable_unit"
	OpDaemonReload  = "daemon-reload"
	OpVerify        = "verify"
	OpApply         = "apply"
	OpRun           = "run"
	OpEnable        = "enable_unit"
	OpRelink        = "relink_unit"
	OpStart         = "start_unit"
	OpRestart       = "restart_unit"
	OpReload        = "reload_unit"
	OpSignalUnit    = "signal_unit"
	OpSignalProcess = "signal_process"
	OpCompose       = "compose_service"
	OpRestartStale  = "restart_stale"
	OpReboot        = "reboot"
)

// Action is one thing that a change owes.
type Action struct {
	Op string `json:"op"`
	// Name is the manifest's name for the command, or the unit, process or service.
	Name     string        `json:"name,omitempty"`
	Command  string        `json:"command,omitempty"`
	Fallback string        `json:"fallback,omitempty"`
	Signal   string        `json:"signal,omitempty"`
	Scope    string        `json:"scope,omitempty"`
	File     string        `json:"file,omitempty"` // the host's path of a compose file, or of an applier's input
	Timeout  time.Duration `json:"timeout_ns,omitempty"`
	Secret   bool          `json:"secret,omitempty"`
	// KeepRunning has a unit disabled, and not stopped.
	KeepRunning bool `json:"keep_running,omitempty"`
	// Resumes marks an action that starts what a step has stopped, so an undo does it
	// even if the commit never got to it.
	Resumes bool `json:"resumes,omitempty"`
	// ForPackages marks a restart that no surface asks for, of a service whose programs or libraries have changed.
	ForPackages bool `json:"for_packages,omitempty"`
	// GoesBack marks the OpRestartStale of a rollback.
	GoesBack bool `json:"goes_back,omitempty"`
	// Dir is set on an action that only an earlier release has, and is that release.
	// Guard then names the verify that goes with it.
	Dir   string `json:"dir,omitempty"`
	Guard string `json:"guard,omitempty"`
}

func (a Action) String() string {
	return report.OneLine(a.Op + " " + a.Name + " " + a.Signal)
}

// Unit returns the unit that the action is aimed at, if any.
func (a Action) Unit() string {
	switch a.Op {
	case OpDisable, OpEnable, OpRelink, OpStart, OpRestart, OpReload, OpSignalUnit:
		return a.Name
	}
	return ""
}

// OnlyIfStopped turns the restarts among the actions into starts, which leave a running unit alone, and drops the rest.
func OnlyIfStopped(actions []Action) (starts []Action) {
	for _, a := range actions {
		if a.Op == OpRestart {
			a.Op = OpStart
			starts = append(starts, a)
		}
	}
	return starts
}

// Order returns each action once, in the order of a converge: units to stop,
// daemon-reload, every verify, holdfast's own actions, the declared ones in their
// order, those that only an earlier release has, the restarts for packages, and last a reboot.
func Order(owed, declared []Action) []Action {
	actions := withoutNeedless(merged(owed), owed)
	place := map[actionKey]int{}
	// A restart that is not declared takes the place of the reload or signal that it makes needless.
	refreshed := map[string]int{}
	for i, a := range declared {
		// Of several places the last counts, so that a restart follows all that comes before any of them.
		place[a.key()] = i + 1
		if a.Op == OpReload || a.Op == OpSignalUnit {
			refreshed[a.Name] = i + 1
		}
	}
	stage := map[string]int{OpDisable: -3, OpDaemonReload: -2, OpVerify: -1, OpRestartStale: 1, OpReboot: 2}
	rank := func(a Action) int {
		if a.Dir != "" {
			return len(declared) + 1
		}
		if a.ForPackages {
			return cmp.Or(place[a.key()], refreshed[a.Name], len(declared)+2)
		}
		if a.Op == OpRestart {
			return cmp.Or(place[a.key()], refreshed[a.Name])
		}
		return place[a.key()]
	}
	slices.SortStableFunc(actions, func(a, b Action) int {
		if stage[a.Op] != stage[b.Op] {
			return stage[a.Op] - stage[b.Op]
		}
		return rank(a) - rank(b)
	})
	return actions
}

// actionKey is the same for actions that need to be done only once.
type actionKey struct{ op, name, signal string }

func (a Action) key() actionKey { return actionKey{a.Op, a.Name, a.Signal} }

// merged returns each action once. All that is done to one unit shares its longest timeout.
func merged(owed []Action) (actions []Action) {
	index := map[actionKey]int{}
	timeouts := map[string]time.Duration{}
	subject := func(a Action) string {
		if a.Unit() != "" {
			return a.Unit()
		}
		return a.String()
	}
	for _, a := range owed {
		longest, known := timeouts[subject(a)]
		if !known || cmp.Or(a.Timeout, proc.DefaultTimeout) > cmp.Or(longest, proc.DefaultTimeout) {
			timeouts[subject(a)] = a.Timeout
		}
		i, seen := index[a.key()]
		if !seen {
			index[a.key()] = len(actions)
			actions = append(actions, a)
			continue
		}
		first := &actions[i]
		first.Secret = first.Secret || a.Secret
		first.Resumes = first.Resumes || a.Resumes
		first.ForPackages = first.ForPackages && a.ForPackages
	}
	for i, a := range actions {
		actions[i].Timeout = timeouts[subject(a)]
	}
	return actions
}

// withoutNeedless drops what a restart makes needless, and all else that is aimed at a unit which is to stop.
func withoutNeedless(actions, owed []Action) []Action {
	restarted := map[string]bool{}
	stopped := map[string]bool{}
	resumed := map[string]bool{}
	for _, a := range owed {
		if a.Op == OpStart && a.Resumes {
			resumed[a.Name] = true
		}
		if a.Op == OpRestart {
			restarted[a.Name] = true
		}
		if a.Op == OpDisable && !a.KeepRunning {
			stopped[a.Name] = true
		}
	}
	for i, a := range actions {
		// A restart takes the place of a start, and so must start the unit whenever that would.
		if a.Op == OpRestart && resumed[a.Name] {
			actions[i].Resumes = true
		}
	}
	return slices.DeleteFunc(actions, func(a Action) bool {
		covered := restarted[a.Name] && (a.Op == OpReload || a.Op == OpStart)
		return covered || (a.Op != OpDisable && stopped[a.Unit()])
	})
}
