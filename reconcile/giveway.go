package reconcile

import (
	"context"
	"errors"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
)

// A prepare that a rollback has put off may hang at every try, so it gives way to whoever waits.
// Each time that it does, the next try keeps the host for twice as long, so that a slow one can finish.

const (
	firstPatience = 5 * time.Second
	// waitingFile is marked by each converge that waits for the lock, and patienceFile has the next try's patience.
	waitingFile  = "converge.waiting"
	patienceFile = "prepare.patience"
)

var errGaveWay = errors.New("prepare has given way to another converge, and is tried again")

// takeTurn takes the converge lock, and lets its holder see that somebody waits.
func takeTurn(ctx context.Context, host layout.Layout) (unlock func(), err error) {
	lock := host.ConvergeLock()
	once, cancel := context.WithCancel(ctx)
	cancel()
	if unlock, err = durable.Lock(once, lock); err == nil {
		return unlock, nil
	}
	defer durable.Mark(host.Run(waitingFile))()
	return durable.Lock(ctx, lock)
}

func readPatience(host layout.Layout) time.Duration {
	const limit = 64
	text, _ := durable.ReadFile(host.Run(patienceFile), limit) // there is none before the first try
	patience, _ := time.ParseDuration(string(text))
	return max(patience, firstPatience)
}

// givingWay runs try with a context that ends once its patience is over and somebody waits.
// paths are the managed files.
func (c *converge) givingWay(ctx context.Context, paths []string, try func(context.Context)) {
	host := c.sys.Host
	due := func() bool { return false }
	if c.Supervisor.Watch != nil {
		due = c.Supervisor.Watch(paths)
	}
	patience := readPatience(host)
	trying, end := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for delay := patience; trying.Err() == nil; delay = time.Second {
			select {
			case <-trying.Done():
			case <-time.After(delay):
				if durable.Marked(host.Run(waitingFile)) || due() {
					end(errGaveWay)
				}
			}
		}
	}()
	try(trying)
	end(nil)
	<-watched
	// If the file cannot be changed, the next try only has the same patience.
	if errors.Is(context.Cause(trying), errGaveWay) {
		_ = durable.WriteFile(host.Run(patienceFile), []byte((2 * patience).String()), 0o600)
	} else {
		_ = durable.RemoveIfThere(host.Run(patienceFile))
	}
}
