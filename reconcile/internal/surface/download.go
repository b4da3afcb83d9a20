package surface

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/release"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
)

// download is a file that the cache is to hold.
type download struct {
	// name is its name there: its hash, unless it is a checksum list.
	name  string
	url   *url.URL
	label string
	// list is a checksum list's content, which planning has already read.
	list []byte
}

// checksums is one sha256sum list.
type checksums struct {
	name string
	// byName is nil in a source that is not built yet, and so has no list of its own.
	byName map[string]string
	// download is the list itself, if it came from a URL.
	download *download
}

// find returns the checksum listed under the first of the names that has one.
func (c checksums) find(names ...string) string {
	for _, name := range names {
		if sum := c.byName[name]; sum != "" {
			return sum
		}
	}
	return ""
}

// cachePath returns where the cache keeps a download.
func cachePath(host layout.Layout, name ...string) string {
	return host.State(append([]string{"cache"}, name...)...)
}

// request retries only briefly. A longer outage is left to the supervisor's own backoff.
func (d *download) request(limit int64) fetch.Download {
	return fetch.Download{URL: d.url, Limit: limit, Within: 6 * time.Hour, Retries: 2}
}

// read returns a checksum list from the cache or else from its URL. It writes nothing.
func (d *download) read(ctx context.Context, host layout.Layout) ([]byte, error) {
	cached, err := durable.ReadFile(cachePath(host, d.name), release.ListLimit)
	if !errors.Is(err, fs.ErrNotExist) {
		d.list = cached
		return cached, err
	}
	answer, err := fetch.ForHost(host).Read(ctx, d.request(release.ListLimit))
	if err != nil {
		return nil, driver.Unavailable{Err: fmt.Errorf("download %s: %w", d.label, err)}
	}
	d.list = append([]byte{}, answer.Data...) // never nil, even if the list is empty
	return d.list, nil
}

// fetch puts the download in the cache, unless a sound copy is there.
func (d *download) fetch(ctx context.Context, host layout.Layout) error {
	path := cachePath(host, d.name)
	cached, err := driver.ReadFile(ctx, path)
	if err != nil {
		return err
	}
	hasList := d.list != nil && cached.Exists
	if hasList || cached.SHA256 == d.name {
		return nil
	}
	if err := durable.MkdirAll(cachePath(host), 0o700); err != nil {
		return err
	}
	if d.list != nil {
		return durable.WriteFile(path, d.list, 0o600)
	}
	err = fetch.ForHost(host).SaveChecked(ctx, d.request(release.FileLimit), path, d.name)
	if errors.Is(err, fetch.ErrMismatch) {
		err = report.BlameRelease(err)
	}
	if err != nil {
		return driver.Unavailable{Err: fmt.Errorf("download %s: %w", d.label, err)}
	}
	return nil
}

// into returns the step that fetches the download into a host's cache.
func (d *download) into(host layout.Layout) *driver.Step {
	st := &driver.Step{}
	st.Target = d.name
	st.Fetch = func(ctx context.Context) error {
		return d.fetch(report.During(ctx, "downloading "+d.label), host)
	}
	return st
}

// PruneCache removes all downloads but those to keep. What cannot go now goes after a later change.
func PruneCache(host layout.Layout, keep []string) {
	needed := map[string]bool{}
	for _, name := range keep {
		needed[name] = true
	}
	files, _ := os.ReadDir(cachePath(host))
	for _, f := range files {
		if !needed[f.Name()] {
			_ = durable.Remove(cachePath(host, f.Name()))
		}
	}
}

func opener(path string) txn.Content {
	return func() (io.ReadCloser, error) { return durable.Open(path, release.FileLimit) }
}
