package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// topSuffix names the empty directory beside each copy that holds the attributes
// of the data directory itself during a swap, since moving files changes them.
const topSuffix = ".top"

// Swap moves the data to the empty directory Aside, and then the files of In to where the data was.
type Swap struct {
	In    string `json:"in"`
	Aside string `json:"aside"`
	// Dir is where the data really is. If it is empty, that is where Out leads.
	Dir string `json:"dir,omitempty"`
	// Also does the same for each further directory.
	Also []Swap `json:"also,omitempty"`
}

// swapOf returns the swap of two copies that have the same parts.
func (d *Data) swapOf(dir string, in, aside Copy) *Swap {
	swap := &Swap{In: in.Path, Aside: aside.Path, Dir: d.host.HostPath(dir)}
	for i, part := range in.Also {
		swap.Also = append(swap.Also, Swap{In: part.Path, Aside: aside.Also[i].Path, Dir: part.Dir})
	}
	return swap
}

// swapping is the real places of one directory's swap. The directory itself never
// moves, so it may be a mount point, and whatever has it mounted sees the change.
type swapping struct {
	tree
	in, aside string
}

// places reads a swap from its file, and makes sure that its copies are within reach.
func (d *Data) places(name string) (all []swapping, err error) {
	if err := d.read(name); err != nil {
		return nil, err
	}
	if d.Swap == nil {
		return nil, fmt.Errorf("%s names no copies to swap", d.file(name))
	}
	if d.Swap.Dir == "" {
		dir, err := d.realDir()
		if err != nil {
			return nil, err
		}
		d.Swap.Dir = d.host.HostPath(dir)
	}
	swaps := append([]Swap{*d.Swap}, d.Swap.Also...)
	var dirs []string
	for _, swap := range swaps {
		dirs = append(dirs, d.host.Path(swap.Dir))
	}
	for i, t := range treesOf(dirs) {
		s := swapping{tree: t, in: d.host.Path(swaps[i].In), aside: d.host.Path(swaps[i].Aside)}
		for _, dir := range []string{s.in, s.aside} {
			if err := d.checkStore(filepath.Dir(dir)); err != nil {
				return nil, err
			}
			if _, err := os.Stat(dir); err != nil {
				err = fmt.Errorf("a copy of the data is missing: %w", err)
				return nil, report.Hint(err, "if the data's disk is not mounted, mount it")
			}
		}
		all = append(all, s)
	}
	return all, nil
}

// swap does the swap in the named file.
func (d *Data) swap(ctx context.Context, name string) error {
	report.Step(ctx, "restoring the data", syncLimit)
	all, err := d.places(name)
	if err != nil {
		return err
	}
	if err := eachSwap(ctx, all, swapping.getReady); err != nil {
		return err
	}
	if err := d.settleWrites(ctx, name); err != nil {
		return err
	}
	if err := d.rename(name, emptyingFile); err != nil {
		return err
	}
	return d.finishSwap(ctx)
}

// finishSwap takes a swap that has begun, if there is one, to its end.
func (d *Data) finishSwap(ctx context.Context) error {
	if err := d.phase(ctx, emptyingFile, fillingFile, emptyAll); err != nil {
		return err
	}
	return d.phase(ctx, fillingFile, stateFile, d.fillAll)
}

// phase does the work of a swap whose file has the given name, and then renames that.
func (d *Data) phase(ctx context.Context, name, next string, do func(context.Context, []swapping) error) error {
	if !d.has(name) {
		return nil
	}
	all, err := d.places(name)
	if err != nil {
		return err
	}
	// A run that was killed may not have synced the name of this phase.
	if err := durable.SyncDir(d.dir); err != nil {
		return err
	}
	for _, s := range all {
		if err := s.shut(); err != nil {
			return err
		}
	}
	if err := do(ctx, all); err != nil {
		return err
	}
	return d.rename(name, next)
}

// eachSwap does something to each directory, and makes that survive a power cut.
func eachSwap(ctx context.Context, all []swapping, do func(swapping, context.Context) error) error {
	for _, s := range all {
		if err := do(s, ctx); err != nil {
			return err
		}
		report.Step(ctx, "restoring the data", syncLimit)
		if err := durable.SyncFilesystem(s.dir); err != nil {
			return err
		}
	}
	return nil
}

// getReady notes the attributes of the two directories whose files will move.
func (s swapping) getReady(ctx context.Context) error {
	// A directory that gains names may need a block.
	if err := durable.Remove(filepath.Join(filepath.Dir(s.aside), reserveName)); err != nil {
		return err
	}
	// A migration may have deleted the directory itself, or put a link in its place.
	if existing(s.dir) == s.dir && !isDir(s.dir) {
		if err := setAside(ctx, s.dir, filepath.Join(s.aside, filepath.Base(s.dir))); err != nil {
			return err
		}
	}
	if err := durable.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if err := durable.SetProject(s.aside+topSuffix, durable.ProjectOf(s.dir)); err != nil {
		return err
	}
	return errors.Join(durable.MatchDir(s.dir, s.aside+topSuffix), durable.MatchDir(s.in, s.in+topSuffix))
}

// shut keeps the programs of other users from starting on half of the data. It also
// stops the directories from handing down a project, so that they take files of any.
func (s swapping) shut() error {
	if err := durable.ShutDir(s.dir); err != nil {
		return err
	}
	if project := durable.ProjectOf(s.dir); project.Inherited {
		if err := durable.SetProject(s.aside+topSuffix, project); err != nil {
			return err
		}
	}
	for _, dir := range []string{s.dir, s.aside} {
		if err := durable.SetProject(dir, durable.Project{Number: durable.ProjectOf(dir).Number}); err != nil {
			return err
		}
	}
	return nil
}

func emptyAll(ctx context.Context, all []swapping) error { return eachSwap(ctx, all, swapping.empty) }

func (s swapping) empty(ctx context.Context) error {
	return eachEntry(ctx, s.dir, s.skip, func(name string) error {
		return setAside(ctx, filepath.Join(s.dir, name), filepath.Join(s.aside, name))
	})
}

func (d *Data) fillAll(ctx context.Context, all []swapping) error {
	for _, s := range all {
		if err := s.fill(ctx); err != nil {
			return err
		}
	}
	if err := d.branchClusters(all); err != nil {
		return err
	}
	return eachSwap(ctx, all, swapping.reopen)
}

func (s swapping) fill(ctx context.Context) error {
	return eachEntry(ctx, s.in, nil, func(name string) error {
		from := filepath.Join(s.in, name)
		to := filepath.Join(s.dir, name)
		err := durable.Move(from, to)
		if errors.Is(err, fs.ErrExist) { // something made it after the swap was interrupted
			if err = setAside(ctx, to, filepath.Join(s.aside, name)); err == nil {
				err = durable.Move(from, to)
			}
		}
		return err
	})
}

// reopen gives the data directory the attributes of the copy that is in it now, and its own project.
func (s swapping) reopen(context.Context) error {
	if err := durable.SetProject(s.dir, durable.ProjectOf(s.aside+topSuffix)); err != nil {
		return err
	}
	return errors.Join(durable.MatchDir(s.aside+topSuffix, s.aside), durable.MatchDir(s.in+topSuffix, s.dir))
}

// setAside moves a file or directory, and replaces nothing.
func setAside(ctx context.Context, from, to string) error {
	err := durable.Move(from, to)
	// An overlay filesystem renames no directory of its lower layer, so that is moved piece by piece.
	piecewise := errors.Is(err, syscall.EXDEV) || (errors.Is(err, fs.ErrExist) && isDir(to))
	if piecewise && isDir(from) {
		return setAsideEntries(ctx, from, to)
	}
	for n := 1; errors.Is(err, fs.ErrExist); n++ {
		err = durable.Move(from, to+".~"+strconv.Itoa(n)+"~")
	}
	return err
}

// setAsideEntries moves a directory by moving all that is in it.
func setAsideEntries(ctx context.Context, from, to string) error {
	if err := durable.MkdirAll(to, 0o700); err != nil {
		return err
	}
	if err := durable.MatchDir(from, to); err != nil {
		return err
	}
	err := eachEntry(ctx, from, nil, func(name string) error {
		return setAside(ctx, filepath.Join(from, name), filepath.Join(to, name))
	})
	if err != nil {
		return err
	}
	return durable.RemoveDir(from)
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
