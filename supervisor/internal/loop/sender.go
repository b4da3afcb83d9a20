package loop

import (
	"context"
	"sync"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/supervisor/internal/events"
)

const (
	sendBackoff = time.Minute
	// sendGrace lets a command that is under way at a stop finish, so that its event is not sent twice.
	sendGrace = time.Second
)

// sender gives queued events to on_event until it takes them.
type sender struct {
	// nudge has the sender try at once, even while it is backing off.
	nudge chan struct{}

	mu      sync.Mutex
	command string
	err     error
}

// flush has the queue sent to command, which may be "", and returns why the last try failed.
func (s *sender) flush(command string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.command != command {
		s.command = command
		s.err = nil
	}
	if s.err == nil && command != "" {
		proc.Ring(s.nudge)
	}
	return s.err
}

func (s *sender) run(ctx context.Context, host layout.Layout, news chan<- struct{}) {
	sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	context.AfterFunc(ctx, func() { time.AfterFunc(sendGrace, cancel) })
	var backoff time.Duration
	var timer <-chan time.Time
	for await(ctx, s.nudge, timer) {
		s.mu.Lock()
		command := s.command
		s.mu.Unlock()
		err := events.Send(sending, host, command)
		if err == nil {
			backoff = 0
			timer = nil
		} else {
			backoff = backOff(backoff, time.Second, sendBackoff)
			timer = time.After(backoff)
		}
		s.mu.Lock()
		if s.command == command && (err != nil || s.err != nil) {
			s.err = err
			proc.Ring(news)
		}
		s.mu.Unlock()
	}
}
