package fleet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
)

const (
	// PayloadLimit bounds the values, secrets or identities of one order.
	// OrderLimit bounds the signed order, in which base64 has made them larger.
	PayloadLimit = 64 << 10
	OrderLimit   = 192 << 10
	// LongestOrder is how long an order may wait for its host.
	LongestOrder = 30 * 24 * time.Hour
)

// OrderKind names one of the fixed list of things that a host can be told to do.
type OrderKind string

// The kinds.
const (
	Retry       OrderKind = "retry"
	Hold        OrderKind = "hold"
	Unhold      OrderKind = "unhold"
	Set         OrderKind = "set"
	Rollback    OrderKind = "rollback"
	DataRestore OrderKind = "data restore"
	DataRemove  OrderKind = "data remove"
	Move        OrderKind = "move"
	Grant       OrderKind = "grant"
	Why         OrderKind = "why"
)

// NeedsSignature is false only for the kinds with which a server decides when a signed release is tried.
func (k OrderKind) NeedsSignature() bool { return k != Retry && k != Hold && k != Unhold }

// Order is what a host is told to do. A release key signs all of it, as JSON.
// An order that needs no signature has only a Kind.
type Order struct {
	Kind OrderKind `json:"kind"`
	// Recipient is the public half of the host's own identity, and Machine is as in its reports.
	Recipient string `json:"recipient,omitempty"`
	Machine   string `json:"machine,omitempty"`
	// Serial is the signer's time in microseconds since 1970. A host takes only rising serials.
	// If the server chose it, the server could reorder a host's orders.
	Serial  int64     `json:"serial,omitempty"`
	Expires time.Time `json:"expires,omitzero"`

	// Version is the one to roll back from, so that a delayed rollback cannot hit its successor.
	// For Why it is the one to tell of, or "" for the last that failed.
	Version string `json:"version,omitempty"`
	// Data is a data surface's id or directory. Copy is the number of one of its copies, or 0 for the snapshot.
	Data    string `json:"data,omitempty"`
	Copy    int    `json:"copy,omitempty"`
	Channel string `json:"channel,omitempty"`

	// Payload is a Payload as JSON, encrypted to Recipient. The lists name what it holds, for the log.
	Payload    []byte   `json:"payload,omitempty"`
	Values     []string `json:"values,omitempty"`
	Secrets    []string `json:"secrets,omitempty"`
	Identities []string `json:"identities,omitempty"`
}

// Payload is the part of an order that only its host can read.
type Payload struct {
	// A value is bytes, since JSON would change text that is not UTF-8.
	Values  map[string][]byte `json:"values,omitempty"`
	Secrets map[string][]byte `json:"secrets,omitempty"`
	// Identities is a file as age-keygen writes it.
	Identities []byte `json:"identities,omitempty"`
}

// Size counts what PayloadLimit bounds.
func (p Payload) Size() int {
	size := len(p.Identities)
	for _, texts := range []map[string][]byte{p.Values, p.Secrets} {
		for key, text := range texts {
			size += len(key) + len(text)
		}
	}
	return size
}

// Sign returns the order's file.
func (o Order) Sign(key bundle.SecretKey) (string, error) {
	if err := o.check(); err != nil {
		return "", err
	}
	content, err := json.Marshal(o)
	if err != nil {
		return "", err
	}
	file := key.SealOrder(append(content, '\n'))
	if len(file) > OrderLimit {
		return "", &durable.LimitError{Name: "the signed order", Limit: OrderLimit}
	}
	return string(file), nil
}

// OpenOrder returns the order in a file that one of the keys signed, and that key's id.
// Whom it is for, and whether it is still good, is for the caller to judge.
func OpenOrder(file string, keys bundle.Keys) (o Order, signer string, err error) {
	if len(file) > OrderLimit {
		return Order{}, "", &durable.LimitError{Name: "the signed order", Limit: OrderLimit}
	}
	content, signer, err := keys.OpenOrder([]byte(file))
	if err != nil {
		return Order{}, "", err
	}
	// A field of a later program may narrow the order, so it is not ignored.
	strict := json.NewDecoder(bytes.NewReader(content))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&o); err != nil {
		return Order{}, "", fmt.Errorf("it is malformed, or needs a later holdfast: %w", err)
	}
	return o, signer, o.check()
}

// check refuses a signed order that lacks what its kind needs.
func (o Order) check() error {
	validSerial := o.Serial >= 1 && o.Serial <= SerialLimit
	if o.Recipient == "" || o.Machine == "" || !validSerial || o.Expires.IsZero() {
		return errors.New("a signed order needs a recipient, a machine, a serial and an expiry")
	}
	complete := false
	switch o.Kind {
	case Set:
		keys := slices.Concat(o.Values, o.Secrets)
		invalid := slices.ContainsFunc(keys, func(key string) bool { return !envfile.ValidKey(key) })
		complete = len(o.Payload) > 0 && len(keys) > 0 && !invalid
	case Grant:
		complete = len(o.Payload) > 0 && len(o.Identities) > 0
	case Rollback:
		complete = layout.ValidName(o.Version)
	case DataRestore, DataRemove:
		complete = o.Data != "" && o.Copy >= 0
	case Move:
		complete = layout.ValidName(o.Channel)
	case Why:
		complete = o.Version == "" || layout.ValidName(o.Version)
	default:
		return fmt.Errorf("%q is no signed order that this holdfast knows", Clip(string(o.Kind), NameLimit))
	}
	if !complete {
		return fmt.Errorf("the arguments of %s are missing or malformed", o.Kind)
	}
	return nil
}

// String says what the order is, for a list or a log. It has no value and no secret.
func (o Order) String() string {
	words := []string{string(o.Kind)}
	switch o.Kind {
	case Set:
		words = append(words, o.Values...)
		for _, key := range o.Secrets {
			words = append(words, "--secret", key)
		}
	case Grant:
		words = append(words, o.Identities...)
	case Rollback:
		words = append(words, "from", o.Version)
	case DataRestore, DataRemove:
		words = append(words, report.Quote(o.Data), CopyName(o.Copy))
	case Move:
		words = append(words, "to", o.Channel)
	case Why:
		words = append(words, o.Version)
	}
	return Clip(strings.TrimSpace(strings.Join(words, " ")), NameLimit)
}

// SignedAt spells a serial as the time that it is.
func SignedAt(serial int64) string {
	return time.UnixMicro(serial).UTC().Format("2006-01-02T15:04:05.000Z")
}

// CopyName spells a copy of data as the commands take it.
func CopyName(number int) string {
	if number == 0 {
		return "snapshot"
	}
	return strconv.Itoa(number)
}

// Handover is an order on its way to a host. The server repeats it until the host has reported a result.
type Handover struct {
	// Ticket is random, so that not even a restored database gives one twice. By it the host knows a repeat.
	Ticket string    `json:"ticket"`
	Kind   OrderKind `json:"kind"`
	// Signed is the order's file, if it needs a signature.
	Signed string `json:"signed,omitempty"`
}

// OrderState says how far an order has come.
type OrderState string

// An order is open while it is waiting or sent. A host reports one of the next three states.
const (
	Waiting   OrderState = "waiting"
	Sent      OrderState = "sent"
	Done      OrderState = "done"
	Failed    OrderState = "failed"
	Refused   OrderState = "refused"
	Expired   OrderState = "expired"
	Cancelled OrderState = "cancelled"
)

// Open reports whether the order has yet to end.
func (s OrderState) Open() bool { return s == Waiting || s == Sent }

// Result says how an order ended on its host.
type Result struct {
	Ticket  string     `json:"ticket"`
	State   OrderState `json:"state"`
	Message string     `json:"message"`
	// Version is the one whose failure a retry has forgotten, or whose evidence comes with the result.
	Version string `json:"version,omitempty"`
}
