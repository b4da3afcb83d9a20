package units

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"holdfast/internal/base/proc"
)

// The jobs that systemd is asked for.
const (
	restartJob = "restart"
	reloadJob  = "reload"
	stopJob    = "stop"
)

// Stop stops a unit. A timeout of 0, here and below, follows the unit's own.
func (u *Client) Stop(ctx context.Context, unit string, timeout time.Duration) error {
	return u.job(ctx, stopJob, unit, timeout)
}

// Reload has a running unit read its configuration again.
func (u *Client) Reload(ctx context.Context, unit string, timeout time.Duration) error {
	return u.job(ctx, reloadJob, unit, timeout)
}

// Restart restarts a unit. systemd starts no socket while its service runs, so
// that is stopped meanwhile.
func (u *Client) Restart(ctx context.Context, unit string, timeout time.Duration) error {
	service, err := u.serviceOf(ctx, unit)
	if err != nil {
		return err
	}
	if service == "" {
		return u.job(ctx, restartJob, unit, timeout)
	}
	if err = u.job(ctx, stopJob, service, timeout); err == nil {
		err = u.job(ctx, restartJob, unit, timeout)
	}
	// The service is started again even if its socket has failed.
	serviceErr := u.job(ctx, restartJob, service, timeout)
	return cmp.Or(err, serviceErr)
}

// serviceOf returns the running service that a socket hands itself to, if the unit is such a socket.
func (u *Client) serviceOf(ctx context.Context, unit string) (string, error) {
	if !strings.HasSuffix(unit, ".socket") {
		return "", nil
	}
	socket, err := u.Status(ctx, unit)
	if err != nil || len(socket.Triggers) != 1 {
		return "", err
	}
	// With Accept=yes it hands over only connections, each to an instance of its own.
	if strings.HasPrefix(socket.Triggers[0], strings.TrimSuffix(unit, ".socket")+"@") {
		return "", nil
	}
	if service, err := u.Status(ctx, socket.Triggers[0]); err != nil || !service.Running() {
		return "", err
	}
	return socket.Triggers[0], nil
}

// job restarts, reloads or stops a unit, and waits for the result.
func (u *Client) job(ctx context.Context, op, unit string, timeout time.Duration) error {
	was, err := u.Status(ctx, unit)
	if err != nil {
		return err
	}
	if op == reloadJob {
		timeout = cmp.Or(timeout, was.reloadLimit)
	}
	timeout = cmp.Or(timeout, was.restartLimit)
	result := "no result in " + timeout.String()
	u.ResetCounts(ctx, unit) // so that the start limit cannot refuse this job
	err = u.call(ctx, timeout, func(ctx context.Context) error {
		queue := u.conn.RestartUnitContext
		switch op {
		case reloadJob:
			queue = u.conn.ReloadUnitContext
		case stopJob:
			queue = u.conn.StopUnitContext
		}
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
	now, err := u.Status(ctx, unit)
	if err != nil {
		return err
	}
	if result == "canceled" { // by a shutdown, or by someone's own job
		return fmt.Errorf("systemd cancelled the job for %s", unit)
	}
	leftFailed := op != stopJob && now.Failed()
	if result != "done" || leftFailed {
		return Fault(unit, "systemd's job: %s; the unit is %s (%s)", result, now.Active, now.Sub)
	}
	if op == restartJob {
		if u.started == nil {
			u.started = map[string]bool{}
		}
		u.started[unit] = true
		delete(u.listening, unit)
		u.cutOff = slices.DeleteFunc(u.cutOff, func(socket string) bool { return socket == unit })
	}
	return nil
}

// ResetCounts has systemd forget a unit's failure, its restarts and its recent starts.
func (u *Client) ResetCounts(ctx context.Context, unit string) {
	// It fails only for a unit that systemd has no memory of.
	_ = u.call(ctx, 0, func(ctx context.Context) error { return u.conn.ResetFailedUnitContext(ctx, unit) })
}

// await returns a job's result, or "" if ctx ends first. The reload job of a
// stuck unit never ends, so it also looks at how the reload's command fared.
func (u *Client) await(ctx context.Context, op, unit string, done <-chan string) string {
	var look <-chan time.Time
	if op == reloadJob {
		look = time.Tick(time.Second)
	}
	for {
		select {
		case result := <-done:
			return result
		case <-ctx.Done():
			return ""
		case <-look:
			if now, _ := u.Status(ctx, unit); now.reloadFailed {
				return "failed"
			}
		}
	}
}

// Stuck reports whether a unit is reloading, and stays so. Caddy does once it has
// refused a configuration, and systemd then never runs another reload.
func (u *Client) Stuck(ctx context.Context, unit string) bool {
	const patience = 5 * time.Second
	for end := time.Now().Add(patience); time.Now().Before(end); {
		if now, err := u.Status(ctx, unit); err != nil || now.Active != "reloading" {
			return false
		}
		if !proc.Pause(ctx, 50*time.Millisecond) {
			return false
		}
	}
	return true
}

// Signal sends a signal, by its name, to a unit's main process.
func (u *Client) Signal(ctx context.Context, unit, signal string) error {
	return u.call(ctx, 0, func(ctx context.Context) error {
		return u.conn.KillUnitWithTarget(ctx, unit, dbus.Main, int32(unix.SignalNum(signal)))
	})
}

// Fresh reports whether this client has started the unit on the files that are there now.
func (u *Client) Fresh(unit string) bool { return u.started[unit] }

// Forget says that a unit's files or data will change again.
func (u *Client) Forget(unit string) { delete(u.started, unit) }

// ForgetAll says that of every unit.
func (u *Client) ForgetAll() { u.started = nil }

// CutOffSockets returns the sockets that a reload has cut off, and that have not been restarted since.
func (u *Client) CutOffSockets() []string { return Sorted(u.cutOff) }

// ReloadFiles has systemd read the units' files again. If that changes the address of
// a socket, the socket stays active but does not listen until it is restarted.
func (u *Client) ReloadFiles(ctx context.Context) error {
	u.WatchSockets(ctx)
	err := u.call(ctx, 0, func(ctx context.Context) error { return u.conn.ReloadContext(ctx) })
	u.WatchSockets(ctx)
	return err
}

// WatchSockets notes the sockets whose address has changed since its last call, whoever has had systemd read it.
func (u *Client) WatchSockets(ctx context.Context) {
	now := u.addresses(ctx)
	for socket, address := range now {
		if was, ok := u.listening[socket]; ok && was != address {
			u.cutOff = append(u.cutOff, socket)
		}
	}
	u.listening = now
}

// addresses returns what each active socket is set to listen on.
func (u *Client) addresses(ctx context.Context) map[string]string {
	addresses := map[string]string{}
	sockets, _ := u.Active(ctx, "*.socket") // the reload reports a systemd that does not answer
	for _, socket := range sockets {
		_ = u.call(ctx, 0, func(ctx context.Context) error {
			listen, err := u.conn.GetUnitTypePropertyContext(ctx, socket, "Socket", "Listen")
			if err == nil {
				addresses[socket] = listen.Value.String()
			}
			return err
		})
	}
	return addresses
}

// Enclose gives processes a scope of their own, which lasts as long as they do.
func (u *Client) Enclose(ctx context.Context, pids []uint32) error {
	return u.call(ctx, 0, func(ctx context.Context) error {
		done := make(chan string, 1)
		properties := []dbus.Property{
			dbus.PropDescription("Left running by a command of holdfast's"), dbus.PropPids(pids...),
			{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")},
		}
		name := "holdfast-run-" + rand.Text()[:8] + ".scope"
		if _, err := u.conn.StartTransientUnitContext(ctx, name, "fail", properties, done); err != nil {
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
