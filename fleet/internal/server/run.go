package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"time"

	"holdfast/fleet/internal/store"
)

const (
	// A feed in a directory is cheap to read, and one at a URL is another server's load.
	dirInterval = 250 * time.Millisecond
	urlInterval = 5 * time.Second

	// A tick scans all hosts, so the wait after it grows with how long it took.
	shortestTick = 250 * time.Millisecond
	longestTick  = 5 * time.Second
	// lateTick is a delay that shows the server to have been frozen or overwhelmed.
	lateTick = 2 * time.Second

	sweepInterval  = time.Hour
	accessInterval = 5 * time.Second
	// A look for hosts that need attention scans them all, so the wait after it grows too.
	shortestLook = time.Second
	longestLook  = 30 * time.Second

	webhookInterval = 500 * time.Millisecond
	webhookLimit    = 10 * time.Second
)

// Run stores reports, follows the feed, paces rollouts and calls the webhook, until ctx ends.
func (s *Server) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	start := func(doing string, work task) {
		running.Go(func() { repeat(ctx, doing, work) })
	}
	for range s.Store.Writers() {
		running.Go(func() { s.storeReports(ctx) })
	}
	feedInterval := urlInterval
	if s.FeedDir != "" {
		feedInterval = dirInterval
		start("learn who may download", every(accessInterval, s.noteFeedAccess))
	}
	start("follow the feed", every(feedInterval, s.follow))
	start("pace the rollouts", s.pacer())
	start("expire orders", every(expiryInterval, s.Store.ExpireOrders))
	start("delete old records", every(sweepInterval, s.Store.Sweep))
	if s.Webhook != "" {
		start("look for hosts that need attention", s.alerter)
		start("call the webhook", every(webhookInterval, s.notifier()))
	}
}

// task does some work once, and says how long to wait before the next time.
type task func(context.Context) (wait time.Duration, err error)

func every(interval time.Duration, work func(context.Context) error) task {
	return func(ctx context.Context) (time.Duration, error) { return interval, work(ctx) }
}

// repeat runs a task until ctx ends. A fault that lasts is logged when it begins and when it ends.
func repeat(ctx context.Context, doing string, work task) {
	last := ""
	for {
		wait, err := work(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil && err.Error() != last {
			last = err.Error()
			slog.Error("cannot "+doing, "error", last)
		} else if err == nil && last != "" {
			last = ""
			slog.Info("can " + doing + " again")
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
}

// pacer returns the task that moves the rollouts on.
func (s *Server) pacer() task {
	due := time.Now()
	return func(ctx context.Context) (time.Duration, error) {
		began := time.Now()
		if began.Sub(due) > lateTick {
			s.noteOutage()
		}
		// PostgreSQL can be restored under a running server.
		err := s.Store.NoticeRestore(ctx)
		if err == nil {
			err = s.Store.Tick(ctx, time.UnixMilli(s.listening.Load()))
		}
		took := time.Since(began)
		if err != nil || took > lateTick {
			s.noteOutage()
		}
		wait := min(max(shortestTick, 15*took), longestTick)
		due = time.Now().Add(wait)
		return wait, err
	}
}

// alerter is the task that queues the notices of trouble.
func (s *Server) alerter(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	err := s.Store.Alert(ctx)
	return min(max(shortestLook, 200*time.Since(began)), longestLook), err
}

// notifier returns the work of sending the notices that are due. It reports the
// last call's failure until a call works, also while the next try is not yet due.
func (s *Server) notifier() func(context.Context) error {
	var failed error
	return func(ctx context.Context) error {
		err := s.Store.Notify(ctx, webhookLimit, func(n store.Notice) error {
			failed = s.callWebhook(ctx, n)
			return failed
		})
		return errors.Join(err, failed)
	}
}

// callWebhook posts a notice. Its errors never quote the URL, which usually holds a secret.
func (s *Server) callWebhook(ctx context.Context, n store.Notice) error {
	ctx, cancel := context.WithTimeout(ctx, webhookLimit)
	defer cancel()
	body, err := json.Marshal(n)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.Webhook, bytes.NewReader(body))
	if err != nil {
		return errors.New("its URL is malformed")
	}
	req.Header.Set("Content-Type", "application/json")
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return nil
}
