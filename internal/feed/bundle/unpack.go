package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"runtime"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/release/manifest"
)

const (
	blockSize    = 4 << 10 // what a filesystem spends on the smallest file
	paddingLimit = 1 << 20 // after the archive's last entry
	nameLimit    = 1 << 10
)

var errChanged = errors.New("the file changed while it was being read")

// Unpack writes the program and the release into dir, which must exist and hold
// neither, and syncs them. On failure the caller removes dir.
func (b *Bundle) Unpack(ctx context.Context, dir string) error {
	if !Fits(b.Arch) {
		const message = "%s: the bundle is for another architecture: it is for %s, and this host is %s"
		err := fmt.Errorf(message, b.file.Name(), b.Arch, runtime.GOARCH)
		return report.Hint(err, "build it with a --program for %s", runtime.GOARCH)
	}
	made := map[string]bool{".": true}
	var mkdir func(name string) error
	mkdir = func(name string) error {
		if made[name] {
			return nil
		}
		made[name] = true
		if err := mkdir(path.Dir(name)); err != nil {
			return err
		}
		return durable.Mkdir(filepath.Join(dir, name), durable.Perm(0o755))
	}
	unpack := b.extract
	if b.base != "" {
		unpack = b.apply
	}
	if err := unpack(ctx, dir, mkdir); err != nil {
		return err
	}
	var dirs []string
	for name := range made {
		dirs = append(dirs, filepath.Join(dir, name))
	}
	return durable.SyncDirs(dirs)
}

func (b *Bundle) extract(ctx context.Context, dir string, mkdir func(name string) error) error {
	err := b.walk(ctx, func(e entry) error {
		if e.dir {
			return mkdir(e.name)
		}
		if err := mkdir(path.Dir(e.name)); err != nil {
			return err
		}
		if e.name == versionName {
			return nil
		}
		if b.Create != nil {
			return b.Create(e.name, e, durable.Perm(e.perm))
		}
		return durable.Create(filepath.Join(dir, e.name), e, durable.Perm(e.perm))
	})
	if err != nil {
		return fmt.Errorf("unpack %s: %w", b.file.Name(), err)
	}
	return nil
}

// Tag returns the tag of the bundle's release, or "" if this program cannot read one.
func (b *Bundle) Tag(ctx context.Context) (tag string, err error) {
	err = b.walk(ctx, func(e entry) error {
		if e.name != path.Join(releaseName, manifest.FileName) {
			return nil
		}
		data, err := io.ReadAll(durable.Limit(e, e.name, manifest.SizeLimit))
		if m, _ := manifest.Parse(e.name, data); m != nil {
			tag = m.ReleaseTag
		}
		return err
	})
	return tag, err
}

// scan learns what the bundle holds, without writing any of it.
func (b *Bundle) scan(ctx context.Context) error {
	err := b.walk(ctx, func(e entry) (err error) {
		b.UnpackedSize += (e.size/blockSize + 1) * blockSize
		switch e.name {
		case versionName:
			text, err := io.ReadAll(durable.Limit(e, versionName, nameLimit))
			b.Version = textfile.Trim(text)
			return err
		case programName:
			b.HasProgram = true
			b.Arch, err = archOf(e)
		default:
			b.HasRelease = b.HasRelease || !e.dir
		}
		return err
	})
	if err == nil {
		err = b.checkComplete()
	}
	if err == nil || ctx.Err() != nil || errors.Is(err, errChanged) {
		return err
	}
	return report.BlameRelease(report.Hint(err, "make bundles with: holdfast release build"))
}

func (b *Bundle) checkComplete() error {
	if !layout.ValidName(b.Version) {
		return fmt.Errorf("not a bundle: its %s file is missing or holds no version name", versionName)
	}
	if !b.HasProgram && !b.HasRelease {
		return errors.New("the bundle holds neither a program nor a release")
	}
	return nil
}
