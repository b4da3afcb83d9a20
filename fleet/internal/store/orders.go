package store

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"time"

	"holdfast/internal/feed/fleet"
)

// An order's row changes only while its host's row is locked.

// Order is an order as people and programs see it. It has no value and no secret.
type Order struct {
	ID   int64           `json:"id"`
	Host string          `json:"host"`
	Kind fleet.OrderKind `json:"kind"`
	// What is the kind with its arguments.
	What  string           `json:"what"`
	State fleet.OrderState `json:"state"`
	// Message says what came of it.
	Message string `json:"message,omitempty"`
	// Version is the one that it rolls back from, tries again, or tells of.
	Version string `json:"version,omitempty"`
	// Recipient is the one that it was signed for.
	Recipient string    `json:"recipient,omitempty"`
	Who       string    `json:"who"`
	Created   time.Time `json:"created"`
	Expires   time.Time `json:"expires"`
	Ended     time.Time `json:"ended,omitzero"`
}

const (
	orderColumns = "orders.id, name, kind, what, orders.state, message, orders.version, recipient, " +
		"who, created, expires, ended"
	fromOrders  = " FROM orders JOIN hosts ON hosts.id = host"
	isOpenOrder = "orders.state IN ('waiting', 'sent')"

	// ordersShown is how many of its orders come with a host.
	ordersShown = 10

	expiredUnsent = "the host did not ask for it in time"
	// expiredHostsAtOnce bounds how long expiry keeps reports waiting.
	expiredHostsAtOnce = 500
)

func (o *Order) columns() into {
	return into{
		&o.ID, &o.Host, &o.Kind, &o.What, &o.State, &o.Message, &o.Version, &o.Recipient,
		&o.Who, at(&o.Created), at(&o.Expires), at(&o.Ended),
	}
}

// asOf shows an order as expired from the moment that it is, even if no server runs to store that.
func (o Order) asOf(now time.Time) Order {
	if o.State == fleet.Waiting && !now.Before(o.Expires) {
		o.State = fleet.Expired
		o.Message = expiredUnsent
		o.Ended = o.Expires
	}
	return o
}

// orders runs a query for orderColumns, given from its WHERE on.
func (q *queries) orders(where string, args ...any) []Order {
	list := []Order{}
	var o Order
	add := func() { list = append(list, o.asOf(q.now)) }
	q.each(o.columns(), add, "SELECT "+orderColumns+fromOrders+" WHERE "+where, args...)
	return list
}

// OrderFilter picks orders. An empty field picks all.
type OrderFilter struct {
	// IDs, if there are any, replace the other fields.
	IDs         []int64
	Host, Label string
	Open        bool
	// Before is the last id on the page before.
	Before int64
	Limit  int
}

// Orders returns one page of orders, the newest first, or those with the given ids.
func (s *Store) Orders(ctx context.Context, f OrderFilter) (list []Order, err error) {
	if len(f.IDs) > PageLimit {
		return nil, invalid("one request may ask for at most %d orders", PageLimit)
	}
	err = s.read(ctx, func(q *queries) (err error) {
		if len(f.IDs) == 0 {
			list, err = q.pageOfOrders(f)
			return err
		}
		for _, id := range f.IDs {
			found := q.orders("orders.id = $1", id)
			if len(found) == 0 {
				return noOrder(id)
			}
			list = append(list, found...)
		}
		return nil
	})
	return list, err
}

func noOrder(id int64) error { return notFound("there is no order %d", id) }

func (q *queries) pageOfOrders(f OrderFilter) ([]Order, error) {
	if f.Before <= 0 {
		f.Before = math.MaxInt64
	}
	where, args, err := q.hostsBy(f.Host, f.Label, []any{f.Before, pageSize(f.Limit)})
	if err != nil {
		return nil, err
	}
	if f.Open {
		args = append(args, ms(q.now))
		where += fmt.Sprintf(" AND %s AND (orders.state = 'sent' OR expires > $%d)", isOpenOrder, len(args))
	}
	return q.orders("orders.id < $1"+where+" ORDER BY orders.id DESC LIMIT $2", args...), nil
}

// hostsBy returns the conditions that pick hosts by a name and a selector, each of which may be "".
// It refuses either if no host matches it, and adds its values to the parameters that the query has so far.
func (q *queries) hostsBy(name, label string, args []any) (where string, _ []any, _ error) {
	if label != "" {
		if _, err := q.selected(label); err != nil {
			return "", nil, err
		}
		s, _ := q.parseSelector(label) // it has just been read
		where, args = matching(s, args)
	}
	if name != "" {
		if !q.one(into{new(int64)}, "SELECT id FROM hosts WHERE name = $1", text(name)) {
			return "", nil, q.noHost(name)
		}
		args = append(args, text(name))
		where += fmt.Sprintf(" AND name = $%d", len(args))
	}
	return where, args, nil
}

// endOrder stores how an order has ended, tells the log, and drops what was signed.
func (q *queries) endOrder(o *Order, who string, state fleet.OrderState, message string) {
	o.State = state
	o.Message = message
	o.Ended = q.now.UTC()
	const query = "UPDATE orders SET state = $1, message = $2, version = $3, ended = $4, signed = '' WHERE id = $5"
	q.exec(query, string(state), message, o.Version, ms(q.now), o.ID)
	q.audit(who, "order", "%d for %s, %s: %s: %s", o.ID, o.Host, o.What, state, fleet.ClipMessage(message, noteLimit))
}

// CancelOrder ends an order that its host has not been handed. Cancelling it again changes nothing.
func (s *Store) CancelOrder(ctx context.Context, who string, id int64) (o Order, err error) {
	err = s.write(ctx, func(q *queries) error {
		const lockHost = "SELECT id FROM hosts WHERE id = (SELECT host FROM orders WHERE id = $1) {for update}"
		q.one(into{new(int64)}, lockHost, id)
		found := q.orders("orders.id = $1", id)
		if len(found) == 0 {
			return noOrder(id)
		}
		o = found[0]
		switch o.State {
		case fleet.Waiting:
			q.endOrder(&o, who, fleet.Cancelled, "by "+who)
		case fleet.Cancelled:
		case fleet.Sent:
			return Refuse(http.StatusConflict, "order %d cannot be cancelled: it has been sent to %s", id, o.Host)
		default:
			return Refuse(http.StatusConflict, "order %d cannot be cancelled: it has ended as %s", id, o.State)
		}
		return nil
	})
	return o, err
}

// ExpireOrders ends the orders that no host has asked for in time.
func (s *Store) ExpireOrders(ctx context.Context) error {
	var hosts []int64
	err := s.read(ctx, func(q *queries) error {
		const query = `SELECT DISTINCT host FROM (SELECT host FROM orders WHERE state = 'waiting' AND expires <= $1
			LIMIT $2) AS late ORDER BY host`
		hosts = q.ids(query, ms(q.now), expiredHostsAtOnce)
		return nil
	})
	if err != nil || len(hosts) == 0 {
		return err
	}
	return s.write(ctx, func(q *queries) error {
		for _, host := range hosts {
			q.one(into{new(int64)}, "SELECT id FROM hosts WHERE id = $1 {for update}", host)
			q.openOrders(host)
		}
		return nil
	})
}

// openOrder is an order with what its host is handed.
type openOrder struct {
	Order
	ticket, channel string
}

// openOrders returns a host's open orders, the oldest first, and ends those that have expired unsent.
func (q *queries) openOrders(host int64) (open []*openOrder) {
	var all []*openOrder
	var o openOrder
	const query = "SELECT " + orderColumns + ", ticket, orders.channel" + fromOrders +
		" WHERE host = $1 AND " + isOpenOrder + " ORDER BY orders.id"
	q.each(append(o.columns(), &o.ticket, &o.channel), func() { all = append(all, new(o)) }, query, host)
	for _, o := range all {
		if o.asOf(q.now).State == fleet.Expired {
			q.endOrder(&o.Order, "server", fleet.Expired, expiredUnsent)
		} else {
			open = append(open, o)
		}
	}
	return open
}

// cancelSentMoves follows a new enrolment, which sets the host's channel on both sides.
// The late result of an earlier move would change it on the server alone.
func (q *queries) cancelSentMoves(host int64) {
	const message = "it may have taken effect, but the host has enrolled again, and follows its invitation's channel"
	for _, o := range q.openOrders(host) {
		if o.Kind == fleet.Move && o.State == fleet.Sent {
			q.endOrder(&o.Order, "server", fleet.Cancelled, message)
		}
	}
}

// cancelAllOrders follows a restore. The backup does not know which of its open orders have run since.
func (q *queries) cancelAllOrders() {
	const message = "the database was restored from a backup, which does not know whether this order has run"
	const query = "UPDATE orders SET state = 'cancelled', message = $1, ended = $2, signed = '' WHERE " + isOpenOrder
	q.exec(query, message, ms(q.now))
}
