package loop

import (
	"context"
	"errors"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/uplink"
)

// permission is that of one try of the running version.
type permission struct {
	feed.Gate
	out      *publisher
	server   *uplink.Reporter
	patience time.Duration
}

// newPermission is for a try that begins now.
func newPermission(cfg config.Config, out *publisher, server *uplink.Reporter) permission {
	// Waiting less than a poll would only have the earlier version take this one again at once.
	patience := config.DefaultFeedInterval
	if cfg.Feed != nil {
		patience = min(patience, cfg.Feed.Interval)
	}
	gate := feed.Gate{
		Host: out.host, Version: out.status.Version, Began: time.Now(), Config: cfg,
		Admit: func(ctx context.Context, r feed.Release) error { return server.Confirm(ctx, r, patience) },
	}
	return permission{Gate: gate, out: out, server: server, patience: patience}
}

// permitEdit is Permit for a converge with an operator's edit.
func (p permission) permitEdit(ctx context.Context) error {
	p.Admit = func(ctx context.Context, r feed.Release) error { return p.server.ConfirmEdit(ctx, r, p.patience) }
	return p.Permit(ctx)
}

// putsOff follows a converge that ended with err. If the version has no permission to try again,
// it puts the version off, and reports that the supervisor should look at the markers anew.
func (p permission) putsOff(ctx context.Context, err error) bool {
	unchanged := !errors.Is(err, reconcile.ErrUnfinished) && !errors.Is(err, reconcile.ErrRepeat)
	if err == nil || !unchanged || report.ReleaseAtFault(err) || !p.CanPutOff() {
		return false
	}
	var fault error
	refusal, refused := errors.AsType[*feed.Refusal](err)
	if !refused {
		// Most faults stop a converge before it asks, and the host must not stay without a version that converges.
		fault = err
		p.Admit = func(ctx context.Context, r feed.Release) error { return p.server.Blocked(ctx, r, fault) }
		refusal, refused = errors.AsType[*feed.Refusal](p.Recheck(ctx))
	}
	if !refused || ctx.Err() != nil {
		return false
	}
	return p.putOff(ctx, refusal, fault)
}

// putOff puts the version off. fault is what has blocked it, if anything has.
func (p permission) putOff(ctx context.Context, refusal *feed.Refusal, fault error) bool {
	before, wasBlocked := feed.WasBlocked(p.Host, p.Version)
	// With markers that cannot be written, this program would stay, and find its release gone.
	err := versions.On(p.Host).Writable()
	if err == nil {
		err = p.PutOff(ctx, fault)
	}
	if errors.Is(err, feed.ErrStays) {
		return true // an operator has stepped in, so the converge is repeated
	}
	p.out.note("put-off", "put this version off", err)
	if err != nil {
		return false
	}
	if refusal.Why == feed.OutsideWindow {
		p.server.WindowClosed(ctx, refusal)
	}
	message := refusal.Error() + "; it has changed nothing, and is put off until the feed offers it again"
	p.out.infof("put-off", "%s", message)
	// The host may be admitted again at each poll, and a fault that lasts is recorded once.
	if fault != nil && wasBlocked && before.Reason == fault.Error() {
		return true
	}
	if fault != nil {
		p.record(events.Event{Kind: events.Failure, Message: fault.Error(), Next: report.NextStep(fault)})
	}
	p.record(events.Event{Kind: events.Feed, Message: message})
	return true
}

func (p permission) record(e events.Event) {
	e.Version = p.Version
	_, err := events.Record(p.Host, e)
	p.out.note("record", "add to the history", err)
}
