package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"holdfast/internal/release"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// Checkup is the result of running a release's health checks once.
type Checkup struct {
	// Failing holds the checks that fail and that judge the release, and the
	// units that the release acted on and that have since failed.
	Failing error
	// Excused holds the checks that fail and were already failing when the release arrived.
	Excused error
	// Restarted holds the services that systemd or Docker has had to restart since
	// the release arrived. It stays set, and its text changes with each further restart.
	Restarted error
	// Restarts says how often each service in Restarted has been restarted. It is 0 for one that has stayed down.
	Restarts map[string]int
	// Starting is set while Docker has yet to say whether a watched container is
	// healthy, and during the boot that the release asked for.
	Starting bool
	// Unsettled is set if the failures say nothing about the release, because a
	// converge is under way or the host is shutting down.
	Unsettled bool
	// DiskFault is set if checks fail while a disk that the release writes to
	// is full or read-only. Failing and Restarted are then the host's fault.
	DiskFault error
}

// Examine runs every check of the release that was last applied, once. With
// awaitBoot, on a host that is booting, it first waits for what has yet to start.
func Examine(ctx context.Context, o Options, awaitBoot bool) (found Checkup) {
	c, err := open(o)
	if err != nil {
		return Checkup{Failing: err}
	}
	defer c.sys.Close()
	converging := txn.Pending(c.sys)
	installed, err := record.Read(c.sys)
	if err != nil {
		return Checkup{Failing: err}
	}
	var env system.Env
	if slices.ContainsFunc(installed.Checks, func(c health.Check) bool { return c.Command != "" }) {
		if env, err = installedEnv(ctx, c.sys, &installed, installed.Release, installed.SecretKeys); err != nil {
			return Checkup{Failing: err}
		}
	}
	baseline := installed.Baseline
	monitor := health.NewMonitor(c.sys)
	all := slices.Concat(installed.Checks, monitor.Watching(baseline.Watch))
	judging := excusing(all, baseline.Failing)
	excused := slices.DeleteFunc(all, func(c health.Check) bool { return !slices.Contains(baseline.Failing, c.ID) })
	if awaitBoot {
		monitor.AwaitBoot(ctx, env, judging)
	}
	found.Failing = blameShutdown(ctx, c.sys, monitor.Healthy(ctx, env, judging))
	excusedFailing := monitor.Healthy(ctx, env, excused)
	found.Excused = errors.Join(excusedFailing, monitor.Restarted(excused, health.Recently))
	found.Restarted = monitor.Restarted(judging, 0)
	found.Starting = monitor.Starting || (installed.Reboot.ForRelease && c.sys.Booting(ctx))
	found.Restarts = monitor.RestartCounts(judging)
	if errors.Join(found.Failing, found.Excused, found.Restarted) != nil {
		found.Unsettled = converging || txn.Pending(c.sys) || c.sys.ShuttingDown(ctx)
	}
	if found.Failing != nil || found.Restarted != nil {
		rel, _ := release.Open(installed.Release) // without it, the record still names most places
		found.DiskFault = diskFault(ctx, c.sys, rel, installed.Entries, baseline.Watch)
		found.Failing = blameDisk(found.Failing, found.DiskFault)
		found.Restarted = blameDisk(found.Restarted, found.DiskFault)
	}
	return found
}

// Health returns what [Examine] holds against the release that was last applied.
// Checks that were already failing when the release arrived are left out. On a
// host that is booting, it first waits for what has yet to start.
func Health(ctx context.Context, o Options) error {
	found := Examine(ctx, o, true)
	return errors.Join(found.Failing, found.Restarted)
}

// Interference is what people have done to the host's services.
type Interference struct {
	// Last is when a service was last stopped, restarted or reloaded on request, or the zero time.
	Last time.Time
	// Stopped names the services that have been left stopped.
	Stopped error
}

// FindInterference returns what has been done to services since then, which may be why a check fails.
func FindInterference(ctx context.Context, o Options, since time.Time) (found Interference) {
	// Examine reports a record that cannot be read.
	_ = withServices(o, func(services health.Services) error {
		found.Last, found.Stopped = services.Interference(ctx, since)
		return nil
	})
	return found
}

// Revive starts the installed release's services that have failed, and forgets their restarts.
// It is for when a [Checkup.DiskFault] has ended, since what that did to them says nothing of the release.
func Revive(ctx context.Context, o Options) error {
	return withServices(o, func(services health.Services) error { return services.Revive(ctx) })
}

// withServices calls use with the installed release's services.
func withServices(o Options, use func(health.Services) error) error {
	s, err := open(o)
	if err != nil {
		return err
	}
	defer s.sys.Close()
	installed, err := record.Read(s.sys)
	if err != nil {
		return err
	}
	return use(health.Services{Sys: s.sys, Watch: installed.Baseline.Watch})
}
