package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/txn"
)

// failure is a surface that could not be planned.
type failure struct {
	*manifest.Surface
	err error
}

// sortFailures postpones the failures that a later round may mend, and goes on without
// the surfaces that allow it. It returns the others, which end the converge.
func (c *comparison) sortFailures(ctx context.Context, failures []failure) *faults {
	fatal := &faults{}
	told := map[[2]string]bool{}
	early := slices.ContainsFunc(c.Steps, func(st *driver.Step) bool { return st.Driver != "" && st.Stage.Early() })
	for _, f := range failures {
		if c.past.softenedBy(f.Surface) == nil && c.mayMendItself(f, early) {
			c.postpone(ctx, f, early)
			continue
		}
		if c.past.Soften(f.Surface, f.err) {
			c.goOnWithout(f)
			continue
		}
		// The items of a for_each share a template, so the same error is reported only once.
		alike := [2]string{f.Whole().ID, f.err.Error()}
		if !told[alike] {
			told[alike] = true
			fatal.add(f.ID, f.err)
		}
	}
	return fatal
}

func (c *comparison) goOnWithout(f failure) {
	if !f.FailSoft {
		c.Owed = append(c.Owed, f.ID)
	}
	if missing, ok := errors.AsType[*values.MissingError](f.err); ok {
		f.err = c.Values.Explain(*missing)
	}
	err := fmt.Errorf("%s keeps what it had: %w", f.ID, f.err)
	c.leave(f.Surface, report.FromError(report.Warning, "fail-soft", err))
}

// mayMendItself reports whether an early round or a prepare command has yet to run,
// and may add the user or the program that a surface lacks.
func (c *comparison) mayMendItself(f failure, early bool) bool {
	_, unusable := errors.AsType[surface.OverrideError](f.err)
	_, missing := errors.AsType[*values.MissingError](f.err)
	_, final := errors.AsType[driver.Final](f.err)
	if unusable || missing || final {
		return false
	}
	if report.ReleaseAtFault(f.err) {
		// A renderer that is not installed yet looks like the release's mistake.
		return early && !render.Builtin(f.Renderer)
	}
	return early || c.owesPrepare(f.Surface) || len(c.Unprepared) > 0
}

// postpone shows a surface that has failed as far as it can, and leaves its error to a later plan.
func (c *comparison) postpone(ctx context.Context, f failure, early bool) {
	first := len(c.Steps)
	awaited := "a prepare has run"
	err := f.err
	if early {
		awaited = "the packages, accounts and directories are there"
		c.Planning.Provisional = true
		err = c.planSurface(ctx, f.Surface)
		c.Planning.Provisional = false
	}
	if err != nil {
		c.leave(f.Surface, report.Infof("needs-prepare", "%s cannot be compared until %s: %v", f.ID, awaited, err))
		target := cmp.Or(f.Out+f.Network().Scope, f.ID)
		c.take(f.Surface, &driver.Step{Change: txn.Change{Target: target}, Op: "update"})
	}
	// These steps are only shown. A later plan makes them.
	for _, st := range c.Steps[first:] {
		st.Postponed = f.err
	}
}

// markUnprobed marks the lack of a value whose probe has failed as something that a rollback goes on without.
func (c *comparison) markUnprobed(err error) error {
	if c.Values.ProbesFailed(err) {
		return driver.Unavailable{Err: err}
	}
	return err
}

// faults gathers what is wrong with a plan, and names each missing key once.
type faults struct {
	missing values.MissingError
	others  []error
}

func (f *faults) add(where string, err error) {
	const shownLimit = 20
	if missing, ok := errors.AsType[*values.MissingError](err); ok {
		for i, key := range missing.Keys {
			f.missing.Add(key, where+": "+missing.Places[i])
		}
	} else if err != nil && len(f.others) < shownLimit {
		f.others = append(f.others, fmt.Errorf("%s: %w", where, err))
	}
}
