// Package surface turns a surface into the states that it wants. It changes nothing.
//
// Most kinds name their targets in their spec, in the manifest package. Those that
// have to read the release or the host to know them have a function here.
package surface

import (
	"context"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
)

var kinds = map[string]func(context.Context, *Inputs, *manifest.Surface) ([]driver.Want, error){
	manifest.PersistRendered: persistRendered,
	manifest.SyncVerified:    syncVerified,
	manifest.NetworkApply:    networkApply,
	manifest.Image:           images,
}

// Wants returns what a surface wants.
func Wants(ctx context.Context, in *Inputs, s *manifest.Surface) ([]driver.Want, error) {
	if s.Fault != nil {
		return nil, driver.Final{Err: s.Fault}
	}
	if err := confine(in, s); err != nil {
		return nil, report.BlameRelease(err)
	}
	kind := kinds[s.Kind]
	if kind == nil {
		kind = bySpec
	}
	wants, err := kind(ctx, in, s)
	for i := range wants {
		w := &wants[i]
		w.Surface = s
		w.Private = w.Private || s.Secret
		if w.Private && s.Template != "" && w.Basis == "" {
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

// confine refuses a surface that would read through a link out of the release. A delivered release has no links.
func confine(in *Inputs, s *manifest.Surface) error {
	if in.versionsDir == "" {
		in.versionsDir = in.System.Host.Versions()
	}
	if layout.Within(in.Release.Dir, in.versionsDir) {
		return nil
	}
	synced := s.Synced()
	names := []string{s.Template, synced.Source, synced.ChecksumSource, s.Archive()}
	if spec, ok := s.Spec.(*manifest.PackageSpec); ok {
		names = append(names, spec.Debs...)
	}
	for _, name := range names {
		if name == "" || manifest.IsURL(name) {
			continue
		}
		if err := in.Release.Confine(name); err != nil {
			return err
		}
	}
	return nil
}

// bySpec gives the targets that the kind's spec names, with the surface's rendered template as their content.
func bySpec(ctx context.Context, in *Inputs, s *manifest.Surface) (wants []driver.Want, err error) {
	var w driver.Want
	if s.HasTemplate() {
		w.Data, w.Private, err = in.render(ctx, s)
		if err != nil {
			return nil, err
		}
	}
	for _, named := range manifest.KindOf(s).Wants(s) {
		w.Driver = named.Driver
		w.Target = named.Target
		wants = append(wants, w)
	}
	return wants, nil
}
