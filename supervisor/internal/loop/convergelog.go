package loop

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/observer"
	"holdfast/internal/base/report"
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

// convergeLog keeps how the last converge went, records it, and says when to try the next.
type convergeLog struct {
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

	// owing is set from a rollback that has left something to do, until a converge does all of it.
	owing bool

	undone undone
	// unsaved is set if undone could not be written.
	// Its missing file then does not mean that holdfast retry removed it.
	unsaved bool
}

// retried reads the note of an undone change, and reports whether holdfast retry has removed it.
func (l *convergeLog) retried() bool {
	was := l.undone
	if !l.unsaved {
		l.undone = readUndone(l.out.host, l.out.status.Version)
	}
	return l.undone != was
}

// attempt is one converge that has ended.
type attempt struct {
	began  time.Time
	result reconcile.Result
	err    error
	// goingBack is set if the converge failed, and was a rollback. It is tried again whoever is at fault.
	goingBack bool
}

// retriable reports whether a failed converge is tried again by itself.
func (a attempt) retriable() bool { return a.goingBack || !report.ReleaseAtFault(a.err) }

// toHoldBack returns the note that keeps a failed change from being tried again, if the change gets one.
func (l *convergeLog) toHoldBack(a attempt) (undone, bool) {
	if a.retriable() || a.result.Fingerprint == "" {
		return undone{}, false
	}
	return undone{
		Version:     l.out.status.Version,
		Fingerprint: a.result.Fingerprint,
		// The note must equal what is read back from its JSON, which holds only UTF-8.
		Reason: string([]rune(a.err.Error())),
		Next:   string([]rune(report.NextStep(a.err))),
	}, true
}

// explain returns a converge's error as the status is to show it.
func (l *convergeLog) explain(a attempt) error {
	if errors.Is(a.err, reconcile.ErrRepeat) {
		return l.undone.err()
	}
	if note, ok := l.toHoldBack(a); ok {
		return note.err()
	}
	return a.err
}

// conclude takes in a converge that causes no rollback.
func (l *convergeLog) conclude(a attempt, interval time.Duration) {
	l.result = a.result
	l.next = time.Now().Add(interval)
	switch {
	case a.err == nil:
		l.worked(a.result, interval)
	case errors.Is(a.err, reconcile.ErrRepeat):
		l.event = l.undone.Event
	default:
		l.failed(a, interval)
	}
	l.fault = l.explain(a)
	l.summary = live.Converge{
		Time:    a.began,
		Result:  verdict(a.result, a.err),
		Changes: len(a.result.Changes),
		Drift:   drifted(a.result),
	}
}

func (l *convergeLog) worked(r reconcile.Result, interval time.Duration) {
	l.event = 0
	l.hashes = r.Hashes
	l.repairs += drifted(r)
	l.owing = r.Owing
	if r.Owing {
		l.backoff = backOff(l.backoff, time.Second, interval)
		l.next = time.Now().Add(l.backoff)
	} else {
		l.backoff = 0
	}
	l.record(r, nil)
	l.holdBack(undone{})
}

func (l *convergeLog) failed(a attempt, interval time.Duration) {
	if l.isNews(a) {
		l.event = l.record(a.result, a.err)
	}
	if a.result.Disturbed {
		interval = max(interval, undoneBackoff)
	}
	l.backoff = backOff(l.backoff, time.Second, interval)
	if a.retriable() || l.owing {
		l.next = time.Now().Add(l.backoff)
	}
	if note, ok := l.toHoldBack(a); ok {
		note.Event = l.event
		l.holdBack(note)
	}
}

// isNews reports whether a failure adds to the history. A fault that lasts is one event, and not one for each try.
func (l *convergeLog) isNews(a attempt) bool {
	if l.fault == nil {
		return true
	}
	askedFor := l.backoff == 0
	return askedFor && (a.result.Disturbed || a.err.Error() != l.fault.Error())
}

func (l *convergeLog) holdBack(u undone) {
	l.unsaved = u.write(l.out.host) != nil
	l.undone = u
}

// record adds a converge that changed or failed to the log and the history.
func (l *convergeLog) record(r reconcile.Result, fault error) int64 {
	if fault != nil {
		l.out.logNow(report.FromError(report.Error, faultCode, fault))
	} else if len(r.Changes) > 0 {
		l.out.infof("converge", "%s", describe(r))
		tellObserver(r)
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
		e.Kind = events.Failure
		e.Message = fault.Error()
		e.Next = report.NextStep(fault)
	} else if len(r.Changes)+len(r.Differences) == 0 {
		return 0, nil
	}
	return events.Record(host, e)
}

// tellObserver lets a rehearsal see what had to be repaired.
func tellObserver(r reconcile.Result) {
	m := observer.Message{Kind: observer.Changed}
	for _, c := range r.Changes {
		m.Targets = append(m.Targets, c.Path)
	}
	_ = observer.Tell(context.Background(), m) // it objects only to a pass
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

// leftBehind returns what a rollback's event has to say of the converge that follows it:
// what still differs, and which data is set aside.
func leftBehind(r reconcile.Result) (sentences []string) {
	for _, f := range r.Findings {
		if f.Code == report.StillDiffers || f.Code == "data-set-aside" {
			sentences = append(sentences, f.Message)
		}
	}
	return sentences
}
