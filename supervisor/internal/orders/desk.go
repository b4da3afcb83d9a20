// Package orders carries out what the fleet server hands to a host, and says what the host sends back.
//
// The server is not trusted. It can have the host retry, hold and unhold, which only change when a
// signed release is tried. Any other order needs the signature of a release key, over this host's
// own recipient, a serial above all earlier ones, and an expiry.
//
// The host has one order at a time, in /var/lib/holdfast/orders.json. It is written there, with its serial,
// before it changes anything, and stays until the next. So a repeat from the server gets the same result, and
// after a kill the next supervisor goes on with it. Each kind first looks whether its work is done already.
package orders

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/control"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/live"
)

const (
	// triesLimit keeps an order that ends the supervisor, or the host, from doing so for ever.
	triesLimit = 10
	// successorWait is how long an order waits for this supervisor to stand aside, before it is tried again.
	successorWait = time.Minute
	statusGap     = 50 * time.Millisecond
)

// errLater says that the supervisor is about to stand aside, and leaves the order to the next one.
var errLater = control.ErrStopping

// Supervisor is what orders need of the loop.
type Supervisor struct {
	Host layout.Layout
	// Converge has the loop converge with changes that stand or are undone with the rest.
	Converge func(context.Context, func(*reconcile.Options)) (reconcile.Result, error)
	// FindData returns the one data directory with that id or path.
	FindData func(string) (*snapshot.Data, error)
	// Status returns what the loop has last published.
	Status func() live.Status
	// News is called when there is something to publish and to report.
	News func()
}

// Desk takes a host's orders.
type Desk struct {
	Supervisor
	work chan struct{}

	mu       sync.Mutex
	book     book
	failures failureList
	readable readableSecrets
	// chainRead is when an order last made the host ask for the feed's key chain.
	chainRead time.Time
}

// NewDesk is for the supervisor, which is the only one of its host.
func NewDesk(s Supervisor) *Desk {
	return &Desk{Supervisor: s, work: make(chan struct{}, 1), book: readBook(s.Host)}
}

// Fill adds to a report what the server has yet to hear, and reports whether there is any such thing.
// credential tells one enrolment from another.
func (d *Desk) Fill(r *fleet.Report, credential string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shareUnder(credential)
	last := d.book.Last
	r.Ready = !last.underWay()
	// Each of these may be large, so a report has only one.
	if last.Result != nil && !last.Reported {
		r.Result = new(*last.Result)
		r.Evidence = last.Evidence
		return true
	}
	r.Evidence = d.unsharedEvidence()
	if r.Evidence != nil {
		return true
	}
	r.Secrets = d.unsentSecrets(credential)
	return r.Secrets != nil
}

// Answered notes that the server has stored a report, and takes the order in its answer.
func (d *Desk) Answered(ctx context.Context, r fleet.Report, answer fleet.Answer, machine string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.Secrets != nil && r.Secrets == d.readable.unsent {
		d.readable.unsent = nil
	}
	if r.Evidence != nil {
		d.noteShared(*r.Evidence)
	}
	if r.Result != nil {
		d.book.Last.Reported = true
		d.book.Last.Evidence = nil
	}
	if r.Result != nil || r.Evidence != nil {
		_ = d.book.write(d.Host) // if it fails, the next supervisor sends the same again
	}
	if answer.Order != nil && r.Ready {
		d.take(ctx, *answer.Order, machine)
	}
}

// take accepts an order, refuses it, or leaves it open. The caller holds the lock.
func (d *Desk) take(ctx context.Context, h fleet.Handover, machine string) {
	ticket := fleet.Clip(h.Ticket, fleet.NameLimit)
	if ticket == d.book.Last.Ticket {
		d.book.Last.Reported = false
		return
	}
	order, signer, err := d.open(ctx, h, machine)
	if errors.Is(err, errUndecided) {
		return
	}
	d.book.Last = entry{Ticket: ticket, Order: &order}
	if err != nil {
		d.end(fleet.Result{State: fleet.Refused, Message: report.Explain(err)})
		return
	}
	if signer != "" {
		serials := map[string]int64{}
		maps.Copy(serials, d.book.Serials)
		serials[signer] = order.Serial
		d.book.Serials = serials
	}
	// Nothing has changed until the first try, which stores it. A host that is killed before is handed it again.
	proc.Ring(d.work)
}

// end gives the order its result. The caller holds the lock.
func (d *Desk) end(result fleet.Result) {
	last := &d.book.Last
	what := "an order"
	if last.Order.Kind != "" {
		what = last.Order.String()
	}
	result.Ticket = last.Ticket
	result.Message = fleet.ClipMessage(result.Message, fleet.TextLimit)
	last.Result = &result
	last.Order = nil
	// The server gets the result even if neither of these can be written.
	_ = d.book.write(d.Host)
	selected, _ := versions.On(d.Host).Read().Select()
	message := fmt.Sprintf("%s (%s): %s", what, result.State, result.Message)
	_, _ = events.Record(d.Host, events.Event{Kind: events.Order, Version: selected.Name, Message: message})
}

// Run carries orders out until ctx ends.
func (d *Desk) Run(ctx context.Context) {
	for ctx.Err() == nil {
		d.mu.Lock()
		last := d.book.Last
		d.mu.Unlock()
		if last.underWay() {
			d.try(ctx, last)
			continue
		}
		d.findSecrets(ctx)
		select {
		case <-ctx.Done():
		case <-d.work:
		}
	}
}

// try goes as far with an order as this supervisor can.
func (d *Desk) try(ctx context.Context, e entry) {
	j := &job{Desk: d, order: *e.Order, target: e.Target, resumed: e.Tries > 0}
	onData := j.order.Kind == fleet.DataRestore || j.order.Kind == fleet.DataRemove
	// The first converge finishes or undoes what a kill has interrupted.
	for (j.resumed || onData) && d.starting() {
		if !proc.Pause(ctx, statusGap) {
			return
		}
	}
	var message string
	err := d.begin(j)
	if err == nil {
		message, err = j.carryOut(ctx)
	}
	interrupted := err != nil && ctx.Err() != nil
	if interrupted || errors.Is(err, errLater) {
		proc.Pause(ctx, successorWait)
		return
	}
	result := fleet.Result{State: fleet.Done, Message: message, Version: j.version}
	if err != nil {
		result = fleet.Result{State: fleet.Failed, Message: report.Explain(err)}
	}
	d.mu.Lock()
	d.book.Last.Evidence = j.evidence
	d.end(result)
	d.mu.Unlock()
	d.News()
}

func (d *Desk) starting() bool {
	state := d.Status().State
	return state == "" || state == live.Starting
}

// begin stores the order with its target and its serial, before it changes anything.
func (d *Desk) begin(j *job) error {
	if !j.resumed {
		if err := j.chooseTarget(); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	last := &d.book.Last
	if last.Tries >= triesLimit {
		return fmt.Errorf("it was interrupted %d times, so it is given up, and may have taken effect", triesLimit)
	}
	last.Tries++
	last.Target = j.target
	err := d.book.write(d.Host)
	// These two are how a full disk is understood and mended, and neither does more if it is repeated.
	mendsFullDisk := j.order.Kind == fleet.Why || j.order.Kind == fleet.DataRemove
	if err == nil || (mendsFullDisk && durable.Full(err)) {
		return nil
	}
	return fmt.Errorf("the host cannot record the order, so it does not carry it out: %w", err)
}

// noteRollback stores that the order under way has rolled the host back.
func (d *Desk) noteRollback() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.book.Last.Target.RolledBack = true
	_ = d.book.write(d.Host) // until a retry, the markers say the same
}

// setHeld changes nothing unless the change lasts.
func (d *Desk) setHeld(held bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := d.book
	next.Held = held
	if err := next.write(d.Host); err != nil {
		return err
	}
	d.book = next
	return nil
}
