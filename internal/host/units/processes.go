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
		service := serviceOf(p.Pid())
		owner := ownerOf(p.Pid())
		if service == "" || owner == "" {
			continue
		}
		services = append(services, service)
		others[service] = others[service] || owner != uid
	}
	return slices.DeleteFunc(Sorted(services), func(unit string) bool {
		return others[unit] || unit == "holdfast.service"
	})
}

// RunsOutsideServices reports whether a user has a process that stopping its ServicesOf would not end.
func RunsOutsideServices(uid string) bool {
	services := ServicesOf(uid)
	all, _ := ps.Processes() // the caller's tool reports whatever still runs
	return slices.ContainsFunc(all, func(p ps.Process) bool {
		return ownerOf(p.Pid()) == uid && !slices.Contains(services, serviceOf(p.Pid()))
	})
}

// serviceOf returns the system service that a process belongs to, or "".
func serviceOf(pid int) string {
	_, path, _ := strings.Cut(cgroupOf(pid), ":/system.slice/")
	path, _, _ = strings.Cut(path, "\n")
	for group := range strings.SplitSeq(path, "/") {
		if strings.HasSuffix(group, ".service") {
			return group
		}
	}
	return ""
}

// ownerOf returns the number of a process's real user. It is empty for a process that has ended.
func ownerOf(pid int) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, ids, _ := strings.Cut(string(status), "\nUid:\t")
	uid, _, _ := strings.Cut(ids, "\t")
	return uid
}
