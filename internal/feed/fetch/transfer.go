package fetch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// transfer is a download that is under way.
type transfer struct {
	*Client
	Download
	to sink
	// sameVersion asks the server to continue only if the file has not changed. A
	// caller that checks a hash does without, since a CDN's nodes may disagree on an ETag.
	sameVersion bool

	header      http.Header
	notModified bool
}

func (t *transfer) run(ctx context.Context) error {
	within := cmp.Or(t.Within, 2*t.Stall)
	ctx, cancel := context.WithTimeoutCause(ctx, within, fmt.Errorf("stalled: not finished after %s", within))
	defer cancel()
	for {
		wait := backoff.NewExponentialBackOff()
		wait.InitialInterval = 200 * time.Millisecond
		had := t.to.size()
		try := func() (finished bool, err error) {
			err = t.request(ctx)
			if errors.Is(err, errCut) && t.to.size() > had && ctx.Err() == nil {
				return false, nil // it brought something, so the count of tries starts again
			}
			if err != nil && !temporary(err) {
				return false, backoff.Permanent(err)
			}
			return true, err
		}
		finished, err := backoff.Retry(ctx, try,
			backoff.WithBackOff(wait), backoff.WithMaxTries(t.Retries+1), backoff.WithMaxElapsedTime(within))
		if finished || err != nil {
			return err
		}
	}
}

// temporary reports whether the same request might work in a moment.
func temporary(err error) bool {
	if status, ok := errors.AsType[StatusError](err); ok {
		return status.Code >= 500 && status.RetryAfter <= 0
	}
	_, tooLarge := errors.AsType[*durable.LimitError](err)
	_, ofTheDisk := errors.AsType[*fs.PathError](err)
	return !tooLarge && !ofTheDisk
}

// request asks for what is still missing.
func (t *transfer) request(ctx context.Context) error {
	report.Step(ctx, "downloading", 2*t.Stall)
	done := t.to.size()
	receive := func(resp *http.Response) error { return t.receive(ctx, resp, done) }
	err := t.get(ctx, t.URL, t.requestHeader(done), receive)
	cannotResume := Status(err) == http.StatusRequestedRangeNotSatisfiable || errors.Is(err, errWrongRange)
	if done == 0 || !cannotResume {
		return err
	}
	if err := t.to.reset(); err != nil {
		return err
	}
	return t.request(ctx)
}

// requestHeader asks for what follows the done bytes that are there.
func (t *transfer) requestHeader(done int64) http.Header {
	header := http.Header{}
	if done > 0 || !t.Text {
		// net/http would unpack a .gz file that a server labels as its own compression.
		header.Set("Accept-Encoding", "identity")
	}
	if done == 0 {
		maps.Copy(header, t.Header)
		return header
	}
	header.Set("Range", fmt.Sprintf("bytes=%d-", done))
	if !t.sameVersion {
		return header
	}
	etag := t.header.Get("ETag")
	modified := t.header.Get("Last-Modified")
	if etag != "" && !strings.HasPrefix(etag, "W/") {
		header.Set("If-Range", etag)
	} else if modified != "" {
		header.Set("If-Range", modified)
	}
	return header
}

var errWrongRange = errors.New("the server sent another part of the file than was asked for")

// receive adds an answer to the done bytes that are there.
func (t *transfer) receive(ctx context.Context, resp *http.Response, done int64) error {
	t.header = resp.Header
	if resp.StatusCode == http.StatusNotModified {
		t.notModified = len(t.Header) > 0
		if !t.notModified {
			return StatusError{Code: resp.StatusCode}
		}
		return nil
	}
	total := resp.ContentLength
	if resp.StatusCode == http.StatusPartialContent {
		if total >= 0 {
			total += done
		}
		// A server may send less than the rest, and then says how much there is in all.
		first := done
		var last int64
		_, _ = fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &total)
		if first != done {
			return errWrongRange
		}
	} else if done > 0 {
		if err := t.to.reset(); err != nil {
			return err
		}
		done = 0
	}
	tooLarge := &durable.LimitError{Name: "the download", Limit: t.Limit}
	if total > t.Limit {
		return tooLarge
	}
	if total < 0 && t.Exact {
		total = t.Limit
	}
	return t.to.add(readerFunc(func(p []byte) (int, error) {
		report.Step(ctx, "downloading", 2*t.Stall)
		n, err := resp.Body.Read(p)
		done += int64(n)
		if done > t.Limit {
			return 0, tooLarge
		}
		if t.Progress != nil {
			t.Progress(done, total)
		}
		if errors.Is(err, io.EOF) && done < total {
			err = fmt.Errorf("%w: %d of %d bytes arrived", errCut, done, total)
		}
		return n, err
	}))
}

// sink is where a download goes. add keeps what it read before an error.
type sink interface {
	size() int64
	reset() error
	add(io.Reader) error
}

type file string

func (f file) size() int64           { return durable.SizeOf(string(f)) }
func (f file) reset() error          { return durable.Remove(string(f)) }
func (f file) add(r io.Reader) error { return durable.Append(string(f), r, 0o600) }

type memory struct{ bytes.Buffer }

func (m *memory) size() int64 { return int64(m.Len()) }

func (m *memory) reset() error {
	m.Reset()
	return nil
}

func (m *memory) add(r io.Reader) error {
	_, err := m.ReadFrom(r)
	return err
}
