package surface

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"slices"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/fetch"
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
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
func (d *download) read(ctx context.Context, host layout.Layout) (_ []byte, err error) {
	if d.list, err = durable.ReadFile(cachePath(host, d.name), release.ListLimit); !errors.Is(err, fs.ErrNotExist) {
		return d.list, err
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
	if cached, err := driver.ReadFile(ctx, path); err != nil || cached.SHA256 == d.name || cached.Exists && d.list != nil {
		return err
	}
	if err := durable.MkdirAll(cachePath(host), 0o700); err != nil {
		return err
	}
	if d.list != nil {
		return durable.WriteFile(path, d.list, 0o600)
	}
	err := fetch.ForHost(host).SaveChecked(ctx, d.request(release.FileLimit), path, d.name)
	if errors.Is(err, fetch.ErrMismatch) {
		err = report.BlameRelease(err)
	}
	if err != nil {
		return driver.Unavailable{Err: fmt.Errorf("download %s: %w", d.label, err)}
	}
	return nil
}

func (d *download) into(host layout.Layout) *driver.Step {
	st := &driver.Step{Fetch: func(ctx context.Context) error { return d.fetch(report.During(ctx, "downloading "+d.label), host) }}
	st.Target = d.name
	return st
}

// PruneCache removes the downloads that no release needs. What cannot go now goes after a later change.
func PruneCache(host layout.Layout, byRelease map[string][]string) {
	needed := slices.Concat(slices.Collect(maps.Values(byRelease))...)
	slices.Sort(needed)
	files, _ := os.ReadDir(cachePath(host))
	for _, f := range files {
		if _, found := slices.BinarySearch(needed, f.Name()); !found {
			_ = durable.Remove(cachePath(host, f.Name()))
		}
	}
}
