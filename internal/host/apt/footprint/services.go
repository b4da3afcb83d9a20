package footprint

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/host/units"
)

// services is what was running at one moment.
type services struct {
	// Units holds when each running unit was started, in microseconds.
	Units map[string]int64 `json:"units"`
	// Booting says that systemd was still starting units by itself.
	Booting bool `json:"booting"`
	// Programs holds the program of each process.
	Programs map[int]string `json:"programs"`
}

var (
	// watchedUnits are the kinds of unit that are stopped and started. A mount or a target may be in use by others.
	watchedUnits = []string{"*.service", "*.socket", "*.timer", "*.path"}
	// sparedUnits would take holdfast, the system's bus or someone's session with them.
	sparedUnits = []string{
		"holdfast.service", "dbus.s*", "dbus-broker.service", "systemd-logind.service",
		"user@*", "user-runtime-dir@*", "*getty*", "ssh@*", "sshd@*", "gdm*.service", "lightdm.service", "sddm.service",
	}
)

// activeUnits returns the units that are running or have failed. A host need not have systemd.
func activeUnits(ctx context.Context, systemd *units.Client) map[string]units.Status {
	names, _ := systemd.Active(ctx, watchedUnits...)
	isSpared := func(name string) bool { return matches(sparedUnits, name) }
	return systemd.Statuses(ctx, slices.DeleteFunc(names, isSpared))
}

// isUp is false for a job that is only on its way to its end.
func isUp(u units.Status) bool {
	return u.Running() && (u.Active == "active" || u.Kind != "oneshot")
}

func runningServices(ctx context.Context) services {
	var systemd units.Client
	defer systemd.Close()
	s := services{Units: map[string]int64{}, Programs: map[int]string{}, Booting: systemd.Booting(ctx)}
	for name, now := range activeUnits(ctx, &systemd) {
		if isUp(now) {
			s.Units[name] = now.Started.UnixMicro()
		}
	}
	for _, p := range processes() {
		s.Programs[p.pid] = p.program
	}
	return s
}

// definedBy reports whether any of the files that make up a unit passes the test.
func definedBy(u units.Status, test func(path string) bool) bool {
	return slices.ContainsFunc(append(slices.Clone(u.Files), u.Script), func(path string) bool {
		return path != "" && test(Resolver{}.Path(path))
	})
}

// sourceOf returns the unit's own file, or the init script that it is generated from.
func sourceOf(u units.Status) string {
	if u.Script != "" {
		return u.Script
	}
	if len(u.Files) == 0 || u.Files[0] == "" {
		return ""
	}
	return Resolver{}.Path(u.Files[0])
}

// unitsNow returns the units that are active, and those that were when the run began.
func (r *Run) unitsNow(ctx context.Context) map[string]units.Status {
	var systemd units.Client
	defer systemd.Close()
	active := activeUnits(ctx, &systemd)
	for name := range r.began.Services.Units {
		if _, listed := active[name]; !listed {
			active[name], _ = systemd.Status(ctx, name) // an unknown unit is one that is not running
		}
	}
	return active
}

// touchedUnits says of each unit that the run started, stopped or restarted whether it was running before.
// A unit of no package of the run counts only if it is a daemon, and if nothing but the run
// is likely to have touched it.
func (r *Run) touchedUnits(now image, active map[string]units.Status, watched bool) map[string]bool {
	before := r.began.Services
	ofTheRun := func(path string) bool {
		return r.began.Scope.has(path) || !now[path].same(r.began.Image[path])
	}
	ran := map[string]bool{}
	for name, u := range active {
		started, was := before.Units[name]
		if was == isUp(u) && (!was || started == u.Started.UnixMicro()) {
			continue
		}
		removed := was && !u.Loaded && r.hadUnitFile(name)
		otherDaemon := watched && !before.Booting && u.Daemon
		if removed || otherDaemon || definedBy(u, ofTheRun) {
			ran[name] = was
		}
	}
	return ran
}

// hadUnitFile reports whether a package of the run has a file for the unit.
func (r *Run) hadUnitFile(unit string) bool {
	names := []string{units.TemplateOf(unit), unit, strings.TrimSuffix(unit, ".service")}
	return slices.ContainsFunc(r.began.Scope.Paths, func(path string) bool {
		return slices.Contains(names, filepath.Base(path))
	})
}

// StopNew stops what the footprint's runs started, and what runs from a file that is about to go.
// It comes first, while the files that say how to stop those services are there.
func (u *Undo) StopNew(ctx context.Context) {
	var systemd units.Client
	defer systemd.Close()
	active := activeUnits(ctx, &systemd)
	// A socket, a timer or a path would start its service again.
	names := slices.SortedFunc(maps.Keys(active), func(a, b string) int {
		return strings.Compare(serviceLast(a), serviceLast(b))
	})
	for _, name := range names {
		if !u.unwanted(name, active[name]) {
			continue
		}
		u.stopped[name] = true
		_ = systemd.Stop(ctx, name, 0) // StartOld tries again, and reports it
	}
	u.endStrays(ctx)
}

func serviceLast(unit string) string {
	if strings.HasSuffix(unit, ".service") {
		return "1" + unit
	}
	return "0" + unit
}

// unwanted reports whether a unit is not to run once the footprint is put back.
func (u *Undo) unwanted(name string, status units.Status) bool {
	source := sourceOf(status)
	ran, touched := u.undone.Ran[name]
	if touched && ran {
		return false
	}
	if u.takesAway(source) {
		return true
	}
	return touched && u.Chosen(source, false)
}

// takesAway reports whether a path that is there now is to go.
func (u *Undo) takesAway(path string) bool {
	target, hasTarget := u.targets[path]
	return hasTarget && !target.exists()
}

// StartOld has the units that ran before the footprint's runs run again, on the files that are there now,
// and stops those that only the old packages' scripts have started.
// It returns a sentence on each that is not as it was.
func (u *Undo) StartOld(ctx context.Context) (differences []string) {
	var systemd units.Client
	defer systemd.Close()
	if _, err := systemd.Active(ctx, "-.slice"); err != nil {
		return nil // there is no systemd
	}
	if u.unitsChanged {
		_ = systemd.ReloadFiles(ctx) // a unit that then does not start is reported
	}
	ran := firstOf(u.undone.Ran, u.touchedUnits(u.lookAgain(ctx), u.unitsNow(ctx), true))
	for name := range u.stopped {
		ran[name] = false
	}
	for name, status := range activeUnits(ctx, &systemd) {
		if _, touched := ran[name]; !touched && status.Daemon && isUp(status) && u.Returns(sourceOf(status)) {
			ran[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(ran)) {
		status, err := systemd.Status(ctx, name)
		if err != nil || (status.Loaded && !u.Chosen(sourceOf(status), true)) {
			continue
		}
		if ran[name] && !status.Found {
			continue // the file that is missing is named instead, unless an earlier run of dpkg had brought it
		}
		if ran[name] {
			err = u.runAgain(ctx, &systemd, name, status)
		} else {
			err = u.keepStopped(ctx, &systemd, name, status)
		}
		if err != nil {
			differences = append(differences, err.Error())
		}
	}
	return differences
}

func (u *Undo) keepStopped(ctx context.Context, systemd *units.Client, name string, status units.Status) error {
	if status.Active == "inactive" {
		return nil
	}
	_ = systemd.Stop(ctx, name, 0) // the unit's state says whether it worked
	systemd.ResetCounts(ctx, name)
	if now, _ := systemd.Status(ctx, name); isUp(now) {
		return fmt.Errorf("%s is running, and was not before the packages changed", name)
	}
	return nil
}

func (u *Undo) runAgain(ctx context.Context, systemd *units.Client, name string, status units.Status) error {
	// A service that was started in between may have read the newer files.
	onNewFiles := status.Started.After(u.undone.Since) && status.Started.Before(u.filesBack) && status.Kind != "oneshot"
	if isUp(status) && !onNewFiles && !slices.Contains(systemd.CutOffSockets(), name) {
		return nil
	}
	systemd.ResetCounts(ctx, name)
	err := systemd.Restart(ctx, name, 0)
	now, _ := systemd.Status(ctx, name)
	// A unit whose data is still changing is kept from starting, and is started once that is over.
	if isUp(now) || now.Refused {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s was running before the packages changed, and does not start: %w", name, err)
	}
	return fmt.Errorf("%s was running before the packages changed, and is not now", name)
}
