package loop

import (
	"context"
	"sync"
	"time"

	"holdfast/internal/layout"
	"holdfast/supervisor/internal/events"
)

const (
	sendBackoff = time.Minute
	// sendGrace lets a command that is under way at a stop finish, so that its event is not sent twice.
	sendGrace = time.Second
)

// sender gives queued events to on_event until it takes them.
type sender struct {
	host layout.Layout
	news chan<- struct{}
	// queued rings when there may be a new event. Only retry cuts a backoff short.
	queued, retry chan struct{}

	mu      sync.Mutex
	command string
	err     error
}

func newSender(host layout.Layout, news chan<- struct{}) *sender {
	return &sender{host: host, news: news, queued: make(chan struct{}, 1), retry: make(chan struct{}, 1)}
}

// flush has the queue sent to command, which may be "", and returns why the last try failed.
func (s *sender) flush(command string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ring(s.queued); s.command != command {
		s.command, s.err = command, nil
		ring(s.retry)
	}
	return s.err
}

func (s *sender) run(ctx context.Context) {
	sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	context.AfterFunc(ctx, func() { time.AfterFunc(sendGrace, cancel) })
	var backoff time.Duration
	for ctx.Err() == nil {
		queued, timer := s.queued, (<-chan time.Time)(nil)
		if backoff > 0 {
			queued, timer = nil, time.After(backoff)
		}
		select {
		case <-ctx.Done():
			return
		case <-queued:
		case <-s.retry:
		case <-timer:
		}
		s.mu.Lock()
		command := s.command
		s.mu.Unlock()
		var err error
		if command != "" {
			err = events.Send(sending, s.host, command)
		}
		if backoff = backOff(backoff, time.Second, sendBackoff); err == nil {
			backoff = 0
		}
		s.mu.Lock()
		if err != nil || s.err != nil {
			ring(s.news)
		}
		s.err = err
		s.mu.Unlock()
	}
}
