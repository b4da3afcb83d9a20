package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"holdfast/internal/report"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// survey is how the host stands before a commit, so that the release is blamed only for what it makes worse.
type survey struct {
	// failing lists the installed release's checks that fail.
	failing   []string
	units     map[string]system.UnitState
	watch     *system.Watch
	reachable bool
}

func (p *plan) survey(ctx context.Context) (s survey, err error) {
	env := p.sys.Env
	p.sys.Env = slices.Concat(env, p.installed.Env)
	if p.release != nil && p.release.Dir != p.installed.Release {
		// Or a service that has yet to start would be excused for the whole trial.
		p.sys.AwaitBoot(ctx, p.installed.Checks, p.installed.Release)
	}
	s.failing = slices.Sorted(maps.Keys(p.sys.Failing(ctx, p.installed.Checks, p.installed.Release)))
	p.sys.Env = env
	if len(s.failing) > 0 && p.sys.ShuttingDown(ctx) {
		return s, errShutdown
	}
	s.reachable = p.Reachable != nil && p.Reachable(ctx) == nil
	if s.units, err = p.sys.UnitStates(ctx, p.actions); err != nil {
		return s, err
	}
	// On the way back from a release that made the host sick, a unit which has
	// stopped since that release came was not stopped on purpose.
	was := p.installed.Baseline
	if was.From == p.sys.Dir && slices.ContainsFunc(s.failing, func(id string) bool { return !slices.Contains(was.Failing, id) }) {
		for _, unit := range was.Running {
			if state, ok := s.units[unit]; ok && !state.Running {
				state.Failed = true
				s.units[unit] = state
			}
		}
	}
	p.surveyServices(ctx, &s)
	return s, ctx.Err()
}

var errShutdown = errors.New("the host is shutting down")

// blameShutdown gives the host whatever fails while its services are being stopped.
func (c *converge) blameShutdown(ctx context.Context, err error) error {
	if report.ReleaseAtFault(err) && c.sys.ShuttingDown(ctx) {
		return report.BlameHost(fmt.Errorf("%w: %w", errShutdown, err))
	}
	return err
}

// cutOff is Options.Reachable failing after a commit.
type cutOff struct{ error }

func (e cutOff) Unwrap() error { return e.error }

// blame asks again, now that the old files are back. What still fails was not the release's doing.
func (p *plan) blame(ctx context.Context, err error) error {
	if cut, ok := errors.AsType[cutOff](err); ok {
		if p.Reachable(ctx) == nil {
			return report.BlameRelease(fmt.Errorf("the release cut this host off: %w", cut.error))
		}
		return report.BlameHost(fmt.Errorf("this host was cut off during the change, and still is without it: %w", cut.error))
	}
	// Only a verify is asked again. Another action may go on failing from the harm that the new files did.
	if failure, ok := errors.AsType[*txn.ActionError](err); ok && failure.Action.Op == system.OpVerify && p.wasInstalled(failure.Action) {
		return p.blameIfNew(err, func() error { return p.sys.Act(ctx, failure.Action, nil) })
	}
	return err
}

// blameRefusal says whose fault it is that a validator refused a step's new file.
func (p *plan) blameRefusal(ctx context.Context, st *step, err error) error {
	if st.override != "" {
		return report.BlameHost(report.Hint(err, "it is made from an override; mend that with: holdfast overrides edit %s", report.Quote(st.override)))
	}
	if known := p.known[st.Target]; known == nil || known.Validate != st.surface.Validate || known.SHA256 != st.Old.SHA256 {
		return err
	}
	return p.blameIfNew(err, func() error { return p.validate(ctx, st.surface, st.Target, p.host.Path(st.Target)) })
}

// blameIfNew gives err to the host if what failed, done again as the installed
// release did it, with that release's own scripts and values, fails too.
func (p *plan) blameIfNew(err error, again func() error) error {
	if _, gone := os.Stat(p.installed.Release); gone != nil {
		return err
	}
	defer func(dir string, env []string) { p.sys.Dir, p.sys.Env = dir, env }(p.sys.Dir, p.sys.Env)
	p.sys.Dir, p.sys.Env = p.installed.Release, slices.Concat(p.sys.Env, p.installed.Env)
	if again() == nil {
		return err
	}
	return report.BlameHost(report.Hint(err, "it fails on the old files too, so mend what it names on this host"))
}

// wasInstalled reports whether the installed release has the same command, which its files then passed.
func (p *plan) wasInstalled(a system.Action) bool {
	return slices.ContainsFunc(p.installed.Entries, func(e entry) bool {
		return slices.ContainsFunc(e.Actions, func(old system.Action) bool { return old.Op == a.Op && old.Command == a.Command })
	})
}
