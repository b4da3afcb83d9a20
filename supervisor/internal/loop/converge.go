package loop

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/live"
)

const (
	// undoneBackoff is the longest wait before a change that was undone is tried again. Each try disturbs services.
	undoneBackoff = 15 * time.Minute
	// namedLimit is how many changes an event names.
	namedLimit = 8
)

// ledger keeps how the last converge went, records it, and says when to try the next.
type ledger struct {
	out *publisher

	result  reconcile.Result
	fault   error
	summary live.Converge
	// event is the fault's ID in the history.
	event   int64
	next    time.Time
	backoff time.Duration
	// hashes are those of the last converge that worked. repairs counts the hand edits repaired since the start.
	hashes  map[string]string
	repairs int

	undone undone
	// unsaved is set if undone could not be written. Its missing file then does not mean that holdfast retry removed it.
	unsaved bool
}

// retried reads the note of an undone change, and reports whether holdfast retry has removed it.
func (l *ledger) retried() bool {
	was := l.undone
	if !l.unsaved {
		l.undone = readUndone(l.out.host, l.out.status.Version)
	}
	return l.undone != was
}

// conclude takes in a converge that causes no rollback. If goingBack is set, the converge
// was itself one, and is tried again whoever is at fault.
func (l *ledger) conclude(began time.Time, interval time.Duration, r reconcile.Result, err error, goingBack bool) {
	l.result, l.next = r, time.Now().Add(interval)
	switch {
	case err == nil:
		l.event, l.hashes, l.repairs = 0, r.Hashes, l.repairs+drifted(r)
		if r.Owing {
			l.backoff = backOff(l.backoff, time.Second, interval)
			l.next = time.Now().Add(l.backoff)
		} else {
			l.backoff = 0
		}
		l.record(r, nil)
		l.holdBack(undone{})
	case errors.Is(err, reconcile.ErrRepeat):
		err, l.event = l.undone.err(), l.undone.Event
	default:
		// A fault that lasts is one event, and not one for each try.
		if l.fault == nil || l.backoff == 0 && (r.Disturbed || err.Error() != l.fault.Error()) {
			l.event = l.record(r, err)
		}
		if r.Disturbed {
			interval = max(interval, undoneBackoff)
		}
		l.backoff = backOff(l.backoff, time.Second, interval)
		if goingBack || !report.ReleaseAtFault(err) {
			l.next = time.Now().Add(l.backoff)
		} else if r.Fingerprint != "" {
			l.holdBack(undone{l.out.status.Version, r.Fingerprint, err.Error(), report.NextStep(err), l.event})
			err = l.undone.err()
		}
	}
	l.fault, l.summary = err, live.Converge{Time: began, Result: verdict(r, err), Changes: len(r.Changes), Drift: drifted(r)}
}

func (l *ledger) holdBack(u undone) {
	l.unsaved = u.write(l.out.host) != nil
	l.undone = u
}

// record adds a converge that changed or failed to the log and the history.
func (l *ledger) record(r reconcile.Result, fault error) int64 {
	if fault != nil {
		l.out.logNow(report.FromError(report.Error, faultCode, fault))
	} else if len(r.Changes) > 0 {
		l.out.infof("converge", "%s", describe(r))
	}
	id, err := Record(l.out.host, l.out.status.Version, r, fault)
	if id != 0 || err != nil {
		l.out.note("record", "add to the history", err)
	}
	return id
}

// Record adds a converge to the history if it changed something or failed, and returns the event's ID.
func Record(host layout.Layout, version string, r reconcile.Result, fault error) (int64, error) {
	if err := events.CloseRollback(host, leftBehind(r)); err != nil {
		return 0, err
	}
	e := events.Event{Kind: events.Converge, Version: version, Message: describe(r)}
	if fault != nil {
		e.Kind, e.Message, e.Next = events.Failure, fault.Error(), report.NextStep(fault)
	} else if len(r.Changes)+len(r.Differences) == 0 {
		return 0, nil
	}
	return events.Record(host, e)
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
	if len(r.Differences) > 0 {
		return strings.Join(names, ", ") + "; but " + reconcile.NameDifferences(r.Differences)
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
