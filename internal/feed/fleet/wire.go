// Package fleet is what a host and a fleet server say to each other, and the host's client.
//
// The host always calls, with JSON over HTTP:
//
//	POST /api/v1/enrol    trades an invitation's secret for a credential that the host chose
//	POST /api/v1/report   tells the host's state, and may ask to take a release
//	POST /api/v1/packages lists the host's packages, if an answer has asked for them
//
// Neither side trusts the other. An answer can let the host take a release that the
// signed index already offers it, and hand over an order, which changes no setting unless
// a release key has signed it. A report can only change the record of the host whose
// credential it carries. Both sides ignore fields that they do not know.
package fleet

import (
	"strings"
	"time"

	"holdfast/internal/base/evidence"
	"holdfast/internal/base/report"
)

// The routes that hosts call.
const (
	EnrolPath  = "/api/v1/enrol"
	ReportPath = "/api/v1/report"
)

// The limits of one report. The client cuts a report down to them, and the server refuses one past them.
const (
	ReportLimit  = 256 << 10
	EventLimit   = 100
	FindingLimit = 100
	FailedLimit  = 20
	// NameLimit is for a host's name and other short text, and TextLimit for a message. Both are in bytes.
	NameLimit = 253
	TextLimit = 8 << 10
	// SerialLimit keeps a serial exact in a JSON number, and far from overflow.
	SerialLimit = 1 << 53
)

// Enrolment asks to join the fleet. Sent again with the same credential, it gets the same answer.
type Enrolment struct {
	Secret     string `json:"secret"`
	Credential string `json:"credential"`
	// Previous is the credential of an earlier enrolment, whose name and history the host keeps.
	Previous string `json:"previous,omitempty"`
	Name     string `json:"name"`
	Machine  string `json:"machine"`
	// Rename is set if an operator chose Name, which then replaces the earlier enrolment's.
	Rename bool `json:"rename,omitempty"`
}

const suffixLength = 6

// WithSuffix returns a name for a host whose own is taken.
func WithSuffix(name, seed string) string {
	return Clip(name, NameLimit-2*suffixLength-1) + "-" + Hash(seed)[:suffixLength]
}

// NamedAfter reports whether name is wanted, with or without such a suffix.
func NamedAfter(name, wanted string) bool {
	if name == wanted {
		return true
	}
	example := WithSuffix(wanted, "")
	suffix, found := strings.CutPrefix(name, example[:len(example)-suffixLength])
	return found && len(suffix) == suffixLength && strings.Trim(suffix, "0123456789abcdef") == ""
}

// Enrolled gives the host's name in the fleet, which has a suffix if another host had it first.
type Enrolled struct {
	Name string `json:"name"`
}

// Report is one host's state and news.
type Report struct {
	Host string `json:"host"`
	// Serial rises with each report, so that none can be replayed.
	Serial int64 `json:"serial"`
	// Machine and Boot are hashes of the machine id and the boot id. By them the server notices a copied credential.
	Machine string `json:"machine"`
	Boot    string `json:"boot"`
	// Interval is the number of seconds between reports when nothing happens.
	Interval float64 `json:"interval"`
	Status
	// Events are those that the server has not yet acknowledged, oldest first.
	Events []Event `json:"events,omitempty"`
	Ask    *Ask    `json:"ask,omitempty"`
	// Result is that of the last order, until the server has it. Ready asks for the next order.
	Result *Result `json:"result,omitempty"`
	Ready  bool    `json:"ready,omitempty"`
	// Evidence is of a failure whose release shares it, or comes with the result of a signed order.
	Evidence *evidence.Evidence `json:"evidence,omitempty"`
	// Secrets is sent when the supervisor starts, and when it changes.
	Secrets *Secrets `json:"secrets,omitempty"`
}

// The states that a server tells apart. A host may report others.
const (
	StateStarting  = "starting"
	StateRebooting = "rebooting"
	StatePaused    = "paused"
	StateTrial     = "trial"
	StateGood      = "good"
	StateUnhealthy = "unhealthy"
	StateBlocked   = "blocked"
	StateFailed    = "failed"
	StateUnproven  = "unproven"
	// StateStopped is reported by a command, on a host where no supervisor runs.
	StateStopped = "stopped"
)

// PutOffCode is the code of the finding that a host was blocked by a release, and has put it off.
const PutOffCode = "feed-put-off"

// Status is the part of a report that stays the same while nothing happens.
type Status struct {
	// Version is the one that runs. Selected is set if another is about to.
	Version  string `json:"version"`
	Selected string `json:"selected,omitempty"`
	// State is the supervisor's, and Reason says why it is blocked or has failed.
	State   string `json:"state"`
	Reason  string `json:"reason,omitempty"`
	OnTrial bool   `json:"on_trial,omitempty"`
	// Applied is set if a trial is held up, although the release is in place on the host.
	Applied bool `json:"applied,omitempty"`
	// Unhealthy says which health checks fail, and why.
	Unhealthy string `json:"unhealthy,omitempty"`
	// Failed are the versions that failed on this host, the latest first.
	Failed    []Failure        `json:"failed,omitempty"`
	Feed      Feed             `json:"feed,omitzero"`
	Findings  []report.Finding `json:"findings,omitempty"`
	Program   string           `json:"program,omitempty"`
	Recipient string           `json:"recipient,omitempty"`
	Facts     Facts            `json:"facts,omitzero"`
	// TakesOrders is set by a program that knows orders. Held is set from a hold order until an unhold.
	TakesOrders bool `json:"takes_orders,omitempty"`
	Held        bool `json:"held,omitempty"`
}

// Feed is the outcome of the host's last poll.
type Feed struct {
	// Serial is that of the index which it read.
	Serial int64 `json:"serial,omitempty"`
	// Waiting is a version that the host will take once Why no longer holds.
	Waiting string `json:"waiting,omitempty"`
	Why     string `json:"why,omitempty"`
	// Stuck is set if the host takes nothing for now: it is paused or held, or its poll failed.
	Stuck bool `json:"stuck,omitempty"`
}

// Event is an entry of the host's history. Its ID and Time together identify it.
type Event struct {
	ID      int64     `json:"id"`
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind"`
	Version string    `json:"version"`
	Message string    `json:"message"`
}

// Ask is a request to take a release that has waves. A host asks before it downloads the
// release, before it adds the version, and on every try just before the release's first change.
type Ask struct {
	Version    string `json:"version"`
	Downloaded bool   `json:"downloaded,omitempty"`
	// Undelivered is set if the host's last try to add this version failed by a fault of its own, such as a full disk.
	Undelivered bool `json:"undelivered,omitempty"`
	// ByHand is set if an operator's command asks. A host that was excused then need not wait.
	ByHand bool `json:"by_hand,omitempty"`
}

// Answer says that a report and all its events are stored.
type Answer struct {
	// Admitted answers the report's Ask, and Why explains a no.
	Admitted bool   `json:"admitted"`
	Why      string `json:"why,omitempty"`
	// Next, in seconds, asks for the next report sooner than the interval, so that a trial is not taken for silence.
	Next float64 `json:"next,omitempty"`
	// SendPackages is set if the server has no list with the hash in the report's facts.
	SendPackages bool `json:"send_packages,omitempty"`
	// Order is the host's oldest open order, if the report was Ready.
	Order *Handover `json:"order,omitempty"`
}

// Refusal is the body of every answer whose status is an error.
type Refusal struct {
	Message string `json:"error"`
	// Serial is the last one that was accepted, if the report's was not above it.
	Serial int64 `json:"serial,omitempty"`
	Status int   `json:"-"`
}

func (r *Refusal) Error() string { return r.Message }

// Clip returns text as valid UTF-8 of at most limit bytes. It has no NUL, which PostgreSQL cannot store.
func Clip(text string, limit int) string {
	text = storable(text)
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
	}
	return text
}

// ClipMessage is Clip for a message, which keeps its end.
func ClipMessage(text string, limit int) string { return report.Shorten(storable(text), limit) }

func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\ufffd"), "\x00", "\ufffd")
}

// Clip cuts every text of the report to its limit, in place.
func (r *Report) Clip() {
	names := func(texts ...*string) {
		for _, text := range texts {
			*text = Clip(*text, NameLimit)
		}
	}
	messages := func(texts ...*string) {
		for _, text := range texts {
			*text = ClipMessage(*text, TextLimit)
		}
	}
	names(&r.Host, &r.Machine, &r.Boot, &r.Version, &r.Selected, &r.State, &r.Program, &r.Feed.Waiting, &r.Feed.Why)
	messages(&r.Reason, &r.Unhealthy, &r.Recipient)
	r.Facts.clip()
	for i := range r.Failed {
		names(&r.Failed[i].Version, (*string)(&r.Failed[i].Cause))
		messages(&r.Failed[i].Reason)
	}
	for i := range r.Findings {
		f := &r.Findings[i]
		names((*string)(&f.Severity), &f.Code)
		messages(&f.Message, &f.Next)
	}
	for i := range r.Events {
		e := &r.Events[i]
		names(&e.Kind, &e.Version)
		messages(&e.Message)
	}
	if r.Ask != nil {
		names(&r.Ask.Version)
	}
	if r.Result != nil {
		names(&r.Result.Ticket, &r.Result.Version)
		messages(&r.Result.Message)
	}
}
