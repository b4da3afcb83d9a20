package units

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// untimedLimit stands in for a timeout that a unit does not have.
const untimedLimit = 3 * time.Minute

// periodic is the RestartSec= from which a service that exits 0 is taken for a recurring job.
const periodic = 10 * time.Minute

// Status is what systemd says of one unit.
type Status struct {
	// ID is the unit's own name, which an alias leads to.
	ID, Active, Sub string
	Found, Loaded   bool
	// Files are its file and its drop-ins. Script is the init script that it is generated from, if any.
	Files  []string
	Script string
	// Triggers lists the units that this one starts, and TriggeredBy those that start it.
	Triggers, TriggeredBy []string
	// Dirs are the directories that its settings have it work in.
	Dirs []string
	// AtBoot is set if it is enabled, or comes from an init script.
	AtBoot bool
	// Pulls lists the units that start along with it.
	Pulls []string
	// How long a restart and a reload may take, by the unit's own timeouts.
	restartLimit, reloadLimit time.Duration
	// reloadFailed is set once the command of the last reload has failed.
	reloadFailed bool

	// Kind is a service's Type=.
	// A daemon is a service that nothing starts on demand, and that is meant to go on running.
	Kind   string
	Daemon bool
	// Transient is set for a unit that has no file, ForConnection for one that a socket has started
	// for one connection, and RefusesRestart for one that only systemd itself may stop or start.
	Transient, ForConnection, RefusesRestart bool
	// Resting is set on a recurring job that has ended well, and waits for its next start.
	Resting bool
	// Refused is set if its last start was skipped because a condition did not hold.
	Refused bool
	// Restarts counts systemd's own restarts since the last start by hand.
	Restarts uint32
	// When its main process last started and exited, and when the unit last left the active state.
	Started, Exited, Left time.Time
	// Activated is when the unit last began to start, and Changed when its state last changed in any way.
	Activated, Changed time.Time
}

// Failed is also true of a unit that waits for its restart, for which later versions of systemd have several names.
func (u Status) Failed() bool {
	return u.Active == "failed" || strings.Contains(u.Sub, "auto-restart")
}

// Running reports whether the unit is active, or is on its way there.
func (u Status) Running() bool {
	return !u.Failed() && u.Active != "inactive" && u.Active != "deactivating"
}

// properties is what systemd sends of a unit. One that is missing reads as its zero value.
type properties map[string]any

func (p properties) text(name string) string {
	text, _ := p[name].(string)
	return text
}

func (p properties) list(name string) []string {
	list, _ := p[name].([]string)
	return list
}

func (p properties) flag(name string) bool {
	flag, _ := p[name].(bool)
	return flag
}

// micros cuts systemd's "infinity" down to a number that a time.Duration can hold.
func (p properties) micros(name string) int64 {
	n, _ := p[name].(uint64)
	return int64(min(n, 1<<52))
}

func (p properties) moment(name string) time.Time { return time.UnixMicro(p.micros(name)) }

func (p properties) timeout(name string) time.Duration {
	micros := p.micros(name)
	if micros == 0 {
		micros = p.micros("TimeoutUSec")
	}
	// Targets have no timeouts of their own, and a oneshot's is infinite.
	if d := time.Duration(micros) * time.Microsecond; d > 0 && d < 24*time.Hour {
		return d
	}
	return untimedLimit
}

func readStatus(unit string, p properties) Status {
	status := Status{
		ID:          cmp.Or(p.text("Id"), unit),
		Active:      p.text("ActiveState"),
		Sub:         p.text("SubState"),
		Kind:        p.text("Type"),
		Found:       p.text("LoadState") != "not-found",
		Loaded:      p.text("LoadState") == "loaded",
		Files:       append([]string{p.text("FragmentPath")}, p.list("DropInPaths")...),
		Triggers:    p.list("Triggers"),
		TriggeredBy: p.list("TriggeredBy"),
		Refused:     !p.flag("ConditionResult") && p.micros("ConditionTimestamp") > 0,
		Started:     p.moment("ExecMainStartTimestamp"),
		Exited:      p.moment("ExecMainExitTimestamp"),
		Left:        p.moment("ActiveExitTimestamp"),
		Activated:   p.moment("InactiveExitTimestamp"),
		Changed:     p.moment("StateChangeTimestamp"),
	}
	// A timeout applies anew to each command and each signal, and systemd enforces it. So this only has to be generous.
	status.restartLimit = proc.DefaultTimeout + 3*(p.timeout("TimeoutStartUSec")+p.timeout("TimeoutStopUSec"))
	status.reloadLimit = proc.DefaultTimeout + p.timeout("TimeoutStartUSec")
	reloadResult := p.text("ReloadResult")
	status.reloadFailed = reloadResult != "" && reloadResult != "success"

	if filepath.Dir(p.text("SourcePath")) == initDir {
		status.Script = p.text("SourcePath")
	}
	status.AtBoot = strings.HasPrefix(p.text("UnitFileState"), "enabled") || status.Script != ""
	for _, name := range []string{"Wants", "Requires", "BindsTo", "Upholds", "Triggers"} {
		status.Pulls = append(status.Pulls, p.list(name)...)
	}
	// RequiresMountsFor also has the working directory, and those of StateDirectory= and its kin.
	for _, dir := range slices.Concat(p.list("RequiresMountsFor"), p.list("ReadWritePaths")) {
		status.Dirs = append(status.Dirs, strings.TrimLeft(dir, "-+"))
	}
	status.Restarts, _ = p["NRestarts"].(uint32)

	recurring := p.micros("RestartUSec") >= periodic.Microseconds()
	status.Resting = recurring && status.Sub == "auto-restart" && p.text("Result") == "success"
	status.Transient = p.flag("Transient")
	status.RefusesRestart = p.flag("RefuseManualStop") || p.flag("RefuseManualStart")
	if name, _, isInstance := strings.Cut(unit, "@"); isInstance {
		status.ForConnection = slices.Contains(status.TriggeredBy, name+".socket")
	}
	service := status.Loaded && !status.Transient && strings.HasSuffix(unit, ".service")
	onDemand := status.Kind == "dbus" || len(status.TriggeredBy) > 0
	status.Daemon = service && !onDemand && status.Kind != "oneshot"
	return status
}

// Fault returns an error of the release's that points to a unit's journal.
func Fault(unit, format string, args ...any) error {
	err := report.BlameRelease(fmt.Errorf(format, args...))
	return report.Hint(err, "see why with: journalctl -e -u %s", report.Quote(unit))
}
