package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fetch"
)

const (
	// CallLimit bounds one call, from connecting to the answer's last byte.
	CallLimit   = 20 * time.Second
	headerLimit = 64 << 10
	// answerLimit leaves room for an order.
	answerLimit = 2 * OrderLimit
)

// Caller makes calls to one server with one credential.
type Caller struct {
	Server, Credential string
	Transport          http.RoundTripper
}

// Transport trusts the certificates in ca, which may be empty, beside the system's.
func Transport(ca []byte) (*http.Transport, error) {
	t := fetch.NewTransport()
	t.MaxResponseHeaderBytes = headerLimit
	if len(ca) == 0 {
		return t, nil
	}
	if err := fetch.TrustAlso(t, ca); err != nil {
		return nil, fmt.Errorf("the CA %w", err)
	}
	return t, nil
}

// Call sends in as JSON, unless it is nil, and decodes an answer of at most limit bytes into out.
// It follows no redirect. If the server says no, the error holds a *Refusal.
func (c Caller) Call(ctx context.Context, method, path string, in, out any, limit int64) error {
	ctx, cancel := context.WithTimeoutCause(ctx, CallLimit, fmt.Errorf("no answer within %s", CallLimit))
	defer cancel()
	var body []byte
	var err error
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(c.Server, "/")+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"holdfast"}}
	if c.Credential != "" {
		req.Header.Set("Authorization", "Bearer "+c.Credential)
	}
	client := http.Client{
		Transport:     c.Transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		body, err = io.ReadAll(durable.Limit(resp.Body, "the answer", limit))
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if err != nil {
		return fmt.Errorf("cannot reach %s: %w", c.Server, err)
	}
	if resp.StatusCode != http.StatusOK {
		return c.refusal(resp.StatusCode, body)
	}
	if err := json.Unmarshal(body, out); err != nil {
		return fmt.Errorf("%s did not answer as a fleet server does", c.Server)
	}
	return nil
}

// refusal reads an answer whose status is an error. It may come from a proxy, and be anything.
func (c Caller) refusal(status int, body []byte) *Refusal {
	refusal := &Refusal{Status: status}
	if err := json.Unmarshal(body, refusal); err != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s answered %d %s", c.Server, status, http.StatusText(status))
	}
	refusal.Message = c.shown(refusal.Message)
	return refusal
}

// shown makes a server's words fit for a log or a terminal.
func (c Caller) shown(text string) string {
	if c.Credential != "" {
		text = strings.ReplaceAll(text, c.Credential, "[hidden]")
	}
	return Clip(report.OneLine(text), 500)
}

// Client is one host's side of the protocol. It makes one call at a time.
type Client struct {
	Caller
	Name, Machine, Boot string
	// Rename has Enrol ask for Name even if the server knows the host by another.
	Rename bool
	// serial is not stored, because an idle host writes nothing. It follows the clock, or the server's word.
	serial int64
}

// Enrol makes the client's credential known to the server, and sets its name to the one that the server gave.
func (c *Client) Enrol(ctx context.Context, secret, previous string) error {
	var got Enrolled
	ask := Enrolment{
		Secret:     secret,
		Credential: c.Credential,
		Previous:   previous,
		Name:       Clip(c.Name, NameLimit),
		Machine:    c.Machine,
		Rename:     c.Rename,
	}
	if err := c.Call(ctx, http.MethodPost, EnrolPath, ask, &got, answerLimit); err != nil {
		return err
	}
	if got.Name == "" {
		return fmt.Errorf("%s gave this host no name", c.Server)
	}
	c.Name = Clip(got.Name, NameLimit)
	return nil
}

// Report sends a report, with as many of its events as fit, and returns how many those were.
func (c *Client) Report(ctx context.Context, r Report) (answer Answer, events int, err error) {
	r.Host = c.Name
	r.Machine = c.Machine
	r.Boot = c.Boot
	r.fit()
	for range 3 {
		c.serial = max(c.serial+1, time.Now().UnixMilli())
		r.Serial = c.serial
		err = c.Call(ctx, http.MethodPost, ReportPath, r, &answer, answerLimit)
		// The clock was set back, or a command on this host has reported meanwhile.
		stale, ok := errors.AsType[*Refusal](err)
		if !ok || stale.Serial < r.Serial || stale.Serial >= SerialLimit/2 {
			break
		}
		c.serial = stale.Serial
	}
	if err != nil {
		return Answer{}, 0, err
	}
	answer.Why = c.shown(answer.Why)
	return answer, len(r.Events), nil
}

// fit cuts a report down to the limits. The events that it drops go with the next one.
func (r *Report) fit() {
	r.Events = first(r.Events, EventLimit)
	r.Findings = first(r.Findings, FindingLimit)
	r.Failed = first(r.Failed, FailedLimit)
	r.Facts.Addresses = first(r.Facts.Addresses, AddressLimit)
	r.Clip()
	for {
		const serialRoom = 32
		data, _ := json.Marshal(r)
		if len(data)+serialRoom <= ReportLimit {
			return
		}
		switch {
		case len(r.Events) > 1:
			r.Events = r.Events[:len(r.Events)/2]
		case len(r.Findings) > 0:
			r.Findings = r.Findings[:len(r.Findings)/2]
		case len(r.Failed) > 1:
			r.Failed = r.Failed[:len(r.Failed)/2]
		default:
			// JSON can spell one byte with six, so even these few texts may be too long.
			r.Reason = ClipMessage(r.Reason, NameLimit)
			r.Unhealthy = ClipMessage(r.Unhealthy, NameLimit)
			r.Recipient = ""
			r.Secrets = nil
			r.Facts.Addresses = nil
			return
		}
	}
}

func first[T any](list []T, n int) []T { return slices.Clone(list[:min(n, len(list))]) }
