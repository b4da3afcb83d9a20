package feedstore

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

const (
	// stallLimit is the longest time in which nothing is sent or received.
	stallLimit = time.Minute
	// callLimit bounds a whole request, and transferLimit one that moves a bundle or a delta.
	callLimit     = 5 * time.Minute
	transferLimit = 6 * time.Hour
	tries         = 4
	// throttledTries is for a request that the store finds too soon after the last.
	throttledTries = 20
	errorLimit     = 64 << 10
)

// request is one call to S3.
type request struct {
	method string
	// name is a file of the feed, or "" for the bucket.
	name   string
	query  url.Values
	header http.Header
	body   *Content
	// limit bounds the answer.
	limit int64
}

// storeError is a refusal by the store.
type storeError struct {
	status  int
	Code    string
	Message string
}

func (e storeError) Error() string {
	code := e.Code
	if code == "" {
		code = http.StatusText(e.status)
	}
	text := fmt.Sprintf("the store answered %d %s", e.status, code)
	if e.Message != "" {
		text += ": " + report.OneLine(e.Message)
	}
	return text
}

func (e storeError) Is(target error) bool {
	switch target {
	case fs.ErrNotExist:
		return e.status == http.StatusNotFound && e.Code != "NoSuchBucket"
	case ErrChanged:
		// S3 answers 409 to the loser of two conditional writes that overlap.
		return e.status == http.StatusPreconditionFailed || e.status == http.StatusConflict
	}
	return false
}

func (e storeError) explained() error {
	switch {
	case e.Code == "NoSuchBucket":
		return report.Hint(e, "check the bucket's name; holdfast does not make buckets")
	case e.Code == "RequestTimeTooSkewed":
		return report.Hint(e, "set this machine's clock")
	case e.status == http.StatusMovedPermanently || e.Code == "AuthorizationHeaderMalformed":
		return report.Hint(e, "set AWS_REGION to the bucket's region")
	case e.status == http.StatusForbidden || e.status == http.StatusUnauthorized || strings.Contains(e.Code, "Token"):
		const next = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile; " +
			"they must allow listing the bucket, and reading, writing and deleting under the prefix"
		return report.Hint(fmt.Errorf("wrong credentials, or too few rights: %w", e), next)
	}
	return e
}

// do makes a request, and repeats it if the network or the store fails. After a
// lost answer, a conditional write may thus meet its own result, and get ErrChanged.
func (b *bucket) do(ctx context.Context, r request) (File, error) {
	if err := r.addChecksum(ctx); err != nil {
		return File{}, fmt.Errorf("%s/%s: %w", b, r.name, err)
	}
	wait := backoff.NewExponentialBackOff()
	wait.InitialInterval = 200 * time.Millisecond
	try := func() (File, error) {
		file, err := b.unthrottled(ctx, r)
		if lasting(err) {
			return file, backoff.Permanent(err)
		}
		return file, err
	}
	file, err := backoff.Retry(ctx, try,
		backoff.WithBackOff(wait), backoff.WithMaxTries(tries), backoff.WithMaxElapsedTime(0))
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", strings.TrimSuffix(b.String()+"/"+r.name, "/"), err)
	}
	return file, nil
}

// lasting reports whether another try would fail in the same way.
func lasting(err error) bool {
	if _, tooLarge := errors.AsType[*durable.LimitError](err); tooLarge {
		return true
	}
	e, refused := errors.AsType[storeError](err)
	return refused && (e.status < http.StatusInternalServerError || e.status == http.StatusNotImplemented)
}

// addChecksum gives an upload its Content-MD5, without which a bucket with Object Lock refuses it.
// Of the checksums that would do, this is the one that every store knows.
func (r *request) addChecksum(ctx context.Context) error {
	if r.body == nil {
		return nil
	}
	return r.body.Read(ctx, func(body io.Reader) error {
		sum := md5.New()
		_, err := io.Copy(sum, body)
		r.header.Set("Content-MD5", base64.StdEncoding.EncodeToString(sum.Sum(nil)))
		return err
	})
}

// unthrottled makes a request, and waits for as long as the store asks for fewer. R2 takes one write a second to a key.
func (b *bucket) unthrottled(ctx context.Context, r request) (File, error) {
	for try := 1; ; try++ {
		file, err := b.send(ctx, r)
		e, _ := errors.AsType[storeError](err)
		if e.status != http.StatusTooManyRequests || try == throttledTries {
			return file, err
		}
		// Writers that wait for the same key must not all come back at once.
		if !proc.Pause(ctx, b.throttlePause+rand.N(b.throttlePause/4)) {
			return file, err
		}
	}
}

func (b *bucket) send(ctx context.Context, r request) (file File, err error) {
	if r.body == nil {
		return b.once(ctx, r, nil)
	}
	err = r.body.Read(ctx, func(body io.Reader) error {
		file, err = b.once(ctx, r, body)
		return err
	})
	return file, err
}

func (b *bucket) once(ctx context.Context, r request, body io.Reader) (File, error) {
	within := callLimit
	if r.body != nil && r.body.Immutable {
		within = transferLimit
	}
	ctx, stop := context.WithTimeoutCause(ctx, within, fmt.Errorf("stalled: not finished after %s", within))
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("stalled: nothing moved for %s", stallLimit)) })
	defer stalled.Stop()

	u := b.url(r.name)
	u.RawQuery = strings.ReplaceAll(r.query.Encode(), "+", "%20")
	req := (&http.Request{Method: r.method, URL: u, Header: http.Header{"User-Agent": {"holdfast"}}}).WithContext(ctx)
	maps.Copy(req.Header, r.header)
	sum := release.Hash(nil)
	if body != nil {
		sent := &upload{Reader: moving{body, stalled}, closed: make(chan struct{})}
		req.Body = sent
		req.ContentLength = r.body.Size
		sum = r.body.SHA256
		// net/http may still read the body after an early answer, and the caller is about to reuse it.
		defer func() {
			cancel(nil)
			<-sent.closed
		}()
	}
	b.sign(req, sum, time.Now())
	// The transport follows no redirect, so the credentials go nowhere else.
	resp, err := b.transport.RoundTrip(req)
	if err != nil {
		return File{}, cmp.Or(context.Cause(ctx), err)
	}
	defer resp.Body.Close()
	if resp.StatusCode >= 300 {
		e := storeError{status: resp.StatusCode}
		_ = xml.NewDecoder(io.LimitReader(resp.Body, errorLimit)).Decode(&e) // the status says enough without it
		return File{}, e.explained()
	}
	data, err := io.ReadAll(durable.Limit(moving{resp.Body, stalled}, "the answer", cmp.Or(r.limit, errorLimit)))
	return File{data, resp.Header.Get("ETag")}, err
}

// moving restarts the stall timer at each read.
type moving struct {
	io.Reader
	stalled *time.Timer
}

func (m moving) Read(p []byte) (int, error) {
	m.stalled.Reset(stallLimit)
	return m.Reader.Read(p)
}

// upload tells when net/http is done with a request's body.
type upload struct {
	io.Reader
	closed chan struct{}
	once   sync.Once
}

func (u *upload) Close() error {
	u.once.Do(func() { close(u.closed) })
	return nil
}
