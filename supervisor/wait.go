//go:build linux

package main

import (
	"context"
	"errors"

	"holdfast/internal/base/evidence"
	"holdfast/supervisor/internal/deliver"
)

// trialOutcome is what --wait adds to a command's JSON.
type trialOutcome struct {
	// Passed is absent unless --wait followed a trial.
	Passed *bool `json:"passed,omitempty"`
	// Unproven is set if the version runs without having passed.
	Unproven bool   `json:"unproven,omitempty"`
	Reason   string `json:"reason,omitempty"`
	// Evidence is what holdfast why shows of a failure.
	Evidence *evidence.Evidence `json:"evidence,omitempty"`
}

// awaitTrial follows a version's trial. An unproven version runs, so that is no error.
func (a *app) awaitTrial(ctx context.Context, name string) (trialOutcome, error) {
	err := deliver.Wait(ctx, a.host, name, progress)
	progress("")
	out := trialOutcome{Passed: new(err == nil), Unproven: errors.Is(err, deliver.ErrUnproven)}
	if err == nil {
		a.tell("%s has passed its trial", name)
		return out, nil
	}
	out.Reason = err.Error()
	if !out.Unproven {
		out.Evidence, err = a.withEvidence(name, err)
		return out, err
	}
	a.tell("%s: %s", name, out.Reason)
	return out, nil
}
