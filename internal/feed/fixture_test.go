package feed

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
	"holdfast/internal/release"
	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

// fixture is a feed, its server, and a host that follows it.
type fixture struct {
	*testing.T
	Publisher
	Dir    string
	server *httptest.Server
	cfg    config.Feed
	client *Client

	mu        sync.Mutex
	requests  []*http.Request
	intercept func(w http.ResponseWriter, r *http.Request) bool
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, Dir: t.TempDir()}
	f.Publisher = Publisher{Store: feedstore.Dir(f.Dir), Lifetime: time.Hour}
	f.client = &Client{Host: testkit.Must(layout.New(t.TempDir())), Deliver: f.deliver}
	f.useKey("first")
	f.server = httptest.NewServer(f)
	t.Cleanup(f.server.Close)
	f.cfg = config.Feed{URL: f.server.URL, Channel: "stable", Interval: time.Minute}
	return f
}

// useKey signs with a new key from now on, and has the host trust it too.
func (f *fixture) useKey(name string) {
	testkit.Check(f, os.MkdirAll(f.client.Host.Etc("keys"), 0o755))
	public := f.client.Host.Etc("keys", name+".pub")
	f.Key = testkit.Must(bundle.GenerateKey(filepath.Join(f.TempDir(), "k"), public, func() (string, error) { return "", nil }))
	testkit.Check(f, f.Trusted.Add(public))
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	f.requests = append(f.requests, r)
	intercept := f.intercept
	f.mu.Unlock()
	if intercept == nil || !intercept(w, r) {
		http.FileServer(http.Dir(f.Dir)).ServeHTTP(w, r)
	}
}

// serve answers for the paths that end in suffix, in place of the files. A nil handler ends that.
func (f *fixture) serve(suffix string, handler http.HandlerFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		mine := handler != nil && strings.HasSuffix(r.URL.Path, suffix)
		if mine {
			handler(w, r)
		}
		return mine
	}
}

// asked returns the requests so far for paths that end in suffix.
func (f *fixture) asked(suffix string) (list []*http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.requests {
		if strings.HasSuffix(r.URL.Path, suffix) {
			list = append(list, r)
		}
	}
	return list
}

const script = "#!/bin/sh\n"

func (f *fixture) build(version, tag, program string) *bundle.Bundle {
	dir, text := f.TempDir(), "manifest_version: 1\nrelease_tag: '"+tag+"'\n"
	for range 40 {
		text += "# " + rand.Text() + "\n"
	}
	testkit.WriteTree(f, dir, map[string]string{"program": program})
	manifest := release.File{Path: "manifest.yaml", Size: int64(len(text)), Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }}
	testkit.Check(f, bundle.Build(f.Context(), dir+"/b", version, dir+"/program", []release.File{manifest}, f.Key))
	b := testkit.Must(bundle.Open(f.Context(), dir+"/b", f.Key.Public()))
	f.Cleanup(func() { _ = b.Close() })
	return b
}

// publish offers a new version to every host, and returns its bundle's path in the feed.
func (f *fixture) publish(version string) string {
	b := f.build(version, version, script)
	testkit.Must(f.Publish(f.Context(), b, to(f.cfg.Channel, 100)))
	return filepath.Join(f.Dir, bundlesDir, b.SHA256+".tar.gz")
}

func (f *fixture) deliverFile(ctx context.Context, path string) error {
	b, err := bundle.Open(ctx, path, testkit.Must(bundle.TrustedKeys(f.client.Host)))
	if err != nil {
		return err
	}
	defer b.Close()
	return f.deliver(ctx, b)
}

func (f *fixture) deliver(ctx context.Context, b *bundle.Bundle) error {
	dir, done, err := f.store().Stage(ctx)
	testkit.Check(f, err)
	defer done()
	if err := b.Unpack(ctx, dir); err != nil {
		return err
	}
	return f.store().Admit(ctx, dir, b.Version)
}

func (f *fixture) store() versions.Store { return versions.On(f.client.Host) }

func (f *fixture) selected() string {
	v, _ := f.store().Read().Select()
	return v.Name
}

func (f *fixture) restart() { f.client = &Client{Host: f.client.Host, Deliver: f.client.Deliver} }

// takes polls, and wants that version taken, or none.
func (f *fixture) takes(version string) Result {
	f.Helper()
	res, err := f.client.Poll(f.Context(), f.cfg)
	if err != nil || res.Taken != version {
		f.Fatalf("took %q, want %q; error: %v", res.Taken, version, err)
	}
	return res
}

// refuses polls, and wants that error, with the versions and the selection as they were.
func (f *fixture) refuses(want string) (Result, error) {
	f.Helper()
	names := func() string {
		return f.selected() + strings.Join(testkit.Must(filepath.Glob(f.client.Host.Versions("*"))), " ")
	}
	before := names()
	res, err := f.client.Poll(f.Context(), f.cfg)
	if testkit.WantError(f.T, err, want); names() != before {
		f.Fatalf("the versions were %s, and are %s", before, names())
	}
	return res, err
}

func newKey(t testing.TB) bundle.SecretKey {
	name := filepath.Join(t.TempDir(), "k")
	return testkit.Must(bundle.GenerateKey(name+".key", name+".pub", func() (string, error) { return "", nil }))
}

func to(channel string, percent int) Publication {
	return Publication{Channel: channel, Offer: Offer{Rollout: percent}}
}

func (f *fixture) path(channel string) string { return filepath.Join(f.Dir, channel+indexSuffix) }

// empty replaces the stable index with one that lists nothing, and has the serial after the given one.
func (f *fixture) empty(serial int64) {
	testkit.Must(f.edit(f.Context(), false, func(_ context.Context, d *draft) error {
		c := d.find("stable")
		c.Releases, c.Serial, c.done = nil, serial, "emptied"
		return nil
	}))
}
