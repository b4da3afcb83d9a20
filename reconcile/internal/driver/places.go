package driver

import (
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
)

// Places answers a plan's questions about directories, owners and mounts, asking the host once for each.
type Places struct {
	host     layout.Layout
	resolved map[string]string
	ids      map[accountName]int
	// obstacles holds the files and links of an earlier release that are now the parent, at any depth, of a
	// wanted path. The value is true if it must become a directory, and false if it only has to go.
	obstacles map[string]bool
	// mounts lists mount points by the last name of the mount point, and of what is mounted there.
	mounts map[string][]string
}

// NewPlaces returns a Places that has asked nothing yet.
func NewPlaces(host layout.Layout) *Places {
	return &Places{
		host:      host,
		resolved:  map[string]string{},
		ids:       map[accountName]int{},
		obstacles: map[string]bool{},
	}
}

// Resolve returns a host's path with no link on the way to its last name.
func (p *Places) Resolve(path string) (string, error) {
	path = strings.TrimSuffix(path, "/")
	dir, name := filepath.Split(path)
	real, ok := p.resolved[dir]
	if !ok {
		found, err := p.host.Resolve(dir)
		if err != nil {
			return "", err
		}
		real = strings.TrimSuffix(p.host.HostPath(found), "/") + "/"
		p.resolved[dir] = real
	}
	if real == dir {
		return path, nil
	}
	return real + name, nil
}

// AddObstacle notes a file that an early round replaces with a directory.
func (p *Places) AddObstacle(path string) { p.obstacles[path] = true }

// IsObstacle reports whether a path is a file or link of an earlier release, and a wanted path lies below it.
func (p *Places) IsObstacle(path string) bool {
	_, found := p.obstacles[path]
	return found
}

// MustBecomeDir reports whether a path is an obstacle, and something is to go inside it.
func (p *Places) MustBecomeDir(path string) bool { return p.obstacles[path] }

// Obstacles returns the obstacles that are found so far, in order.
func (p *Places) Obstacles() []string { return slices.Sorted(maps.Keys(p.obstacles)) }

// BehindObstacle reports whether a path is below an obstacle, which an early round has yet to remove.
func (p *Places) BehindObstacle(path string) bool {
	if len(p.obstacles) == 0 {
		return false
	}
	for dir := range DirsAbove(path) {
		if p.IsObstacle(dir) {
			return true
		}
	}
	return false
}

// DirsAbove yields the directories above a path, innermost first, and without the root.
func DirsAbove(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir := filepath.Dir(path); len(dir) > 1; dir = filepath.Dir(dir) {
			if !yield(dir) {
				return
			}
		}
	}
}

// IsMountPoint reports whether anything is mounted at a path of the host.
func (p *Places) IsMountPoint(path string) bool {
	return slices.Contains(p.mountsNamed(path), p.host.Path(path))
}

// MountedAt returns a mount point that shows the file at target, or "". Mounts
// inside containers are not seen from here; check finds those that went stale.
func (p *Places) MountedAt(target string) string {
	for _, at := range p.mountsNamed(target) {
		if durable.SameFile(at, p.host.Path(target)) {
			return p.host.HostPath(at)
		}
	}
	return ""
}

// mountsNamed returns the mount points that have a path's last name, or at which something of that name is mounted.
func (p *Places) mountsNamed(path string) []string {
	if p.mounts == nil {
		p.mounts = readMounts()
	}
	return p.mounts[filepath.Base(path)]
}

func readMounts() map[string][]string {
	mounts := map[string][]string{}
	table, _ := proc.Mounts() // a chroot may have no /proc, and then has no mounts to speak of
	for _, m := range table {
		for _, name := range []string{filepath.Base(m.From), filepath.Base(m.At)} {
			mounts[name] = append(mounts[name], m.At)
		}
	}
	return mounts
}
