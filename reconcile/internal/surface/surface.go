// Package surface holds the kinds of surface. A kind is a function from a
// surface to the states that it wants; it changes nothing.
package surface

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"holdfast/internal/manifest"
	"holdfast/internal/overrides"
	"holdfast/internal/proc"
	"holdfast/internal/release"
	"holdfast/internal/render"
	"holdfast/internal/report"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// Want is the state that a surface wants of one target.
type Want struct {
	Driver string
	// Target is a path on the host, a table or a kernel setting.
	Target string
	// Data is the content, unless Open is set. It is valid until the next call of Wants.
	Data []byte
	Open txn.Content
	// Source is the file of the release that it is a copy of, if any.
	Source string
	// SHA256 is the content's hash.
	SHA256 string
	// Private content comes from a secret or an override.
	Private bool
	// Override is the release path of the override that it is made from, if any.
	// Extra is set if the release has no such file.
	Override string
	Extra    bool
	Owner    Ownership
	// Basis, if set, is the hash of the live file that Data was made from.
	Basis string
	// Internal files are holdfast's means to an end, and take none of the surface's file settings.
	Internal bool
	// Actions are owed if the target changes, besides the surface's own.
	Actions []system.Action
	// Downloads must be in the cache before Open is called.
	Downloads []Download
}

// Ownership says who has the last word on a target's bytes.
type Ownership int

const (
	// Release targets are repaired whenever they differ.
	Release Ownership = iota
	// Host files are the authority; holdfast creates and patches them.
	Host
	// Service files are written only when they are absent or their seed changes.
	Service
)

// Inputs is what the kinds draw on.
type Inputs struct {
	Release   *release.Release
	Values    *values.Set
	Overrides *overrides.Set
	System    *system.System

	// Swap exchanges a spare buffer for the named template, if that has been read ahead.
	Swap func(name string, spare *[]byte) bool

	sums   map[string]checksums
	budget render.Budget
	// Buffers, so that a surface which needs no change allocates nothing for its bytes.
	template, rendered []byte
}

var kinds = map[string]func(*Inputs, context.Context, *manifest.Surface) ([]Want, error){
	manifest.RenderFromState: (*Inputs).renderFromState,
	manifest.PersistRendered: (*Inputs).persistRendered,
	manifest.SyncVerified:    (*Inputs).syncVerified,
	manifest.NetworkApply:    (*Inputs).networkApply,
}

// Wants returns what a surface wants.
func (in *Inputs) Wants(ctx context.Context, s *manifest.Surface) ([]Want, error) {
	wants, err := kinds[s.Kind](in, ctx, s)
	for i := range wants {
		w := &wants[i]
		if w.Private = w.Private || s.Secret; w.Private && s.Template != "" && w.Basis == "" {
			if _, found, _ := in.Overrides.Use(s, s.Template); found {
				w.Override = s.Template
			}
		}
		if w.Open == nil {
			w.SHA256 = release.Hash(w.Data)
		}
	}
	return wants, err
}

// OverrideError is the failure to use an override, which nothing may soften.
type OverrideError struct{ error }

func (e OverrideError) Unwrap() error { return e.error }

func (in *Inputs) override(s *manifest.Surface, path string) ([]byte, bool, error) {
	data, found, err := in.Overrides.Use(s, path)
	if err != nil {
		return nil, false, OverrideError{err}
	}
	if found {
		in.System.Hider.Private = append(in.System.Hider.Private, data)
	}
	return data, found, nil
}

// Holds reports whether a condition is met. A nil one is.
func (in *Inputs) Holds(ctx context.Context, when *manifest.When) (bool, error) {
	switch {
	case when == nil:
		return true, nil
	case when.Value != "":
		v, ok := in.Values.Lookup(when.Value)
		return ok && slices.Contains(when.In, v.Text), nil
	case when.Exists != "":
		path, err := in.Expand("when", when.Exists, false)
		if err == nil {
			_, err = os.Stat(in.System.Host.Path(path))
		}
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		return err == nil, err
	}
	// A command that gives no answer, by hanging or being killed, has not said no.
	err := in.System.Shell(ctx, when.Command, 0, false)
	if err != nil && proc.ExitCode(err) < 0 {
		return false, fmt.Errorf("when: %w", err)
	}
	return err == nil, nil
}

// Actions returns what a change to the surface owes.
func Actions(m *manifest.Manifest, s *manifest.Surface) []system.Action {
	var actions []system.Action
	add := func(name string, a manifest.Action) {
		restart := system.Action{Op: system.OpRestart, Name: a.RestartUnit}
		if a.RestartSignal != "" {
			restart = system.Action{Op: system.OpSignalUnit, Name: a.RestartUnit, Signal: a.RestartSignal}
		}
		for _, form := range []system.Action{
			{Op: system.OpVerify, Name: name, Command: a.Verify},
			{Op: system.OpRun, Name: name, Command: a.Run, Fallback: a.Fallback},
			{Op: system.OpEnable, Name: a.EnableUnit},
			restart,
			{Op: system.OpReload, Name: a.ReloadUnit},
			{Op: system.OpSignalProcess, Name: a.RestartProcess, Signal: a.RestartSignal},
			{Op: system.OpCompose, Name: a.ComposeService, File: m.ComposeFile},
		} {
			isCommand := form.Op == system.OpVerify || form.Op == system.OpRun
			if form.Command != "" || !isCommand && form.Name != "" {
				form.Timeout, form.Secret = a.Timeout, isCommand && s.Secret
				actions = append(actions, form)
			}
		}
	}
	for _, name := range s.Notify {
		add(name, m.Actions[name])
	}
	if s.Forms != (manifest.Forms{}) {
		add(s.ID, manifest.Action{Forms: s.Forms, Timeout: s.Timeout})
	}
	return actions
}

func releaseFaultf(format string, args ...any) error {
	return report.BlameRelease(fmt.Errorf(format, args...))
}
