package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"holdfast/internal/manifest"
	"holdfast/internal/render"
	"holdfast/internal/report"
	"holdfast/internal/secret"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// comparison takes a release's surfaces into a plan, one after the other.
type comparison struct {
	*Plan
	past   *Progress
	in     *surface.Inputs
	render func(driver.Want)
	// leftAlone holds the surfaces that are skipped. What they manage is neither changed nor dropped.
	leftAlone []*manifest.Surface
	// more plans the wants that depend on what every surface has claimed.
	more []func(*faults)
	// held has the outcome of each for_each's when, which is asked once for all its items.
	held map[*manifest.Surface]func() (bool, error)
}

// failure is a surface that could not be planned.
type failure struct {
	*manifest.Surface
	err error
}

// shareValues gives commands the values, and keeps the hidden ones out of their output.
func shareValues(sys *system.System, set *values.Set) {
	sys.Env, sys.SecretEnv, sys.Hider.Secrets = set.Environ(false), set.Environ(true), set.Hidden()
}

// planSurfaces continues after a surface fails, so that one run reports every missing value.
func (c *comparison) planSurfaces(ctx context.Context) error {
	defer readTemplatesAhead(c.in)()
	sys, m := c.View.Sys, c.View.Release.Manifest
	// Hashes come first, so that any template or command may use one. Errors are ignored here, and reported when the surface is planned.
	for _, s := range m.Surfaces {
		if s.SHAKey() != "" {
			if c.Values.Conceal(s.SHAKey()); s.IsWired() && c.past.softened[s.ID] == nil {
				if ok, _ := surface.Holds(ctx, c.in, s.When); ok {
					_, _ = surface.Wants(ctx, c.in, s)
				}
			}
		}
	}
	shareValues(sys, c.Values)
	sys.Hider.Public = append(sys.Hider.Public, []byte(strings.Join(c.Values.Public(), "\n")))
	var failures []failure
	for _, s := range m.Surfaces {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		report.Step(ctx, "planning", time.Minute)
		if err := c.planSurface(ctx, s); err != nil {
			failures = append(failures, failure{s, c.markUnprobed(err)})
		}
	}
	var faults faults
	told := map[[2]string]bool{}
	early := slices.ContainsFunc(c.Steps, func(st *driver.Step) bool { return st.Driver != "" && st.Stage.Early() })
	for _, f := range failures {
		if c.past.softenedBy(f.Surface) == nil && c.postpone(ctx, f, early) {
			continue
		} else if !c.past.Soften(f.Surface, f.err) {
			// The items of a for_each share a template, so the same error is reported only once.
			if alike := [2]string{f.Whole().ID, f.err.Error()}; !told[alike] {
				told[alike] = true
				faults.add(f.ID, f.err)
			}
			continue
		}
		if missing, ok := errors.AsType[*values.MissingError](f.err); ok {
			f.err = c.Values.Explain(*missing)
		}
		c.leave(f.Surface, report.FromError(report.Warning, "fail-soft", fmt.Errorf("%s keeps what it had: %w", f.ID, f.err)))
	}
	for _, more := range c.more {
		more(&faults)
	}
	for _, check := range m.Health.Checks {
		err := c.markUnprobed(c.planCheck(ctx, check))
		if !c.past.goesOnWithout(err) {
			faults.add("health check "+check.ID, err)
		}
	}
	return c.Values.Verdict(faults.others, faults.missing)
}

// markUnprobed marks the lack of a value whose probe has failed as something that a rollback goes on without.
func (c *comparison) markUnprobed(err error) error {
	if c.Values.ProbesFailed(err) {
		return driver.Unavailable{Err: err}
	}
	return err
}

func (c *comparison) leave(s *manifest.Surface, why ...report.Finding) {
	c.leftAlone, c.View.Findings = append(c.leftAlone, s), append(c.View.Findings, why...)
}

func (c *comparison) planSurface(ctx context.Context, s *manifest.Surface) error {
	if err := c.past.softenedBy(s); err != nil {
		return err
	} else if !s.IsWired() {
		c.leave(s, report.Infof("not-wired", "%s is not yet wired, and is left alone", s.ID))
		return nil
	}
	if holds, err := c.holds(ctx, s); err != nil {
		return err
	} else if !holds {
		c.leave(s)
		c.leave(s.Whole(), report.Infof("when-unmet", "%s is skipped: its when does not hold", s.Whole().ID))
		return nil
	}
	wants, err := surface.Wants(ctx, c.in, s)
	if c.Values.Elsewhere && errors.Is(err, secret.ErrForeign) {
		// Another site's secrets are not for this host, and the rest can be shown without them.
		unopened := err
		wants, err = []driver.Want{{Surface: s, Target: s.Out, Private: true, Open: func() (io.ReadCloser, error) { return nil, unopened }}}, nil
	}
	if err == nil {
		err = c.planWants(ctx, wants)
	}
	if what, skipped := errors.AsType[driver.Skipped](err); skipped {
		c.leave(s)
		c.View.Sys.Skip(string(what))
		return nil
	}
	if applier, ok := surface.Applier(s); ok && err == nil {
		c.Actions = append(c.Actions, applier)
	}
	return err
}

func (c *comparison) holds(ctx context.Context, s *manifest.Surface) (bool, error) {
	if s.Item == nil {
		return surface.Holds(ctx, c.in, s.When)
	} else if c.held[s.Whole()] == nil {
		c.held[s.Whole()] = sync.OnceValues(func() (bool, error) { return surface.Holds(ctx, c.in, s.When) })
	}
	return c.held[s.Whole()]()
}

// postpone delays a surface's error while an early round or a prepare command has yet to run,
// because that may add the missing user or program. It reports whether it has delayed the error.
func (c *comparison) postpone(ctx context.Context, f failure, early bool) bool {
	_, unusable := errors.AsType[surface.OverrideError](f.err)
	_, missing := errors.AsType[*values.MissingError](f.err)
	_, firm := errors.AsType[driver.Firm](f.err)
	// A renderer that is not installed yet looks like the release's mistake.
	if unusable || missing || firm || report.ReleaseAtFault(f.err) && (!early || render.Builtin(f.Renderer)) || !early && !c.owesPrepare(f.Surface) && len(c.Unprepared) == 0 {
		return false
	}
	first, fault, awaited := len(c.Steps), f.err, "a prepare has run"
	if early {
		c.View.Provisional, awaited = true, "the packages, accounts and directories are there"
		f.err = c.planSurface(ctx, f.Surface)
		c.View.Provisional = false
	}
	if f.err != nil {
		c.leave(f.Surface, report.Infof("needs-prepare", "%s cannot be compared until %s: %v", f.ID, awaited, f.err))
		c.take(f.Surface, &driver.Step{Change: txn.Change{Target: cmp.Or(f.Out+f.Network().Scope, f.ID)}, Op: "update"})
	}
	// These steps are only shown. A later plan makes them.
	for _, st := range c.Steps[first:] {
		st.Postponed = fault
	}
	return true
}

func (c *comparison) owesPrepare(s *manifest.Surface) bool {
	id := s.Whole().ID
	return s.Prepare != "" && !c.past.Prepared[id] && !c.past.PutOff[id] && !c.View.Sys.NoActions
}

// planWants compares all of a surface's targets before it takes any into the
// plan, so that a surface which fails leaves nothing of itself behind.
func (c *comparison) planWants(ctx context.Context, wants []driver.Want) (err error) {
	// Most surfaces have one target, whose outcome then needs no memory of its own.
	v, outcomes := c.View, append(make([]driver.Outcome, 0, 1), make([]driver.Outcome, len(wants))...)
	for i := range wants {
		w, d := &wants[i], c.Drivers[wants[i].Driver]
		if c.render != nil {
			c.render(*w)
			continue
		}
		if w.Target, err = d.Locate(w); err != nil {
			return err
		} else if other := v.Claimed[w.Target]; other != "" {
			return report.BlameRelease(driver.Firm{Err: fmt.Errorf("%s is also written by the surface %s", w.Target, other)})
		}
		if w.Private && w.Open == nil {
			v.Sys.Hider.Private = append(v.Sys.Hider.Private, slices.Clone(w.Data))
		}
		if outcomes[i], err = d.Compare(ctx, w, v.Known[w.Target]); err != nil {
			return err
		}
	}
	var own []system.Action
	for i, o := range outcomes {
		w := &wants[i]
		if i == 0 {
			own = surface.Actions(v.Release.Manifest, w.Surface)
		}
		v.Claimed[w.Target], o.Entry.Surface, o.Entry.Actions = w.Surface.ID, w.Surface.ID, slices.Concat(own, w.Actions)
		if !o.Entry.Stays || w.Owner == driver.Release {
			o.Entry.Since = managedSince(v, w.Target, o.Entry.Stays)
		}
		if o.Entry.Target != "" {
			c.Next.Entries = append(c.Next.Entries, o.Entry)
		}
		for _, d := range w.Downloads {
			c.Next.Cache[c.Next.Release] = append(c.Next.Cache[c.Next.Release], d.Target)
			d.Surface, c.Downloads = w.Surface, append(c.Downloads, d)
		}
		if o.Watch != "" {
			c.Paths = append(c.Paths, v.Sys.Host.Path(o.Watch))
		}
		if more := o.More; more != nil {
			c.more = append(c.more, func(f *faults) {
				rest, err := more()
				f.add(w.Surface.ID, cmp.Or(err, c.planWants(ctx, rest)))
			})
		}
		for _, st := range o.Steps {
			if st.Override = w.Override; st.Op != "" {
				st.Actions = slices.Concat(o.Entry.Actions, st.Actions)
			}
			c.take(w.Surface, st)
		}
		if st := owedStep(c.View, c.past, w, o, i == 0); st != nil {
			c.take(w.Surface, st)
		}
	}
	return nil
}

// take adds one of a surface's steps to the plan.
func (c *comparison) take(s *manifest.Surface, st *driver.Step) {
	st.Surface, st.SurfaceID = s, s.ID
	c.Steps, c.Actions = append(c.Steps, st), append(c.Actions, st.Actions...)
	if st.Op != "" && c.owesPrepare(s) && !slices.Contains(c.Unprepared, s.Whole()) {
		// The command may need what the surfaces before it install.
		c.Unprepared, st.BeginsRound = append(c.Unprepared, s.Whole()), true
	}
	if c.past.Waiting[s.ID] {
		st.BeginsRound = true
	}
}

func (c *comparison) planCheck(ctx context.Context, declared manifest.Check) error {
	ok, err := surface.Holds(ctx, c.in, declared.When)
	if !ok {
		return err
	}
	check := health.Check{ID: declared.ID, Unit: declared.Unit, Command: declared.Command, Timeout: declared.Timeout}
	if check.HTTP, err = c.in.Expand("http", declared.HTTP, false); err != nil {
		return err
	}
	if check.TCP, err = c.in.Expand("tcp", declared.TCP, false); err != nil {
		return err
	}
	c.Next.Checks = append(c.Next.Checks, check)
	return nil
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
