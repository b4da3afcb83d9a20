package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"holdfast/internal/proc"
	"holdfast/internal/report"
	"holdfast/internal/units"
)

// Failing runs each check once, with commands in dir, and returns the failures by id.
func (m *Monitor) Failing(ctx context.Context, checks []Check, dir string) map[string]error {
	failing := map[string]error{}
	for _, c := range checks {
		if err := m.check(ctx, c, dir); err != nil {
			failing[c.ID] = err
		}
	}
	return failing
}

// Healthy runs each check once.
func (m *Monitor) Healthy(ctx context.Context, checks []Check) error {
	failing := m.Failing(ctx, checks, m.sys.Dir)
	var errs []error
	for _, c := range checks {
		if err := failing[c.ID]; err != nil {
			errs = append(errs, fmt.Errorf("health check %s: %w", c.ID, err))
		}
	}
	return cmp.Or(ctx.Err(), errors.Join(errs...))
}

// AwaitHealth runs the checks until they all pass or the timeout ends.
// If an action has run, they must keep passing for healthHold.
func (m *Monitor) AwaitHealth(ctx context.Context, checks []Check, timeout time.Duration, acted bool) error {
	arriving := m.arriving
	m.arriving = nil
	if err := noteStarted(ctx, m.sys, arriving, m.watch); err != nil {
		return err
	}
	deadline := time.Now().Add(timeout)
	var since time.Time
	for {
		switch err := m.Healthy(ctx, checks); {
		case err != nil && time.Now().After(deadline):
			return err
		case err != nil:
			since = time.Time{}
		case !acted || len(checks) == 0 || !since.IsZero() && time.Since(since) >= healthHold:
			return nil
		case since.IsZero():
			since = time.Now()
		}
		if !proc.Pause(ctx, checkInterval) {
			return ctx.Err()
		}
	}
}

func (m *Monitor) check(ctx context.Context, c Check, dir string) error {
	unit := cmp.Or(c.Unit, c.Alive)
	switch {
	case m.sys.NoActions || unit != "" && !m.sys.Live():
		return nil
	case c.Unit == "" && unit != "":
		return m.checkAlive(ctx, unit)
	case unit != "":
		now, err := m.sys.Units.Status(ctx, unit)
		if err == nil && now.Active != "active" && now.Active != "reloading" {
			err = units.Fault(unit, "%s is %s (%s)", unit, now.Active, now.Sub)
		}
		return err
	case c.Command != "":
		if _, err := os.Stat(dir); err != nil {
			dir = m.sys.Dir
		}
		return report.BlameRelease(m.sys.Run(ctx, proc.Command{Args: proc.Shell(c.Command), Dir: dir, Timeout: c.Timeout}, false))
	}
	timeout := cmp.Or(c.Timeout, checkTimeout)
	report.Step(ctx, "checking health", timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.HTTP != "" {
		return report.BlameRelease(get(ctx, c.HTTP))
	}
	if c.TCP == "" { // a later holdfast recorded a kind of check that this one does not know
		return nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.TCP)
	if err != nil {
		return report.BlameRelease(err)
	}
	return conn.Close()
}

// AwaitBoot waits while the host is booting and a check fails, or a unit that
// must be alive has not started. Until then, a check says nothing of a release.
func (m *Monitor) AwaitBoot(ctx context.Context, checks []Check, dir string) {
	defer func() { m.Starting = false }()
	checks = slices.Clone(checks)
	for i := range checks {
		alive := checks[i].Alive
		if alive != allContainers && alive != allStarted && !strings.HasPrefix(alive, jobsOf) {
			checks[i].Unit = cmp.Or(checks[i].Unit, alive)
		}
	}
	for len(checks) > 0 && m.sys.Booting(ctx) && len(m.Failing(ctx, checks, dir)) > 0 {
		if !proc.Pause(ctx, 5*checkInterval) {
			return
		}
	}
}
