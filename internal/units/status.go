package units

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/proc"
	"holdfast/internal/report"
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
	patience, reloadPatience time.Duration
	// reloadFailed is set once the command of the last reload has failed.
	reloadFailed bool

	// Kind is a service's Type=. A daemon is a service that nothing starts on demand, and that is meant to go on running.
	Kind   string
	Daemon bool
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

func readStatus(unit string, p map[string]any) Status {
	text := func(name string) string { s, _ := p[name].(string); return s }
	list := func(name string) []string { l, _ := p[name].([]string); return l }
	micro := func(name string) int64 { n, _ := p[name].(uint64); return int64(min(n, 1<<52)) }
	limit := func(name string) time.Duration {
		// Targets have no timeouts of their own, and a oneshot's is infinite.
		if d := time.Duration(cmp.Or(micro(name), micro("TimeoutUSec"))) * time.Microsecond; d > 0 && d < 24*time.Hour {
			return d
		}
		return untimedLimit
	}
	status := Status{
		ID: cmp.Or(text("Id"), unit), Active: text("ActiveState"), Sub: text("SubState"), Kind: text("Type"),
		Found: text("LoadState") != "not-found", Loaded: text("LoadState") == "loaded",
		Files: append([]string{text("FragmentPath")}, list("DropInPaths")...), Triggers: list("Triggers"),
		// A timeout applies anew to each command and each signal, and systemd enforces it. So this only has to be generous.
		patience: proc.DefaultTimeout + 3*(limit("TimeoutStartUSec")+limit("TimeoutStopUSec")),
		Started:  time.UnixMicro(micro("ExecMainStartTimestamp")), Exited: time.UnixMicro(micro("ExecMainExitTimestamp")), Left: time.UnixMicro(micro("ActiveExitTimestamp")),
	}
	if filepath.Dir(text("SourcePath")) == initDir {
		status.Script = text("SourcePath")
	}
	status.reloadPatience, status.reloadFailed = proc.DefaultTimeout+limit("TimeoutStartUSec"), cmp.Or(text("ReloadResult"), "success") != "success"
	status.Pulls = slices.Concat(list("Wants"), list("Requires"), list("BindsTo"), list("Upholds"), status.Triggers)
	status.TriggeredBy = list("TriggeredBy")
	status.Activated = time.UnixMicro(micro("InactiveExitTimestamp"))
	status.Changed = time.UnixMicro(micro("StateChangeTimestamp"))
	status.AtBoot = strings.HasPrefix(text("UnitFileState"), "enabled") || status.Script != ""
	// RequiresMountsFor also has the working directory, and those of StateDirectory= and its kin.
	for _, dir := range slices.Concat(list("RequiresMountsFor"), list("ReadWritePaths")) {
		status.Dirs = append(status.Dirs, strings.TrimLeft(dir, "-+"))
	}
	transient, _ := p["Transient"].(bool)
	held, _ := p["ConditionResult"].(bool)
	status.Refused = !held && micro("ConditionTimestamp") > 0
	status.Restarts, _ = p["NRestarts"].(uint32)
	status.Resting = micro("RestartUSec") >= periodic.Microseconds() && status.Sub == "auto-restart" && text("Result") == "success"
	status.Daemon = status.Loaded && !transient && strings.HasSuffix(unit, ".service") && status.Kind != "oneshot" && status.Kind != "dbus" && len(list("TriggeredBy")) == 0
	return status
}

// Fault returns an error of the release's that points to a unit's journal.
func Fault(unit, format string, args ...any) error {
	return report.Hint(report.BlameRelease(fmt.Errorf(format, args...)), "see why with: journalctl -e -u %s", report.Quote(unit))
}
