package loop

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/feed"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/live"
)

const (
	// undoneBackoff bounds the time between tries that each disturb services.
	undoneBackoff = 15 * time.Minute
	// containersEvery spares an idle host, since Docker's client costs more than a converge.
	containersEvery = 15 * time.Minute
	namedLimit      = 8
)

// outcome is how the last converge went.
type outcome struct {
	result reconcile.Result
	fault  error
	// event is the fault's ID in the history.
	event   int64
	backoff time.Duration
	// began is when the converge did; ended is whether any has ended, and worked whether any has worked.
	began         time.Time
	ended, worked bool
	hashes        map[string]string
	repairs       int

	undone undone
	// undoneSaved is false while the disk cannot hold undone, whose absence then means nothing.
	undoneSaved bool

	containers     []report.Finding
	containersSeen time.Time
}

// EngineOptions says what a host converges to, given its configuration and a version's release or "".
func EngineOptions(host layout.Layout, cfg config.Config, release string) reconcile.Options {
	o := reconcile.Options{Root: host.Root, Release: release}
	if cfg.Checkout != "" {
		o.Checkout = host.Path(host.HostPath(cfg.Checkout))
	}
	if cfg.Release == "local" {
		o.Release = o.Checkout
	}
	return o
}

func (s *supervisor) options(set map[string]string) reconcile.Options {
	o := EngineOptions(s.Host, s.config, s.self.Release())
	o.Set = set
	return o
}

// converge converges once or, while paused, only reports. Unless wary, it tries
// even a change that it has had to undo.
func (s *supervisor) converge(ctx context.Context, wary bool) {
	o := s.options(nil)
	if wary {
		o.Refuse = s.undone.Fingerprint
	}
	if s.onTrial() && !s.worked && s.config.Feed != nil {
		o.Reachable = feed.Reachable(s.Host)
	}
	if s.asked || !wary {
		s.backoff = 0
		s.renewGrace()
	}
	s.asked = false
	r, err := s.apply(ctx, o)
	if err != nil && ctx.Err() != nil {
		s.fault = ctx.Err() // being stopped is nobody's fault
		return
	}
	if s.mustLeave(err) && s.inherited(ctx, err) {
		err = report.BlameHost(report.Hint(err, "the known-good version fails on this host's values and overrides too, so mend those first"))
	}
	s.conclude(ctx, r, err)
}

// conclude keeps and reports a converge's outcome, and schedules the next.
func (s *supervisor) conclude(ctx context.Context, r reconcile.Result, err error) {
	s.dog.begin("recording the converge", stepLimit)
	s.next = time.Now().Add(s.config.Interval)
	if s.result = r; s.paused {
		return
	}
	switch {
	case err == nil:
		if s.fault != nil || len(r.Changes) > 0 {
			s.renewGrace()
		}
		s.event, s.backoff, s.worked, s.hashes = 0, 0, true, r.Hashes
		s.repairs += drifted(r)
		s.record(r, nil)
		s.keepUndone(undone{})
	case errors.Is(err, reconcile.ErrRepeat):
		err, s.event = s.undone.err(), s.undone.Event
	default:
		// A fault that lasts is one event, not one for each try. One that ends the trial is the rollback's.
		if (s.fault == nil || s.backoff == 0 && (r.Undone || err.Error() != s.fault.Error())) && !s.mustLeave(err) {
			s.event = s.record(r, err)
		}
		limit := s.config.Interval
		if r.Undone {
			limit = max(limit, undoneBackoff)
		}
		if s.backoff = backOff(s.backoff, time.Second, limit); !report.ReleaseAtFault(err) {
			s.next = time.Now().Add(s.backoff)
		} else if r.Fingerprint != "" && !s.mustLeave(err) {
			s.keepUndone(undone{s.self.Name, r.Fingerprint, err.Error(), report.NextStep(err), s.event})
			err = s.undone.err()
		}
	}
	s.fault, s.ended = err, true
	s.status.Converge = live.Converge{Time: s.began, Result: verdict(r, err), Changes: len(r.Changes), Drift: drifted(r)}
	if len(r.Changes) > 0 && err == nil || time.Since(s.containersSeen) > containersEvery {
		s.containers, s.containersSeen = Containers(ctx, s.Host, s.options(nil), s.managed), time.Now()
	}
}

// record adds a converge that changed or failed to the log and the history.
func (s *supervisor) record(r reconcile.Result, fault error) int64 {
	if fault != nil {
		s.log.log(faultFinding(fault))
		s.logged = append(s.logged, faultFinding(fault))
	} else if len(r.Changes) > 0 {
		s.log.infof("converge", "%s", describe(r))
	}
	id, err := Record(s.Host, s.self.Name, r, fault)
	if id != 0 || err != nil {
		s.trouble("record", "add to the history", err)
	}
	return id
}

// Record adds a converge to the history if it changed something or failed, and returns the event's ID.
func Record(host layout.Layout, version string, r reconcile.Result, fault error) (int64, error) {
	e := events.Event{Kind: events.Converge, Version: version, Message: describe(r)}
	if fault != nil {
		e.Kind, e.Message, e.Next = events.Failure, fault.Error(), report.NextStep(fault)
	} else if len(r.Changes) == 0 {
		return 0, nil
	}
	id, err := events.Record(host, e)
	if err != nil {
		return 0, err
	}
	return id, nil
}

func describe(r reconcile.Result) string {
	var names []string
	for _, c := range r.Changes[:min(len(r.Changes), namedLimit)] {
		if c.Drift {
			c.Op = "repair"
		}
		names = append(names, c.Op+" "+c.Path)
	}
	if more := len(r.Changes) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

func drifted(r reconcile.Result) (n int) {
	for _, c := range r.Changes {
		if c.Drift {
			n++
		}
	}
	return n
}

func verdict(r reconcile.Result, err error) string {
	switch {
	case r.Undone:
		return "undone"
	case err != nil:
		return "failed"
	case len(r.Changes) > 0:
		return "changed"
	}
	return "unchanged"
}
