// Package signals has SIGINT and SIGTERM only cancel a context, so that a change is always finished or undone.
//
// Catching them starts three threads, which costs a small converge up to a tenth of its time. So it can wait
// until the process first changes a disk or runs a command. Before that, a signal does no harm by ending it.
package signals

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// delay is when a process that has only read so far catches them anyway, so that it can say why it ends.
const delay = 50 * time.Millisecond

var catch = func() {}

// Context returns a context that a signal cancels, once they are caught. The main function calls it first of all.
func Context() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	catch = sync.OnceFunc(func() {
		signalled, _ := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		context.AfterFunc(signalled, func() { cancel(context.Cause(signalled)) })
	})
	time.AfterFunc(delay, catch)
	return ctx
}

// Catch returns once they are caught. In a program that has not called Context, it does nothing.
func Catch() { catch() }
