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
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"holdfast/internal/durable"
	"holdfast/internal/release"
	"holdfast/internal/report"
)

// hashLimit is long enough to hash the largest file on a slow disk.
const hashLimit = 30 * time.Minute

// Progress is told how many bytes have arrived, and the total, which is -1 if it is unknown.
type Progress func(done, total int64)

// Download says what to fetch, and within which limits.
type Download struct {
	URL *url.URL
	// Header holds the conditions of the first request, if there are any.
	Header http.Header
	// Limit is the most bytes that are accepted. With Exact, it is the file's known size.
	Limit int64
	Exact bool
	// Text lets the server compress the answer. Other files arrive exactly as they are stored.
	Text bool
	// Within bounds the whole download. Zero stands for twice the client's Stall.
	Within time.Duration
	// Retries is how often in a row a request that brought nothing is made again.
	// One that was cut after it brought something is always continued.
	Retries  uint
	Progress Progress
}

// Answer is a file that was read into memory.
type Answer struct {
	Data   []byte
	Header http.Header
	// NotModified is set if the server answered a condition with 304.
	NotModified bool
}

// Read downloads a small file into memory.
func (c *Client) Read(ctx context.Context, d Download) (Answer, error) {
	var m memory
	t := transfer{Client: c, Download: d, to: &m, sameVersion: true}
	err := t.run(ctx)
	return Answer{Data: m.Bytes(), Header: t.header, NotModified: t.notModified}, err
}

// Save completes the file at path. What is there already, even from an earlier
// process, counts as the file's start, so the caller must verify the whole.
// After a failure the part that arrived stays, unless it is of no use.
func (c *Client) Save(ctx context.Context, d Download, path string) error {
	if d.Exact && durable.SizeOf(path) == d.Limit {
		return nil
	}
	err := (&transfer{Client: c, Download: d, to: file(path)}).run(ctx)
	if _, tooLarge := errors.AsType[*durable.LimitError](err); tooLarge || durable.Full(err) {
		return errors.Join(err, durable.Remove(path))
	}
	return err
}

// ErrMismatch says that a whole download does not have the hash that it should.
var ErrMismatch = errors.New("the download does not match its checksum")

// SaveChecked downloads a file with a known SHA-256. It appears at path only once
// it is whole and matches. Until then it is path.part, which a later call resumes.
func (c *Client) SaveChecked(ctx context.Context, d Download, path, sum string) error {
	part := path + ".part"
	// The first try may build on a damaged part, or end early without saying so.
	for range 2 {
		if err := c.Save(ctx, d, part); err != nil {
			return err
		}
		report.Step(ctx, "checking a download", hashLimit)
		if got, err := release.HashFile(part); err != nil {
			return err
		} else if got == sum {
			return cmp.Or(durable.Rename(part, path), durable.SyncDir(filepath.Dir(path)))
		} else if err := durable.Remove(part); err != nil {
			return err
		}
	}
	return ErrMismatch
}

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
		finished, err := backoff.Retry(ctx, func() (bool, error) {
			switch err := t.request(ctx); {
			case errors.Is(err, errCut) && t.to.size() > had && ctx.Err() == nil:
				return false, nil
			case err != nil && !temporary(err):
				return false, backoff.Permanent(err)
			default:
				return true, err
			}
		}, backoff.WithBackOff(wait), backoff.WithMaxTries(t.Retries+1), backoff.WithMaxElapsedTime(within))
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
	header, done := http.Header{}, t.to.size()
	if done > 0 || !t.Text {
		// net/http would unpack a .gz file that a server labels as its own compression.
		header.Set("Accept-Encoding", "identity")
	}
	if done == 0 {
		maps.Copy(header, t.Header)
	} else {
		header.Set("Range", fmt.Sprintf("bytes=%d-", done))
		if etag := t.header.Get("ETag"); t.sameVersion && etag != "" && !strings.HasPrefix(etag, "W/") {
			header.Set("If-Range", etag)
		} else if modified := t.header.Get("Last-Modified"); t.sameVersion && modified != "" {
			header.Set("If-Range", modified)
		}
	}
	err := t.get(ctx, t.URL, header, func(resp *http.Response) error { return t.receive(ctx, resp, done) })
	if done > 0 && (Status(err) == http.StatusRequestedRangeNotSatisfiable || errors.Is(err, errWrongRange)) {
		if err = t.to.reset(); err == nil {
			return t.request(ctx)
		}
	}
	return err
}

var errWrongRange = errors.New("the server sent another part of the file than was asked for")

// receive adds an answer to the done bytes that are there.
func (t *transfer) receive(ctx context.Context, resp *http.Response, done int64) error {
	t.header = resp.Header
	if resp.StatusCode == http.StatusNotModified {
		if t.notModified = len(t.Header) > 0; !t.notModified {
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
		first, last := done, int64(0)
		if _, _ = fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &total); first != done {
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
	} else if total < 0 && t.Exact {
		total = t.Limit
	}
	return t.to.add(readerFunc(func(p []byte) (int, error) {
		report.Step(ctx, "downloading", 2*t.Stall)
		n, err := resp.Body.Read(p)
		if done += int64(n); done > t.Limit {
			return 0, tooLarge
		} else if t.Progress != nil {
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
