package rehearse

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/rehearse/box"
)

// SurveyCommand is the hidden command that prints Survey's result.
const SurveyCommand = "test-survey"

// aptFileLimit bounds a list of sources, or a keyring.
const aptFileLimit = 16 << 20

// Needs is what a release comes to on a host. Lists and templates can depend on that
// host's facts and probes, so it is found out on a host, and not on this machine.
type Needs struct {
	// Missing lists the keys that the user has to give.
	Missing []string
	// Packages has an entry for each surface of packages.
	Packages []PackageNeed
	// AptFiles holds the sources, keys and pins that the release brings, by their paths.
	AptFiles map[string][]byte
	// Paths says what the release makes of each path that it manages.
	Paths map[string]PathUse
	Data  []DataNeed
	Users []string
}

// PackageNeed is one surface's packages. Debs are paths in the release.
type PackageNeed struct {
	Install, Remove, Debs []string
	// Maybe is set if the surface has a condition that may hold only later.
	Maybe bool
}

// PathUse is what a surface does with a path.
type PathUse struct {
	// Once says that it only makes the file, and Writable that a service then changes it.
	Once, Writable, Secret bool
}

// DataNeed is a data surface.
type DataNeed struct {
	ID                 string
	Dirs               []string
	Schema, ReadableBy int64
}

// Survey runs on a host, and returns what the release in dir needs there. It leaves a release's faults to its trial.
func Survey(ctx context.Context, host layout.Layout, dir string) (Needs, error) {
	needs := Needs{AptFiles: map[string][]byte{}, Paths: map[string]PathUse{}}
	rel, err := release.Open(dir)
	if err != nil {
		return needs, err
	}
	set, err := values.Load(ctx, host, rel, values.Edits{})
	if err != nil {
		return needs, err
	}
	if expanded, err := set.Expand(ctx); err == nil {
		rel = expanded
	}
	uses := map[string]PathUse{}
	for _, s := range rel.Manifest.Surfaces {
		if s.IsWired() && s.Fault == nil && !isRuledOut(s.When, set) {
			uses[s.ID] = needs.add(s)
		}
	}
	o := reconcile.Options{Root: host.Root, Release: dir}
	files, fault := reconcile.Render(ctx, o)
	for _, f := range files {
		needs.Paths[f.Path] = uses[f.Surface]
		if archive.Takes(f.Path) {
			needs.AptFiles[f.Path], _ = contentOf(f) // apt names a key that it lacks
		}
	}
	all, _ := reconcile.Values(ctx, o) // Render has met the same faults
	for _, v := range all {
		// A template may do without a key, and a probe may need a package that is yet to come.
		isNeeded := fault != nil && strings.Contains(fault.Error(), "no value for "+v.Key)
		if v.Source == "missing" && isNeeded && rel.Manifest.Values[v.Key].Probe == "" {
			needs.Missing = append(needs.Missing, v.Key)
		}
	}
	return needs, nil
}

func isRuledOut(when *manifest.When, set *values.Set) bool {
	if when == nil || when.Value == "" {
		return false
	}
	v, known := set.Lookup(when.Value)
	return known && !slices.Contains(when.In, v.Text)
}

func (n *Needs) add(s *manifest.Surface) PathUse {
	switch spec := s.Spec.(type) {
	case *manifest.PackageSpec:
		n.Packages = append(n.Packages, PackageNeed{spec.Packages, spec.Remove, spec.Debs, s.When != nil})
	case *manifest.DataSpec:
		n.Data = append(n.Data, DataNeed{s.ID, s.DataDirs(), *spec.Schema, *spec.ReadableBy})
	case *manifest.UserSpec:
		n.Users = append(n.Users, spec.Name)
	}
	use := PathUse{Writable: s.Synced().WritableCopy, Secret: s.Secret}
	use.Once = use.Writable || s.Kind == manifest.PersistRendered
	if s.Out != "" {
		n.Paths[filepath.Clean(s.Out)] = use
	}
	return use
}

func contentOf(f reconcile.File) ([]byte, error) {
	content, err := f.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(durable.Limit(content, f.Path, aptFileLimit))
}

// survey asks a host of its own what each release needs, so that no probe has run before on the hosts that are judged.
func (r *rehearsal) survey(ctx context.Context) error {
	r.Progress("starting a host")
	h, err := r.boot(ctx, "survey")
	if err != nil {
		return err
	}
	defer h.End()
	for _, s := range r.sources() {
		if len(s.manifest.Surfaces) == 0 {
			continue
		}
		args := []string{ownProgram, SurveyCommand, s.inside}
		out, err := h.Output(ctx, proc.Command{Args: args, Timeout: 10 * time.Minute})
		if err == nil {
			err = json.Unmarshal(out, &s.needs)
		}
		if err != nil {
			return fmt.Errorf("a host cannot read %s: %w", s.label, err)
		}
		if keys := s.needs.Missing; len(keys) > 0 {
			err := fmt.Errorf("%s: no value for %s", s.label, strings.Join(keys, ", "))
			err = report.Hint(err, "give the hosts one with: --set %s=VALUE", strings.Join(keys, "=VALUE --set "))
			return report.Hint(err, "if a key is misspelt, holdfast lint shows where")
		}
		// A state knows a path by where it really is.
		for path, use := range s.needs.Paths {
			s.needs.Paths[r.realPath(path)] = use
		}
	}
	return nil
}

// realPath follows the base's links above a path, such as that from /lib to /usr/lib.
func (r *rehearsal) realPath(path string) string {
	dir := strings.TrimPrefix(box.Inside(r.base.Dir, filepath.Dir(path)), r.base.Dir)
	return filepath.Join("/", dir, filepath.Base(path))
}

// declared answers for some releases together.
type declared []*source

func (d declared) use(path string) (all PathUse, managed bool) {
	for _, s := range d {
		use, found := s.needs.Paths[path]
		managed = managed || found
		all.Once = all.Once || use.Once
		all.Writable = all.Writable || use.Writable
		all.Secret = all.Secret || use.Secret
	}
	return all, managed
}

func (d declared) Manages(path string) bool {
	_, managed := d.use(path)
	return managed
}

func (d declared) LeavesToHost(path string) (left, writable bool) {
	use, _ := d.use(path)
	return use.Once, use.Writable
}

func (d declared) HasSecret(path string) bool {
	use, _ := d.use(path)
	return use.Secret
}

func (d declared) HasUser(name string) bool {
	return slices.ContainsFunc(d, func(s *source) bool { return slices.Contains(s.needs.Users, name) })
}

// leavesOut reports whether a path is data, or unmanaged.
func (d declared) leavesOut(path string) bool {
	isData := func(data DataNeed) bool { return slices.Contains(data.Dirs, path) }
	return slices.ContainsFunc(d, func(s *source) bool {
		return s.manifest.IsUnmanaged(path) || slices.ContainsFunc(s.needs.Data, isData)
	})
}
