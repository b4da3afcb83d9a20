package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"holdfast/internal/durable"
	"holdfast/internal/proc"
	"holdfast/internal/report"
)

// untimedLimit stands in for a timeout that a unit does not have.
const untimedLimit = 3 * time.Minute

// units talks to systemd, connecting on first use.
type units struct {
	conn *dbus.Conn
	// started holds the units that were started on the present files.
	started map[string]bool
	// deaf lists the sockets that a reload has cut off from their address.
	deaf []string
}

type unitStatus struct {
	// id is the unit's own name, which an alias leads to.
	id, active, sub string
	found, loaded   bool
	// files are its file and its drop-ins. script is the init script that it is generated from, if any.
	files  []string
	script string
	// triggers lists the units that this one starts.
	triggers []string
	// pulls lists the units that start along with it.
	pulls []string
	// How long a restart and a reload may take, by the unit's own timeouts.
	patience, reloadPatience time.Duration
	// reloadFailed is set once the command of the last reload has failed.
	reloadFailed bool

	// kind is a service's Type=. A daemon is a service that nothing starts on demand, and that is meant to go on running.
	kind   string
	daemon bool
	// resting is set on a recurring job that has ended well, and waits for its next start.
	resting bool
	// restarts counts systemd's own restarts since the last start by hand.
	restarts uint32
	// When its main process last started and exited, and when the unit last left the active state.
	started, exited, left time.Time
}

// failed is also true of a unit that waits for its restart, for which later versions of systemd have several names.
func (u unitStatus) failed() bool {
	return u.active == "failed" || strings.Contains(u.sub, "auto-restart")
}

func (u unitStatus) running() bool {
	return !u.failed() && u.active != "inactive" && u.active != "deactivating"
}

func (u *units) close() {
	if u.conn != nil {
		u.conn.Close()
		u.conn = nil
	}
}

// call makes requests of systemd under one deadline. A refusal is the release's
// fault; a systemd that does not answer is the host's.
func (u *units) call(ctx context.Context, timeout time.Duration, request func(context.Context) error) (err error) {
	timeout = cmp.Or(timeout, proc.DefaultTimeout)
	report.Step(ctx, "waiting for systemd", timeout)
	if u.conn == nil || !u.conn.Connected() {
		u.close()
		// The connection ends with its context, and undo needs it after a cancel.
		if u.conn, err = dbus.NewWithContext(context.WithoutCancel(ctx)); err != nil {
			return fmt.Errorf("cannot reach systemd: %w", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = request(ctx)
	if refusal, ok := errors.AsType[godbus.Error](err); ok && refusesTheUnit(refusal) {
		return report.BlameRelease(err)
	}
	return err
}

// refusesTheUnit tells systemd's objections to a unit from those that come of the host's state.
func refusesTheUnit(refusal godbus.Error) bool {
	switch name, fromSystemd := strings.CutPrefix(refusal.Name, "org.freedesktop.systemd1."); name {
	case "ShuttingDown", "TransactionIsDestructive", "DiskFull":
		return false
	case "UnitMasked": // by `systemctl mask`, or by an empty file, which a release can ship
		return !slices.ContainsFunc(strings.Fields(refusal.Error()), func(word string) bool {
			return durable.SameFile(filepath.Join(linkDir, filepath.Base(word)), os.DevNull) || durable.SameFile("/run/systemd/system/"+filepath.Base(word), os.DevNull)
		})
	default:
		return fromSystemd || slices.Contains([]string{"FileNotFound", "InvalidArgs", "InconsistentMessage", "ELOOP", "EUCLEAN", "ENOEXEC", "EXDEV", "ENOBUFS"}, name[strings.LastIndex(name, ".")+1:])
	}
}

func (u *units) status(ctx context.Context, unit string) (status unitStatus, err error) {
	err = u.call(ctx, 0, func(ctx context.Context) error {
		p, err := u.conn.GetAllPropertiesContext(ctx, unit)
		status = readStatus(unit, p)
		return err
	})
	return status, err
}

func readStatus(unit string, p map[string]any) unitStatus {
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
	status := unitStatus{
		id: cmp.Or(text("Id"), unit), active: text("ActiveState"), sub: text("SubState"), kind: text("Type"),
		found: text("LoadState") != "not-found", loaded: text("LoadState") == "loaded",
		files: append([]string{text("FragmentPath")}, list("DropInPaths")...), triggers: list("Triggers"),
		// A timeout applies anew to each command and each signal, and systemd enforces it. So this only has to be generous.
		patience: proc.DefaultTimeout + 3*(limit("TimeoutStartUSec")+limit("TimeoutStopUSec")),
		started:  time.UnixMicro(micro("ExecMainStartTimestamp")), exited: time.UnixMicro(micro("ExecMainExitTimestamp")), left: time.UnixMicro(micro("ActiveExitTimestamp")),
	}
	if filepath.Dir(text("SourcePath")) == initDir {
		status.script = text("SourcePath")
	}
	status.reloadPatience, status.reloadFailed = proc.DefaultTimeout+limit("TimeoutStartUSec"), cmp.Or(text("ReloadResult"), "success") != "success"
	status.pulls = slices.Concat(list("Wants"), list("Requires"), list("BindsTo"), list("Upholds"), status.triggers)
	transient, _ := p["Transient"].(bool)
	status.restarts, _ = p["NRestarts"].(uint32)
	status.resting = micro("RestartUSec") >= periodic.Microseconds() && status.sub == "auto-restart" && text("Result") == "success"
	status.daemon = status.loaded && !transient && strings.HasSuffix(unit, ".service") && status.kind != "oneshot" && status.kind != "dbus" && len(list("TriggeredBy")) == 0
	return status
}

func (u *units) signal(ctx context.Context, unit, signal string) error {
	return u.call(ctx, 0, func(ctx context.Context) error {
		return u.conn.KillUnitWithTarget(ctx, unit, dbus.Main, int32(unix.SignalNum(signal)))
	})
}

// stuck reports whether a unit is reloading, and stays so. Caddy does once it has
// refused a configuration, and systemd then never runs another reload.
func (u *units) stuck(ctx context.Context, unit string) bool {
	const patience = 5 * time.Second
	for end := time.Now().Add(patience); time.Now().Before(end); {
		if now, err := u.status(ctx, unit); err != nil || now.active != "reloading" || !pause(ctx, checkInterval) {
			return false
		}
	}
	return true
}

// job restarts, reloads or stops a unit, and waits for the result.
func (u *units) job(ctx context.Context, op, unit string, timeout time.Duration) error {
	was, err := u.status(ctx, unit)
	if err != nil {
		return err
	}
	if op == OpReload {
		timeout = cmp.Or(timeout, was.reloadPatience)
	}
	timeout = cmp.Or(timeout, was.patience)
	result := "no result in " + timeout.String()
	err = u.call(ctx, timeout, func(ctx context.Context) error {
		// This forgets recent starts too, so that the start limit cannot refuse ours.
		// It fails only for a unit that systemd has no memory of.
		_ = u.conn.ResetFailedUnitContext(ctx, unit)
		queue := map[string]func(context.Context, string, string, chan<- string) (int, error){
			OpRestart: u.conn.RestartUnitContext, OpReload: u.conn.ReloadUnitContext, OpDisable: u.conn.StopUnitContext,
		}[op]
		done := make(chan string, 1)
		if _, err := queue(ctx, unit, "replace", done); err != nil {
			return err
		}
		result = cmp.Or(u.await(ctx, op, unit, done), result)
		return nil
	})
	if err != nil {
		return err
	}
	// "done" only means that the job ended, and not that the unit is well.
	now, err := u.status(ctx, unit)
	if err != nil {
		return err
	}
	if result == "canceled" { // by a shutdown, or by someone's own job
		return fmt.Errorf("systemd cancelled the job for %s", unit)
	}
	if result != "done" || op != OpDisable && now.failed() {
		return unitFault(unit, "systemd's job: %s; the unit is %s (%s)", result, now.active, now.sub)
	}
	if op == OpRestart {
		if u.started == nil {
			u.started = map[string]bool{}
		}
		u.started[unit] = true
		u.deaf = slices.DeleteFunc(u.deaf, func(socket string) bool { return socket == unit })
	}
	return nil
}

// await returns a job's result, or "" if ctx ends first. The reload job of a
// stuck unit never ends, so it also looks at how the reload's command fared.
func (u *units) await(ctx context.Context, op, unit string, done <-chan string) string {
	var look <-chan time.Time
	if op == OpReload {
		look = time.Tick(time.Second)
	}
	for {
		select {
		case result := <-done:
			return result
		case <-ctx.Done():
			return ""
		case <-look:
			if now, _ := u.status(ctx, unit); now.reloadFailed {
				return "failed"
			}
		}
	}
}
