package feed

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fetch"
)

const (
	// downloadLimit keeps a trickle from holding up polls for ever. The next poll resumes.
	downloadLimit   = time.Hour
	downloadRetries = 2
)

// Progress is told how many bytes have arrived, and the total, which is -1 if it is unknown. It may be nil.
type Progress = fetch.Progress

// IsURL reports whether a source is for Download.
func IsURL(source string) bool {
	scheme, _, found := strings.Cut(strings.ToLower(source), "://")
	return found && (scheme == "http" || scheme == "https" || scheme == "file")
}

// Download fetches a bundle and, if signed, its signature, and calls use with the
// bundle's path, which lasts until use returns. It verifies nothing. The feed's
// CA applies and, if the URL is on the feed's server, its token.
func Download(
	ctx context.Context, host layout.Layout, source string, signed bool, progress Progress, use func(path string) error,
) error {
	u, err := fetch.ParseURL(source)
	if err != nil {
		return err
	}
	if u.Scheme == "file" {
		return use(u.Path)
	}
	r := fetch.ForHost(host)
	unlock, err := lock(ctx, host, "download.lock")
	if err != nil {
		return err
	}
	defer unlock()
	// With no hash to go by, what an earlier command left cannot be resumed.
	path := host.State("feed", "by-hand", rand.Text()+".tar.gz")
	defer func() { _ = durable.RemoveAll(filepath.Dir(path)) }()
	free, err := makeRoom(path)
	if err != nil {
		return err
	}
	if signed {
		if err := fetchSignature(ctx, r, u, path); err != nil {
			return err
		}
	}
	// An endless body must not fill the disk, and the other half is for unpacking.
	const mebibyte = 1 << 20
	half := free / 2
	limit := min(bundle.SizeLimit, half-half%mebibyte)
	if err := download(ctx, r, fetch.Download{URL: u, Limit: limit, Progress: progress}, path); err != nil {
		return err
	}
	err = use(path)
	return renamed(err, path, fetch.Shown(u))
}

// renamed replaces a download's temporary path in err, which may be nil, with a name that the reader knows.
func renamed(err error, path, name string) error {
	if err == nil {
		return nil
	}
	return report.Reword(err, strings.ReplaceAll(err.Error(), path, name))
}

func fetchSignature(ctx context.Context, r *fetch.Client, of *url.URL, path string) error {
	u := *of
	u.Path += bundle.SignatureSuffix
	if u.RawPath != "" {
		u.RawPath += bundle.SignatureSuffix
	}
	signature, err := r.Read(ctx, fetch.Download{URL: &u, Limit: bundle.SignatureLimit})
	if err != nil {
		return fmt.Errorf("no signature: %s: %w", fetch.Shown(&u), explain(err))
	}
	return durable.WriteFile(path+bundle.SignatureSuffix, signature.Data, 0o600)
}

// download completes the file at path.
func download(ctx context.Context, r *fetch.Client, d fetch.Download, path string) error {
	d.Within = downloadLimit
	d.Retries = downloadRetries
	if err := r.Save(ctx, d, path); err != nil {
		return fmt.Errorf("%s: %w", fetch.Shown(d.URL), explain(err))
	}
	return nil
}

// explain adds what to do about a file that the server does not have.
func explain(err error) error {
	if fetch.Status(err) == http.StatusNotFound {
		return report.Hint(err, "check the URL and the channel, and that every file was uploaded")
	}
	return err
}

func lock(ctx context.Context, host layout.Layout, name string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, downloadLimit)
	defer cancel()
	return durable.Lock(ctx, host.Run(name))
}
