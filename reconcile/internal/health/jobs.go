package health

import (
	"context"
	"errors"
	"slices"
	"strings"

	"holdfast/internal/host/units"
	"holdfast/reconcile/internal/system"
)

// jobsOf and a timer's name stand in Check.Alive for the services that the timer starts.
const jobsOf = "the job of "

// startsJobs reports whether a unit is a timer, or a path unit, which does the same at another signal.
func startsJobs(unit string) bool {
	return (strings.HasSuffix(unit, ".timer") || strings.HasSuffix(unit, ".path")) && !strings.Contains(unit, "@.")
}

// timersOf returns the timers that a release has. A new script may break a job
// whose units have not changed, so the timers of the release before count too.
func timersOf(ctx context.Context, sys *system.System, r Arrival, watched []string) []string {
	names := slices.Clone(watched)
	for _, a := range r.Declared {
		names = append(names, a.Unit())
	}
	if r.Previous != nil {
		for _, timer := range r.Previous.Timers {
			if now, err := sys.Units.Status(ctx, timer); err == nil && now.Running() {
				names = append(names, timer)
			}
		}
	}
	for _, unit := range watched {
		if !isService(unit) {
			continue
		}
		if now, err := sys.Units.Status(ctx, unit); err == nil {
			names = append(names, now.TriggeredBy...)
		}
	}
	return slices.DeleteFunc(units.Sorted(names), func(unit string) bool { return !startsJobs(unit) })
}

// startedBy returns the services that a timer starts.
func startedBy(ctx context.Context, sys *system.System, timer string) (jobs []units.Status, err error) {
	now, err := sys.Units.Status(ctx, timer)
	for _, name := range now.Triggers {
		job, jobErr := sys.Units.Status(ctx, name)
		jobs = append(jobs, job)
		err = errors.Join(err, jobErr)
	}
	return jobs, err
}

// jobsUnwell reports whether the last run of a running timer's job has failed.
func jobsUnwell(ctx context.Context, sys *system.System, timer string) bool {
	if now, _ := sys.Units.Status(ctx, timer); !now.Running() {
		return false
	}
	jobs, _ := startedBy(ctx, sys, timer) // the check reports a systemd that does not answer
	return slices.ContainsFunc(jobs, func(job units.Status) bool {
		return job.Failed() || (job.Running() && !job.LastRunFailed(ctx).IsZero())
	})
}

// checkJobs fails if the last run of a timer's job has failed, and was under this release.
func checkJobs(ctx context.Context, sys *system.System, w *Watch, timer string) error {
	jobs, err := startedBy(ctx, sys, timer)
	for _, job := range jobs {
		if !w.sinceArrival(job.Activated) || job.Resting {
			continue
		}
		// A job that takes longer than its timer's period may never be seen between two runs.
		if job.Failed() || (job.Running() && w.sinceArrival(job.LastRunFailed(ctx))) {
			err = errors.Join(err, units.Fault(job.ID, "%s, which %s starts, has failed", job.ID, timer))
		}
	}
	return err
}
