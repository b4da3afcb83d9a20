package system

import (
	"cmp"
	"slices"
	"time"

	"holdfast/internal/proc"
	"holdfast/internal/report"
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
	// Resumes marks an action that starts what a step has stopped, so an undo does it even if the commit never got to it.
	Resumes bool `json:"resumes,omitempty"`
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
	if slices.Contains([]string{OpDisable, OpEnable, OpRelink, OpStart, OpRestart, OpReload, OpSignalUnit}, a.Op) {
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
// order, those that only an earlier release has, and last a reboot.
func Order(owed, declared []Action) []Action {
	type identity struct{ op, name, signal string }
	index, place := map[identity]int{}, map[identity]int{}
	for i, a := range declared {
		// Of several places the last counts, so that a restart follows all that comes before any of them.
		place[identity{a.Op, a.Name, a.Signal}] = i + 1
	}
	stopped, timeouts := map[string]bool{}, map[string]time.Duration{}
	// All that is done to one unit shares its longest timeout.
	subject := func(a Action) string { return cmp.Or(a.Unit(), a.String()) }
	var actions []Action
	for _, a := range owed {
		if a.Op == OpDisable && !a.KeepRunning {
			stopped[a.Name] = true
		}
		if longest, ok := timeouts[subject(a)]; !ok || cmp.Or(a.Timeout, proc.DefaultTimeout) > cmp.Or(longest, proc.DefaultTimeout) {
			timeouts[subject(a)] = a.Timeout
		}
		if i, ok := index[identity{a.Op, a.Name, a.Signal}]; ok {
			actions[i].Secret, actions[i].Resumes = actions[i].Secret || a.Secret, actions[i].Resumes || a.Resumes
			continue
		}
		index[identity{a.Op, a.Name, a.Signal}] = len(actions)
		actions = append(actions, a)
	}
	for i, a := range actions {
		actions[i].Timeout = timeouts[subject(a)]
	}
	actions = slices.DeleteFunc(actions, func(a Action) bool {
		_, restarted := index[identity{OpRestart, a.Name, ""}]
		needless := restarted && (a.Op == OpReload || a.Op == OpStart)
		return needless || (a.Op != OpDisable && stopped[a.Unit()])
	})
	stage := map[string]int{OpDisable: -3, OpDaemonReload: -2, OpVerify: -1, OpReboot: 1}
	rank := func(a Action) int {
		if a.Dir != "" {
			return len(declared) + 1
		}
		return place[identity{a.Op, a.Name, a.Signal}]
	}
	slices.SortStableFunc(actions, func(a, b Action) int { return cmp.Or(stage[a.Op]-stage[b.Op], rank(a)-rank(b)) })
	return actions
}
