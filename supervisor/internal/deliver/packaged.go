package deliver

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/release"
	"holdfast/internal/versions"
)

// Packaged delivers the packaged program with the host's release, unless the
// host's version already has that program. The name depends on the content,
// so a directory of that name that differs is damaged, and is mended.
func Packaged(ctx context.Context, host layout.Layout, packageVersion string) (Result, error) {
	s, done, err := open(ctx, host, labels{program: host.Program()})
	if err != nil {
		return Result{}, err
	}
	defer done()
	current := s.hostVersion(ctx)
	_, whole := s.state.Find(current.Name)
	if whole && same(release.HashFile, current.Program(), host.Program()) {
		return s.result(current.Name, false), nil
	}
	program, err := programFile(host.Program())
	if err != nil {
		return Result{}, err
	}
	if err := s.write(ctx, []release.File{program}); err != nil {
		return Result{}, err
	}
	if err := s.complete(ctx); err != nil {
		return Result{}, err
	}
	programSum, err := programHash(s.dir)
	if err != nil {
		return Result{}, err
	}
	releaseSum, err := releaseHash(s.dir)
	if err != nil {
		return Result{}, err
	}
	name := packagedName(packageVersion, release.Hash([]byte(programSum+releaseSum)))
	changed, err := s.install(ctx, name)
	if err != nil {
		return Result{}, err
	}
	return s.result(name, changed), nil
}

func (s *stage) install(ctx context.Context, name string) (changed bool, err error) {
	dir := s.host.Versions(name)
	failed := s.state.HasFailed(name)
	_, err = os.Lstat(dir)
	absent := err != nil
	if absent && failed {
		return false, nil
	}
	if absent || !s.sameRelease(dir) {
		return true, s.store.Admit(ctx, s.dir, name)
	}
	// This may be the host's only version, so it is mended by one rename, and is never away.
	if _, whole := s.state.Find(name); !whole || !s.sameProgram(dir) {
		staged := filepath.Join(s.dir, versions.ProgramName)
		if err := durable.Rename(staged, filepath.Join(dir, versions.ProgramName)); err != nil {
			return false, err
		}
		if err := durable.SyncDir(dir); err != nil {
			return true, err
		}
		changed = true
	}
	if failed {
		return changed, nil
	}
	return true, s.store.Restamp(ctx, name)
}

// packagedName makes a version name of any package version, such as "1:2.0~rc1".
func packagedName(packageVersion, sum string) string {
	const versionLimit, hashLength = 100, 12
	name := strings.Map(func(r rune) rune {
		if versions.ValidName("0" + string(r)) {
			return r
		}
		return '_'
	}, strings.TrimSpace(packageVersion))
	name = strings.TrimLeft(name[:min(len(name), versionLimit)], "._+~-")
	return strings.TrimPrefix(name+"-"+sum[:hashLength], "-")
}
