package units

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mitchellh/go-ps"
)

// Strays returns the processes in holdfast's service that are not of this one's family.
func Strays() (pids []uint32, err error) {
	own := cgroupOf(os.Getpid())
	if !strings.Contains(own, "/holdfast.service\n") {
		return nil, nil
	}
	all, err := ps.Processes()
	parents := map[int]int{}
	for _, p := range all {
		if cgroupOf(p.Pid()) == own {
			parents[p.Pid()] = p.PPid()
		}
	}
	founder := func(pid int) int {
		for range parents { // bounded, since numbers may be used again during the listing
			if _, inside := parents[parents[pid]]; !inside {
				break
			}
			pid = parents[pid]
		}
		return pid
	}
	for pid := range parents {
		if founder(pid) != founder(os.Getpid()) {
			pids = append(pids, uint32(pid))
		}
	}
	return pids, err
}

// cgroupOf is empty for a process that has ended.
func cgroupOf(pid int) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return string(text)
}

// ServicesOf returns the system services whose processes all run as a user. One
// that also has others, as cron or sshd does, is not that user's to stop.
func ServicesOf(uid string) (services []string) {
	// Root's services are the whole host.
	if uid == "0" {
		return nil
	}
	all, _ := ps.Processes() // the caller's tool reports whatever still runs
	others := map[string]bool{}
	for _, p := range all {
		_, path, _ := strings.Cut(cgroupOf(p.Pid()), ":/system.slice/")
		path, _, _ = strings.Cut(path, "\n")
		groups := strings.Split(path, "/")
		i := slices.IndexFunc(groups, func(name string) bool { return strings.HasSuffix(name, ".service") })
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
		if i < 0 || err != nil {
			continue
		}
		services = append(services, groups[i])
		others[groups[i]] = others[groups[i]] || !strings.Contains(string(status), "\nUid:\t"+uid+"\t")
	}
	return slices.DeleteFunc(Sorted(services), func(unit string) bool { return others[unit] || unit == "holdfast.service" })
}
