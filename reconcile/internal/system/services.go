package system

import (
	"context"

	"holdfast/internal/base/report"
	"holdfast/internal/host/units"
)

// Services is what a converge asks of the host's units and containers as a whole.
type Services interface {
	// UnitStates returns the state of each unit and compose service that the actions are aimed at.
	// enabling is as in an Actor.
	UnitStates(ctx context.Context, actions []Action, enabling map[string]bool) (map[string]UnitState, error)
	// PullImages fetches the images that the actions will need and the host lacks.
	// staged maps each path that is about to change to its new file. A failure is the host's.
	PullImages(ctx context.Context, actions []Action, before map[string]UnitState, staged map[string]string) error
	// Stopped reports whether a unit is down, and is neither a job that has ended well nor stopped by a shutdown.
	Stopped(ctx context.Context, unit string) bool
	// Booting reports whether systemd is still starting the host's services.
	Booting(ctx context.Context) bool
	// ShuttingDown reports whether services are being stopped, whatever the release.
	ShuttingDown(ctx context.Context) bool
	// FreeDaemons moves what a command left running out of holdfast's own service,
	// where systemd would kill it at the next upgrade or rollback.
	FreeDaemons(ctx context.Context)

	// undoEnables stops what the actions started, and puts the links back. It comes
	// before the old files go back, while the units' new files say what was linked.
	undoEnables(ctx context.Context, actions []Action, before map[string]UnitState, enabling map[string]bool) error
	// restoreUnits starts and enables each unit that was running, or meant to, and enabled.
	restoreUnits(ctx context.Context, before map[string]UnitState) error
}

// liveServices are the Services of a real host.
type liveServices struct{ sys *System }

func (l liveServices) Booting(ctx context.Context) bool { return l.sys.Units.Booting(ctx) }

func (l liveServices) ShuttingDown(ctx context.Context) bool {
	return l.sys.Units.Manager(ctx, "SystemState") == "stopping"
}

func (l liveServices) FreeDaemons(ctx context.Context) {
	s := l.sys
	// A daemon may fork, and its parent end, while it is being moved.
	const rounds = 4
	var err error
	for range rounds {
		var pids []uint32
		pids, err = units.Strays()
		if len(pids) == 0 {
			break
		}
		err = s.Units.Enclose(context.WithoutCancel(ctx), pids)
	}
	if err != nil {
		inside := report.Warnf("daemon-inside", "what a command left running may end when holdfast does: %v", err)
		s.Note(inside.Then("start it from a unit"))
	}
}
