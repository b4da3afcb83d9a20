// Package plan works out the steps that make a host equal to a release. It asks each
// surface what it wants, has the drivers compare that with the host, and has them drop
// what the record holds and no surface wants. It names no kind and no driver, and it writes nothing.
package plan

import (
	"context"
	"slices"
	"strings"

	"holdfast/internal/base/layout"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/overrides"
	"holdfast/internal/release/secret"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/kinds"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/surface"
)

// Build reads the inputs and the live state, and works out every change. It returns a plan with errors too.
func Build(ctx context.Context, r Request, past *Progress) (p *Plan, err error) {
	// What was read ahead is too old for a later plan.
	defer func() {
		past.live.end()
		past.live = nil
	}()
	v := &driver.Planning{
		Sys:       r.Sys,
		Places:    driver.NewPlaces(r.Sys.Host),
		Release:   past.Release,
		Trials:    r.Trials,
		Audit:     r.Audit,
		Installed: &past.current,
		Known:     past.current.Index(),
		Claimed:   make(map[string]string, len(past.current.Entries)),
		Ahead:     past.live.take,
		Made:      past.Made,
	}
	p = &Plan{Planning: v, Drivers: kinds.Drivers(v.View())}
	if p.Values, err = values.Load(ctx, r.Sys.Host, past.Release, r.Edits); err != nil {
		return p, err
	}
	if past.rollingBack { // the newer release may be what keeps a probe from working
		p.Values.Recall(past.Installed.Env)
		p.Values.Recall(past.Installed.Baseline.DroppedEnv)
	}
	for _, key := range past.Installed.Hidden {
		p.Values.Conceal(key)
	}
	if !secret.Same(past.Installed.Encrypted, p.Values.Sealed()) {
		p.oldSecrets = p.Values.Reopen(ctx, past.Installed.Encrypted)
	}
	p.shareValues(&past.Installed)
	for _, st := range past.Made {
		p.Actions = append(p.Actions, st.Actions...)
	}
	if past.Release != nil {
		err = planRelease(ctx, r, past, p)
	}
	if err != nil || r.Render != nil {
		return p, err
	}
	if err := planEdits(ctx, p); err != nil {
		return p, err
	}
	var watch []string
	p.Steps, watch, err = p.Drivers.Complete(ctx, p.Steps, &p.Next)
	p.Paths = append(p.Paths, watch...)
	p.putInOrder()
	addSkippedActions(p, past)
	orderActions(p, past)
	noteDebts(p, past)
	return p, err
}

func planRelease(ctx context.Context, r Request, past *Progress, p *Plan) error {
	v := p.Planning
	expanded, err := p.Values.Expand(ctx)
	if err != nil {
		return err
	}
	v.Release = expanded
	set, err := openOverrides(ctx, r, past, p)
	if err != nil {
		return err
	}
	p.Next = record.Record{
		Release:    past.Release.Dir,
		Manifest:   past.manifestSum,
		Entries:    make([]record.Entry, 0, len(v.Release.Manifest.Surfaces)),
		SecretKeys: v.Release.Manifest.Schema.SecretKeys,
		Encrypted:  p.Values.Sealed(),
		Baseline:   past.Installed.Baseline,
	}
	if r.Sys.Live() {
		p.Next.History.Add(p.Next.Release)
	}
	c := comparison{
		Plan:   p,
		past:   past,
		render: r.Render,
		held:   map[*manifest.Surface]func() (bool, error){},
		in:     &surface.Inputs{Release: v.Release, Values: p.Values, Overrides: set, System: r.Sys, Env: v.Env},
	}
	if err := c.planSurfaces(ctx); err != nil {
		return err
	}
	p.Next.Hidden = p.Values.HiddenState()
	p.Next.Env = p.Values.Public()
	writes, findings, err := set.Finish()
	v.Findings = append(v.Findings, findings...)
	if err != nil || r.Render != nil {
		return err
	}
	for _, w := range writes {
		st, err := planOwn(ctx, p, w)
		if err != nil {
			return err
		}
		// An imported override is shown, and the record of the overrides is not.
		st.Op = ""
		if layout.Within(w.Path, r.Sys.Host.Etc()) {
			st.Op = "create"
			if w.Remove {
				st.Op = "remove"
			}
		}
	}
	if err := c.planConsumed(ctx); err != nil {
		return err
	}
	return planDropped(ctx, p, c.leftAlone)
}

func openOverrides(ctx context.Context, r Request, past *Progress, p *Plan) (set *overrides.Set, err error) {
	set = overrides.None(p.Planning.Release)
	if !p.Values.Elsewhere {
		set, err = overrides.Open(ctx, r.Sys.Host, p.Planning.Release, r.Checkout)
	}
	set.FollowMoves(func(id string) bool {
		return slices.ContainsFunc(past.Installed.Entries, func(e record.Entry) bool { return e.Surface == id })
	})
	if err == nil && r.From != "" {
		err = set.Compare(r.From)
	}
	return set, err
}

// planOwn plans one of holdfast's own files.
func planOwn(ctx context.Context, p *Plan, w overrides.Write) (*driver.Step, error) {
	st, err := node.OwnStep(ctx, p.Planning.View(), w)
	if err == nil && st.New != st.Old {
		p.Steps = append(p.Steps, st)
	}
	return st, err
}

// planEdits plans the changes to secrets/ and state.env.
func planEdits(ctx context.Context, p *Plan) error {
	for _, file := range p.Values.SecretEdits() {
		if _, err := planOwn(ctx, p, overrides.Write{Path: file.Path, Data: file.Data, Mode: 0o600}); err != nil {
			return err
		}
	}
	edit, err := p.Values.StateEdit()
	if err != nil || len(edit.Keys) == 0 {
		return err
	}
	st, err := planOwn(ctx, p, overrides.Write{Path: edit.Path, Data: edit.New, Mode: 0o600})
	if err != nil {
		return err
	}
	if st.Old.Exists && st.Old.SHA256 != release.Hash(edit.Old) {
		return driver.Moved(st.Target)
	}
	st.Diff = func() string { return "sets " + strings.Join(edit.Keys, ", ") + "\n" }
	return nil
}
