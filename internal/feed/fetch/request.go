package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

const (
	redirectLimit   = 10
	retryAfterLimit = 24 * time.Hour
)

// errCut marks an answer that began, and did not end.
var errCut = errors.New("cut short")

// StatusError is an answer that is not the file.
type StatusError struct {
	Code int
	// RetryAfter is how long the server asked to be left alone, up to a day.
	RetryAfter time.Duration
}

func (e StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the server answered %d %s", e.Code, http.StatusText(e.Code)))
}

// Is makes a file that the server does not have count as fs.ErrNotExist.
func (e StatusError) Is(target error) bool {
	return target == fs.ErrNotExist && (e.Code == http.StatusNotFound || e.Code == http.StatusGone)
}

// Status returns the HTTP status that err stands for, or 0.
func Status(err error) int {
	e, _ := errors.AsType[StatusError](err)
	return e.Code
}

// retryAfter returns how long an answer asks the client to wait, or 0.
func retryAfter(answer http.Header) time.Duration {
	text := answer.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	// The server's clock counts, since the host's may be wrong.
	now, err := http.ParseTime(answer.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return at.Sub(now)
}

func (c *Client) statusError(u *url.URL, resp *http.Response) error {
	e := StatusError{Code: resp.StatusCode, RetryAfter: min(retryAfter(resp.Header), retryAfterLimit)}
	if e.Code == http.StatusUnauthorized && c.token == "" && sameOrigin(u, c.fleetServer) {
		const next = "the fleet server has forgotten this host, or its invitation has ended: " +
			"enrol it again with: holdfast enrol FILE"
		return report.Hint(e, next)
	}
	if !c.onFeedServer(u) {
		return e
	}
	switch e.Code {
	case http.StatusForbidden:
		const next = "check the token in feed.token_file, and the URL and the channel: " +
			"object stores also answer 403 for a file that is missing"
		return report.Hint(e, next)
	case http.StatusUnauthorized:
		if c.credential != "" && c.token == "" {
			const next = "the host's credential goes only to its fleet server's own address: " +
				"start that server with --public-feed, or give the feed's token in feed.token_file"
			return report.Hint(e, next)
		}
		return report.Hint(e, "check the token in feed.token_file")
	}
	return e
}

// Probe asks for the first byte of u by the way that a download takes, and
// returns nil if it is served. It is a GET, because the target of a redirect may
// be signed for that method alone.
func (c *Client) Probe(ctx context.Context, u *url.URL) error {
	return c.get(ctx, u, http.Header{"Range": {"bytes=0-0"}}, func(*http.Response) error { return nil })
}

// get makes one request and passes the answer to use, unless its status is an error.
func (c *Client) get(ctx context.Context, u *url.URL, header http.Header, use func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(c.Stall, func() { cancel(fmt.Errorf("stalled: nothing arrived for %s", c.Stall)) })
	defer stalled.Stop()
	resp, err := c.open(ctx, u, header)
	if err != nil {
		return c.discreet(u, cmp.Or(context.Cause(ctx), err))
	}
	body := resp.Body
	defer body.Close()
	if resp.StatusCode >= 300 && resp.StatusCode != http.StatusNotModified {
		return c.statusError(u, resp)
	}
	resp.Body = io.NopCloser(readerFunc(func(p []byte) (int, error) {
		stalled.Reset(c.Stall)
		n, err := body.Read(p)
		stalled.Stop() // a slow disk is not the server's silence
		if errors.Is(err, io.EOF) {
			return n, io.EOF
		}
		err = cmp.Or(context.Cause(ctx), err)
		if err != nil {
			return n, fmt.Errorf("%w: %w", errCut, c.discreet(u, err))
		}
		return n, nil
	}))
	return use(resp)
}

// open sends the request. For a file:// URL it answers by itself, and ignores conditions and ranges.
func (c *Client) open(ctx context.Context, u *url.URL, header http.Header) (*http.Response, error) {
	if u.Scheme == "file" {
		f, err := durable.Open(u.Path, math.MaxInt64)
		if err != nil {
			return nil, err
		}
		return &http.Response{StatusCode: http.StatusOK, ContentLength: durable.SizeOf(u.Path), Body: f}, nil
	}
	client := http.Client{Transport: hop{c}, CheckRedirect: limitRedirects}
	req := &http.Request{Method: http.MethodGet, URL: u, Header: header}
	return client.Do(req.WithContext(ctx))
}

func limitRedirects(_ *http.Request, via []*http.Request) error {
	if len(via) > redirectLimit {
		return fmt.Errorf("more than %d redirects", redirectLimit)
	}
	return nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
