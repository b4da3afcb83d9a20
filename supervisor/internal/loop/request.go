package loop

import (
	"context"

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

// requests carries requests to the loop, which serves them between its own converges.
type requests chan request

// asker returns the control socket's way to converge, which works until running ends.
func (rs requests) asker(running context.Context) func(context.Context, map[string]string) (reconcile.Result, int64, error) {
	return func(client context.Context, set map[string]string) (reconcile.Result, int64, error) {
		answered := make(chan answer, 1)
		select {
		case rs <- request{set, answered}:
			a := <-answered
			return a.result, a.event, a.err
		case <-running.Done():
		case <-client.Done():
		}
		return reconcile.Result{}, 0, control.ErrStopping
	}
}
