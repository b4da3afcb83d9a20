package orders

import (
	"context"
	"errors"
	"fmt"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/release/secret"
)

// addressee is what a host judges a signed order by.
type addressee struct {
	keys               bundle.Keys
	recipient, machine string
	lastSerial         int64
	now                time.Time
}

// open returns the order in a handover if the host may carry it out, with the id of the key that signed it.
func (d *Desk) open(ctx context.Context, h fleet.Handover, machine string) (o fleet.Order, signer string, err error) {
	if !h.Kind.NeedsSignature() {
		return fleet.Order{Kind: h.Kind}, "", nil
	}
	host := addressee{machine: machine, now: time.Now()}
	if host.keys, err = d.keysFor(ctx, h.Signed); err != nil {
		return o, "", err
	}
	if host.recipient, err = secret.HostRecipient(ctx, d.Host); err != nil {
		return o, "", err
	}
	host.lastSerial = d.book.lastSerial(host.keys)
	return host.judge(h.Signed)
}

// judge goes only by what is signed, and not by the kind that the server claims.
func (a addressee) judge(file string) (o fleet.Order, signer string, err error) {
	if file == "" {
		return o, "", errors.New("it is unsigned, and only retry, hold and unhold need no signature")
	}
	if o, signer, err = fleet.OpenOrder(file, a.keys); err != nil {
		return fleet.Order{}, "", err
	}
	switch {
	case o.Recipient != a.recipient || o.Machine != a.machine:
		err = errors.New("it is for another host")
	case o.Serial == a.lastSerial:
		err = errors.New("it is replayed: this host has had it before")
	case o.Serial < a.lastSerial:
		const message = "it is replayed or out of order: it was signed at %s, and this host has had one from %s"
		err = fmt.Errorf(message, fleet.SignedAt(o.Serial), fleet.SignedAt(a.lastSerial))
	case !a.now.Before(o.Expires):
		const message = "it expired at %s, and this host's clock says %s"
		err = fmt.Errorf(message, o.Expires.UTC().Format(time.RFC3339), a.now.UTC().Format(time.RFC3339))
		err = report.Hint(err, "give it again, if need be with a longer --expires")
	}
	return o, signer, err
}
