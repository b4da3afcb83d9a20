package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"holdfast/fleet/internal/store"
)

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
	names, listErr := s.Feed.Channels(ctx)
	var faults []error
	// The first publish makes the feed's directory.
	published := slices.ContainsFunc(known, func(c store.Channel) bool { return c.Serial > 0 })
	if published || !errors.Is(listErr, fs.ErrNotExist) {
		faults = append(faults, listErr)
	}
	stored := map[string]store.Channel{}
	for _, c := range known {
		names = append(names, c.Name)
		stored[c.Name] = c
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
	if unread.Any() && listErr == nil {
		if unread.All {
			slog.Warn("the database was restored: " +
				"make tokens and invitations anew, and resume the rollouts that are sound")
		}
		faults = append(faults, s.Store.ReadAllBut(ctx, missed))
	}
	if err := s.updateKeys(ctx); err != nil {
		return err
	}
	err = errors.Join(faults...)
	text := ""
	if err != nil {
		text = err.Error()
	}
	s.feedFault.Store(&text)
	return err
}

// updateKeys has invitations carry the new key after a rotation.
func (s *Server) updateKeys(ctx context.Context) error {
	setup := s.Setup
	setup.Keys = s.Feed.Keys().Current()
	if slices.Equal(setup.Keys, s.Setup.Keys) {
		return nil
	}
	if err := s.Store.SetSetup(ctx, setup); err != nil {
		return err
	}
	s.Setup = setup
	return nil
}

var errExpired = errors.New("its index has expired, so hosts take nothing new: run holdfast release refresh")

// followChannel reads one channel's index, and stores what it says if it is newer than the last.
func (s *Server) followChannel(ctx context.Context, name string, last store.Channel) error {
	x, err := s.Feed.Index(ctx, name)
	if err != nil {
		return err
	}
	rotations := s.Feed.Keys().Chain().Len()
	if x.Serial > last.Serial || rotations > last.Rotations {
		if err := s.Store.Follow(ctx, x, rotations); err != nil {
			return err
		}
	} else if x.Serial < last.Serial {
		const message = "its index is older than one that was read before: " +
			"a mirror is behind, or an older copy has replaced the feed"
		return errors.New(message)
	}
	if !time.Now().Before(x.Expires) {
		return errExpired
	}
	return nil
}
