package system

import (
	"cmp"
	"context"
	"fmt"
	"os"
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
	if slices.Contains([]string{OpDisable, OpEnable, OpRelink, OpRestart, OpReload, OpSignalUnit}, a.Op) {
		return a.Name
	}
	return ""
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
		return a.Op == OpReload && restarted || a.Op != OpDisable && stopped[a.Unit()]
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

// Runs reports whether Act would do the action, and not skip it.
func (s *System) Runs(a Action) bool { return s.Live() || a.Command != "" && !s.NoActions }

// Act does one action. before holds the state that each unit had before the change.
//
// An earlier release's action may well need the file that has just been dropped.
// If its failure counted, no rollback or later release could get past it.
func (s *System) Act(ctx context.Context, a Action, before map[string]UnitState) error {
	if !s.Runs(a) {
		return nil
	}
	if slices.Contains(s.refused, a.Guard) {
		s.Note(report.Warnf("dropped-action", "%s was skipped, since its verify failed", a))
		return nil
	}
	err := s.act(ctx, a, before)
	if err == nil || a.Dir == "" {
		return err
	}
	if a.Op == OpVerify {
		s.refused = append(s.refused, a.Name)
	}
	s.Note(report.FromError(report.Warning, "dropped-action", fmt.Errorf("for a file that is no longer managed, %w", err)))
	return nil
}

func (s *System) act(ctx context.Context, a Action, before map[string]UnitState) (err error) {
	switch {
	case a.Op == OpRun || a.Op == OpVerify || a.Op == OpApply:
		if err = s.command(ctx, a, a.Command); err != nil && a.Fallback != "" {
			s.Note(report.Warnf("fallback", "%s failed, so its fallback ran: %v", a, err))
			err = s.command(ctx, a, a.Fallback)
		}
	case a.Op == OpReboot: // the record says that it is due, once the change stands
	case a.Op == OpDaemonReload:
		err = s.units.reload(ctx)
	case a.Op == OpCompose && s.serviceBarred(a.Name):
	case a.Op == OpCompose:
		err = s.recreate(ctx, a, before)
	case a.Op == OpSignalProcess:
		err = s.signalProcess(a)
	case a.Unit() != "":
		err = s.actOnUnit(ctx, a, before[a.Name])
	default:
		s.Note(report.Warnf("unknown-action", "%s was recorded by a later holdfast, and was skipped", a))
	}
	if err != nil {
		return fmt.Errorf("%s failed: %w", a, err)
	}
	return nil
}

func (s *System) command(ctx context.Context, a Action, text string) error {
	c := proc.Command{Args: proc.Shell(text), Timeout: a.Timeout}
	// The release that a recorded action came from may have been retired.
	if _, err := os.Stat(a.Dir); err == nil {
		c.Dir = a.Dir
	}
	if a.Op == OpApply {
		c.Env = []string{"HOLDFAST_SCOPE=" + a.Scope}
		if a.File != "" {
			c.Env = append(c.Env, "HOLDFAST_CANDIDATE="+s.Host.Path(a.File))
		}
	}
	defer s.FreeDaemons(ctx)
	run := func() error { return report.BlameRelease(s.Run(ctx, c, a.Secret)) }
	if a.Op == OpRun {
		return s.runNoted(ctx, text, run)
	}
	return run()
}
