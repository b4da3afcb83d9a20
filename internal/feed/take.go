package feed

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/release"
	"holdfast/internal/versions"
)

// transfer is the download of one release, as a delta or as its bundle.
type transfer struct {
	Release
	// dir holds the downloads.
	dir    string
	faults *downloadFaults
	// delta is nil if the bundle is to be used. base is the directory of the version that it starts from.
	delta *Delta
	base  string
	// arrived is set once the file is whole, and has the right hash.
	arrived bool
}

// newTransfer chooses the smallest delta from a version that the host has.
func newTransfer(dir string, x Index, r Release, have []installed) *transfer {
	t := &transfer{Release: r, dir: dir, faults: loadFaults(dir, x.Serial, r)}
	for _, d := range r.Deltas {
		i := slices.IndexFunc(have, func(v installed) bool { return v.name == d.From && v.hasRelease })
		if i < 0 {
			// A package upgrade carries a release into a version of another name.
			i = slices.IndexFunc(have, func(v installed) bool { return v.tag == d.From })
		}
		if i >= 0 && t.faults.DeltaFault == "" && d.Size < t.missing() {
			t.delta = &d
			t.base = have[i].dir
		}
	}
	return t
}

// file returns the name in the feed, the hash and the size of what is to be downloaded.
func (t *transfer) file() (name, sum string, size int64) {
	if t.delta != nil {
		return t.delta.file(), t.delta.SHA256, t.delta.Size
	}
	return t.Release.file(), t.SHA256, t.Size
}

func (t *transfer) path() string {
	name, _, _ := t.file()
	return filepath.Join(t.dir, path.Base(name))
}

func (t *transfer) missing() int64 {
	_, _, size := t.file()
	return size - durable.SizeOf(t.path())
}

// fallBack gives up on deltas for this release, and says why.
func (t *transfer) fallBack(why error) error {
	t.faults.DeltaFault = fmt.Sprintf("the delta from %s to %s was not used: %s", t.delta.From, t.Version, why)
	t.delta = nil
	t.arrived = false
	return t.faults.save()
}

// fetch downloads the release. If it gives up on a delta, it switches t to the bundle, and must be called again.
func (c *Client) fetch(ctx context.Context, p *pollState, t *transfer) error {
	if t.delta == nil && t.faults.waiting() && !c.Asked {
		return t.faults.fault()
	}
	missing := t.missing()
	err := t.download(ctx, p.remote, c.Progress)
	wrong := errors.Is(err, errWrongBytes)
	status := fetch.Status(err)
	switch {
	case err == nil || ctx.Err() != nil:
		t.arrived = err == nil
		return err
	case t.delta == nil && wrong:
		return t.faults.damaged(err, p.cfg.Interval)
	case t.delta == nil || durable.Full(err) || status == http.StatusTooManyRequests:
		return err
	case wrong || notServed(err):
		return t.fallBack(err)
	}
	// A bad link is no reason to start on the larger file, unless the delta never gets any further.
	t.faults.IdleTries++
	if t.missing() < missing {
		t.faults.IdleTries = 0
	}
	if t.faults.IdleTries >= deltaTries {
		bundleURL := p.remote.Feed.JoinPath(t.Release.file())
		if probeErr := p.remote.Probe(ctx, bundleURL); probeErr == nil {
			return t.fallBack(err)
		}
	}
	saveErr := t.faults.save()
	return errors.Join(err, saveErr)
}

// download leaves the very bytes that the index describes in t's path, and beside a bundle its signature.
func (t *transfer) download(ctx context.Context, r *fetch.Client, progress Progress) error {
	name, sum, size := t.file()
	u := r.Feed.JoinPath(name)
	to := t.path()
	free, err := makeRoom(to)
	if err != nil {
		return err
	}
	need := t.missing()
	if need > free {
		return report.Hint(fmt.Errorf("no room for its %d bytes in %s", need, t.dir), "free some space on that disk")
	}
	if need > 0 {
		err = download(ctx, r, fetch.Download{URL: u, Limit: size, Exact: true, Progress: progress}, to)
	}
	if _, endless := errors.AsType[*durable.LimitError](err); endless {
		return fmt.Errorf("%s: %w size: it is longer than the index says", fetch.Shown(u), errWrongBytes)
	}
	if err != nil {
		return err
	}
	got, err := release.HashFile(to)
	if err != nil {
		return err
	}
	if got != sum {
		why := "it is not the file that the index describes"
		if t.missing() > 0 {
			why = "it is cut short on the server"
		}
		removeErr := durable.Remove(to)
		return errors.Join(fmt.Errorf("%s: %w hash: %s", fetch.Shown(u), errWrongBytes, why), removeErr)
	}
	if t.delta != nil {
		return nil
	}
	return fetchSignature(ctx, r, u, to)
}

// makeRoom deletes the other downloads in path's directory, and returns the space that is free there.
func makeRoom(path string) (int64, error) {
	dir := filepath.Dir(path)
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return 0, err
	}
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		note := e.Name() == faultsName || e.Name() == blockedName
		if note || strings.HasPrefix(e.Name(), filepath.Base(path)) {
			continue
		}
		if err := durable.RemoveAll(filepath.Join(dir, e.Name())); err != nil {
			return 0, err
		}
	}
	free, err := durable.Free(dir)
	return int64(free), err
}

func (t *transfer) open(ctx context.Context, keys bundle.Keys) (*bundle.Bundle, error) {
	if t.delta != nil {
		return bundle.OpenDelta(ctx, t.path(), t.delta.SHA256, t.Version, t.base)
	}
	// A current key has signed this bundle's hash, so its own signature may be from before a rotation.
	return bundle.Open(ctx, t.path(), keys.WithRetired())
}

// take delivers a download that has arrived. If its delta cannot be applied, it switches t to the bundle.
func (c *Client) take(ctx context.Context, p *pollState, x Index, t *transfer, h hostState) error {
	b, err := t.open(ctx, p.keys)
	if err == nil {
		err = c.Deliver(ctx, b)
		_ = b.Close() // it was only read
	}
	if err == nil {
		return c.noteTaken(ctx, p, x, t, h)
	}
	if errors.Is(err, bundle.ErrDelta) {
		return t.fallBack(err)
	}
	err = renamed(err, t.path(), "its bundle")
	// After a fault of the host's the download stays, for the next try.
	if report.ReleaseAtFault(err) && ctx.Err() == nil {
		reason := "refused at delivery: " + err.Error()
		_, markErr := versions.On(c.Host).Revoke(ctx, []string{t.Version}, versions.Faulty, reason)
		removeErr := durable.RemoveAll(t.dir)
		err = errors.Join(err, markErr, removeErr)
	}
	return &DeliveryError{Version: t.Version, Err: err}
}

// DeliveryError is the error of a poll that has downloaded a version, and could not deliver it.
type DeliveryError struct {
	Version string
	Err     error
}

func (e *DeliveryError) Error() string { return fmt.Sprintf("deliver %s: %v", e.Version, e.Err) }

func (e *DeliveryError) Unwrap() error { return e.Err }

// noteTaken follows a delivery. Each of its steps is tried, whatever became of the others.
func (c *Client) noteTaken(ctx context.Context, p *pollState, x Index, t *transfer, h hostState) error {
	p.Taken = t.Version
	var markErr, removeErr error
	if h.failing != "" {
		// By now the supervisor is exiting for the new version, and has cancelled ctx.
		lasting := context.WithoutCancel(ctx)
		_, markErr = versions.On(c.Host).Revoke(lasting, []string{h.failing}, versions.Faulty, h.failingReason)
	}
	rememberErr := c.remember(ctx, p, x, t.Version)
	// A version that may be put off keeps its download, until a poll finds it applied.
	if t.Waves == nil && p.cfg.Window == "" {
		removeErr = durable.RemoveAll(t.dir)
	}
	return errors.Join(markErr, rememberErr, removeErr)
}
