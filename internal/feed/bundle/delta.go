package bundle

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/delta"
)

// ErrDelta marks a delta that cannot be used, where the whole bundle still can.
var ErrDelta = errors.New("the delta cannot be applied")

// headroom is what applying a delta leaves free on the disk.
const headroom = 1 << 20

// OpenDelta opens a delta, whose SHA-256 is known from a signed index, as the bundle
// that it stands for. base is the directory of the version that it starts from.
// HasProgram and HasRelease are known only after Unpack, which also checks for room itself.
func OpenDelta(ctx context.Context, path, sum, version, base string) (*Bundle, error) {
	file, err := durable.Open(path, SizeLimit)
	if err != nil {
		return nil, err
	}
	b := &Bundle{Version: version, Arch: AnyArch, SHA256: sum, file: file, base: base}
	b.Size, err = file.Seek(0, io.SeekEnd)
	if err == nil {
		err = b.Read(ctx, func(io.Reader) error { return nil })
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return b, nil
}

// apply makes the version's files from the base's. It holds them to the rules of a bundle's entries.
func (b *Bundle) apply(ctx context.Context, dir string, mkdir func(name string) error) error {
	old, err := baseFiles(b.base)
	seen := newEntryChecker()
	admit := func(name string, size int64) error {
		e, err := seen.admit(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size})
		if err != nil || e.name != name || name == versionName {
			return errors.Join(fmt.Errorf("%q does not belong in a version", name), err)
		}
		if name == programName {
			b.HasProgram = true
		} else {
			b.HasRelease = true
		}
		return mkdir(path.Dir(name))
	}
	var noRoom error
	room := func(size int64) error {
		if free, err := durable.Free(dir); err == nil && free < uint64(size+headroom) {
			noRoom = fmt.Errorf("no room in %s for a file of %d KiB", dir, size>>10)
			noRoom = report.Hint(noRoom, "free some space on that disk")
		}
		return noRoom
	}
	if err == nil {
		err = delta.Apply(ctx, b.file, b.Size, old, delta.New{Dir: dir, Admit: admit, Room: room, Create: b.Create})
	}
	if err == nil {
		return nil
	}
	if errors.Is(err, delta.ErrMismatch) {
		err = fmt.Errorf("%w, so %s is not what the delta was made from, and may have changed on disk", err, b.base)
	}
	// A full disk is no reason to fall back to the bundle, which needs at least as much room.
	if noRoom != nil || durable.Full(err) || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDelta, err)
}

// baseFiles lists the files of the version in dir, which a delta starts from.
func baseFiles(dir string) (delta.Old, error) {
	old := delta.Old{Dir: dir, Names: []string{programName}}
	err := fs.WalkDir(os.DirFS(dir), releaseName, func(name string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			old.Names = append(old.Names, name)
		}
		return err
	})
	return old, err
}
