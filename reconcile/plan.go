package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"holdfast/internal/manifest"
	"holdfast/internal/overrides"
	"holdfast/internal/report"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// plan is one comparison of the host with the release.
type plan struct {
	*converge
	// diffs, audit and render ask for more than a converge needs.
	diffs, audit bool
	render       func(*manifest.Surface, surface.Want)

	values *values.Set
	in     *surface.Inputs
	known  map[string]*entry // the installed entries, by target
	places places

	steps   []*step
	actions []system.Action
	next    record
	// settings holds the kernel settings that are already as wanted.
	settings []*step
	// claimed maps each target to its surface, and leftAlone holds the surfaces that are skipped.
	claimed   map[string]string
	leftAlone []*manifest.Surface
	// unprepared surfaces will change, and their prepare has not run.
	unprepared []*manifest.Surface
	downloads  []download

	shown       []Change
	paths       []string
	findings    []Finding
	fingerprint string
	// diffed counts the bytes of the diffs so far.
	diffed int
}

// step is a change, with what the plan knows of it beyond the transaction.
type step struct {
	txn.Change
	surface *manifest.Surface // nil for a dropped file, and for holdfast's own
	// judged is set on the files that the surface's validate is asked about.
	judged bool
	// override is the release path of the override that the new bytes are made from, if any.
	override string
	// saveEdit is set if the old bytes are someone else's.
	saveEdit, drift bool
}

type download struct {
	surface.Download
	surface *manifest.Surface
}

func (c *converge) newPlan() *plan {
	p := &plan{converge: c, known: make(map[string]*entry, len(c.installed.Entries)), claimed: make(map[string]string, len(c.manifest.Surfaces))}
	for i := range c.installed.Entries {
		p.known[c.installed.Entries[i].Target] = &c.installed.Entries[i]
	}
	p.places = places{host: c.host}
	p.next.Entries = make([]entry, 0, len(c.manifest.Surfaces))
	return p
}

// build reads the inputs and the live state, and works out every change.
func (p *plan) build(ctx context.Context) (err error) {
	// What was read ahead is too old for a later plan.
	defer func() { p.liveAhead.end(); p.liveAhead = nil }()
	if p.values, err = values.Load(ctx, p.host, p.release, values.Edits{State: p.Set, Secrets: p.SetSecrets}); err != nil {
		return err
	}
	for _, key := range p.installed.Hidden {
		p.values.Conceal(key)
	}
	p.shareValues()
	if p.release != nil {
		if err := p.planRelease(ctx); err != nil {
			return err
		}
	}
	if err := p.planState(ctx); err != nil {
		return err
	}
	p.planActions()
	return nil
}

// shareValues gives commands the values, and keeps the hidden ones out of their output.
func (p *plan) shareValues() {
	p.sys.Env, p.sys.SecretEnv = p.values.Environ(false), p.values.Environ(true)
	p.sys.Hider.Secrets = p.values.Hidden()
}

func (p *plan) planRelease(ctx context.Context) error {
	set, err := overrides.Open(ctx, p.host, p.release, p.Checkout)
	if err == nil && p.From != "" {
		err = set.Compare(p.From)
	}
	if err != nil {
		return err
	}
	p.in = &surface.Inputs{Release: p.release, Values: p.values, Overrides: set, System: p.sys}
	if err := p.planSurfaces(ctx); err != nil {
		return err
	}
	writes, findings, err := set.Finish()
	if p.findings = append(p.findings, findings...); err != nil || p.render != nil {
		return err
	}
	for _, w := range writes {
		if err := p.planOwn(ctx, w); err != nil {
			return err
		}
	}
	if err := p.planDropped(ctx); err != nil {
		return err
	}
	// One setting can move others, so if any changes, those that are as wanted are held to that.
	if slices.ContainsFunc(p.steps, func(st *step) bool { return st.Driver == txn.Sysctl }) {
		p.steps = append(p.steps, p.settings...)
	}
	return nil
}

// planSurfaces goes on past a fault, so that one run reports every missing value.
func (p *plan) planSurfaces(ctx context.Context) error {
	defer p.readTemplatesAhead()()
	var faults faults
	// Hashes come first, so that any template or command may use one.
	for _, s := range p.manifest.Surfaces {
		if s.SHAKey != "" {
			p.values.Conceal(s.SHAKey)
			p.deriveHash(ctx, s)
		}
	}
	p.shareValues()
	p.sys.Hider.Public = append(p.sys.Hider.Public, []byte(strings.Join(p.values.Public(), "\n")))
	for _, s := range p.manifest.Surfaces {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		report.Step(ctx, "planning", time.Minute)
		err := p.planSurface(ctx, s)
		if err != nil && !p.soften(s, err) {
			faults.add(s.ID, err)
		}
		if cause := p.softened[s.ID]; cause != nil {
			p.leftAlone = append(p.leftAlone, s)
			p.findings = append(p.findings, report.FromError(report.Warning, "fail-soft", fmt.Errorf("%s keeps what it had: %w", s.ID, cause)))
		}
	}
	for _, check := range p.manifest.Health.Checks {
		faults.add("health check "+check.ID, p.planCheck(ctx, check))
	}
	return p.values.Verdict(faults.others, faults.missing)
}

// deriveHash renders a surface only for its sha_key. Its faults come up when its own turn does.
func (p *plan) deriveHash(ctx context.Context, s *manifest.Surface) {
	if !s.IsWired() || p.softened[s.ID] != nil {
		return
	}
	if ok, _ := p.in.Holds(ctx, s.When); ok {
		_, _ = p.in.Wants(ctx, s)
	}
}

// soften reports whether a surface's failure leaves the rest to go on. A gate's
// never does, since the rest may be what it guards.
func (p *plan) soften(s *manifest.Surface, err error) bool {
	if _, unusable := errors.AsType[surface.OverrideError](err); unusable || s == nil || !s.FailSoft || s.Gate {
		return false
	}
	if missing, ok := errors.AsType[*values.MissingError](err); ok {
		err = p.values.Explain(*missing)
	}
	p.softened[s.ID] = err
	return true
}

func (p *plan) planSurface(ctx context.Context, s *manifest.Surface) error {
	if p.softened[s.ID] != nil {
		return nil
	}
	if !s.IsWired() {
		p.leftAlone = append(p.leftAlone, s)
		p.findings = append(p.findings, report.Infof("not-wired", "%s is not yet wired, and is left alone", s.ID))
		return nil
	}
	if ok, err := p.in.Holds(ctx, s.When); err != nil {
		return err
	} else if !ok {
		p.leftAlone = append(p.leftAlone, s)
		p.findings = append(p.findings, report.Infof("when-unmet", "%s is skipped: its when does not hold", s.ID))
		return nil
	}
	wants, err := p.in.Wants(ctx, s)
	if err != nil {
		return p.mayNeedPrepare(s, err)
	}
	if p.render != nil {
		for _, w := range wants {
			p.render(s, w)
		}
		return nil
	}
	applier, isCommand := surface.Applier(s)
	if s.Kind == manifest.NetworkApply && !isCommand && !p.sys.Live() {
		p.leftAlone = append(p.leftAlone, s)
		p.sys.Skip(s.Applier + " " + s.Scope)
		return nil
	}
	if err := p.planWants(ctx, s, wants); err != nil {
		return p.mayNeedPrepare(s, err)
	}
	if isCommand {
		p.actions = append(p.actions, applier)
	}
	return nil
}

// mayNeedPrepare holds back a fault of the host while the surface's prepare, or an
// earlier one's, has yet to run: the missing user or program may be what it adds.
func (p *plan) mayNeedPrepare(s *manifest.Surface, err error) error {
	_, unusable := errors.AsType[surface.OverrideError](err)
	_, missing := errors.AsType[*values.MissingError](err)
	if !p.owesPrepare(s) && len(p.unprepared) == 0 || unusable || missing || report.ReleaseAtFault(err) {
		return err
	}
	if p.leftAlone = append(p.leftAlone, s); p.owesPrepare(s) {
		p.unprepared = append(p.unprepared, s)
	}
	p.shown = append(p.shown, Change{Surface: s.ID, Path: s.Out + s.Scope, Op: "update"})
	p.findings = append(p.findings, report.Infof("needs-prepare", "%s cannot be compared until a prepare has run: %v", s.ID, err))
	return nil
}

func (p *plan) owesPrepare(s *manifest.Surface) bool {
	return s.Prepare != "" && !p.prepared[s.ID] && !p.NoActions
}

func (p *plan) planCheck(ctx context.Context, c manifest.Check) error {
	ok, err := p.in.Holds(ctx, c.When)
	if !ok {
		return err
	}
	check := system.Check{ID: c.ID, Unit: c.Unit, Command: c.Command, Timeout: c.Timeout}
	if check.HTTP, err = p.in.Expand("http", c.HTTP, false); err != nil {
		return err
	}
	check.TCP, err = p.in.Expand("tcp", c.TCP, false)
	p.next.Checks = append(p.next.Checks, check)
	return err
}

// planActions adds what is owed whatever changed, and puts all in order.
func (p *plan) planActions() {
	for _, s := range p.steps {
		if s.Driver != txn.Directory && txn.OnDisk(s.Driver) && isUnitFile(s.Target) {
			p.actions = append(p.actions, system.Action{Op: system.OpDaemonReload})
			break
		}
	}
	p.actions = system.Order(p.actions, p.declaredActions())
	for _, a := range p.actions {
		if !p.sys.Runs(a) {
			p.sys.Skip(a.String())
		}
	}
}

func isUnitFile(path string) bool { return system.UnitOfFile(path) != "" }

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
