package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"holdfast/fleet/internal/store"
)

const (
	// A feed in a directory is cheap to read, and one at a URL is another server's load.
	dirInterval = 250 * time.Millisecond
	urlInterval = 5 * time.Second

	// A tick scans all hosts, so the wait after it grows with how long it took.
	shortestTick, longestTick = 250 * time.Millisecond, 5 * time.Second
	// lateTick is a delay that shows the server to have been frozen or overwhelmed.
	lateTick = 2 * time.Second

	webhookLimit = 10 * time.Second
)

// Run stores reports, follows the feed, paces rollouts and calls the webhook, until ctx ends.
func (s *Server) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	repeat := func(doing string, work func() (wait time.Duration, err error)) {
		running.Go(func() {
			// A fault that lasts is logged when it begins and when it ends.
			for last := ""; ; {
				wait, err := work()
				if ctx.Err() != nil {
					return
				} else if err != nil && err.Error() != last {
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
		})
	}
	for range s.Store.Writers() {
		running.Go(func() { s.record(ctx) })
	}
	repeat("follow the feed", func() (time.Duration, error) {
		if s.FeedDir != "" {
			return dirInterval, s.follow(ctx)
		}
		return urlInterval, s.follow(ctx)
	})
	due := time.Now()
	repeat("pace the rollouts", func() (time.Duration, error) {
		began := time.Now()
		if began.Sub(due) > lateTick {
			s.listenAnew()
		}
		// PostgreSQL can be restored under a running server.
		err := s.Store.NoticeRestore(ctx)
		if err == nil {
			err = s.Store.Tick(ctx, time.UnixMilli(s.listening.Load()))
		}
		took := time.Since(began)
		if err != nil || took > lateTick {
			s.listenAnew()
		}
		wait := min(max(shortestTick, 15*took), longestTick)
		due = time.Now().Add(wait)
		return wait, err
	})
	repeat("delete old records", func() (time.Duration, error) { return time.Hour, s.Store.Sweep(ctx) })
	if s.Webhook != "" {
		var failed error
		repeat("call the webhook", func() (time.Duration, error) {
			err := s.Store.Notify(ctx, webhookLimit, func(n store.Notice) error { failed = s.callWebhook(ctx, n); return failed })
			return 500 * time.Millisecond, errors.Join(err, failed)
		})
	}
}

// follow reads the index of each channel that the feed or an invitation names.
func (s *Server) follow(ctx context.Context) error {
	unread, err := s.Store.Unread(ctx)
	if err != nil {
		return err
	}
	known, err := s.Store.Channels(ctx)
	if err != nil {
		return err
	}
	names, unlisted := s.Feed.Channels(ctx)
	faults, stored := []error{unlisted}, map[string]store.Channel{}
	for _, c := range known {
		names, stored[c.Name] = append(names, c.Name), c
	}
	slices.Sort(names)
	var missed []string
	for _, name := range slices.Compact(names) {
		err := s.followChannel(ctx, name, stored[name])
		// Hosts may be invited to a channel before anything is published in it.
		if err == nil || (stored[name].Serial == 0 && errors.Is(err, fs.ErrNotExist)) {
			continue
		}
		faults = append(faults, fmt.Errorf("channel %s: %w", name, err))
		if !errors.Is(err, errExpired) {
			missed = append(missed, name)
		}
	}
	if unread.Any() && unlisted == nil {
		if unread.All {
			slog.Warn("the database was restored: make tokens and invitations anew, and resume the rollouts that are sound")
		}
		faults = append(faults, s.Store.ReadAllBut(ctx, missed))
	}
	// After a rotation, invitations carry the new key.
	if setup := s.Setup; !slices.Equal(setup.Keys, s.Feed.Keys().Current()) {
		setup.Keys = s.Feed.Keys().Current()
		if err := s.Store.SetSetup(ctx, setup); err != nil {
			return err
		}
		s.Setup = setup
	}
	err, text := errors.Join(faults...), ""
	if err != nil {
		text = err.Error()
	}
	s.feedFault.Store(&text)
	return err
}

var errExpired = errors.New("its index has expired, so hosts take nothing new: run holdfast release refresh")

// followChannel reads one channel's index, and stores what it says if it is newer than the last.
func (s *Server) followChannel(ctx context.Context, name string, last store.Channel) error {
	x, err := s.Feed.Index(ctx, name)
	if err != nil {
		return err
	}
	if rotations := s.Feed.Keys().Chain().Len(); x.Serial > last.Serial || rotations > last.Rotations {
		err = s.Store.Follow(ctx, x, rotations)
	} else if x.Serial < last.Serial {
		return errors.New("its index is older than one that was read before: a mirror is behind, or an older copy has replaced the feed")
	}
	if err == nil && !time.Now().Before(x.Expires) {
		return errExpired
	}
	return err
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
	} else if err != nil {
		return err
	}
	if resp.Body.Close(); resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return nil
}
