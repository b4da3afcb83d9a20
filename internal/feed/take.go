package feed

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/bundle"
	"holdfast/internal/durable"
	"holdfast/internal/fetch"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/internal/versions"
)

// parcel is the download of one release, as a delta or as its bundle.
type parcel struct {
	Release
	// dir holds the downloads.
	dir      string
	setbacks *setbacks
	// delta is nil if the bundle is to be used. base is the directory of the version that it starts from.
	delta *Delta
	base  string
	// arrived is set once the file is whole, and has the right hash.
	arrived bool
}

// newParcel chooses the smallest delta from a version that the host has.
func newParcel(dir string, x Index, r Release, have []installed) *parcel {
	p := &parcel{Release: r, dir: dir, setbacks: loadSetbacks(dir, x.Serial, r)}
	for _, d := range r.Deltas {
		i := slices.IndexFunc(have, func(v installed) bool { return v.name == d.From && v.hasRelease })
		if i < 0 {
			// A package upgrade carries a release into a version of another name.
			i = slices.IndexFunc(have, func(v installed) bool { return v.tag == d.From })
		}
		if i >= 0 && p.setbacks.DeltaFault == "" && d.Size < p.missing() {
			p.delta, p.base = &d, have[i].dir
		}
	}
	return p
}

// file returns the name in the feed, the hash and the size of what is to be downloaded.
func (p *parcel) file() (name, sum string, size int64) {
	if p.delta != nil {
		return p.delta.file(), p.delta.SHA256, p.delta.Size
	}
	return p.Release.file(), p.SHA256, p.Size
}

func (p *parcel) path() string {
	name, _, _ := p.file()
	return filepath.Join(p.dir, path.Base(name))
}

func (p *parcel) missing() int64 {
	_, _, size := p.file()
	return size - durable.SizeOf(p.path())
}

// fallBack gives up on deltas for this release, and says why.
func (p *parcel) fallBack(why error) error {
	p.setbacks.DeltaFault = fmt.Sprintf("the delta from %s to %s was not used: %s", p.delta.From, p.Version, why)
	p.delta, p.arrived = nil, false
	return p.setbacks.save()
}

// fetch downloads the parcel. If it gives up on a delta, it switches the parcel to the bundle, and must be called again.
func (c *Client) fetch(ctx context.Context, v *visit, p *parcel) error {
	if p.delta == nil && p.setbacks.waiting() && !c.Asked {
		return p.setbacks.fault()
	}
	missing := p.missing()
	err := p.download(ctx, v.remote, c.Progress)
	wrong := errors.Is(err, errWrongBytes)
	switch status := fetch.Status(err); {
	case err == nil || ctx.Err() != nil:
		p.arrived = err == nil
		return err
	case p.delta == nil && wrong:
		return p.setbacks.damaged(err, v.cfg.Interval)
	case p.delta == nil || durable.Full(err) || status == http.StatusTooManyRequests:
		return err
	case wrong || errors.Is(err, fs.ErrNotExist) || status == http.StatusForbidden:
		return p.fallBack(err)
	}
	// A bad link is no reason to start on the larger file, unless the delta never gets any further.
	if p.setbacks.IdleTries++; p.missing() < missing {
		p.setbacks.IdleTries = 0
	} else if p.setbacks.IdleTries >= deltaTries && v.remote.Probe(ctx, v.remote.Feed.JoinPath(p.Release.file())) == nil {
		return p.fallBack(err)
	}
	return errors.Join(err, p.setbacks.save())
}

// download leaves the very bytes that the index describes in the parcel's path, and beside a bundle its signature.
func (p *parcel) download(ctx context.Context, r *fetch.Client, progress Progress) error {
	name, sum, size := p.file()
	u, to := r.Feed.JoinPath(name), p.path()
	free, err := makeRoom(to)
	if err != nil {
		return err
	}
	if need := p.missing(); need > free {
		return report.Hint(fmt.Errorf("no room for its %d bytes in %s", need, p.dir), "free some space on that disk")
	} else if need > 0 {
		err = download(ctx, r, fetch.Download{URL: u, Limit: size, Exact: true, Progress: progress}, to)
	}
	if _, endless := errors.AsType[*durable.LimitError](err); endless {
		return fmt.Errorf("%s: %w size: it is longer than the index says", fetch.Shown(u), errWrongBytes)
	} else if err != nil {
		return err
	}
	if got, err := release.HashFile(to); err != nil {
		return err
	} else if got != sum {
		why := "it is not the file that the index describes"
		if p.missing() > 0 {
			why = "it is cut short on the server"
		}
		return errors.Join(fmt.Errorf("%s: %w hash: %s", fetch.Shown(u), errWrongBytes, why), durable.Remove(to))
	} else if p.delta != nil {
		return nil
	}
	return fetchSignature(ctx, r, u, to)
}

// makeRoom deletes the other downloads in path's directory, and returns the space that is free there.
func makeRoom(path string) (int64, error) {
	dir := filepath.Dir(path)
	err := durable.MkdirAll(dir, 0o700)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		note := e.Name() == setbacksName || e.Name() == blockedName
		if err == nil && !note && !strings.HasPrefix(e.Name(), filepath.Base(path)) {
			err = durable.RemoveAll(filepath.Join(dir, e.Name()))
		}
	}
	if err != nil {
		return 0, err
	}
	free, err := durable.Free(dir)
	return int64(free), err
}

func (p *parcel) open(ctx context.Context, keys bundle.Keys) (*bundle.Bundle, error) {
	if p.delta != nil {
		return bundle.OpenDelta(ctx, p.path(), p.delta.SHA256, p.Version, p.base)
	}
	// A current key has signed this bundle's hash, so its own signature may be from before a rotation.
	return bundle.Open(ctx, p.path(), keys.WithRetired())
}

// take delivers a parcel that has arrived. If its delta cannot be applied, it switches the parcel to the bundle.
func (c *Client) take(ctx context.Context, v *visit, x Index, p *parcel, h standing) error {
	b, err := p.open(ctx, v.keys)
	if err == nil {
		err = c.Deliver(ctx, b)
		_ = b.Close() // it was only read
	}
	if err == nil {
		if v.Taken = p.Version; h.stuck != "" {
			// By now the supervisor is exiting for the new version, and has cancelled ctx.
			_, err = versions.On(c.Host).Revoke(context.WithoutCancel(ctx), []string{h.stuck}, h.stuckBy)
		}
		err = errors.Join(err, c.remember(ctx, v, x, p.Version))
		// A version that may be put off keeps its download, until a poll finds it applied.
		if p.Waves == nil && v.cfg.Window == "" {
			err = errors.Join(err, durable.RemoveAll(p.dir))
		}
		return err
	} else if errors.Is(err, bundle.ErrDelta) {
		return p.fallBack(err)
	}
	err = renamed(err, p.path(), "its bundle")
	// After a fault of the host's the download stays, for the next try.
	if report.ReleaseAtFault(err) && ctx.Err() == nil {
		_, unmarked := versions.On(c.Host).Revoke(ctx, []string{p.Version}, "refused at delivery: "+err.Error())
		err = errors.Join(err, unmarked, durable.RemoveAll(p.dir))
	}
	return fmt.Errorf("deliver %s: %w", p.Version, err)
}
