package system

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/stale"
	"holdfast/internal/host/units"
)

// A service keeps the programs and libraries that it started with, so a trial would judge the old code.
// After each run of dpkg, StaleRestarts gives a restart of each such service. Those are actions like any other:
// they follow the files, the trial watches their units, and an undo repeats them. The last action, OpRestartStale,
// looks again. It catches what an undo or a removal of packages has replaced.

// restartIsUnsafe reports whether a restart of a service would end logins, containers or
// virtual machines, or cut the host off from its bus, its disks or its network.
func restartIsUnsafe(unit string) bool {
	patterns := strings.Fields(`
		holdfast dbus dbus-broker systemd-logind user@* user-runtime-dir@* *getty* ssh@* sshd@*
		gdm* lightdm sddm xdm lxdm nodm slim greetd xrdp* emergency rescue rc-local cloud-*
		docker containerd podman* cri-o crio k3s* lxc* lxd* incus* systemd-nspawn@* virtlogd virtlockd xen*
		networking ifup@* NetworkManager ModemManager wpa_supplicant* iwd connman ppp* openvpn* strongswan* ipsec
		dhcpcd* dhclient* hostapd* xl2tpd tailscaled zerotier-one netbird nebula* openconnect*
		tinc* frr bird* openvswitch* ovs* open-iscsi iscsid usbguard apt-daily* unattended-upgrades packagekit`)
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern+".service", unit) // the patterns are sound
		return matches
	})
}

// staleness is what runs replaced code at one moment.
type staleness struct {
	// restartable holds the processes of each service that may be restarted.
	// systemd is nil unless that is stale itself.
	restartable map[string][]stale.Process
	systemd     *stale.Process
	// stuck holds the processes that only a reboot renews.
	stuck []stale.Process
}

func (s *System) findStale(ctx context.Context, modules map[string]time.Time) staleness {
	report.Step(ctx, "looking for services that run replaced files", time.Minute)
	found := staleness{restartable: map[string][]stale.Process{}}
	own := stale.OwnService()
	for _, p := range stale.Find(modules) {
		if p.PID == 1 && p.Program == "systemd" {
			found.systemd = &p
			continue
		}
		if p.Service == "" || p.Service == own || restartIsUnsafe(p.Service) {
			found.stuck = append(found.stuck, p)
			continue
		}
		now, err := s.Units.Status(ctx, p.Service)
		switch {
		case err == nil && isJob(now):
			// It ends by itself, and its next run has the new code.
		case err == nil && canRestart(now):
			found.restartable[p.Service] = append(found.restartable[p.Service], p)
		default:
			found.stuck = append(found.stuck, p)
		}
	}
	return found
}

// isJob reports whether a service is at work on one task, for a timer or for one connection.
func isJob(u units.Status) bool {
	startedBy := func(suffix string) bool {
		return slices.ContainsFunc(u.TriggeredBy, func(name string) bool { return strings.HasSuffix(name, suffix) })
	}
	underWay := u.Kind == "oneshot" && u.Active == "activating"
	return underWay || (startedBy(".timer") && !u.AtBoot) || u.ForConnection
}

// canRestart is false for a command that someone has started once, and for what a job has left running.
func canRestart(u units.Status) bool {
	startedOnce := u.Kind == "oneshot" || u.Transient
	return u.Loaded && u.Running() && !startedOnce && !u.RefusesRestart
}

// StaleRestarts returns a restart of each service that runs replaced code, and notes whether a reboot is due.
// modules is as for stale.Find. goingBack is set in a rollback.
func (s *System) StaleRestarts(ctx context.Context, modules map[string]time.Time, goingBack bool) (actions []Action) {
	found := s.findStale(ctx, modules)
	s.noteReboot(found.stuck, goingBack)
	for _, unit := range sortedKeys(found.restartable) {
		s.Units.Forget(unit)
		actions = append(actions, Action{Op: OpRestart, Name: unit, ForPackages: true})
	}
	return actions
}

// restartForPackages is OpRestart for a unit that the release may know nothing of.
func (actor *Actor) restartForPackages(ctx context.Context, a Action, now units.Status, before UnitState) error {
	// Its package has been dropped, or a script or an action has stopped it.
	stoppedSince := before.Running && !now.Running() && !now.Failed() && !actor.undoing
	if !now.Loaded || stoppedSince || actor.Sys.Units.Fresh(a.Name) {
		return nil
	}
	return actor.Sys.Units.Restart(ctx, a.Name, a.Timeout)
}

// restartStale restarts what still runs replaced code, and notes whether a reboot is due for the rest.
func (actor *Actor) restartStale(ctx context.Context, a Action) (err error) {
	s := actor.Sys
	goingBack := a.GoesBack || actor.undoing
	found := s.findStale(ctx, nil)
	if found.systemd != nil {
		reexecute(ctx, s)
	}
	// What the first pass has left down must run again on the old files.
	for _, unit := range units.Sorted(slices.Concat(sortedKeys(found.restartable), actor.renewed)) {
		if s.Units.Fresh(unit) {
			continue
		}
		actor.renewed = append(actor.renewed, unit)
		failure := s.Units.Restart(ctx, unit, 0)
		if failure != nil && goingBack {
			s.Note(report.Warnf(report.StillDiffers, "%s was running, and does not start again: %v", unit, failure))
		} else if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", unit, failure))
		}
	}
	if found.systemd != nil || len(found.restartable) > 0 {
		found = s.findStale(ctx, nil)
	}
	// A restart spares some processes, such as the logins of sshd and the jobs of cron.
	left := found.stuck
	for _, unit := range sortedKeys(found.restartable) {
		left = append(left, found.restartable[unit]...)
	}
	if found.systemd != nil {
		left = append(left, *found.systemd)
	}
	s.noteReboot(left, goingBack)
	return err
}

// reexecute has systemd run its own program anew, which leaves every service as it is. If that fails, a reboot is due.
func reexecute(ctx context.Context, s *System) {
	if err := (proc.Command{Args: []string{"systemctl", "daemon-reexec"}}).Run(ctx); err != nil {
		return
	}
	s.Units.Close()
	deadline := time.Now().Add(proc.DefaultTimeout)
	for s.Units.Manager(ctx, "SystemState") == "" && time.Now().Before(deadline) {
		time.Sleep(50 * time.Millisecond)
	}
}

func sortedKeys(processes map[string][]stale.Process) []string {
	return slices.Sorted(maps.Keys(processes))
}
