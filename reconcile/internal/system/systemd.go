package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"holdfast/internal/proc"
	"holdfast/internal/report"
)

// units talks to systemd, connecting on first use.
type units struct {
	conn *dbus.Conn
	// started holds the units that were started on the present files.
	started map[string]bool
}

type unitStatus struct {
	active, sub    string
	found, enabled bool
	// resting is set on a service that has ended well, and waits for its next start.
	resting bool
	// triggers lists the units that this one starts.
	triggers []string
}

func (u unitStatus) failed() bool { return u.active == "failed" || u.sub == "auto-restart" }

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
	if refusal, ok := errors.AsType[godbus.Error](err); ok {
		switch refusal.Name {
		case "org.freedesktop.systemd1.NoSuchUnit", "org.freedesktop.systemd1.BadUnitSetting", "org.freedesktop.systemd1.LoadFailed",
			"org.freedesktop.systemd1.JobTypeNotApplicable", "org.freedesktop.DBus.Error.FileNotFound", "org.freedesktop.DBus.Error.InvalidArgs":
			return report.BlameRelease(err)
		}
	}
	return err
}

func (u *units) status(ctx context.Context, unit string) (status unitStatus, err error) {
	err = u.call(ctx, 0, func(ctx context.Context) error {
		p, err := u.conn.GetUnitPropertiesContext(ctx, unit)
		status.active, _ = p["ActiveState"].(string)
		status.sub, _ = p["SubState"].(string)
		status.found, status.enabled = p["LoadState"] != "not-found", p["UnitFileState"] == "enabled"
		status.triggers, _ = p["Triggers"].([]string)
		if status.sub == "auto-restart" {
			p, err = u.conn.GetUnitTypePropertiesContext(ctx, unit, "Service")
			status.resting = p["Result"] == "success"
		}
		return err
	})
	return status, err
}

func (u *units) reload(ctx context.Context) error {
	return u.call(ctx, 0, func(ctx context.Context) error { return u.conn.ReloadContext(ctx) })
}

func (u *units) signal(ctx context.Context, unit, signal string) error {
	return u.call(ctx, 0, func(ctx context.Context) error {
		return u.conn.KillUnitWithTarget(ctx, unit, dbus.Main, int32(unix.SignalNum(signal)))
	})
}

func (u *units) enable(ctx context.Context, unit string) error {
	return u.call(ctx, 0, func(ctx context.Context) error {
		_, links, err := u.conn.EnableUnitFilesContext(ctx, []string{unit}, false, false)
		if err != nil || len(links) == 0 {
			return err
		}
		return u.conn.ReloadContext(ctx)
	})
}

// retire stops a unit, disables it, or both.
func (u *units) retire(ctx context.Context, unit string, stop, disable bool, timeout time.Duration) error {
	now, err := u.status(ctx, unit)
	if err == nil && stop && now.active != "inactive" {
		err = u.job(ctx, OpDisable, unit, timeout)
	}
	if err != nil || !disable || !now.enabled {
		return err
	}
	return u.call(ctx, 0, func(ctx context.Context) error {
		_, err := u.conn.DisableUnitFilesContext(ctx, []string{unit}, false)
		return cmp.Or(err, u.conn.ReloadContext(ctx))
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

// restart restarts a unit. systemd starts no socket while its service runs, so
// that is stopped meanwhile.
func (u *units) restart(ctx context.Context, unit string, timeout time.Duration) error {
	service, err := u.serviceOf(ctx, unit)
	if err != nil {
		return err
	} else if service == "" {
		return u.job(ctx, OpRestart, unit, timeout)
	}
	if err = u.job(ctx, OpDisable, service, timeout); err == nil {
		err = u.job(ctx, OpRestart, unit, timeout)
	}
	return cmp.Or(err, u.job(ctx, OpRestart, service, timeout))
}

// serviceOf returns the running service that a socket hands itself to, if the unit is such a socket.
func (u *units) serviceOf(ctx context.Context, unit string) (string, error) {
	if !strings.HasSuffix(unit, ".socket") {
		return "", nil
	}
	socket, err := u.status(ctx, unit)
	// With Accept=yes it hands over only connections, each to an instance of its own.
	if err != nil || len(socket.triggers) != 1 || strings.HasPrefix(socket.triggers[0], strings.TrimSuffix(unit, ".socket")+"@") {
		return "", err
	}
	if service, err := u.status(ctx, socket.triggers[0]); err != nil || !service.running() {
		return "", err
	}
	return socket.triggers[0], nil
}

// job restarts, reloads or stops a unit, and waits for the result.
func (u *units) job(ctx context.Context, op, unit string, timeout time.Duration) error {
	result := "no result in " + cmp.Or(timeout, proc.DefaultTimeout).String()
	err := u.call(ctx, timeout, func(ctx context.Context) error {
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
		select {
		case result = <-done:
		case <-ctx.Done():
		}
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
		err := fmt.Errorf("systemd's job: %s; the unit is %s (%s)", result, now.active, now.sub)
		return report.BlameRelease(report.Hint(err, "see why with: journalctl -e -u %s", report.Quote(unit)))
	}
	if op == OpRestart {
		if u.started == nil {
			u.started = map[string]bool{}
		}
		u.started[unit] = true
	}
	return nil
}
