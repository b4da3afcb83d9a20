package surface

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

const (
	// A download may be silent for stallLimit, and take downloadLimit in all.
	stallLimit    = 30 * time.Second
	downloadLimit = 6 * time.Hour
	// Longer outages are left to the supervisor's own backoff.
	downloadTries = 3
)

// Download is a file that the cache is to hold.
type Download struct {
	// Name is its name there: its hash, unless it is a checksum list.
	Name  string
	url   *url.URL
	label string
	// list is a checksum list's content, which planning has already read.
	list []byte
}

// CachePath returns where the cache keeps a download.
func CachePath(host layout.Layout, name ...string) string {
	return host.State(append([]string{"cache"}, name...)...)
}

// read returns a checksum list from the cache or else from its URL. It writes nothing.
func (d *Download) read(ctx context.Context, host layout.Layout) (_ []byte, err error) {
	if d.list, err = durable.ReadFile(CachePath(host, d.Name), release.ListLimit); errors.Is(err, fs.ErrNotExist) {
		err = d.get(ctx, release.ListLimit, func(body io.Reader) (err error) {
			d.list, err = io.ReadAll(body)
			return err
		})
	}
	return d.list, err
}

// Fetch puts the download in the cache, unless a sound copy is there.
func (d *Download) Fetch(ctx context.Context, host layout.Layout) error {
	path := CachePath(host, d.Name)
	if cached, err := txn.ReadFile(ctx, path); err != nil || cached.SHA256 == d.Name || cached.Exists && d.list != nil {
		return err
	}
	if err := durable.MkdirAll(CachePath(host), 0o700); err != nil {
		return err
	}
	if d.list != nil {
		return durable.Replace(path, bytes.NewReader(d.list), 0o600)
	}
	err := d.get(ctx, release.FileLimit, func(body io.Reader) error {
		return durable.Replace(path, txn.Verified(body, d.Name, "the download"), 0o600)
	})
	if _, wrong := errors.AsType[*txn.MismatchError](err); wrong {
		return report.BlameRelease(err)
	}
	return err
}

// get retries the request and the use of its body together, since a body can be cut short.
func (d *Download) get(ctx context.Context, limit int64, use func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, downloadLimit)
	defer cancel()
	wait := backoff.NewExponentialBackOff()
	wait.InitialInterval = 100 * time.Millisecond
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := d.try(ctx, limit, use)
		if _, tooLarge := errors.AsType[*durable.LimitError](err); tooLarge || durable.Full(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(wait), backoff.WithMaxTries(downloadTries))
	if err != nil {
		return fmt.Errorf("download %s: %w", d.label, err)
	}
	return nil
}

func (d *Download) try(ctx context.Context, limit int64, use func(io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("nothing came for %s", stallLimit)) })
	defer stall.Stop()
	report.Step(ctx, "downloading", stallLimit)

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, d.url.String(), nil)
	if err != nil {
		return system.WithoutURL(err)
	}
	// A checksum is of the bytes as served, and net/http would unpack a .gz labelled as encoded.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return system.WithoutURL(err)
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	case response.ContentLength > limit:
		return &durable.LimitError{Name: "the file", Limit: limit}
	}
	return use(durable.Limit(txn.Paced(ctx, moving{response.Body, stall}), "the file", limit))
}

// moving puts off the stall timer with every read.
type moving struct {
	r     io.Reader
	stall *time.Timer
}

func (m moving) Read(p []byte) (int, error) {
	m.stall.Reset(stallLimit)
	return m.r.Read(p)
}
