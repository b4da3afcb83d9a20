package deliver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/versions"
)

const (
	blockSize = 4 << 10
	// headroom is left free, for the markers and the converge that a delivery brings on.
	headroom  = 1 << 20
	copyLimit = 30 * time.Minute
)

// labels say where the staged parts came from, for messages. An empty one is not staged.
type labels struct{ program, release string }

// stage is a version that is being put together.
type stage struct {
	host  layout.Layout
	store versions.Store
	// state is from after the last delivery ended.
	state    versions.State
	dir      string
	from     labels
	warnings []report.Finding
	// justSealed is set if the checksums of the release were made from the very bytes that are staged.
	justSealed bool
	shared     *sharing
}

func open(ctx context.Context, host layout.Layout, from labels) (s *stage, done func(), err error) {
	s = &stage{host: host, store: versions.On(host), from: from}
	if s.dir, done, err = s.store.Stage(ctx); err != nil {
		return nil, nil, err
	}
	s.state = s.store.Read()
	selected, _ := s.state.Select()
	s.shareWith(selected)
	return s, done, nil
}

func (s *stage) room(need int64) error {
	free, err := durable.Free(s.dir)
	if err != nil {
		return err
	}
	need += headroom
	if free >= uint64(need) {
		return nil
	}
	const text = "no room in %s: the version needs %d KiB, and %d KiB are free"
	err = fmt.Errorf(text, s.host.Versions(), need>>10, free>>10)
	return report.Hint(err, "free some space on that disk, then deliver again")
}

// write puts files, named by their paths in a version, on the stage and syncs them.
func (s *stage) write(ctx context.Context, files []release.File) error {
	report.Step(ctx, "copying the version", copyLimit)
	var need int64
	var toWrite []release.File
	toLink := map[string][]release.File{}
	for _, f := range files {
		if s.shared.unchanged(f) {
			toLink[path.Dir(f.Path)] = append(toLink[path.Dir(f.Path)], f)
		} else {
			toWrite = append(toWrite, f)
			need += (f.Size/blockSize + 1) * blockSize
		}
	}
	if err := s.room(need); err != nil {
		return err
	}
	dirs, err := s.makeDirs(files)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(durable.Parallel)
	for _, f := range toWrite {
		group.Go(func() error { return s.writeFile(ctx, f) })
	}
	for _, dir := range slices.Sorted(maps.Keys(toLink)) {
		group.Go(func() error { return s.linkFiles(ctx, dir, toLink[dir]) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return durable.SyncDirs(dirs)
}

// makeDirs makes the directories of the files, and returns them with the stage's own.
func (s *stage) makeDirs(files []release.File) ([]string, error) {
	dirs := []string{s.dir}
	seen := map[string]bool{}
	for _, f := range files {
		for i, c := range f.Path {
			if c != '/' || seen[f.Path[:i]] {
				continue
			}
			seen[f.Path[:i]] = true
			dir := filepath.Join(s.dir, f.Path[:i])
			dirs = append(dirs, dir)
			if err := durable.Mkdir(dir, durable.Perm(0o755)); err != nil {
				return nil, err
			}
		}
	}
	return dirs, nil
}

// linkFiles shares the unchanged files of one directory, and writes those that cannot be linked.
func (s *stage) linkFiles(ctx context.Context, dir string, files []release.File) error {
	names := make([]string, len(files))
	for i, f := range files {
		names[i] = path.Base(f.Path)
	}
	linked := s.shared.link(dir, names...)
	for _, f := range files[linked:] {
		if err := s.writeFile(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) writeFile(ctx context.Context, f release.File) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r, err := f.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	// Closing the source is what ends the copy of a large file early.
	defer context.AfterFunc(ctx, func() { _ = r.Close() })()
	return s.shared.create(f.Path, r, attrsOf(f), durable.Create)
}

func attrsOf(f release.File) durable.Attrs {
	perm := fs.FileMode(0o644)
	if f.Executable {
		perm = 0o755
	}
	if f.Private {
		perm &= 0o700
	}
	return durable.Perm(perm)
}

func diskFile(name, real string) (release.File, error) {
	info, err := os.Stat(real)
	if err != nil {
		return release.File{}, err
	}
	open := func() (io.ReadCloser, error) { return durable.Open(real, release.FileLimit) }
	return release.File{
		Path:       name,
		Executable: info.Mode()&0o100 != 0,
		Private:    info.Mode()&0o004 == 0,
		Size:       info.Size(),
		Open:       open,
	}, nil
}

// programFile takes a program whatever its mode, since a downloaded file is not executable.
func programFile(real string) (release.File, error) {
	f, err := diskFile(versions.ProgramName, real)
	if err == nil && f.Size == 0 {
		err = errors.New(real + " is empty")
	}
	f.Executable = true
	f.Private = false
	return f, report.Hint(err, "a program is a build of holdfast, such as bin/holdfast")
}

// releaseFiles lists the release of the version in dir, if it has one.
func releaseFiles(dir string) ([]release.File, error) {
	r := release.Release{Dir: versions.Version{Dir: dir}.Release()}
	if r.Dir == "" {
		return nil, nil
	}
	names, err := r.Files(".")
	if err != nil {
		return nil, err
	}
	files := make([]release.File, len(names))
	for i, name := range names {
		files[i], err = diskFile(name, filepath.Join(r.Dir, name))
		if err != nil {
			return nil, err
		}
	}
	return inRelease(files), nil
}

func inRelease(files []release.File) []release.File {
	for i := range files {
		files[i].Path = path.Join(versions.ReleaseName, files[i].Path)
	}
	return files
}

// releaseHash covers the names, bytes and executable bits of the release of the version in dir.
func releaseHash(dir string) (string, error) {
	files, err := releaseFiles(dir)
	if err != nil {
		return "", err
	}
	var list strings.Builder
	for _, f := range files {
		if release.IsFormatMark(strings.TrimPrefix(f.Path, versions.ReleaseName+"/")) {
			continue // the same source is the same release, whichever program sealed it
		}
		sum, err := release.HashFile(filepath.Join(dir, f.Path))
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&list, "%s %t %q\n", sum, f.Executable, f.Path)
	}
	return release.Hash([]byte(list.String())), nil
}

func programHash(dir string) (string, error) {
	return release.HashFile(filepath.Join(dir, versions.ProgramName))
}

// same reports whether a and b have the same hash. It returns false if either cannot be read.
func same(hash func(string) (string, error), a, b string) bool {
	sumA, errA := hash(a)
	sumB, errB := hash(b)
	return errA == nil && errB == nil && sumA == sumB
}

func (s *stage) sameProgram(dir string) bool { return same(programHash, s.dir, dir) }
func (s *stage) sameRelease(dir string) bool { return same(releaseHash, s.dir, dir) }
