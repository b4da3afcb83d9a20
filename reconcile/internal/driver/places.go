package driver

import (
	"fmt"
	"maps"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/account"
)

// Places answers a plan's questions about directories, owners and mounts, asking the host once for each.
type Places struct {
	host     layout.Layout
	resolved map[string]string
	ids      map[string]int
	// ways holds the files and links of an earlier release that are now the parent, at any depth, of a
	// wanted path. The value is true if it must become a directory, and false if it only has to go.
	ways map[string]bool
	// mounts lists mount points by the last name of the mount point, and of what is mounted there.
	mounts map[string][]string
}

// NewPlaces returns a Places that has asked nothing yet.
func NewPlaces(host layout.Layout) *Places {
	return &Places{host: host, resolved: map[string]string{}, ids: map[string]int{}, ways: map[string]bool{}}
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

// InTheWay reports whether a path is one of the ways.
func (p *Places) InTheWay(path string) bool {
	_, inTheWay := p.ways[path]
	return inTheWay
}

// MustBecomeDir reports whether a path is one of the ways, and something is to go inside it.
func (p *Places) MustBecomeDir(path string) bool { return p.ways[path] }

// Ways returns them all, in order.
func (p *Places) Ways() []string { return slices.Sorted(maps.Keys(p.ways)) }

// BehindAWay reports whether a path is below one of the ways, which an early round has yet to remove.
func (p *Places) BehindAWay(path string) bool {
	for len(p.ways) > 0 && len(path) > 1 {
		path = filepath.Dir(path)
		if _, ok := p.ways[path]; ok {
			return true
		}
	}
	return false
}

// id stores the number of the named "user" or "group", unless the name is empty.
func (p *Places) id(sort, name string, number *int) error {
	id, known := p.ids[sort+name]
	if name == "" {
		return nil
	} else if !known {
		var err error
		if id, err = strconv.Atoi(name); err != nil {
			id, err = strconv.Atoi(p.lookUp(sort, name))
		}
		if err != nil {
			return report.Hint(fmt.Errorf("this host has no %s %s", sort, name), "add it, by hand or in the surface's prepare")
		}
	}
	p.ids[sort+name], *number = id, id
	return nil
}

func (p *Places) lookUp(sort, name string) string {
	// Under a root with accounts of its own, this machine's numbers mean nothing.
	file := p.host.Path("/etc/" + strings.Replace(sort, "user", "passwd", 1))
	if accounts, err := account.ReadTable(file); p.host.Rooted() && err == nil {
		return accounts.Number(name)
	} else if u, err := user.Lookup(name); sort == "user" && err == nil {
		return u.Uid
	} else if g, err := user.LookupGroup(name); sort == "group" && err == nil {
		return g.Gid
	}
	return ""
}

// mountsNamed returns the mount points that have a path's last name, or at which something of that name is mounted.
func (p *Places) mountsNamed(path string) []string {
	if p.mounts != nil {
		return p.mounts[filepath.Base(path)]
	}
	p.mounts = map[string][]string{}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	// A chroot may have no /proc, and then has no mounts to speak of.
	table, _ := durable.ReadFile("/proc/self/mountinfo", 64<<20)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 4 {
			from, at := unescape.Replace(fields[3]), unescape.Replace(fields[4])
			for _, name := range []string{filepath.Base(from), filepath.Base(at)} {
				p.mounts[name] = append(p.mounts[name], at)
			}
		}
	}
	return p.mounts[filepath.Base(path)]
}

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
