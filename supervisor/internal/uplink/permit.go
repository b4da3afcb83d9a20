package uplink

import (
	"context"
	"errors"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
)

// notAdmitted is the server's no. Any other error of a request means that the server gave no answer.
type notAdmitted struct{ why string }

func (e notAdmitted) Error() string { return e.why }

// Confirm asks whether the host may now make the first change of a release that it has. If the server
// does not answer, it goes on asking for as long as patience, since only the server knows of a halt.
func (r *Reporter) Confirm(ctx context.Context, release feed.Release, patience time.Duration) error {
	return r.confirm(ctx, release, patience, false)
}

// ConfirmEdit is Confirm for a converge with an operator's edit, which is lost if the host has to wait.
func (r *Reporter) ConfirmEdit(ctx context.Context, release feed.Release, patience time.Duration) error {
	return r.confirm(ctx, release, patience, true)
}

func (r *Reporter) confirm(ctx context.Context, release feed.Release, patience time.Duration, byHand bool) error {
	report.Step(ctx, "asking the fleet server for permission", patience+2*fleet.CallLimit)
	// An earlier try may have been blocked, and a report that still said so would cost the host its place.
	r.setTry(try{version: release.Version, state: fleet.StateStarting})
	began := time.Now()
	for wait := firstRetry; ; wait *= 2 {
		err := r.send(ctx, &fleet.Ask{Version: release.Version, Downloaded: true, ByHand: byHand}, 2*fleet.CallLimit)
		_, refused := errors.AsType[notAdmitted](err)
		left := patience - time.Since(began)
		if err == nil || refused || left <= 0 {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(vary(wait), left)):
		}
	}
}

// Blocked tells the server that a fault keeps the host from applying a release, and
// returns nil if the host keeps its place all the same.
func (r *Reporter) Blocked(ctx context.Context, release feed.Release, fault error) error {
	report.Step(ctx, "reporting to the fleet server", 2*fleet.CallLimit)
	r.setTry(try{version: release.Version, state: fleet.StateBlocked, reason: fault.Error()})
	return r.send(ctx, &fleet.Ask{Version: release.Version, Downloaded: true}, 2*fleet.CallLimit)
}

// WindowClosed tells the server that the host no longer needs its place. If that is not heard, the deadline
// frees the place.
func (r *Reporter) WindowClosed(ctx context.Context, refusal *feed.Refusal) {
	report.Step(ctx, "reporting to the fleet server", admitLimit)
	r.setTry(try{version: refusal.Version, state: fleet.StateBlocked, reason: refusal.Error(), why: refusal.Why})
	_ = r.send(ctx, nil, admitLimit)
}

// try is how a try of a version stands while the supervisor is busy with it, and publishes no status.
type try struct {
	version, state, reason string
	why                    feed.Delay
}

// setTry changes what is reported until the next Tell.
func (r *Reporter) setTry(t try) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.view.try = t
}

func (t try) apply(s *fleet.Status) {
	if t.version == "" {
		return
	}
	s.Version = t.version
	s.State = t.state
	s.Reason = t.reason
	s.OnTrial = true
	if t.why != "" {
		s.Feed.Waiting = t.version
		s.Feed.Why = string(t.why)
	}
}
