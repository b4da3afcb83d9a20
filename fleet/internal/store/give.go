package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fleet"
)

const (
	// GiveLimit is how many orders one request may give.
	GiveLimit = 200
	// A host has at most openOrdersLimit open orders, and the last ordersKept are listed.
	openOrdersLimit = 20
	ordersKept      = 100
	// clockSkew is how far ahead a signer's clock may be. A host takes no other order until that time has come.
	clockSkew = 5 * time.Minute
)

// NewOrder asks for one order to one host.
type NewOrder struct {
	Host string `json:"host"`
	// Signed is the order's file. One that needs no signature has a Kind and a lifetime instead.
	Signed  string          `json:"signed,omitempty"`
	Kind    fleet.OrderKind `json:"kind,omitempty"`
	Seconds float64         `json:"lifetime_seconds,omitempty"`
}

// giving is a NewOrder that has been opened.
type giving struct {
	NewOrder
	order  fleet.Order
	hostID int64
	given  Order
}

// open checks all that does not depend on the host. The host checks it again, and does not rely on this.
func (n NewOrder) open(keys bundle.Keys, now time.Time) (fleet.Order, error) {
	if n.Signed == "" {
		if n.Kind.NeedsSignature() {
			return fleet.Order{}, errors.New("it is unsigned, and only retry, hold and unhold need no signature")
		}
		if n.Seconds <= 0 || n.Seconds > fleet.LongestOrder.Seconds() {
			return fleet.Order{}, errLifetime
		}
		return fleet.Order{Kind: n.Kind, Expires: now.Add(time.Duration(n.Seconds * float64(time.Second)))}, nil
	}
	o, _, err := fleet.OpenOrder(n.Signed, keys)
	switch {
	case errors.Is(err, bundle.ErrUnknownKey):
		return o, fmt.Errorf("%w: it is retired, or is not this fleet's release key", err)
	case err != nil:
		return o, err
	case n.Seconds != 0 || (n.Kind != "" && n.Kind != o.Kind):
		return o, errors.New("a signed order has its kind and its expiry in what is signed")
	case !now.Before(o.Expires):
		return o, fmt.Errorf("it expired at %s", o.Expires.UTC().Format(time.RFC3339))
	case o.Serial > now.Add(clockSkew).UnixMicro():
		const message = "it was signed at %s, by a clock that is more than %s ahead of the server's"
		return o, fmt.Errorf(message, fleet.SignedAt(o.Serial), clockSkew)
	case o.Expires.After(now.Add(fleet.LongestOrder + clockSkew)):
		return o, errLifetime
	}
	return o, nil
}

var errLifetime = fmt.Errorf("it must expire in the future, and within %d days", fleet.LongestOrder/(24*time.Hour))

func refuseOrder(status int, host string, why error) error {
	return Refuse(status, "the order for %s is refused: %s", text(host), report.OneLine(why.Error()))
}

// Give stores all of the orders, or none if one is malformed. An order that
// its host cannot take is stored as refused, and keeps no other host from its own.
func (s *Store) Give(ctx context.Context, who string, list []NewOrder) ([]Order, error) {
	all, err := s.openAll(ctx, list)
	if err != nil {
		return nil, err
	}
	byHost := slices.Clone(all)
	slices.SortStableFunc(byHost, func(a, b *giving) int { return cmp.Compare(a.hostID, b.hostID) })
	err = s.write(ctx, func(q *queries) error {
		for _, g := range byHost {
			if err := q.give(who, g); err != nil {
				return err
			}
		}
		return nil
	})
	var given []Order
	for _, g := range all {
		given = append(given, g.given)
	}
	return given, err
}

// openAll does the work that needs no lock.
func (s *Store) openAll(ctx context.Context, list []NewOrder) (all []*giving, err error) {
	if len(list) == 0 || len(list) > GiveLimit {
		return nil, invalid("one request gives from 1 to %d orders", GiveLimit)
	}
	err = s.read(ctx, func(q *queries) error {
		var setup Setup
		q.setting("setup", doc(&setup))
		// A key that cannot be read verifies nothing, and the orders that need no signature need none.
		keys, _ := bundle.ParseKeys(setup.Keys)
		for _, n := range list {
			g := &giving{NewOrder: n}
			if !q.one(into{&g.hostID}, "SELECT id FROM hosts WHERE name = $1", text(n.Host)) {
				return q.noHost(n.Host)
			}
			var err error
			if g.order, err = n.open(keys, q.now); err != nil {
				return refuseOrder(http.StatusBadRequest, n.Host, err)
			}
			all = append(all, g)
		}
		return nil
	})
	return all, err
}

func (q *queries) give(who string, g *giving) error {
	if !q.one(into{new(int64)}, "SELECT id FROM hosts WHERE id = $1 {for update}", g.hostID) {
		return q.noHost(g.Host)
	}
	var host Recipient
	for _, found := range q.recipients("id = $1", g.hostID) {
		host = found
	}
	if err := q.checkSigned(g, host); err != nil {
		return err
	}
	open := q.openOrders(g.hostID)
	// A button may be clicked twice.
	if n := len(open); n > 0 && g.Signed == "" && open[n-1].Kind == g.order.Kind {
		g.given = open[n-1].Order
		g.given.Expires = g.order.Expires.UTC()
		q.exec("UPDATE orders SET expires = $1 WHERE id = $2", ms(g.given.Expires), g.given.ID)
		return nil
	}
	q.addOrder(who, g)
	switch {
	case host.Reported && !host.TakesOrders:
		q.endOrder(&g.given, "server", fleet.Refused, tooOldForOrders(host.Program))
	case host.Cloned:
		q.endOrder(&g.given, "server", fleet.Refused, clonedForOrders)
	case len(open) >= openOrdersLimit:
		message := fmt.Sprintf("the host has %d open orders, which is the limit: cancel some", openOrdersLimit)
		q.endOrder(&g.given, "server", fleet.Refused, message)
	default:
		q.exec("UPDATE hosts SET ordered = TRUE WHERE id = $1", g.hostID)
	}
	return nil
}

const clonedForOrders = "two machines have used this host's credential, and either could get the order: " +
	"enrol each of them again"

func tooOldForOrders(program string) string {
	return fmt.Sprintf("the host runs a holdfast (%s) that is too old for orders: "+
		"publish a release with a newer program", cmp.Or(program, "of unknown version"))
}

// checkSigned refuses what the host would.
func (q *queries) checkSigned(g *giving, host Recipient) error {
	if g.Signed == "" {
		return nil
	}
	if g.order.Recipient != host.Recipient || g.order.Machine != host.Machine {
		return refuseOrder(http.StatusBadRequest, g.Host, errors.New("it is for another host"))
	}
	var last int64
	q.one(into{&last}, "SELECT coalesce(max(serial), 0) FROM orders WHERE host = $1", g.hostID)
	if g.order.Serial > last {
		return nil
	}
	const message = "it is replayed or out of order: it was signed at %s, and the host has one from %s; " +
		"if this machine's clock is right, give it again"
	why := fmt.Errorf(message, fleet.SignedAt(g.order.Serial), fleet.SignedAt(last))
	return refuseOrder(http.StatusConflict, g.Host, why)
}

func (q *queries) addOrder(who string, g *giving) {
	o := g.order
	g.given = Order{
		Host:      g.Host,
		Kind:      o.Kind,
		What:      o.String(),
		State:     fleet.Waiting,
		Version:   o.Version,
		Recipient: o.Recipient,
		Who:       text(who),
		Created:   q.now.UTC(),
		Expires:   o.Expires.UTC(),
	}
	secrets := fleet.Secrets{Keys: o.Secrets, Identities: o.Identities}.Bounded()
	const insert = `INSERT INTO orders
		(host, ticket, kind, what, version, channel, recipient, serial, secrets, signed, who, created, expires)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) RETURNING id`
	q.one(into{&g.given.ID}, insert, g.hostID, rand.Text(), string(o.Kind), g.given.What, o.Version, o.Channel,
		o.Recipient, o.Serial, encode(secrets), g.Signed, g.given.Who, ms(q.now), ms(o.Expires))
	q.audit(who, "order", "%d for %s, %s", g.given.ID, g.Host, g.given.What)
	const dropOld = "DELETE FROM orders WHERE host = $1 AND NOT " + isOpenOrder +
		" AND id <= (SELECT id FROM orders WHERE host = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)"
	q.exec(dropOld, g.hostID, ordersKept)
}
