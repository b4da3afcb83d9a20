package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/units"
	"holdfast/reconcile/internal/system"
)

// Failing runs each check once, and returns the failures by id.
func (m *Monitor) Failing(ctx context.Context, env system.Env, checks []Check) map[string]error {
	failing := map[string]error{}
	for _, c := range checks {
		if err := m.check(ctx, env, c); err != nil {
			failing[c.ID] = err
		}
	}
	return failing
}

// Healthy runs each check once.
func (m *Monitor) Healthy(ctx context.Context, env system.Env, checks []Check) error {
	failing := m.Failing(ctx, env, checks)
	var errs []error
	var messages []string
	for _, c := range checks {
		if err := failing[c.ID]; err != nil {
			err = fmt.Errorf("health check %s: %w", c.ID, err)
			errs = append(errs, err)
			messages = append(messages, err.Error())
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if len(errs) == 0 {
		return nil
	}
	// The reason for a rollback is stored and shown on one line.
	return report.Reword(errors.Join(errs...), strings.Join(messages, ";\n"))
}

// AwaitHealth runs the checks until they all pass or the timeout ends.
// If an action has run, they must keep passing for healthHold.
func (m *Monitor) AwaitHealth(
	ctx context.Context, env system.Env, checks []Check, timeout time.Duration, acted bool,
) error {
	arriving := m.arriving
	m.arriving = nil
	if err := noteStarted(ctx, m.sys, arriving, m.watch); err != nil {
		return err
	}
	deadline := time.Now().Add(timeout)
	noneStarted := startedUnder(m.sys, m.watch).Since.IsZero()
	canFail := func(c Check) bool { return c.Alive != allStarted || !noneStarted }
	mustHold := acted && slices.ContainsFunc(checks, canFail)
	var passingSince time.Time
	for {
		err := m.Healthy(ctx, env, checks)
		switch {
		case err != nil && time.Now().After(deadline):
			return err
		case err != nil:
			passingSince = time.Time{}
		case !mustHold:
			return nil
		case passingSince.IsZero():
			passingSince = time.Now()
		case time.Since(passingSince) >= healthHold:
			return nil
		}
		if !proc.Pause(ctx, checkInterval) {
			return ctx.Err()
		}
	}
}

func (m *Monitor) check(ctx context.Context, env system.Env, c Check) error {
	unit := cmp.Or(c.Unit, c.Alive)
	switch {
	case m.sys.NoActions || (unit != "" && !m.sys.Live()):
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
		return report.BlameRelease(m.sys.Shell(ctx, env, c.Command, c.Timeout, false))
	}
	timeout := cmp.Or(c.Timeout, checkTimeout)
	report.Step(ctx, "checking health", timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.HTTP != "" {
		return report.BlameRelease(get(ctx, m.sys.Host, c))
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
func (m *Monitor) AwaitBoot(ctx context.Context, env system.Env, checks []Check) {
	defer func() { m.Starting = false }()
	checks = slices.Clone(checks)
	for i := range checks {
		alive := checks[i].Alive
		if alive != allContainers && alive != allStarted && !strings.HasPrefix(alive, jobsOf) {
			checks[i].Unit = cmp.Or(checks[i].Unit, alive)
		}
	}
	for len(checks) > 0 && m.sys.Booting(ctx) && len(m.Failing(ctx, env, checks)) > 0 {
		if !proc.Pause(ctx, 5*checkInterval) {
			return
		}
	}
}
