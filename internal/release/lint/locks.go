package lint

import (
	"fmt"
	"path"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/host/apt"
	"holdfast/internal/release"
	"holdfast/internal/release/lockfile"
	"holdfast/internal/release/manifest"
)

// locks checks each lock among the release's files, and the packages that the release carries for it.
func (l *linter) locks(files []string) {
	if platforms, _ := lockfile.List(l.Dir); l.Manifest.Locked && len(platforms) == 0 {
		err := fmt.Errorf("%s says that the release is locked, and it has no lock", l.path(manifest.FileName))
		l.add(nil, report.Error, "lock", report.Hint(err, "make one with holdfast lock, or take that field out"))
	}
	for _, name := range files {
		platform, isLock := lockfile.PlatformOf(name)
		if !isLock {
			l.strayLock(name)
			continue
		}
		lock, err := lockfile.Read(l.dir, platform)
		if err == nil {
			err = apt.CheckLock(lock)
		}
		if err != nil {
			l.add(nil, report.Error, "lock", err)
			continue
		}
		l.unlocked(lock)
		for _, p := range lockfile.Files(lock) {
			sum, err := release.HashFile(l.Path(p.InRelease()))
			if !release.Absent(err) && sum != p.SHA256 {
				const format = "%s, which is to be %s %s, does not have the hash that the lock gives"
				l.add(nil, report.Error, "lock", fmt.Errorf(format, l.path(p.InRelease()), p.Name, p.Version))
			}
		}
	}
}

// strayLock refuses a lock under a name by which no host would find it.
func (l *linter) strayLock(name string) {
	if !strings.EqualFold(path.Ext(name), ".lock") {
		return
	}
	data, _ := l.ReadFile(name, lockfile.SizeLimit) // a file that is too large is no lock
	if strings.HasPrefix(textfile.Trim(data), lockfile.Heading+" ") {
		err := fmt.Errorf("%s is a lock, and no host reads it under that name", l.path(name))
		l.add(nil, report.Error, "lock", report.Hint(err, "a lock is named locks/SUITE-ARCH.lock"))
	}
}

// unlocked warns of the packages that every host is to have, and that the lock lacks.
func (l *linter) unlocked(lock *lockfile.Lock) {
	var wanted []string
	for _, s := range l.Manifest.Surfaces {
		spec, ok := s.Spec.(*manifest.PackageSpec)
		dependsOnHost := s.When != nil || s.ForEach != "" || s.Fault != nil
		if !ok || dependsOnHost || s.FailSoft || !s.IsWired() {
			continue
		}
		wanted = append(wanted, spec.Packages...)
	}
	if lacking := lock.Lacks(wanted); len(lacking) > 0 {
		const format = "%s lacks %s, which hosts will take from their own mirrors"
		err := fmt.Errorf(format, l.path(lock.Path()), release.List(lacking))
		err = report.Hint(err, "renew it with: holdfast lock %s", report.Quote(l.dir))
		l.add(nil, report.Warning, "lock-outdated", err)
	}
}
