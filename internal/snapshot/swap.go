package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"holdfast/internal/durable"
	"holdfast/internal/report"
)

// topSuffix names the empty directory beside each copy that holds the attributes
// of the data directory itself during a swap, since moving files changes them.
const topSuffix = ".top"

// swapping is the real places of a swap. The data directory itself never moves,
// so it may be a mount point, and whatever has it mounted sees the change.
type swapping struct{ data, in, aside string }

// places reads a swap from its file, and makes sure that its copies are within reach.
func (d *Data) places(name string) (s swapping, err error) {
	if err := d.read(name); err != nil {
		return s, err
	}
	if d.Swap == nil {
		return s, fmt.Errorf("%s names no copies to swap", d.file(name))
	}
	if s.data, err = d.host.Resolve(d.Out); err != nil {
		return s, err
	}
	s.in, s.aside = d.host.Path(d.Swap.In), d.host.Path(d.Swap.Aside)
	for _, dir := range []string{s.in, s.aside} {
		if err := d.checkStore(filepath.Dir(dir)); err != nil {
			return s, err
		}
		if _, err := os.Stat(dir); err != nil {
			return s, report.Hint(fmt.Errorf("a copy of the data is missing: %w", err), "if the data's disk is not mounted, mount it")
		}
	}
	return s, nil
}

// swap does the swap in the named file.
func (d *Data) swap(ctx context.Context, name string) error {
	report.Step(ctx, "restoring the data", syncLimit)
	s, err := d.places(name)
	if err != nil {
		return err
	}
	// A directory that gains names may need a block.
	if err := durable.Remove(filepath.Join(filepath.Dir(s.aside), reserveName)); err != nil {
		return err
	}
	// A migration may have deleted the directory itself.
	if err := durable.MkdirAll(s.data, 0o700); err != nil {
		return err
	}
	if err := errors.Join(durable.MatchDir(s.data, s.aside+topSuffix), durable.MatchDir(s.in, s.in+topSuffix)); err != nil {
		return err
	}
	if err := durable.SyncFilesystem(s.data); err != nil {
		return err
	}
	if err := d.rename(name, emptyingFile); err != nil {
		return err
	}
	return d.finishSwap(ctx)
}

// finishSwap takes a swap that has begun, if there is one, to its end.
func (d *Data) finishSwap(ctx context.Context) error {
	for _, phase := range []struct {
		name, next string
		do         func(swapping, context.Context) error
	}{{emptyingFile, fillingFile, swapping.empty}, {fillingFile, stateFile, swapping.fill}} {
		if !d.has(phase.name) {
			continue
		}
		s, err := d.places(phase.name)
		if err != nil {
			return err
		}
		// A run that was killed may not have synced the name of this phase.
		if err := durable.SyncDir(d.dir); err != nil {
			return err
		}
		// No program of another user can start on half of the data.
		if err := durable.ShutDir(s.data); err != nil {
			return err
		}
		if err := phase.do(s, ctx); err != nil {
			return err
		}
		report.Step(ctx, "restoring the data", syncLimit)
		if err := durable.SyncFilesystem(s.data); err != nil {
			return err
		}
		if err := d.rename(phase.name, phase.next); err != nil {
			return err
		}
	}
	return nil
}

func (s swapping) empty(ctx context.Context) error {
	return eachEntry(ctx, s.data, notData, func(name string) error {
		return setAside(ctx, filepath.Join(s.data, name), filepath.Join(s.aside, name))
	})
}

func (s swapping) fill(ctx context.Context) error {
	err := eachEntry(ctx, s.in, nil, func(name string) error {
		from, to := filepath.Join(s.in, name), filepath.Join(s.data, name)
		err := durable.Move(from, to)
		if errors.Is(err, fs.ErrExist) { // something made it after the swap was interrupted
			if err = setAside(ctx, to, filepath.Join(s.aside, name)); err == nil {
				err = durable.Move(from, to)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(durable.MatchDir(s.aside+topSuffix, s.aside), durable.MatchDir(s.in+topSuffix, s.data))
}

// setAside moves a file or directory, and replaces nothing.
func setAside(ctx context.Context, from, to string) error {
	err := durable.Move(from, to)
	// An overlay filesystem renames no directory of its lower layer, so that is moved piece by piece.
	if isDir(from) && (errors.Is(err, syscall.EXDEV) || errors.Is(err, fs.ErrExist) && isDir(to)) {
		if err = durable.MkdirAll(to, 0o700); err == nil {
			err = durable.MatchDir(from, to)
		}
		if err == nil {
			err = eachEntry(ctx, from, nil, func(name string) error { return setAside(ctx, filepath.Join(from, name), filepath.Join(to, name)) })
		}
		if err != nil {
			return err
		}
		return durable.RemoveDir(from)
	}
	for n := 1; errors.Is(err, fs.ErrExist); n++ {
		err = durable.Move(from, to+".~"+strconv.Itoa(n)+"~")
	}
	return err
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func eachEntry(ctx context.Context, dir string, skip []string, do func(name string) error) error {
	names, err := entries(dir, skip)
	for _, name := range names {
		report.Step(ctx, "restoring the data", stallLimit)
		if err := do(name); err != nil {
			return err
		}
	}
	return err
}

// entries returns the sorted names in a directory, less those to skip.
func entries(dir string, skip []string) ([]string, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(skip, name) }), err
}
