package rehearse

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/supervisor/internal/rehearse/state"
)

// blocked is the result of a scenario that cannot run, because of a failure that belongs to another.
type blocked struct {
	by string
	failure
}

// blockedBy passes on the failure of what a scenario builds on, and any other error as it is.
func blockedBy(scenario string, err error) error {
	if f, ok := errors.AsType[failure](err); ok {
		return blocked{scenario, f}
	}
	return err
}

// series runs scenarios on one host, one after the other.
type series struct {
	r    *rehearsal
	host *host
	// place is the number of the earlier release, which from names.
	place int
	from  string
	began time.Time
	// failed is the first scenario that has failed. err is a fault of the rehearsal itself, after which nothing runs.
	failed *blocked
	err    error
}

// run runs a scenario, if it was asked for. summary says what it means that it holds.
func (s *series) run(ctx context.Context, name, summary string, scenario func() error) {
	if s.err != nil || !s.r.results.wants(name) {
		return
	}
	var err error
	if s.failed != nil && s.r.Shell {
		err = *s.failed // the user is to see the host as it was at its failure
	} else {
		s.host.title.Store(&name)
		err = scenario()
	}
	s.err = ctx.Err()
	if s.err != nil {
		return // whatever has failed, it was for that
	}
	o := outcome{name: name, ok: err == nil, from: s.from, details: []string{summary}, host: s.host}
	o.took = time.Since(s.began)
	s.began = time.Now()
	if cause, ok := errors.AsType[blocked](err); ok {
		o.blockedBy = cause.by
		o.details = cause.failure
	} else if f, ok := errors.AsType[failure](err); ok {
		o.details = f
	} else if err != nil {
		s.err = err
		return
	}
	if !o.ok {
		s.err = s.r.place.Full()
		if s.err != nil {
			return
		}
		if s.failed == nil {
			s.failed = &blocked{cmp.Or(o.blockedBy, name), o.details}
		}
	}
	s.r.results.add(s.place, o)
}

func (s *series) end() error {
	s.host.finish(s.failed != nil)
	return s.err
}

// differences returns what matters of how one state differs from the one that it should equal.
// Only if something might differ between any two hosts does it look at two fresh ones.
func (r *rehearsal) differences(c *state.Comparison) ([]string, error) {
	if !c.MayVary() {
		return c.Lines(), nil
	}
	var both [2]*installed
	var group errgroup.Group
	for i, install := range []func() (*installed, error){r.fresh, r.twin} {
		group.Go(func() (err error) {
			both[i], err = install()
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	both[1].finish(false)
	if both[0].failure == nil && both[1].failure == nil {
		c.Excuse(both[0].state, both[1].state)
	}
	return c.Lines(), nil
}

// compare fails with the summary if two states differ in anything that matters.
func (r *rehearsal) compare(summary string, c *state.Comparison, more ...string) error {
	lines, err := r.differences(c)
	if err != nil || len(lines)+len(more) == 0 {
		return err
	}
	return fails(summary, append(more, lines...)...)
}

// splitFailure tells a scenario's failure from a fault of the rehearsal.
func splitFailure(ctx context.Context, err error) (failed, fault error) {
	if _, ok := errors.AsType[failure](err); ok && ctx.Err() == nil {
		return err, nil
	}
	return nil, cmp.Or(ctx.Err(), err)
}
