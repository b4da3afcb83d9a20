package overrides

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

// Draft is an override with the two versions of the release's file that bear on it.
type Draft struct {
	Path string
	// Exists is false for an override that is yet to be made, whose Own is the release's
	// file or, with FromCheckout, the checkout's edit of it.
	Exists, Stale, FromCheckout bool
	// Base is what the override was made from, Shipped what the release has now.
	Own, Base, Shipped []byte
	// BaseLost says that there is no copy of Base, which is then Shipped.
	BaseLost bool

	shippedHash string
}

// Draft reads the override at name, which a surface must read.
func (s *Set) Draft(name string) (d Draft, err error) {
	if len(s.index().readers(name)) == 0 {
		err := fmt.Errorf("an override at %s is of no use: %s", name, s.index().whyIgnored(name))
		return d, report.Hint(err, "%s", s.choices())
	}
	d.Path = name
	d.Own, d.Exists, err = s.tree.read(name)
	if err != nil {
		return d, err
	}
	if s.index().ships(name) {
		d.Shipped, err = durable.ReadFile(s.rel.Path(name), SizeLimit)
		if err != nil {
			return d, err
		}
		d.shippedHash = release.Hash(d.Shipped)
	}
	d.Base = d.Shipped
	if !d.Exists {
		// The import passes over a path that has an override, so this one must take the checkout's edit along.
		d.Own, d.FromCheckout, err = s.checkoutEdit(name)
		if !d.FromCheckout {
			d.Own = d.Shipped
		}
		return d, err
	}
	base, recorded := s.record.base(name, release.Hash(d.Own))
	if !recorded || base == d.shippedHash {
		return d, nil
	}
	d.Stale = true
	if data, ok := s.record.readBase(name, base); ok {
		d.Base = data
	} else {
		d.BaseLost = true
	}
	return d, nil
}

// checkoutEdit returns the checkout's file at name, if the operator has edited it.
func (s *Set) checkoutEdit(name string) (data []byte, found bool, err error) {
	if file, ok := s.imports[name]; ok {
		return file.data, true, nil
	}
	if s.checkout == nil {
		return nil, false, nil
	}
	for _, edit := range s.checkout.edits {
		if edit.name == name && edit.err == nil {
			data, err = durable.ReadFile(filepath.Join(s.checkout.dir, name), SizeLimit)
			return data, true, err
		}
	}
	return nil, false, nil
}

// Merge returns the override with the release's changes brought in.
func (d Draft) Merge(ctx context.Context) ([]byte, error) {
	byHand := fmt.Sprintf("compare: holdfast overrides diff %[1]s\n"+
		"then settle it by hand: holdfast overrides edit %[1]s", report.Quote(d.Path))
	if d.BaseLost {
		err := fmt.Errorf("there is no copy of the file that the override %s was made from", d.Path)
		return nil, report.Hint(err, "%s", byHand)
	}
	if d.shippedHash == "" {
		return d.Own, nil // the release dropped the file, and accept still takes it
	}
	dir, remove, err := durable.Scratch()
	if err != nil {
		return nil, err
	}
	defer remove()
	for name, data := range map[string][]byte{"override": d.Own, "base": d.Base, "release": d.Shipped} {
		if err := durable.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return nil, err
		}
	}
	merge := proc.Command{Args: []string{"git", "merge-file", "--stdout", "override", "base", "release"}, Dir: dir}
	merged, err := merge.Output(ctx)
	conflicts := proc.ExitCode(err)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, report.Hint(errors.New("merging needs git, which is not installed"), "install it, or %s", byHand)
	case conflicts > 0 && conflicts < 128:
		err := fmt.Errorf("the release and the override %s change the same lines; the override is untouched", d.Path)
		return nil, report.Hint(err, "%s", byHand)
	case err != nil:
		return nil, report.Hint(fmt.Errorf("cannot merge %s: %w", d.Path, err), "%s", byHand)
	}
	return merged, nil
}

// Save returns the writes that make data the override, made from the release's
// file in d. The override goes first: cut short there, it counts as edited.
func (s *Set) Save(d Draft, data []byte) ([]Write, error) {
	file := filepath.Join(s.tree.dir, d.Path)
	now, exists, err := s.tree.read(d.Path)
	if err != nil {
		return nil, err
	}
	edited := exists && !bytes.Equal(now, d.Own)
	if edited || exists != d.Exists {
		return nil, fmt.Errorf("%s was changed by someone else meanwhile", file)
	}

	var mode fs.FileMode
	if info, err := os.Lstat(file); err == nil {
		mode = info.Mode().Perm()
	} else {
		mode = s.newMode(d.Path)
	}
	writes := []Write{{Path: file, Data: data, Mode: mode}}
	if d.shippedHash != "" {
		writes = append(writes, s.record.keepBase(d.Path, d.Shipped)...)
	}
	next := s.entries()
	e := next[d.Path]
	next[d.Path] = entry{
		Hash:     release.Hash(data),
		Base:     d.shippedHash,
		Surfaces: union(e.Surfaces),
		Gates:    union(e.Gates),
	}
	return append(writes, s.record.writes(next)...), nil
}

// newMode returns the mode of a new override. One for a gate or a secret is for its owner alone.
func (s *Set) newMode(name string) fs.FileMode {
	for _, surface := range s.index().readers(name) {
		if surface.Gate || surface.Secret {
			return 0o600
		}
	}
	return 0o644
}

// entries returns a copy of the record, with what can be recovered of a damaged one.
func (s *Set) entries() map[string]entry {
	next := map[string]entry{}
	for _, name := range s.names() {
		if e, ok := s.recorded(name); ok {
			next[name] = e
		}
	}
	return next
}

// Keep returns the write that saves an override's bytes among the files that
// converges save, as saved/PATH/N.override.
func (s *Set) Keep(name string, data []byte) (Write, error) {
	dir := s.host.State("saved", layout.EtcDir, "overrides", name)
	for n := 1; ; n++ {
		file := filepath.Join(dir, fmt.Sprintf("%d.override", n))
		_, err := os.Lstat(file)
		if errors.Is(err, fs.ErrNotExist) {
			return Write{Path: file, Data: data, Mode: 0o600}, nil
		}
		if err != nil {
			return Write{}, err
		}
	}
}

// Remove returns the writes that keep a copy of an override and then remove it.
// It takes an unusable one too; of a link or a FIFO there is nothing to keep.
func (s *Set) Remove(name string) ([]Write, error) {
	file := filepath.Join(s.tree.dir, name)
	kind, listed := s.tree.entries[name]
	if !listed {
		return nil, report.Hint(fmt.Errorf("there is no override %s", name), "see them all: holdfast overrides list")
	}
	if kind == fs.ModeDir {
		const next = "remove the overrides in it one by one, or, if it is empty: rmdir %s"
		return nil, report.Hint(fmt.Errorf("%s is a directory", file), next, report.Quote(file))
	}
	var writes []Write
	if kind.IsRegular() {
		f, err := s.tree.open(name, func(string, *unix.Stat_t) error { return nil })
		if err != nil {
			return nil, err
		}
		defer f.Close()
		data, err := io.ReadAll(durable.Limit(f, file, SizeLimit))
		if err != nil {
			return nil, report.Hint(err, "move it away by hand")
		}
		kept, err := s.Keep(name, data)
		if err != nil {
			return nil, err
		}
		writes = append(writes, kept)
	}
	next := s.entries()
	delete(next, name)
	return slices.Concat(writes, []Write{{Path: file, Remove: true}}, s.record.writes(next)), nil
}
