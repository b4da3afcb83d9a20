package report

import (
	"context"
	"time"
)

type stepKey struct{}

// WithSteps returns a context under which each Step calls watch, possibly from
// several goroutines. The supervisor's watchdog is built on it.
func WithSteps(ctx context.Context, watch func(what string, limit time.Duration)) context.Context {
	return context.WithValue(ctx, stepKey{}, watch)
}

// Step announces work that should be over, or announced again, within limit.
func Step(ctx context.Context, what string, limit time.Duration) {
	if watch, ok := ctx.Value(stepKey{}).(func(string, time.Duration)); ok {
		watch(what, limit)
	}
}

// During returns a context under which every Step is announced as what. It lets
// holdfast status name the work, such as a surface's prepare command, and not its means.
func During(ctx context.Context, what string) context.Context {
	return WithSteps(ctx, func(_ string, limit time.Duration) { Step(ctx, what, limit) })
}
