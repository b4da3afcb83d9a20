package loop

import (
	"context"
	"errors"
	"fmt"

	"holdfast/internal/report"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/control"
)

// request is a converge that the control socket asks for.
type request struct {
	set    map[string]string
	answer chan<- answer
}

type answer struct {
	result reconcile.Result
	event  int64
	err    error
}

// asker hands requests to the loop, so that it never stands aside in the middle of one.
func (s *supervisor) asker(running context.Context) func(context.Context, map[string]string) (reconcile.Result, int64, error) {
	return func(client context.Context, set map[string]string) (reconcile.Result, int64, error) {
		answered := make(chan answer, 1)
		select {
		case s.requests <- request{set, answered}:
			a := <-answered
			return a.result, a.event, a.err
		case <-running.Done():
		case <-client.Done():
		}
		return reconcile.Result{}, 0, control.ErrStopping
	}
}

func (s *supervisor) serve(ctx context.Context, set map[string]string) (a answer) {
	switch s.look(ctx); {
	case s.paused:
		a.err = report.Hint(fmt.Errorf("holdfast is paused until %s", Clock(s.markers.PausedUntil)), "end the pause with: holdfast resume")
	case s.successor() != "":
		a.err = control.ErrStopping
	case len(set) == 0:
		s.converge(ctx, false)
		a = answer{s.result, s.event, s.fault}
	default:
		// Values that are refused are put back, so the version is where it stood.
		if a.result, a.err = s.apply(ctx, s.options(set)); a.err != nil {
			a.event = s.record(a.result, a.err)
		} else {
			s.conclude(ctx, a.result, nil)
		}
	}
	if a.err != nil && ctx.Err() != nil && errors.Is(a.err, context.Canceled) {
		return answer{err: control.ErrStopping}
	}
	s.publish()
	return a
}
