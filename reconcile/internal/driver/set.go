package driver

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"holdfast/internal/manifest"
)

// Set holds a plan's drivers by their names.
type Set map[string]Driver

// For makes the drivers for one plan, or for a recovery.
func For(v *View) Set {
	set := Set{}
	for name, maker := range makers {
		set[name] = maker(v)
	}
	set[""] = set[File] // the record leaves this name out
	return set
}

// Complete gives each driver its turn at the draft. The parents come last, since any step may need one.
func (set Set) Complete(ctx context.Context, v *View, d *Draft) error {
	for _, name := range slices.Sorted(maps.Keys(makers)) {
		if v.Release == nil || name == manifest.Data {
			continue
		} else if err := set[name].Complete(ctx, d); err != nil {
			return err
		}
	}
	// Data comes after the other drivers, because its steps depend on theirs. It can also be restored without a release.
	if err := set[manifest.Data].Complete(ctx, d); err != nil {
		return err
	}
	// A directory that steps of two stages need is made for the earlier.
	slices.SortStableFunc(d.Steps, func(a, b *Step) int { return cmp.Compare(a.Stage, b.Stage) })
	planParents(ctx, v, d)
	for _, st := range d.Steps {
		if st.By == nil && st.Driver != "" {
			st.By = set[st.Driver]
		}
	}
	return nil
}

// Finish tells each driver that the converge has succeeded.
func (set Set) Finish(ctx context.Context) {
	for _, name := range slices.Sorted(maps.Keys(makers)) {
		set[name].Finish(ctx)
	}
}
