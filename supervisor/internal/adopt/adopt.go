// Package adopt starts a release source, empty or from files that a host
// already has. It only reads the host, and never writes over a file.
package adopt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
)

// Result says what a new source holds.
type Result struct {
	Dir string `json:"dir"`
	// Adopted holds the host's paths.
	Adopted  []string         `json:"adopted"`
	Findings []report.Finding `json:"findings"`
}

// file is one file, link or empty directory of the host that the release is to manage.
type file struct {
	out, real string
	stat      *syscall.Stat_t
	// synced means that no template would give its bytes.
	synced bool
	// target is set for a link, and isDir for an empty directory. Neither has a file in the release.
	target string
	isDir  bool
}

// name returns the file's path in the release.
func (f *file) name() string { return "files" + f.out }

type adoption struct {
	Result
	host  layout.Layout
	files []*file
	seen  map[string]bool
}

// Init writes a release source in dir that manages the files at and below paths, which are the host's.
func Init(ctx context.Context, host layout.Layout, dir string, paths []string) (Result, error) {
	a := &adoption{host: host, seen: map[string]bool{}}
	a.Result = Result{Adopted: []string{}, Findings: []report.Finding{}}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return a.Result, err
	}
	a.Dir, err = layout.Layout{}.Resolve(dir)
	if err != nil {
		return a.Result, err
	}
	for _, name := range []string{manifest.FileName, "files"} {
		if _, err := os.Lstat(filepath.Join(a.Dir, name)); err == nil {
			return a.Result, report.Hint(fmt.Errorf("%s already exists", filepath.Join(dir, name)),
				"give a new directory; init writes over nothing")
		}
	}
	for _, p := range paths {
		if err := a.find(ctx, p); err != nil {
			return a.Result, fmt.Errorf("cannot adopt %s: %w", p, err)
		}
	}
	if len(paths) > 0 && len(a.files) == 0 {
		return a.Result, errors.New("there is no file to adopt at " + release.List(paths))
	}
	if err = a.write(ctx); err != nil {
		err = errors.Join(err, durable.RemoveAll(filepath.Join(a.Dir, "files")))
	}
	return a.Result, err
}

func (a *adoption) find(ctx context.Context, given string) error {
	top, err := filepath.Abs(given)
	if err != nil {
		return err
	}
	// Under a root, a path may be given as the host sees it or as the shell completes it.
	top = a.host.HostPath(top)
	real, err := a.host.Resolve(top)
	if err != nil {
		return err
	}
	if info, err := os.Stat(real); err != nil || !info.IsDir() { // a link to a file is adopted as a link
		parent, err := a.host.Resolve(path.Dir(top))
		if err != nil {
			return err
		}
		real = filepath.Join(parent, path.Base(top))
	}
	return filepath.WalkDir(real, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		if a.seen[name] {
			return nil
		}
		a.seen[name] = true
		return a.visit(path.Join(top, name[len(real):]), name, entry)
	})
}

func (a *adoption) visit(out, real string, entry fs.DirEntry) error {
	skip := func(why, next string) error {
		f := report.Warnf("not-adopted", "%q was not adopted: %s", out, why)
		a.Findings = append(a.Findings, f.Then("%s", next))
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	}
	switch {
	case real == a.Dir:
		return skip("it is the new source itself", "")
	case strings.Contains(out+"/", "/.git/"):
		return skip("it is a git repository's own", "")
	case manifest.IsReserved(out) || strings.HasPrefix(entry.Name(), ".holdfast-"):
		return skip("it is holdfast's own", "")
	case !spellable(out):
		return skip("a manifest cannot spell its name", "rename it")
	case entry.IsDir() && (!isEmpty(real) || manifest.IsSystemDir(out)):
		return nil
	case manifest.IsSystemDir(out):
		return skip("it is a directory of the system", "")
	case !entry.Type().IsRegular() && !entry.IsDir() && entry.Type() != fs.ModeSymlink:
		return skip("it is not a regular file", "")
	case len(a.files) == manifest.SurfaceLimit:
		return fmt.Errorf("that is more than the limit of %d files", manifest.SurfaceLimit)
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	f := &file{out: out, real: real, stat: info.Sys().(*syscall.Stat_t), isDir: entry.IsDir()}
	switch {
	case entry.Type() == fs.ModeSymlink:
		if f.target, err = os.Readlink(real); err != nil {
			return err
		}
		if !spellable(f.target) {
			return skip("a manifest cannot spell its target", "")
		}
	case !f.isDir:
		if why := whySecret(a.host, real, info); why != "" {
			const next = "it stays as it is; to manage it, add a surface with secret_surface: true, " +
				"and write {{NAME}} for each secret in its template"
			return skip(why+", and a release goes to every host", next)
		}
	}
	a.files = append(a.files, f)
	return nil
}

func spellable(path string) bool {
	printable := utf8.ValidString(path) && !strings.ContainsFunc(path, unicode.IsControl)
	return printable && !strings.Contains(path, "{{") && strings.TrimSpace(path) == path
}

func isEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}

func (a *adoption) write(ctx context.Context) error {
	var copies durable.Batch
	dirs, copyErr := a.copyAll(ctx, &copies)
	if err := cmp.Or(copyErr, copies.Wait()); err != nil {
		return err
	}
	if err := durable.SyncDirs(dirs); err != nil {
		return err
	}
	if err := durable.MkdirAll(a.Dir, 0o755); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(a.Dir, manifest.FileName), a.manifest(), 0o644)
}

// copyAll returns the directories that it has copied into.
func (a *adoption) copyAll(ctx context.Context, copies *durable.Batch) ([]string, error) {
	dirs := map[string]bool{}
	for _, f := range a.files {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if !f.isDir && f.target == "" {
			to := filepath.Join(a.Dir, f.name())
			dirs[filepath.Dir(to)] = true
			if err := f.copy(to, copies); err != nil {
				return nil, err
			}
		}
		a.Adopted = append(a.Adopted, f.out)
	}
	return slices.Collect(maps.Keys(dirs)), nil
}

// copy makes text a template, so that values can be put in later, and streams anything else.
func (f *file) copy(to string, copies *durable.Batch) error {
	attrs := durable.Perm(0o644)
	if err := durable.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	text, err := durable.ReadFile(f.real, render.SizeLimit)
	if err == nil && bytes.IndexByte(text, 0) < 0 && utf8.Valid(text) {
		if tpl, ok := render.Escape(text); ok && len(tpl) <= render.SizeLimit {
			return copies.Create(to, bytes.NewReader(tpl), attrs)
		}
	}
	f.synced = true
	from, err := durable.Open(f.real, release.FileLimit)
	if err != nil {
		return err
	}
	defer from.Close()
	return copies.Create(to, from, attrs)
}
