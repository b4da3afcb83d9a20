package uplink

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/feed/fleet"
)

// FollowInvitation has a new machine trust and follow the feed of its invitation file, without asking the
// server. The supervisor calls it first of all, so that no converge or poll meets a host that is half set up.
// Run does the same and reports any error.
func FollowInvitation(ctx context.Context, host layout.Layout) {
	if i, err := readInvitation(ctx, host); err == nil {
		_ = follow(ctx, host, i)
	}
}

func readInvitation(ctx context.Context, host layout.Layout) (fleet.Invitation, error) {
	text, err := durable.ReadSettled(ctx, host.Etc(InvitationName), fleet.InvitationLimit)
	if err != nil {
		return fleet.Invitation{}, err
	}
	return fleet.ParseInvitation(string(text))
}

// follow sets up a host that has no enrolment, so that it gets its release even while the server is down.
func follow(ctx context.Context, host layout.Layout, i fleet.Invitation) error {
	if _, err := checkInvitation(i); err != nil {
		return err
	}
	unlock, err := config.LockEnrolment(ctx, host)
	if err != nil {
		return err
	}
	defer unlock()
	if old, _ := config.LoadEnrolment(host); old.Server != "" {
		return nil
	}
	e := enrolmentOf(i)
	e.Invitation = i.Secret
	return install(ctx, host, i, e)
}

// enrolFromImage enrols with the host's invitation file, if there is one that it has not used.
func enrolFromImage(ctx context.Context, host layout.Layout, used []string) error {
	path := host.Etc(InvitationName)
	i, err := readInvitation(ctx, host)
	if errors.Is(err, os.ErrNotExist) || (err == nil && slices.Contains(used, hashOf(i))) {
		return nil
	}
	if err == nil {
		err = follow(ctx, host, i)
	}
	if err == nil {
		_, err = Enrol(ctx, host, i, "")
	}
	if err != nil {
		return fmt.Errorf("enrol with %s: %w", host.HostPath(path), err)
	}
	_ = durable.Delete(path) // if it stays, or a release puts it back, it is known to be used
	return nil
}
