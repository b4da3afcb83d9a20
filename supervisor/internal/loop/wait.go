package loop

import (
	"context"
	"maps"
	"slices"
	"time"

	"holdfast/internal/config"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
)

const (
	// quietTime lets an editor finish saving.
	quietTime = 50 * time.Millisecond
	// After fightLimit converges in quick succession, something else is writing
	// a managed file, and each further one waits for truce.
	fightLimit = 30
	truce      = 10 * time.Second
	// recheckLimit bounds the time between looks for what no event announces.
	recheckLimit = 5 * time.Second
)

// schedule says when to converge next.
type schedule struct {
	// asked is set by whatever calls for a converge at once.
	asked bool
	next  time.Time
	// seen is the inputs and the managed files as the last converge knew them.
	seen    snapshot
	managed []string
	// fights counts changing converges in quick succession, up to lastChange.
	fights     int
	lastChange time.Time
	// pending is set while waiting for a copy to end or for room on the disk.
	pending bool
	recheck time.Duration
}

// inputs returns the files and the trees that a converge reads and may write.
func (s *supervisor) inputs() (files, trees []string) {
	files = append([]string{s.Host.Etc(config.FileName), s.Host.Etc("state.env")}, s.managed...)
	trees = []string{s.Host.Etc("overrides"), s.Host.Etc("secrets")}
	if o := s.options(nil); o.Release != "" && o.Release != s.self.Release() {
		trees = append(trees, o.Release)
	}
	return files, trees
}

func (s *supervisor) watch() {
	files, trees := s.inputs()
	// A change to these calls for a look, and for a converge only if the look says so.
	for _, name := range []string{"known-good", "rollback-pinned", "hold", "paused-until", "failed/*", undoneFile, events.FileName} {
		files = append(files, s.Host.State(name))
	}
	files = append(files, s.Host.Versions("*"), s.self.path)
	s.trouble("watch", "watch every file, so a change may wait for the interval", s.watcher.watch(files, trees))
}

// disturbed reports whether someone else has changed something since the last converge.
func (s *supervisor) disturbed() bool {
	return s.asked || !maps.Equal(s.seen, takeSnapshot(s.inputs()))
}

func (s *supervisor) truceEnds() time.Time {
	if s.fights < fightLimit {
		return time.Time{}
	}
	return s.lastChange.Add(truce)
}

func (s *supervisor) due() bool {
	now := time.Now()
	if s.asked = s.disturbed(); s.asked && now.After(s.truceEnds()) {
		return true
	}
	return !now.Before(s.next)
}

// apply runs the engine, and tells its writes from those that others made meanwhile.
func (s *supervisor) apply(ctx context.Context, o reconcile.Options) (r reconcile.Result, err error) {
	s.dog.begin("converging", stepLimit)
	s.began = time.Now()
	before := takeSnapshot(s.inputs())
	switch {
	case s.configErr != nil:
		err = s.configErr
	case s.paused:
		r = reconcile.Check(ctx, o)
	default:
		r, err = reconcile.Apply(ctx, o)
	}
	was, same := s.managed, slices.Equal(r.Paths, s.managed)
	if !same && (err == nil || len(r.Paths) > 0) {
		s.managed = r.Paths
		s.watch()
	}
	if s.seen = before; same && (len(r.Changes) == 0 || s.paused) {
		return r, err
	}
	// A managed file's new stamp may be the engine's work, and is taken for that.
	after := takeSnapshot(s.inputs())
	for _, path := range slices.Concat(was, s.managed) {
		if now, watched := after[path]; watched {
			before[path] = now
		} else {
			delete(before, path)
		}
	}
	if err != nil || s.paused {
		return r, err
	}
	// Only the content can show that it is not: an edit may follow a repair by a moment.
	s.dog.begin("checking the converge", stepLimit)
	inputsMoved := !maps.Equal(before, after)
	plan, planErr := reconcile.Plan(ctx, s.options(nil))
	missed := slices.ContainsFunc(plan.Changes, func(c reconcile.Change) bool { return c.Drift || inputsMoved })
	s.seen, s.asked = after, s.asked || missed || inputsMoved && planErr != nil
	if len(r.Changes) > 0 {
		if s.fights++; time.Since(s.lastChange) > max(time.Second, 2*s.truceEnds().Sub(s.lastChange)) {
			s.fights = 0
		}
		s.lastChange = time.Now()
	}
	return r, nil
}

// wait returns when there may be something to do.
func (s *supervisor) wait(ctx context.Context) {
	wake := []time.Time{s.next}
	if s.asked {
		wake = append(wake, s.truceEnds())
	}
	if s.paused {
		wake = append(wake, s.markers.PausedUntil)
	}
	if s.pending {
		s.recheck = backOff(s.recheck, quietTime, recheckLimit)
		wake = append(wake, time.Now().Add(s.recheck))
	}
	if !s.judgeAt.IsZero() {
		wake = append(wake, s.judgeAt)
	}
	delay := max(0, time.Until(slices.MinFunc(wake, time.Time.Compare)))
	s.dog.begin("waiting", delay)
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	case <-s.news:
	case <-s.hangup:
		s.asked, s.fights = true, 0
		ring(s.sender.retry)
	case <-s.watcher.touched:
		s.recheck = 0
		time.Sleep(quietTime)
	case r := <-s.requests:
		r.answer <- s.serve(ctx, r.set)
	}
}

// backOff doubles a delay, from first up to limit.
func backOff(last, first, limit time.Duration) time.Duration { return min(max(2*last, first), limit) }
