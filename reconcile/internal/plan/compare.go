package plan

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/secret"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
)

// comparison takes a release's surfaces into a plan, one after the other.
type comparison struct {
	*Plan
	past   *Progress
	in     *surface.Inputs
	render func(driver.Want)
	// leftAlone holds the surfaces that are skipped. What they manage is neither changed nor dropped.
	leftAlone []*manifest.Surface
	// unused holds those of them that are not for this host.
	unused []*manifest.Surface
	// consumed holds the Consumes of each want that has one.
	consumed []string
	// more plans the wants that depend on what every surface has claimed.
	more []func(*faults)
	// held has the outcome of each for_each's when, which is asked once for all its items.
	held map[*manifest.Surface]func() (bool, error)
}

// shareValues makes the environments of the plan's commands, and keeps the hidden values out of their output.
func (p *Plan) shareValues(installed *record.Record) {
	v := p.Planning
	dir := ""
	if v.Release != nil {
		dir = v.Release.Dir
	}
	v.Env = system.NewEnv(dir, p.Values.Environ(false), slices.Concat(p.oldSecrets, p.Values.Environ(true)))
	p.OldEnv = v.Env.In(installed.Release).WithValues(installed.Env...).WithSecrets(p.oldSecrets...)
	v.Sys.Hider.Secrets = p.Values.Hidden()
}

// planSurfaces continues after a surface fails, so that one run reports every missing value.
func (c *comparison) planSurfaces(ctx context.Context) error {
	endReading := readTemplatesAhead(c.in)
	defer endReading()
	m := c.Planning.Release.Manifest
	c.deriveHashes(ctx)
	c.shareValues(&c.past.Installed)
	c.in.Env = c.Planning.Env
	hider := &c.Planning.Sys.Hider
	hider.Public = append(hider.Public, []byte(strings.Join(c.Values.Public(), "\n")))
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
	faults := c.sortFailures(ctx, failures)
	c.Planning.Skipped = skips(c.Planning, c.leftAlone)
	for _, more := range c.more {
		more(faults)
	}
	c.planGeneratedValues()
	for _, check := range m.Health.Checks {
		err := c.markUnprobed(c.planCheck(ctx, check))
		if !c.past.goesOnWithout(err) {
			faults.add("health check "+check.ID, err)
		}
	}
	return c.Values.Verdict(faults.others, faults.missing)
}

// deriveHashes comes first, so that any template or command may use a surface's hash.
// Errors are ignored here, and reported when the surface is planned.
func (c *comparison) deriveHashes(ctx context.Context) {
	for _, s := range c.Planning.Release.Manifest.Surfaces {
		if s.SHAKey() == "" {
			continue
		}
		c.Values.Conceal(s.SHAKey())
		if !s.IsWired() || c.past.softened[s.ID] != nil {
			continue
		}
		if ok, _ := surface.Holds(ctx, c.in, s.When); !ok {
			continue
		}
		if _, err := surface.Wants(ctx, c.in, s); errors.Is(err, values.ErrNotGenerated) {
			c.Values.AwaitHash(s.SHAKey(), err)
		}
	}
}

func (c *comparison) leave(s *manifest.Surface, why ...report.Finding) {
	c.leftAlone = append(c.leftAlone, s)
	c.Planning.Findings = append(c.Planning.Findings, why...)
}

func (c *comparison) planSurface(ctx context.Context, s *manifest.Surface) error {
	if err := c.past.softenedBy(s); err != nil {
		return err
	}
	if !s.IsWired() {
		c.unused = append(c.unused, s)
		c.leave(s, report.Infof("not-wired", "%s is not yet wired, and is left alone", s.ID))
		return nil
	}
	holds, err := c.holds(ctx, s)
	if err != nil {
		return err
	}
	if !holds {
		c.unused = append(c.unused, s)
		c.leave(s)
		c.leave(s.Whole(), report.Infof("when-unmet", "%s is skipped: its when does not hold", s.Whole().ID))
		return nil
	}
	wants, err := surface.Wants(ctx, c.in, s)
	ungenerated := errors.Is(err, values.ErrNotGenerated)
	if ungenerated && c.render == nil {
		return c.awaitGenerate(s, err)
	}
	foreign := c.Values.Elsewhere && errors.Is(err, secret.ErrForeign)
	if foreign || ungenerated {
		// The rest can be shown without another site's secrets, or one that does not exist yet.
		unopened := err
		open := func() (io.ReadCloser, error) { return nil, unopened }
		wants = []driver.Want{{Surface: s, Target: s.Out, Private: true, Open: open}}
		err = nil
	}
	if err == nil {
		err = c.planWants(ctx, wants)
	}
	if what, skipped := errors.AsType[driver.Skipped](err); skipped {
		c.leave(s)
		c.Planning.Sys.Skip(string(what))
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
	}
	if c.held[s.Whole()] == nil {
		c.held[s.Whole()] = sync.OnceValues(func() (bool, error) { return surface.Holds(ctx, c.in, s.When) })
	}
	return c.held[s.Whole()]()
}

func (c *comparison) owesPrepare(s *manifest.Surface) bool {
	id := s.Whole().ID
	if s.Prepare == "" || c.Planning.Sys.NoActions {
		return false
	}
	return !c.past.Prepared[id] && !c.past.PutOff[id]
}

// planWants compares all of a surface's targets before it takes any into the
// plan, so that a surface which fails leaves nothing of itself behind.
func (c *comparison) planWants(ctx context.Context, wants []driver.Want) error {
	// Most surfaces have one target, whose outcome then needs no memory of its own.
	outcomes := slices.Grow(make([]driver.Outcome, 0, 1), len(wants))
	for i := range wants {
		outcome, err := c.compare(ctx, &wants[i])
		if err != nil {
			return err
		}
		outcomes = append(outcomes, outcome)
	}
	if len(wants) == 0 {
		return nil
	}
	actions := surface.Actions(c.Planning.Release.Manifest, wants[0].Surface)
	c.Next.Entries = slices.Grow(c.Next.Entries, len(wants))
	c.Paths = slices.Grow(c.Paths, len(wants))
	for i, o := range outcomes {
		w := &wants[i]
		o.Entry.Surface = w.Surface.ID
		o.Entry.Actions = slices.Concat(actions, w.Actions)
		c.takeOutcome(ctx, w, o)
		if st := owedStep(c.Planning, c.past, w, o, i == 0); st != nil {
			c.take(w.Surface, st)
		}
	}
	return nil
}

// compare has a driver compare one target with the host.
func (c *comparison) compare(ctx context.Context, w *driver.Want) (_ driver.Outcome, err error) {
	if c.render != nil {
		c.render(*w)
		return driver.Outcome{}, nil
	}
	v := c.Planning
	d := c.Drivers[w.Driver]
	if w.Target, err = d.Locate(w); err != nil {
		return driver.Outcome{}, err
	}
	if other := v.Claimed[w.Target]; other != "" {
		err := fmt.Errorf("%s is also written by the surface %s", w.Target, other)
		return driver.Outcome{}, report.BlameRelease(driver.Final{Err: err})
	}
	if w.Private && w.Open == nil {
		v.Sys.Hider.Private = append(v.Sys.Hider.Private, slices.Clone(w.Data))
	}
	o, err := d.Compare(ctx, w, v.Known[w.Target])
	if w.Damaged == nil || err != nil {
		return o, err
	}
	if slices.ContainsFunc(o.Steps, func(st *driver.Step) bool { return st.Driver != "" }) {
		return o, driver.Unavailable{Err: w.Damaged}
	}
	v.Note(report.FromError(report.Warning, "version-damaged", w.Damaged))
	return o, nil
}

// takeOutcome adds one target to the plan.
func (c *comparison) takeOutcome(ctx context.Context, w *driver.Want, o driver.Outcome) {
	v := c.Planning
	v.Claimed[w.Target] = w.Surface.ID
	if !o.Entry.Stays || w.Owner == driver.Release {
		o.Entry.Since = managedSince(v, w.Target, o.Entry.Stays)
	}
	if o.Entry.Target != "" {
		c.Next.Entries = append(c.Next.Entries, o.Entry)
	}
	for _, download := range w.Downloads {
		download.Surface = w.Surface
		c.Downloads = append(c.Downloads, download)
		c.Next.History.Add(c.Next.Release, download.Target)
	}
	if w.Consumes != "" {
		c.consumed = append(c.consumed, w.Consumes)
	}
	if o.Watch != "" {
		c.Paths = append(c.Paths, v.Sys.Host.Path(o.Watch))
	}
	if more := o.More; more != nil {
		c.more = append(c.more, func(f *faults) {
			rest, err := more()
			if err == nil {
				err = c.planWants(ctx, rest)
			}
			f.add(w.Surface.ID, err)
		})
	}
	for _, st := range o.Steps {
		st.Override = w.Override
		if st.Op != "" {
			st.Actions = slices.Concat(o.Entry.Actions, st.Actions)
		}
		c.take(w.Surface, st)
	}
}

// take adds one of a surface's steps to the plan.
func (c *comparison) take(s *manifest.Surface, st *driver.Step) {
	st.Surface = s
	st.SurfaceID = s.ID
	c.Steps = append(c.Steps, st)
	c.Actions = append(c.Actions, st.Actions...)
	if st.Op != "" && c.owesPrepare(s) && !slices.Contains(c.Unprepared, s.Whole()) {
		// The command may need what the surfaces before it install.
		st.BeginsRound = true
		c.Unprepared = append(c.Unprepared, s.Whole())
	}
	if c.past.Waiting[s.ID] {
		st.BeginsRound = true
	}
}
