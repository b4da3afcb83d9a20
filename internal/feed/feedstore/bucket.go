package feedstore

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/release"
)

// These are the Cache-Control headers of bundles and deltas, of their signatures,
// and of the files at the top of a feed.
const (
	CacheForEver = "public, max-age=31536000, immutable"
	CacheForADay = "public, max-age=86400"
	cacheBriefly = "max-age=60"
)

const (
	listPageLimit = 16 << 20
	// listPages bounds the list of one directory, at a million files.
	listPages = 1000
)

// bucket is a Store under a prefix of an S3 bucket.
type bucket struct {
	account
	name, prefix string
	// base is the bucket's URL.
	base      *url.URL
	transport http.RoundTripper
	times     leaseTimes
	pageSize  int
	// throttlePause is how long to wait after the store has asked for fewer requests.
	throttlePause time.Duration
	// bareETags is set once the store has refused a right ETag in quotes, as Ceph does.
	bareETags atomic.Bool
}

func openBucket(place string) (Store, error) {
	name, prefix, _ := strings.Cut(place, "/")
	if name == "" || escape(name) != name || slices.Contains(strings.Split(prefix, "/"), "..") {
		return nil, ErrNoStore
	}
	a, err := loadAccount()
	if err != nil {
		return nil, err
	}
	base, err := a.bucketURL(name)
	if err != nil {
		return nil, err
	}
	transport, err := a.newTransport()
	if err != nil {
		return nil, err
	}
	return &bucket{
		account:       a,
		name:          name,
		prefix:        strings.Trim(path.Clean("/"+prefix), "/"),
		base:          base,
		transport:     transport,
		times:         defaultLeaseTimes,
		pageSize:      1000,
		throttlePause: time.Second,
	}, nil
}

func (a account) bucketURL(name string) (*url.URL, error) {
	// Other stores, and AWS's certificate for a name with dots, need the bucket in the path.
	address := "https://" + name + ".s3." + escape(a.region) + ".amazonaws.com"
	if a.endpoint != "" {
		address = strings.TrimRight(a.endpoint, "/") + "/" + name
	} else if strings.Contains(name, ".") {
		address = "https://s3." + escape(a.region) + ".amazonaws.com/" + name
	}
	u, err := fetch.ParseURL(address)
	if err != nil || u.Scheme == "file" {
		return nil, errors.New("AWS_ENDPOINT_URL must be https://HOST or http://HOST")
	}
	return u, nil
}

// newTransport keeps its connections, unlike a host's, since one command makes many requests.
func (a account) newTransport() (*http.Transport, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DisableCompression = true // a compressed answer has another ETag
	if a.caBundle == "" {
		return transport, nil
	}
	text, err := durable.ReadFile(a.caBundle, settingsLimit)
	if err != nil {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
	}
	if err := fetch.TrustOnly(transport, text); err != nil {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %s %w", a.caBundle, err)
	}
	return transport, nil
}

func (b *bucket) String() string { return "s3://" + path.Join(b.name, b.prefix) }

// url returns the address of a file or, for "", of the bucket.
func (b *bucket) url(name string) *url.URL {
	u := *b.base
	if name != "" {
		u.Path = path.Join(u.Path, b.prefix, name)
	}
	u.RawPath = strings.ReplaceAll(escape(u.Path), "%2F", "/")
	return &u
}

func (b *bucket) Read(ctx context.Context, name string, limit int64) (File, error) {
	return b.do(ctx, request{method: http.MethodGet, name: name, limit: limit})
}

// RoundTrip signs the requests of Fetch, unless a redirect has led them away from the store.
func (b *bucket) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if req.URL.Scheme == b.base.Scheme && req.URL.Host == b.base.Host {
		b.sign(req, release.Hash(nil), time.Now())
	}
	return b.transport.RoundTrip(req)
}

func (b *bucket) Fetch(ctx context.Context, name string, size int64, scratch string) (string, error) {
	to := filepath.Join(scratch, path.Base(name))
	download := fetch.Download{URL: b.url(name), Limit: size, Exact: true, Within: transferLimit, Retries: tries - 1}
	if err := fetch.Over(b).Save(ctx, download, to); err != nil {
		return "", fmt.Errorf("%s/%s: %w", b, name, err)
	}
	return to, nil
}

func (b *bucket) List(ctx context.Context, dir string) (map[string]int64, error) {
	prefix := path.Join(b.prefix, dir)
	if prefix != "" {
		prefix += "/"
	}
	files := map[string]int64{}
	query := url.Values{
		"list-type": {"2"},
		"delimiter": {"/"},
		"prefix":    {prefix},
		"max-keys":  {strconv.Itoa(b.pageSize)},
	}
	for range listPages {
		answer, err := b.do(ctx, request{method: http.MethodGet, query: query, limit: listPageLimit})
		if err != nil {
			return nil, err
		}
		var page struct {
			XMLName  xml.Name `xml:"ListBucketResult"`
			Contents []struct {
				Key  string
				Size int64
			}
			IsTruncated           bool
			NextContinuationToken string
		}
		if err := xml.Unmarshal(answer.Data, &page); err != nil {
			return nil, fmt.Errorf("%s: the answer is not a list of files: %w", b, err)
		}
		for _, f := range page.Contents {
			files[path.Join(dir, strings.TrimPrefix(f.Key, prefix))] = f.Size
		}
		if !page.IsTruncated {
			return files, nil
		}
		query.Set("continuation-token", page.NextContinuationToken)
	}
	return nil, fmt.Errorf("%s: the list of files has not ended after the limit of %d pages", b, listPages)
}

func (b *bucket) Put(ctx context.Context, name string, c Content) error {
	header := http.Header{"Cache-Control": {CacheForADay}, "Content-Type": {"application/octet-stream"}}
	if c.Immutable {
		header.Set("Cache-Control", CacheForEver)
	}
	_, err := b.do(ctx, request{method: http.MethodPut, name: name, header: header, body: &c})
	return err
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	if _, err := b.do(ctx, request{method: http.MethodDelete, name: name}); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Bytes returns the Content of a small file.
func Bytes(data []byte) Content {
	read := func(_ context.Context, use func(io.Reader) error) error { return use(bytes.NewReader(data)) }
	return Content{Size: int64(len(data)), SHA256: release.Hash(data), Read: read}
}
