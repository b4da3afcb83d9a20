package store

import (
	"fmt"
	"net/http"
	"slices"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/evidence"
	"holdfast/internal/feed/fleet"
)

// orderNews is what a report's orders mean for the rollouts, which are locked only after all hosts.
type orderNews struct {
	// retry is one that the host has just carried out.
	retry *Order
	moved bool
	// supplied is set if the host has just taken values or an identity, for want of which it may have been excused.
	supplied bool
	// comesFirst is an open order that bears on the host's admission.
	comesFirst *Order
}

// prepareOrders checks the parts of a report that follow from orders, and the evidence.
func (in *Incoming) prepareOrders() error {
	r := &in.Report
	endings := []fleet.OrderState{fleet.Done, fleet.Failed, fleet.Refused}
	if r.Result != nil && !slices.Contains(endings, r.Result.State) {
		return invalid("an order's result must be done, failed or refused")
	}
	if r.Secrets != nil {
		r.Secrets = new(r.Secrets.Bounded())
	}
	if r.Evidence == nil {
		return nil
	}
	r.Evidence.Time = r.Evidence.Time.UTC()
	if year := r.Evidence.Time.Year(); year < 0 || year > 9999 {
		return invalid("the time of evidence must be in the years 0 to 9999")
	}
	if len(encode(r.Evidence)) > evidence.SizeLimit {
		const message = "the evidence is larger than the limit of %s"
		return Refuse(http.StatusRequestEntityTooLarge, message, durable.Size(evidence.SizeLimit))
	}
	r.Evidence = new(r.Evidence.Bounded())
	return nil
}

// recordOrders stores what a report brings, and puts the host's next order into the answer. ordered is the host's
// column: it is false unless the host may have an open order, so that a quiet report costs no query.
func (q *queries) recordOrders(in *Incoming, ordered bool) {
	r := &in.Report
	if r.Evidence != nil {
		q.keepEvidence(in.HostID, *r.Evidence)
	}
	if r.Secrets != nil {
		q.addSecrets(in.HostID, *r.Secrets)
	}
	if !ordered {
		return
	}
	open := q.openOrders(in.HostID)
	for _, o := range open {
		q.settle(in, o)
	}
	open = slices.DeleteFunc(open, func(o *openOrder) bool { return !o.State.Open() })
	if len(open) == 0 {
		q.exec("UPDATE hosts SET ordered = FALSE WHERE id = $1", in.HostID)
		return
	}
	if !r.TakesOrders {
		return
	}
	if i := slices.IndexFunc(open, (*openOrder).bearsOnAdmission); i >= 0 {
		in.orders.comesFirst = &open[i].Order
	}
	if r.Ready {
		q.handOver(in, open[0])
	}
}

// bearsOnAdmission is true of an order after which the host may not want a place, or must have it counted anew.
func (o *openOrder) bearsOnAdmission() bool {
	retrying := o.Kind == fleet.Retry && o.State == fleet.Sent
	return o.Kind == fleet.Hold || o.Kind == fleet.Move || retrying
}

// settle ends an open order, if the report shows how.
func (q *queries) settle(in *Incoming, o *openOrder) {
	r := &in.Report
	sent := o.State == fleet.Sent
	late := !q.now.Before(o.Expires)
	byCommand := r.Ask != nil && r.Ask.ByHand
	// A command may be an older program than the supervisor.
	tooOld := !r.TakesOrders && !byCommand
	failedIt := slices.ContainsFunc(r.Failed, func(f fleet.Failure) bool { return f.Version == o.Version })
	converged := r.State == fleet.StateGood || r.State == fleet.StateUnhealthy
	rolledBack := o.Kind == fleet.Rollback && failedIt && r.Version != o.Version && converged
	switch {
	case sent && r.Result != nil && r.Result.Ticket == o.ticket:
		q.takeResult(in, o)
	case in.host.Cloned && sent:
		q.endOrder(&o.Order, "server", fleet.Cancelled, "it was sent, and may have taken effect, but "+clonedForOrders)
	case in.host.Cloned:
		q.endOrder(&o.Order, "server", fleet.Refused, clonedForOrders)
	case sent && late && r.Ready:
		q.endOrder(&o.Order, "server", fleet.Expired, "it was sent, but did not reach the host in time")
	case !tooOld:
	case !sent:
		q.endOrder(&o.Order, "server", fleet.Refused, tooOldForOrders(r.Program))
	case rolledBack:
		const message = "rolled back from %s to %s, whose holdfast is too old for further orders"
		q.endOrder(&o.Order, o.Host, fleet.Done, fmt.Sprintf(message, o.Version, r.Version))
	case late:
		const message = "it may have taken effect: the host went back to a holdfast that knows no orders"
		q.endOrder(&o.Order, "server", fleet.Expired, message)
	}
}

func (q *queries) takeResult(in *Incoming, o *openOrder) {
	result := in.Report.Result
	if result.Version != "" {
		o.Version = result.Version
	}
	q.endOrder(&o.Order, o.Host, result.State, result.Message)
	if result.State != fleet.Done {
		return
	}
	switch o.Kind {
	case fleet.Retry:
		in.orders.retry = &o.Order
	case fleet.Set, fleet.Grant:
		in.orders.supplied = true
	case fleet.Move:
		in.orders.moved = true
		in.channel = o.channel
		q.exec("UPDATE hosts SET channel = $1 WHERE id = $2", o.channel, in.HostID)
	}
}

func (q *queries) handOver(in *Incoming, o *openOrder) {
	in.Answer.Order = &fleet.Handover{Ticket: o.ticket, Kind: o.Kind}
	var secrets fleet.Secrets
	q.one(into{&in.Answer.Order.Signed, doc(&secrets)}, "SELECT signed, secrets FROM orders WHERE id = $1", o.ID)
	if o.State == fleet.Waiting {
		q.exec("UPDATE orders SET state = 'sent' WHERE id = $1", o.ID)
		// From now on the host can read them, whatever it reports.
		q.addSecrets(in.HostID, secrets)
	}
}

// hasLeft reports whether the host neither follows a rollout's channel nor runs its version.
func (in *Incoming) hasLeft(r *rollout) bool {
	return r.channel != in.channel && r.version != in.Report.Version
}

// followOrders applies a report's orders to the host's places, before the report itself is.
// It returns why the host is not to be admitted to anything just now, or "".
func (q *queries) followOrders(in *Incoming, places []*place) (whyNot string) {
	if in.orders.moved {
		q.exec("INSERT INTO channels VALUES ($1, 0, 0, 0) ON CONFLICT DO NOTHING", in.channel)
	}
	for _, p := range places {
		r := p.rollout
		inChannel := r.channel == in.channel
		r.StandDown(r.version, &p.Place, in.host, inChannel, q.now)
		if in.orders.supplied && inChannel {
			r.Retry(&p.Place, false, q.now)
		}
		retry := in.orders.retry
		if retry == nil {
			continue
		}
		if in.hasLeft(r) {
			r.Dismiss(&p.Place, q.now)
			continue
		}
		// A host that was silent or unhealthy for a while counts as failed, but has no failure to forget.
		recovered := p.Stage == waves.Failed && in.Report.Version == r.version && !waves.IsUnhealthy(&in.Report.Status)
		failureIsOver := retry.Version == r.version || recovered
		r.Retry(&p.Place, failureIsOver, q.now)
		if r.State == waves.Halted && failureIsOver && inChannel {
			const next = "\nthe rollout is halted, so go on with: holdfast-fleet resume "
			q.exec("UPDATE orders SET message = $1 WHERE id = $2", retry.Message+next+r.version, retry.ID)
		}
	}
	if o := in.orders.comesFirst; o != nil {
		return fmt.Sprintf("this host has an order to carry out first: %s", o.What)
	}
	return ""
}
