package loop

import (
	"context"
	"errors"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/feed"
	"holdfast/internal/fleet"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/live"
)

// gate returns the gate for a try of the running version that begins now.
func (s *supervisor) gate() feed.Gate {
	// Waiting less than a poll would only have the earlier version take this one again at once.
	patience := config.DefaultFeedInterval
	if s.settings.Feed != nil {
		patience = min(patience, s.settings.Feed.Interval)
	}
	return feed.Gate{
		Host: s.host, Version: s.markers.self.Name, Began: time.Now(), Config: s.settings.Config,
		Admit: func(ctx context.Context, r feed.Release) error { return s.uplink.Confirm(ctx, r, patience) },
	}
}

// putOffIfRefused follows a converge. If that was refused permission, it puts the
// running version off, and reports that the supervisor should now stand aside.
func (s *supervisor) putOffIfRefused(ctx context.Context, gate feed.Gate, err error) bool {
	if errors.Is(err, reconcile.ErrUnfinished) {
		return false
	}
	return s.putOff(ctx, gate, err, s.ledger.fault)
}

// putOffIfBlocked does the same once a blocked converge has been recorded. Most faults stop a converge
// before it asks for permission, and the host must not stay without a version that converges.
func (s *supervisor) putOffIfBlocked(ctx context.Context, gate feed.Gate) bool {
	fault := s.ledger.fault
	_, refused := errors.AsType[*feed.Refusal](fault)
	if fault == nil || refused || report.ReleaseAtFault(fault) || errors.Is(fault, reconcile.ErrUnfinished) {
		return false
	}
	if !gate.CanPutOff() {
		return false
	}
	gate.Admit = func(ctx context.Context, r feed.Release) error { return s.uplink.Blocked(ctx, r, fault) }
	return s.putOff(ctx, gate, gate.Recheck(ctx), fault)
}

// putOff does nothing unless answer is a refusal. fault is what has blocked the version, if anything has.
func (s *supervisor) putOff(ctx context.Context, gate feed.Gate, answer, fault error) bool {
	refusal, refused := errors.AsType[*feed.Refusal](answer)
	if !refused || ctx.Err() != nil || !gate.CanPutOff() {
		return false
	}
	// With markers that cannot be written, this program would stay, and find its release gone.
	err := s.markers.store.Writable()
	if err == nil {
		err = gate.PutOff(ctx, fault)
	}
	if errors.Is(err, feed.ErrStays) {
		s.inputs.asked = true
		return true // an operator has stepped in, so the converge is repeated
	}
	s.out.note("put-off", "put this version off", err)
	if err != nil {
		return false
	}
	if refusal.Why == feed.OutsideWindow {
		s.uplink.WindowClosed(ctx, refusal)
	}
	message := refusal.Error() + "; it has changed nothing, and is put off until the feed offers it again"
	s.out.infof("put-off", "%s", message)
	_, err = events.Record(s.host, events.Event{Kind: events.Feed, Version: gate.Version, Message: message})
	s.out.note("record", "add to the history", err)
	return true
}

// putOffFindings says why the version that the host waits for was blocked when the host last tried it.
func putOffFindings(host layout.Layout, status live.Feed) []report.Finding {
	b, found := feed.WasBlocked(host, status.Waiting)
	if !found {
		return nil
	}
	f := report.Warnf(fleet.PutOffCode, "version %s was blocked, and is put off: %s", b.Version, b.Reason)
	return []report.Finding{f.Then("%s", b.Next)}
}
