package feed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"holdfast/internal/bundle"
	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/report"
)

// downloadLimit keeps a trickle from holding up polls for ever. The next poll resumes.
const downloadLimit = time.Hour

// Progress hears how many bytes have arrived, and of how many, or -1. It may be nil.
type Progress func(done, total int64)

// IsURL reports whether a source is for Download.
func IsURL(source string) bool {
	scheme, _, found := strings.Cut(strings.ToLower(source), "://")
	return found && (scheme == "http" || scheme == "https" || scheme == "file")
}

// Download fetches a bundle and, if signed, its signature, and calls use with the
// bundle's path, which lasts until use returns. It verifies nothing. The feed's
// CA applies and, if the URL is on the feed's server, its token.
func Download(ctx context.Context, host layout.Layout, source string, signed bool, progress Progress, use func(path string) error) error {
	u, err := parseURL(source)
	if err != nil {
		return err
	} else if u.Scheme == "file" {
		return use(u.Path)
	}
	// Delivery is how a broken host is mended, so broken feed settings do not stop it.
	r, err := newRemote(host, config.Feed{URL: source})
	if cfg, _ := config.Load(host); cfg.Feed != nil {
		if configured, err := newRemote(host, *cfg.Feed); err == nil {
			r = configured
		}
	}
	if err != nil {
		return err
	}
	unlock, err := lock(ctx, host, "download.lock")
	if err != nil {
		return err
	}
	defer unlock()
	// With no hash to go by, what an earlier command left cannot be resumed.
	path := host.State("feed", "by-hand", rand.Text()+".tar.gz")
	defer func() { _ = durable.RemoveAll(filepath.Dir(path)) }()
	free, err := makeRoom(path)
	if err == nil && signed {
		err = r.fetchSignature(ctx, u, path)
	}
	if err == nil {
		// An endless body must not fill the disk, and the other half is for unpacking.
		err = r.fetch(ctx, u, path, min(bundle.SizeLimit, free/2>>20<<20), progress)
	}
	if err != nil {
		return err
	}
	return renamed(use(path), path, shown(u))
}

// renamed makes err, which may be nil, speak of a download by a name that the reader knows.
func renamed(err error, path, name string) error {
	if err == nil {
		return nil
	}
	return reworded{err, strings.ReplaceAll(err.Error(), path, name)}
}

type reworded struct {
	cause   error
	message string
}

func (r reworded) Error() string { return r.message }
func (r reworded) Unwrap() error { return r.cause }

// fetchRelease leaves at path the very bytes that the index describes, and their signature.
func (r *remote) fetchRelease(ctx context.Context, rel Release, path string, progress Progress) error {
	u := r.base.JoinPath(bundlesDir, rel.fileName())
	free, err := makeRoom(path)
	if err != nil {
		return err
	}
	if need := rel.Size - sizeOf(path); need > free {
		return report.Hint(fmt.Errorf("no room for its %d bytes in %s", need, filepath.Dir(path)), "free some space on that disk")
	} else if need > 0 {
		err = r.fetch(ctx, u, path, rel.Size, progress)
	}
	if _, endless := errors.AsType[*durable.LimitError](err); endless {
		return errors.Join(fmt.Errorf("%s: wrong size: it is longer than the index says", shown(u)), durable.Remove(path))
	} else if err != nil {
		return err
	}
	if sum, err := release.HashFile(path); err != nil {
		return err
	} else if sum != rel.SHA256 {
		err = report.Hint(fmt.Errorf("%s: wrong hash: it is not the file that the index describes", shown(u)), "upload the feed's bundles again")
		return errors.Join(err, durable.Remove(path))
	}
	return r.fetchSignature(ctx, u, path)
}

func (r *remote) fetchSignature(ctx context.Context, of *url.URL, path string) error {
	u := *of
	u.Path += bundle.SignatureSuffix
	if u.RawPath != "" {
		u.RawPath += bundle.SignatureSuffix
	}
	signature, _, err := r.read(ctx, &u, http.Header{}, bundle.SignatureLimit)
	if err != nil {
		return fmt.Errorf("no signature: %s: %w", shown(&u), err)
	}
	return durable.WriteFile(path+bundle.SignatureSuffix, signature, 0o600)
}

// fetch completes the file at path, and goes on after a cut as long as each try gets further.
func (r *remote) fetch(ctx context.Context, u *url.URL, path string, limit int64, progress Progress) error {
	ctx, cancel := context.WithTimeoutCause(ctx, downloadLimit, fmt.Errorf("not finished after %s", downloadLimit))
	defer cancel()
	for {
		had := sizeOf(path)
		err := r.fetchFrom(ctx, u, path, had, limit, progress)
		if status, ok := errors.AsType[statusError](err); ok && status.code == http.StatusRequestedRangeNotSatisfiable {
			err = errors.Join(err, durable.Remove(path))
		}
		if err == nil {
			return nil
		} else if !errors.Is(err, errCut) || sizeOf(path) <= had || ctx.Err() != nil {
			return fmt.Errorf("%s: %w", shown(u), err)
		}
	}
}

func (r *remote) fetchFrom(ctx context.Context, u *url.URL, path string, done, limit int64, progress Progress) error {
	// net/http would unzip a .gz that a server labels as its own compression.
	header := http.Header{"Accept-Encoding": {"identity"}}
	if done > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", done))
	}
	return r.get(ctx, u, header, func(resp *http.Response) error {
		if resp.StatusCode != http.StatusPartialContent {
			if err := durable.Remove(path); err != nil {
				return err
			}
			done = 0
		}
		total, tooLarge := resp.ContentLength, &durable.LimitError{Name: "the download", Limit: limit}
		if total >= 0 {
			total += done
		}
		if total > limit {
			return tooLarge
		}
		return durable.Append(path, readerFunc(func(p []byte) (int, error) {
			n, err := resp.Body.Read(p)
			if done += int64(n); done > limit {
				return 0, tooLarge
			} else if progress != nil {
				progress(done, total)
			}
			return n, err
		}), 0o600)
	})
}

// makeRoom leaves path alone in its directory, and returns the space that is free there.
func makeRoom(path string) (int64, error) {
	dir := filepath.Dir(path)
	if sizeOf(path) == 0 {
		if err := durable.RemoveAll(dir); err != nil {
			return 0, err
		}
	}
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return 0, err
	}
	free, err := durable.Free(dir)
	return int64(free), err
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

func lock(ctx context.Context, host layout.Layout, name string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, downloadLimit)
	defer cancel()
	return durable.Lock(ctx, host.Run(name))
}
