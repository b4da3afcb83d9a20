package feed

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
	"holdfast/internal/release"
)

// bases returns the entries that hosts of r's architecture most likely run: the last few,
// and the newest one that goes to every host.
func bases(x Index, r Release, count int) (found []base) {
	if count == 0 {
		return nil
	}
	covered := false
	for i, old := range slices.Backward(x.Releases) {
		known := slices.ContainsFunc(found, func(b base) bool { return b.Version == old.Version })
		if !old.sharesHosts(r) || known || old.Version == r.Version {
			continue
		}
		newestComplete := !covered && x.complete(old)
		if len(found) >= count && !newestComplete {
			continue
		}
		b := base{Release: old}
		lacksProgram := old.Arch == bundle.AnyArch && r.Arch != bundle.AnyArch
		for _, earlier := range x.Releases[:i] {
			if lacksProgram && earlier.Arch == r.Arch && !x.Revokes(earlier) {
				b.program = &earlier
			}
		}
		found = append(found, b)
		covered = covered || newestComplete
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
func (s *staging) makeDeltas(ctx context.Context, x Index, r Release, count int) (made []Delta) {
	from := bases(x, r, count)
	if len(from) == 0 {
		return nil
	}
	target, err := s.unpack(ctx, r)
	if err != nil {
		s.findings = append(s.findings, report.Warnf("no-delta", "%s gets no deltas: %s", r.Version, err))
		return nil
	}
	defer target.Close()
	for _, b := range from {
		if d, err := s.makeDelta(ctx, b, target); err != nil {
			const message = "hosts on %s will download all of %s: %s"
			s.findings = append(s.findings, report.Warnf("no-delta", message, b.Version, r.Version, err))
		} else if d.Size < r.Size {
			made = append(made, d)
		} else {
			delete(s.files, d.file())
		}
	}
	return made
}

// unpack lays a release's files out for making deltas.
func (s *staging) unpack(ctx context.Context, r Release) (tree *bundle.Tree, err error) {
	err = s.use(ctx, r, func(b *bundle.Bundle) (err error) {
		tree, err = b.Tree(ctx, filepath.Join(s.dir, rand.Text()))
		return err
	})
	return tree, err
}

func (s *staging) makeDelta(ctx context.Context, from base, target *bundle.Tree) (Delta, error) {
	old, err := s.unpack(ctx, from.Release)
	if err != nil {
		return Delta{}, err
	}
	defer old.Close()
	if from.program != nil {
		carrier, err := s.unpack(ctx, *from.program)
		if err != nil {
			return Delta{}, err
		}
		defer carrier.Close()
		old.TakeProgram(carrier)
	}
	path := filepath.Join(s.dir, rand.Text())
	made, pipe := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		pipe.CloseWithError(target.WriteDelta(ctx, pipe, old))
	}()
	err = durable.Append(path, made, 0o600)
	_ = made.Close() // this only stops the writer
	<-done           // the trees must outlive their reader
	d := Delta{From: from.Version, Size: durable.SizeOf(path)}
	if err == nil {
		d.SHA256, err = release.HashFile(path)
	}
	if err != nil {
		return Delta{}, fmt.Errorf("make a delta: %w", err)
	}
	read := func(_ context.Context, use func(io.Reader) error) error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		return use(f)
	}
	s.files[d.file()] = feedstore.Content{Size: d.Size, SHA256: d.SHA256, Immutable: true, Read: read}
	return d, nil
}
