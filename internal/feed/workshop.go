package feed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"holdfast/internal/bundle"
	"holdfast/internal/durable"
	"holdfast/internal/feedstore"
	"holdfast/internal/release"
	"holdfast/internal/report"
)

// workshop is a temporary directory in which a command makes the files that it will upload.
type workshop struct {
	store feedstore.Store
	dir   string
	// given is the bundle that the command was given, or nil.
	given *bundle.Bundle
	// files are what there is to upload, by their names in the feed.
	files    map[string]feedstore.Content
	findings []report.Finding
}

func newWorkshop(store feedstore.Store) (*workshop, error) {
	w := &workshop{store: store, dir: filepath.Join(os.TempDir(), "holdfast-"+rand.Text()), files: map[string]feedstore.Content{}}
	return w, durable.MkdirAll(w.dir, 0o700)
}

func (w *workshop) close() { _ = durable.RemoveAll(w.dir) }

// use calls do with the bundle that a trusted index describes.
func (w *workshop) use(ctx context.Context, r Release, do func(*bundle.Bundle) error) error {
	if w.given != nil && w.given.SHA256 == r.SHA256 {
		return do(w.given)
	}
	scratch := filepath.Join(w.dir, "fetched")
	if err := durable.MkdirAll(scratch, 0o700); err != nil {
		return err
	}
	defer func() { _ = durable.RemoveAll(scratch) }()
	path, err := w.store.Fetch(ctx, r.file(), r.Size, scratch)
	if err != nil {
		return err
	}
	b, err := bundle.OpenHashed(ctx, path, r.SHA256)
	if err != nil {
		return renamed(err, path, w.store.String()+"/"+r.file())
	}
	defer b.Close()
	return do(b)
}

func (w *workshop) sign(ctx context.Context, r Release, key bundle.SecretKey) (signature []byte, err error) {
	err = w.use(ctx, r, func(b *bundle.Bundle) (err error) {
		signature, err = key.SignBundle(ctx, b)
		return err
	})
	if err != nil {
		return nil, err
	}
	return signature, nil
}

// bases returns the entries that hosts of r's architecture most likely run: the last few,
// and the newest one that goes to every host.
func bases(x Index, r Release, count int) (found []base) {
	covered := false
	for i, old := range slices.Backward(x.Releases) {
		fits := old.Arch == r.Arch || old.Arch == bundle.AnyArch || r.Arch == bundle.AnyArch
		known := slices.ContainsFunc(found, func(b base) bool { return b.Version == old.Version })
		if !fits || known || old.Version == r.Version || count == 0 || len(found) >= count && (covered || !x.complete(old)) {
			continue
		}
		b := base{Release: old}
		for _, earlier := range x.Releases[:i] {
			if old.Arch == bundle.AnyArch && r.Arch != bundle.AnyArch && earlier.Arch == r.Arch && !x.Revokes(earlier) {
				b.program = &earlier
			}
		}
		found, covered = append(found, b), covered || x.complete(old)
	}
	return found
}

// base is an earlier release that a delta starts from. If it brought no program, its
// hosts still have the program of an earlier entry, which the field program names.
type base struct {
	Release
	program *Release
}

// makeDeltas makes deltas to r from the releases before it. Hosts can do without
// any of them, so one that cannot be made is only a warning.
func (w *workshop) makeDeltas(ctx context.Context, x Index, r Release, count int) (made []Delta) {
	from := bases(x, r, count)
	if len(from) == 0 {
		return nil
	}
	target, err := w.unpack(ctx, r)
	if err != nil {
		w.findings = append(w.findings, report.Warnf("no-delta", "%s gets no deltas: %s", r.Version, err))
		return nil
	}
	defer target.Close()
	for _, b := range from {
		if d, err := w.makeDelta(ctx, b, target); err != nil {
			w.findings = append(w.findings, report.Warnf("no-delta", "hosts on %s will download all of %s: %s", b.Version, r.Version, err))
		} else if d.Size < r.Size {
			made = append(made, d)
		} else {
			delete(w.files, d.file())
		}
	}
	return made
}

// unpack lays a release's files out for making deltas.
func (w *workshop) unpack(ctx context.Context, r Release) (tree *bundle.Tree, err error) {
	err = w.use(ctx, r, func(b *bundle.Bundle) (err error) {
		tree, err = b.Tree(ctx, filepath.Join(w.dir, rand.Text()))
		return err
	})
	return tree, err
}

func (w *workshop) makeDelta(ctx context.Context, from base, target *bundle.Tree) (Delta, error) {
	old, err := w.unpack(ctx, from.Release)
	if err != nil {
		return Delta{}, err
	}
	defer old.Close()
	if from.program != nil {
		carrier, err := w.unpack(ctx, *from.program)
		if err != nil {
			return Delta{}, err
		}
		defer carrier.Close()
		old.TakeProgram(carrier)
	}
	path := filepath.Join(w.dir, rand.Text())
	made, pipe := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		pipe.CloseWithError(target.WriteDelta(ctx, pipe, old))
	}()
	err = errors.Join(durable.Append(path, made, 0o600), made.Close())
	<-done // the trees must outlive their reader
	d := Delta{From: from.Version, Size: durable.SizeOf(path)}
	sum, unread := release.HashFile(path)
	if err = cmp.Or(err, unread); err != nil {
		return Delta{}, fmt.Errorf("make a delta: %w", err)
	}
	d.SHA256 = sum
	w.files[d.file()] = feedstore.Content{Size: d.Size, SHA256: sum, Immutable: true, Read: func(_ context.Context, use func(io.Reader) error) error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		return use(f)
	}}
	return d, nil
}
