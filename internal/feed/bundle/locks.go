package bundle

import (
	"context"
	"io"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/release/lockfile"
)

// LockedPackages returns the packages that the locks of the bundle's release name, but for those that it carries.
func (b *Bundle) LockedPackages(ctx context.Context) ([]lockfile.Package, error) {
	var locks []*lockfile.Lock
	carried := map[string]bool{}
	err := b.walk(ctx, func(e entry) error {
		name, _ := strings.CutPrefix(e.name, releaseName+"/")
		if strings.HasPrefix(name, lockfile.Dir+"/") {
			carried[name] = true
		}
		platform, isLock := lockfile.PlatformOf(name)
		if !isLock {
			return nil
		}
		data, err := io.ReadAll(durable.Limit(e, name, lockfile.SizeLimit))
		if err != nil {
			return err
		}
		l, err := lockfile.Parse(name, platform, data)
		locks = append(locks, l)
		return err
	})
	if err != nil {
		return nil, err
	}
	isCarried := func(p lockfile.Package) bool { return carried[p.InRelease()] }
	return slices.DeleteFunc(lockfile.Files(locks...), isCarried), nil
}
