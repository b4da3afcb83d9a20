package driver

import (
	"context"

	"holdfast/reconcile/internal/record"
)

// Skip returns a stand-in for a driver that this plan may not use, as under --root.
// It skips each surface, under the name that describe gives, and keeps each entry as it is.
func Skip(describe func(*Want) string) Driver { return skipping{describe: describe} }

type skipping struct {
	Idle
	describe func(*Want) string
}

func (s skipping) Compare(_ context.Context, w *Want, _ *record.Entry) (Outcome, error) {
	return Outcome{}, Skipped(s.describe(w))
}

func (skipping) Drop(_ context.Context, e record.Entry) (Outcome, error) {
	return Outcome{Entry: e}, nil
}
