package surface

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/fetch"
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/txn"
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

// request retries only briefly. A longer outage is left to the supervisor's own backoff.
func (d *Download) request(limit int64) fetch.Download {
	return fetch.Download{URL: d.url, Limit: limit, Within: 6 * time.Hour, Retries: 2}
}

// read returns a checksum list from the cache or else from its URL. It writes nothing.
func (d *Download) read(ctx context.Context, host layout.Layout) (_ []byte, err error) {
	if d.list, err = durable.ReadFile(CachePath(host, d.Name), release.ListLimit); !errors.Is(err, fs.ErrNotExist) {
		return d.list, err
	}
	answer, err := fetch.ForHost(host).Read(ctx, d.request(release.ListLimit))
	if err != nil {
		return nil, fmt.Errorf("download %s: %w", d.label, err)
	}
	d.list = append([]byte{}, answer.Data...) // never nil, even if the list is empty
	return d.list, nil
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
		return durable.WriteFile(path, d.list, 0o600)
	}
	err := fetch.ForHost(host).SaveChecked(ctx, d.request(release.FileLimit), path, d.Name)
	if errors.Is(err, fetch.ErrMismatch) {
		err = report.BlameRelease(err)
	}
	if err != nil {
		return fmt.Errorf("download %s: %w", d.label, err)
	}
	return nil
}
