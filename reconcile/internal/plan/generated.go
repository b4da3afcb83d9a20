package plan

import (
	"context"
	"errors"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/overrides"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// A plan never runs a generate command. It lists those that are due, and only shows the
// surfaces that await one. A converge runs the commands, and plans again.

// Ungenerated is what generate commands have yet to make.
type Ungenerated struct {
	Keys  []string
	Files []surface.UngeneratedFile
}

// awaitGenerate takes in a surface that cannot be compared, because of an error that wraps values.ErrNotGenerated.
func (c *comparison) awaitGenerate(s *manifest.Surface, why error) error {
	if err := c.past.NotGenerated; err != nil {
		return driver.Unavailable{Err: err}
	}
	v := c.Planning
	c.leave(s)
	if v.Sys.NoActions {
		v.Sys.Skip(s.ID + ", which needs a generate command")
		return nil
	}
	if file, ok := errors.AsType[surface.UngeneratedFile](why); ok {
		c.Ungenerated.Files = append(c.Ungenerated.Files, file)
	}
	st := awaitingStep(s.ID, why)
	st.Actions = surface.Actions(v.Release.Manifest, s)
	if s.Out != "" && s.Fault == nil {
		st.Target = s.Out
		real, _ := v.Places.Resolve(s.Out) // a fault is reported once the surface is compared
		if !durable.Present(v.Sys.Host.Path(real)) {
			st.Op = "create"
			st.Drift = v.Known[real] != nil
		}
	}
	c.take(s, st)
	return nil
}

// awaitingStep returns a step that is only shown.
func awaitingStep(target string, why error) *driver.Step {
	st := &driver.Step{Change: txn.Change{Target: target}, Op: "update", Postponed: why}
	st.Diff = func() string { return "no diff: a converge runs a generate command first\n" }
	return st
}

// planGeneratedValues follows the surfaces, which show what this host needs.
func (c *comparison) planGeneratedValues() {
	if c.past.NotGenerated != nil {
		return
	}
	for _, key := range c.Values.Ungenerated() {
		if c.Planning.Sys.NoActions {
			c.Planning.Sys.Skip("the generate command of " + key)
		} else if c.Values.Wanted(key) || !c.isForOtherHosts() {
			c.Ungenerated.Keys = append(c.Ungenerated.Keys, key)
			st := awaitingStep(values.GeneratedDir+"/"+key, values.ErrNotGenerated)
			st.Op = "create"
			c.Steps = append(c.Steps, st)
		}
	}
}

// isForOtherHosts reports whether a secret that no template here uses is of no use on this host, which
// may even lack the program that makes it: a secret surface is skipped, and none that is in use runs a command.
func (c *comparison) isForOtherHosts() bool {
	m := c.Planning.Release.Manifest
	skipped := func(s *manifest.Surface) bool { return s.Secret && slices.Contains(c.unused, s) }
	if !slices.ContainsFunc(m.Surfaces, skipped) {
		return false
	}
	for _, command := range m.Commands() {
		if s := command.Surface; s != nil && s.Secret && !skipped(s) {
			return false
		}
	}
	getsSecrets := func(a system.Action) bool { return a.Secret }
	return !slices.ContainsFunc(m.Surfaces, func(s *manifest.Surface) bool {
		return !skipped(s) && slices.ContainsFunc(surface.Actions(m, s), getsSecrets)
	})
}

// planConsumed removes holdfast's copies of the generated files that the plan installs.
func (c *comparison) planConsumed(ctx context.Context) error {
	for _, path := range c.consumed {
		st, err := planOwn(ctx, c.Plan, overrides.Write{Path: path, Remove: true})
		if err != nil {
			return err
		}
		st.Op = ""
	}
	return nil
}
