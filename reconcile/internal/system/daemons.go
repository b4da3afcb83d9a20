package system

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
	"github.com/mitchellh/go-ps"

	"holdfast/internal/report"
)

// FreeDaemons moves what a command left running out of holdfast's own service,
// where systemd would kill it at the next upgrade or rollback.
func (s *System) FreeDaemons(ctx context.Context) {
	// A daemon may fork, and its parent end, while it is being moved.
	const rounds = 4
	var err error
	for range rounds {
		var pids []uint32
		if pids, err = s.daemons(); len(pids) == 0 {
			break
		}
		err = s.units.enclose(context.WithoutCancel(ctx), pids)
	}
	if err != nil {
		s.Note(report.Warnf("daemon-inside", "what a command left running may end when holdfast does: %v", err).Then("start it from a unit"))
	}
}

// daemons returns the processes in holdfast's service that are not of this one's family.
func (s *System) daemons() (pids []uint32, err error) {
	own := cgroupOf(os.Getpid())
	if !s.Live() || !strings.Contains(own, "/holdfast.service\n") {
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

// enclose gives processes a scope of their own, which lasts as long as they do.
func (u *units) enclose(ctx context.Context, pids []uint32) error {
	return u.call(ctx, 0, func(ctx context.Context) error {
		done := make(chan string, 1)
		properties := []dbus.Property{
			dbus.PropDescription("Left running by a command of holdfast's"), dbus.PropPids(pids...),
			{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")},
		}
		if _, err := u.conn.StartTransientUnitContext(ctx, "holdfast-run-"+rand.Text()[:8]+".scope", "fail", properties, done); err != nil {
			return err
		}
		select {
		case <-done: // what it failed to move is found again
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}
