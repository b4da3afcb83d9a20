package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"holdfast/internal/base/durable"
)

// interruptGrace is how long a command has to notice a signal and tidy up by itself.
const interruptGrace = 2 * time.Second

// exitWhenInterrupted ends a command that goes on after a signal, because it is
// parsing, or is stuck on a pipe. One that holds a lock may be changing the host,
// and is left to finish or undo that.
func exitWhenInterrupted(ctx context.Context) {
	context.AfterFunc(ctx, func() {
		// The command must be idle twice in a row, so that it has time to report after it releases its lock.
		for {
			wasIdle := !durable.Locked()
			time.Sleep(interruptGrace)
			if wasIdle && !durable.Locked() {
				break
			}
		}
		time.AfterFunc(interruptGrace, func() { os.Exit(exitFailed) }) // standard error may be the pipe that is stuck
		fmt.Fprintln(os.Stderr, "holdfast: interrupted")
		os.Exit(exitFailed)
	})
}
