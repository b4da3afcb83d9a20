package reconcile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

// places answers a plan's questions about directories, owners and mounts, asking the host once for each.
type places struct {
	host     layout.Layout
	resolved map[string]string
	present  map[string]bool
	ids      map[string]int
	// mounts lists mount points by the last name of the mount point, and of what is mounted there.
	mounts map[string][]string
}

// resolve returns a host's path with no link on the way to its last name.
func (p *places) resolve(path string) (string, error) {
	dir, name := filepath.Split(strings.TrimSuffix(path, "/"))
	real, ok := p.resolved[dir]
	if !ok {
		found, err := p.host.Resolve(dir)
		if err != nil {
			return "", err
		}
		if p.resolved == nil {
			p.resolved = map[string]string{}
		}
		real = strings.TrimSuffix(p.host.HostPath(found), "/") + "/"
		p.resolved[dir] = real
	}
	if real == dir {
		return strings.TrimSuffix(path, "/"), nil
	}
	return real + name, nil
}

// missingDirs returns, parents first, the directories down to dir that neither
// exist nor were returned before.
func (p *places) missingDirs(dir string) []string {
	if p.present[dir] || dir == "/" {
		return nil
	}
	if p.present == nil {
		p.present = map[string]bool{}
	}
	p.present[dir] = true
	if _, err := os.Lstat(p.host.Path(dir)); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return append(p.missingDirs(filepath.Dir(dir)), dir)
}

// owner returns the ids of the named user and group, or the given ones where there is no name.
func (p *places) owner(userName, groupName string, uid, gid int) (_, _ int, err error) {
	if userName != "" {
		uid, err = p.id("user", "/etc/passwd", userName, func() (string, error) {
			u, err := user.Lookup(userName)
			if err != nil {
				return "", err
			}
			return u.Uid, nil
		})
	}
	if groupName != "" && err == nil {
		gid, err = p.id("group", "/etc/group", groupName, func() (string, error) {
			g, err := user.LookupGroup(groupName)
			if err != nil {
				return "", err
			}
			return g.Gid, nil
		})
	}
	return uid, gid, err
}

func (p *places) id(kind, file, name string, lookup func() (string, error)) (int, error) {
	if id, ok := p.ids[kind+name]; ok {
		return id, nil
	}
	// Under a root with accounts of its own, this machine's numbers mean nothing.
	if accounts, err := durable.ReadFile(p.host.Path(file), 64<<20); p.host.Rooted() && err == nil {
		lookup = func() (string, error) {
			for line := range strings.Lines(string(accounts)) {
				if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] == name {
					return fields[2], nil
				}
			}
			return "", fs.ErrNotExist
		}
	}
	id, err := strconv.Atoi(name)
	if err != nil {
		number, err := lookup()
		if err != nil {
			return 0, report.Hint(fmt.Errorf("this host has no %s %s", kind, name), "add it, by hand or in the surface's prepare")
		}
		id, _ = strconv.Atoi(number)
	}
	if p.ids == nil {
		p.ids = map[string]int{}
	}
	p.ids[kind+name] = id
	return id, nil
}

// mountedAt returns a mount point that shows the file at target, or "". Mounts
// inside containers are not seen from here; check finds those that went stale.
func (p *places) mountedAt(target string) string {
	if p.mounts == nil {
		p.mounts = map[string][]string{}
		unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
		// A chroot may have no /proc, and then has no mounts to speak of.
		table, _ := durable.ReadFile("/proc/self/mountinfo", 64<<20)
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); len(fields) > 4 && fields[3] != "/" {
				from, at := filepath.Base(unescape.Replace(fields[3])), unescape.Replace(fields[4])
				p.mounts[from] = append(p.mounts[from], at)
				p.mounts[filepath.Base(at)] = append(p.mounts[filepath.Base(at)], at)
			}
		}
	}
	for _, at := range p.mounts[filepath.Base(target)] {
		mounted, errMounted := os.Stat(at)
		file, errFile := os.Stat(p.host.Path(target))
		if errMounted == nil && errFile == nil && os.SameFile(mounted, file) {
			return p.host.HostPath(at)
		}
	}
	return ""
}
