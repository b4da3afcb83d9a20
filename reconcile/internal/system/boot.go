package system

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// bootLimit is how long a boot may take. One job that hangs keeps systemd "starting" for good.
const bootLimit = 5 * time.Minute

// AwaitBoot waits while the host is booting and a check fails, or a unit that
// must be alive has not started. Until then, a check says nothing of a release.
func (s *System) AwaitBoot(ctx context.Context, checks []Check, dir string) {
	defer func() { s.Starting = false }()
	checks = slices.Clone(checks)
	for i := range checks {
		if checks[i].Alive != allContainers && checks[i].Alive != allStarted {
			checks[i].Unit = cmp.Or(checks[i].Unit, checks[i].Alive)
		}
	}
	for len(checks) > 0 && s.Booting(ctx) && len(s.Failing(ctx, checks, dir)) > 0 {
		if !pause(ctx, 5*checkInterval) {
			return
		}
	}
}

// Booting reports whether systemd is still starting the host's services.
func (s *System) Booting(ctx context.Context) bool { return s.Live() && s.units.booting(ctx) }

// ShuttingDown reports whether services are being stopped, whatever the release.
func (s *System) ShuttingDown(ctx context.Context) bool {
	return s.Live() && s.units.manager(ctx, "SystemState") == "stopping"
}

func (u *units) booting(ctx context.Context) bool {
	if state := u.manager(ctx, "SystemState"); state != "initializing" && state != "starting" {
		return false
	}
	var now unix.Timespec
	began, err := strconv.ParseInt(u.manager(ctx, "UserspaceTimestampMonotonic"), 10, 64)
	return cmp.Or(err, unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)) == nil && time.Duration(now.Nano())-time.Duration(began)*time.Microsecond < bootLimit
}

// afterBoot reports whether a moment came after the boot, in which a service may
// well restart while it waits for another.
func (u *units) afterBoot(ctx context.Context, at time.Time) bool {
	finished, _ := strconv.ParseInt(u.manager(ctx, "FinishTimestamp"), 10, 64)
	return at.UnixMicro() > finished && !u.booting(ctx)
}

// manager returns a property of systemd itself, or "" if there is none to ask.
func (u *units) manager(ctx context.Context, property string) (text string) {
	_ = u.call(ctx, 0, func(context.Context) (err error) {
		text, err = u.conn.GetManagerProperty(property)
		return err
	})
	// The library gives it in GVariant's notation: "running", with the quotes, or @t 1234.
	return strings.Trim(strings.TrimPrefix(text, "@t "), `"`)
}
