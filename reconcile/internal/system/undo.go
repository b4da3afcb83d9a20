package system

import (
	"context"
	"errors"
	"fmt"

	"holdfast/internal/report"
)

// Undo brings the services back to the old files, which restore puts in place.
// acted counts the actions that may have run. An action that fails on the old
// files would not do better next time, so its failure is only a warning.
func (s *System) Undo(ctx context.Context, actions []Action, acted int, before map[string]UnitState, restore func()) {
	s.Undoing = true
	defer func() { s.Undoing = false }()
	troubles := []error{s.UndoEnables(ctx, actions[:acted], before)}
	if restore(); s.Restored != nil {
		s.Restored(ctx)
	}
	for i, a := range actions {
		if (i < acted || a.Resumes) && a.Op != OpVerify && a.Op != OpEnable && a.Op != OpDisable {
			troubles = append(troubles, s.Act(ctx, a, before))
		}
	}
	if err := errors.Join(append(troubles, s.RestoreUnits(ctx, before))...); err != nil {
		s.Note(report.FromError(report.Warning, "undo-action", fmt.Errorf("after the undo: %w", err)))
	}
}

// KeepEarlier gives each unit the state that it had before an earlier round of the same converge.
func KeepEarlier(states, earlier map[string]UnitState) {
	for unit, state := range earlier {
		if unit != wholeHost {
			states[unit] = state
		}
	}
}
