package versions

import (
	"context"
	"time"
)

// watchEvery is how often Watch reads the markers. Most converges end sooner.
const watchEvery = 250 * time.Millisecond

// Watch runs work, and cancels its context with the cause ErrNotSelected once
// another version than name should run, so that a slow download cannot hold back
// a fix. While work runs, another goroutine calls tick a few times a second.
func (s Store) Watch(ctx context.Context, name string, tick func(State), work func(context.Context)) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	done := make(chan struct{})
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		wait := watchEvery
		for {
			select {
			case <-done:
				return
			case <-time.After(wait):
			}
			st := s.Read()
			if v, ok := st.Select(); ok && v.Name != name && !st.Paused() && ctx.Err() == nil {
				// While the markers cannot be written this version stays, so its work must go on.
				if s.Writable() == nil {
					cancel(ErrNotSelected)
				} else {
					wait = 20 * watchEvery
				}
			}
			tick(st)
		}
	}()
	work(ctx)
	close(done)
	<-ended
}
