package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"holdfast/fleet/internal/server"
	"holdfast/fleet/internal/store"
	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/prompt"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/release/secret"
)

// giver is one run of a command that gives an order.
type giver struct {
	session
	// order is what all the hosts' orders have in common, and payload what is encrypted to each.
	order   fleet.Order
	payload fleet.Payload

	label, expires, keyFile, recipientsFile string
	wait                                    bool

	lifetime time.Duration
	key      bundle.SecretKey
	known    knownRecipients
}

// orderCommand makes cmd give an order. parse fills in its arguments, and returns the hosts' names.
func orderCommand(
	cmd *cobra.Command, kind fleet.OrderKind, parse func(g *giver, args []string) (hosts []string, err error),
) *cobra.Command {
	g := &giver{order: fleet.Order{Kind: kind}}
	onFleet(cmd, func(s session, args []string) error {
		g.session = s
		hosts, err := parse(g, args)
		if err != nil {
			return err
		}
		if err := refuseEmpty(hosts); err != nil {
			return err
		}
		return g.run(hosts)
	})
	selectorFlag(cmd, &g.label)
	flags := cmd.Flags()
	flags.Lookup("label").Usage = "give it to the hosts whose labels match a `SELECTOR`, in place of named ones"
	flags.StringVar(&g.expires, "expires", "1d", "the `TIME` for which the order waits for its host")
	flags.BoolVar(&g.wait, "wait", kind == fleet.Why, "wait for the result: exit 0 if it is done, and 1 if not")
	if kind.NeedsSignature() {
		flags.StringVar(&g.keyFile, "key", "",
			"sign with the secret release key in `FILE`, since a host takes this order only from its holder "+
				"(its password: "+prompt.PasswordVar+", or the terminal)")
		flags.StringVar(&g.recipientsFile, "recipients", "",
			"sign only for a host whose recipient is in `FILE`, as holdfast-fleet recipients has written it")
		_ = cmd.MarkFlagRequired("key") // it fails only for a flag that does not exist
	}
	return cmd
}

func (g *giver) run(names []string) error {
	if (len(names) > 0) == (g.label != "") {
		return usagef("name the hosts, or give --label, but not both")
	}
	if err := g.prepare(); err != nil {
		return err
	}
	hosts, err := g.hostsToOrder(names)
	if err != nil {
		return err
	}
	if g.payload.Size() > 0 {
		warnOfSharedRecipients(hosts)
	}
	given, err := g.giveAll(hosts)
	if len(given) == 0 {
		return err
	}
	waited := false
	if g.wait {
		waitErr := g.awaitOrders(given)
		waited = waitErr == nil
		err = errors.Join(err, waitErr)
	}
	show := g.printOrders
	if g.order.Kind == fleet.Why {
		show = g.printWhy
	}
	return errors.Join(show(given), err, notDone(given, waited))
}

// prepare checks the flags, and reads the files that they name.
func (g *giver) prepare() (err error) {
	g.lifetime = config.ParseDays(g.expires)
	if g.lifetime <= 0 || g.lifetime > fleet.LongestOrder {
		return usagef("--expires needs a time such as 10m or 7d, of at most %dd", fleet.LongestOrder/(24*time.Hour))
	}
	if !g.order.Kind.NeedsSignature() {
		return nil
	}
	if g.payload.Size() > fleet.PayloadLimit {
		err := &durable.LimitError{Name: "what the order carries", Limit: fleet.PayloadLimit}
		return report.Hint(err, "ship a larger secret in a release, with: holdfast secret set")
	}
	if g.recipientsFile != "" {
		if g.known, err = readKnownRecipients(g.recipientsFile); err != nil {
			return err
		}
	}
	g.key, err = bundle.LoadKey(g.keyFile, func() (string, error) {
		return prompt.Password(g.ctx, "Password for "+g.keyFile)
	})
	return err
}

// hostsToOrder looks every host up first, so that a mistyped name gives no order at all. Each comes once.
func (g *giver) hostsToOrder(names []string) (hosts []store.Recipient, err error) {
	if g.label != "" {
		hosts, err = g.recipients("", g.label)
	}
	for _, name := range names {
		found, err := g.recipients(name, "")
		if err != nil {
			return nil, err
		}
		// A server that gave more could have one command sign for the whole fleet.
		if len(found) != 1 || found[0].Host != name {
			return nil, fmt.Errorf("the server was asked for the host %s, and answered with others", name)
		}
		hosts = append(hosts, found[0])
	}
	seen := map[string]bool{}
	hosts = slices.DeleteFunc(hosts, func(h store.Recipient) bool {
		repeated := seen[h.Host]
		seen[h.Host] = true
		return repeated
	})
	return hosts, err
}

// giveAll goes on after a host that no order can be made for, and stops when the server refuses a request.
func (g *giver) giveAll(hosts []store.Recipient) (given []store.Order, _ error) {
	var faults []error
	var batch []store.NewOrder
	size := 0
	// All have one serial, so a host that the server lists under two names still takes the order once.
	now := time.Now()
	g.order.Serial = now.UnixMicro()
	g.order.Expires = now.Add(g.lifetime).UTC()
	for i, host := range hosts {
		if order, err := g.orderFor(host); err != nil {
			faults = append(faults, fmt.Errorf("no order for %s: %w", report.OneLine(host.Host), err))
		} else {
			batch = append(batch, order)
			size += len(order.Signed)
		}
		full := len(batch) == store.GiveLimit || size > server.OrdersLimit/2
		if len(batch) == 0 || (!full && i < len(hosts)-1) {
			continue
		}
		var stored []store.Order
		if err := g.call(http.MethodPost, []string{"orders"}, nil, batch, &stored); err != nil {
			if refusalStatus(err) == 0 {
				err = report.Hint(err, "the server may have the order all the same; see: holdfast-fleet orders")
			}
			return given, errors.Join(append(faults, err)...)
		}
		given = append(given, stored...)
		batch = nil
		size = 0
	}
	return given, errors.Join(faults...)
}

func (g *giver) orderFor(host store.Recipient) (store.NewOrder, error) {
	if !g.order.Kind.NeedsSignature() {
		return store.NewOrder{Host: host.Host, Kind: g.order.Kind, Seconds: g.lifetime.Seconds()}, nil
	}
	if host.Recipient == "" {
		return store.NewOrder{}, errors.New("it has not reported its recipient yet")
	}
	if err := g.known.check(host); err != nil {
		return store.NewOrder{}, err
	}
	o := g.order
	o.Recipient = host.Recipient
	o.Machine = host.Machine
	if o.Kind == fleet.Rollback && o.Version == "" {
		if host.Version == "" {
			return store.NewOrder{}, errors.New("it runs no version to roll back from")
		}
		o.Version = host.Version
	}
	var err error
	if g.payload.Size() > 0 {
		if o.Payload, err = encryptTo(host.Recipient, g.payload); err != nil {
			return store.NewOrder{}, err
		}
	}
	signed, err := o.Sign(g.key)
	return store.NewOrder{Host: host.Host, Signed: signed}, err
}

func encryptTo(recipient string, payload fleet.Payload) ([]byte, error) {
	to, err := secret.OneRecipient(recipient)
	if err != nil {
		return nil, errors.New("what it reports as its recipient is none")
	}
	plain, err := json.Marshal(payload)
	if err != nil {
		return nil, err
	}
	return secret.Encrypt(plain, to, false)
}
