package rehearse

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/release"
	"holdfast/internal/release/lint"
	"holdfast/internal/release/manifest"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/rehearse/box"
)

// scriptLimit bounds a seed or a verify script, which may be a program.
const scriptLimit = 256 << 20

// ownProgram is where a host sees this program.
const ownProgram = box.Common + "/bin/holdfast"

// source is a release as the hosts get it. It is a copy, so that an edit during the run changes nothing.
type source struct {
	// keepsProgram is set for a bundle with no program, for which a host keeps the one that it has.
	keepsProgram bool
	// label is what the user calls it, and version what the hosts do. The empty release has no label.
	label, version string
	// dir holds the sealed release, and inside is where a host sees that.
	dir, inside string
	// program is the host's path of the program that is delivered with it.
	program  string
	manifest *manifest.Manifest
	needs    Needs
}

// insideOf returns where a host sees a path of the common directory.
func (r *rehearsal) insideOf(path string) string { return box.Common + path[len(r.common):] }

func (r *rehearsal) gatherSources(ctx context.Context) (err error) {
	if r.release, err = r.gather(ctx, r.Release, "test"); err != nil {
		return err
	}
	for _, path := range r.From {
		earlier, err := r.gather(ctx, path, "earlier")
		if err != nil {
			return err
		}
		r.earlier = append(r.earlier, earlier)
	}
	if len(r.From) > 0 {
		return nil
	}
	empty := filepath.Join(r.place.Dir, "empty")
	text := []byte("manifest_version: 1\nsurfaces: []\n")
	if err := durable.WriteWithDirs(filepath.Join(empty, manifest.FileName), text, 0o644); err != nil {
		return err
	}
	earlier, err := r.gather(ctx, empty, "empty")
	if err != nil {
		return err
	}
	earlier.label = ""
	r.earlier = []*source{earlier}
	return nil
}

// gather copies a directory or a bundle. A directory without a tag of its own becomes the version name.
func (r *rehearsal) gather(ctx context.Context, path, name string) (*source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, report.Hint(err, "give a release's directory, or a bundle")
	}
	number := 0
	if r.release != nil {
		number = len(r.earlier) + 1
	}
	dir := filepath.Join(r.common, "release-"+strconv.Itoa(number))
	s := &source{label: path, dir: filepath.Join(dir, versions.ReleaseName), program: ownProgram}
	s.inside = r.insideOf(s.dir)
	if err := durable.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	if info.IsDir() {
		err = s.seal(ctx, path, name)
	} else {
		err = r.unpack(ctx, s, path)
	}
	if err != nil {
		return nil, err
	}
	// A host takes each name once. The release keeps its tag under another.
	if r.release != nil && r.release.version == s.version {
		s.version += "~earlier"
	}
	opened, err := release.Open(s.dir)
	if err != nil {
		return nil, err
	}
	s.manifest = opened.Manifest
	return s, nil
}

func (s *source) seal(ctx context.Context, dir, name string) error {
	if err := report.Err(lint.Release(dir)); err != nil {
		return err
	}
	s.version = name
	if tag := release.Tag(dir); layout.ValidName(tag) {
		s.version = tag
	}
	files, err := release.Seal(ctx, dir, s.version)
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := writeSealed(filepath.Join(s.dir, f.Path), f); err != nil {
			return err
		}
	}
	return nil
}

func writeSealed(path string, f release.File) error {
	content, err := f.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	mode := fs.FileMode(0o644)
	if f.Executable {
		mode = 0o755
	}
	if f.Private {
		mode &= 0o700
	}
	return writeFrom(path, content, mode)
}

func writeFrom(path string, content io.Reader, mode fs.FileMode) error {
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return durable.Create(path, content, durable.Perm(mode))
}

// unpack takes a bundle without its signature, since the user vouches for it.
func (r *rehearsal) unpack(ctx context.Context, s *source, path string) error {
	b, err := bundle.OpenUnsigned(ctx, path)
	if err != nil {
		return err
	}
	defer b.Close()
	if !b.HasRelease {
		return report.Hint(fmt.Errorf("the bundle %s has no release", path), "give one that has")
	}
	s.label = b.Version
	s.version = b.Version
	if b.HasProgram && bundle.Fits(b.Arch) {
		s.program = r.insideOf(filepath.Join(filepath.Dir(s.dir), versions.ProgramName))
	} else if b.HasProgram {
		r.note("the program in %s is for %s, so this holdfast took its place", b.Version, b.Arch)
	}
	s.keepsProgram = !b.HasProgram
	return b.Unpack(ctx, filepath.Dir(s.dir))
}

// gatherPrograms copies this program, its launcher and its script, as `holdfast service install` expects them.
func (r *rehearsal) gatherPrograms() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	beside := filepath.Dir(self)
	// The package may be only unpacked, as on a machine that builds releases.
	packaged := func(name string) []string {
		return []string{filepath.Join(beside, "../..", layout.LibexecDir, name), filepath.Join(layout.LibexecDir, name)}
	}
	for name, places := range map[string][]string{
		"holdfast":          {self},
		"holdfast-launcher": append([]string{filepath.Join(beside, "holdfast-launcher")}, packaged("launcher")...),
		"rollback.sh":       append([]string{filepath.Join(beside, "rollback.sh")}, packaged("rollback.sh")...),
	} {
		found := slices.IndexFunc(places, durable.Exists)
		if found < 0 {
			err := fmt.Errorf("the hosts need %s, which is neither beside this program nor installed", name)
			return report.Hint(err, "install holdfast's package, or run bin/holdfast after `make build`")
		}
		f, err := durable.Open(places[found], release.FileLimit)
		if err != nil {
			return err
		}
		err = writeFrom(filepath.Join(r.common, "bin", name), f, 0o755)
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (r *rehearsal) gatherScripts() error {
	for name, path := range map[string]string{"seed": r.Seed, "verify": r.Verify} {
		if path == "" {
			continue
		}
		text, err := readScript(path)
		if err != nil {
			return report.Hint(fmt.Errorf("--%s: %w", name, err), "give the file of a script")
		}
		if err := durable.WriteFile(filepath.Join(r.common, name), text, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// readScript takes a pipe too. A script loses what an editor on Windows has added,
// and sh runs one that names no program.
func readScript(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(durable.Limit(f, path, scriptLimit))
	switch {
	case err != nil:
		return nil, err
	case textfile.IsUTF16(text):
		return nil, fmt.Errorf("%s is in UTF-16, and must be in UTF-8", path)
	case slices.Contains(text, 0):
		return text, nil
	}
	text = bytes.ReplaceAll(textfile.TrimBOM(text), []byte("\r\n"), []byte("\n"))
	if !bytes.HasPrefix(text, []byte("#!")) {
		text = append([]byte("#!/bin/sh\n"), text...)
	}
	return text, nil
}
