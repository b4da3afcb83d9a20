package feed

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"holdfast/internal/bundle"
	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

const (
	// stallLimit is the longest silence, from connecting to the last byte.
	stallLimit      = 30 * time.Second
	redirectLimit   = 10
	retryAfterLimit = 24 * time.Hour
	tokenLimit      = 16 << 10
	caLimit         = 4 << 20
)

// remote reads URLs with a feed's settings. Its errors hold no secret.
type remote struct {
	base      *url.URL
	token     string
	transport *http.Transport
	stall     time.Duration
}

func newRemote(host layout.Layout, cfg config.Feed) (*remote, error) {
	base, err := parseURL(cfg.URL)
	if err != nil {
		return nil, err
	}
	// Polls are minutes apart, and a kept connection would outlive a firewall that forbids new ones.
	r := &remote{base: base, stall: stallLimit, transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	if cfg.TokenFile != "" {
		text, err := durable.ReadFile(host.Path(host.HostPath(cfg.TokenFile)), tokenLimit)
		if err != nil {
			return nil, fmt.Errorf("feed.token_file: %w", err)
		}
		r.token = strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
		if r.token == "" || strings.ContainsFunc(r.token, func(c rune) bool { return c <= ' ' || c >= unicode.MaxASCII }) {
			return nil, fmt.Errorf("feed.token_file: %s must hold the token alone, as one word", cfg.TokenFile)
		}
	}
	if cfg.CAFile != "" {
		text, err := durable.ReadFile(host.Path(host.HostPath(cfg.CAFile)), caLimit)
		if err != nil {
			return nil, fmt.Errorf("feed.ca_file: %w", err)
		}
		// The system's stay, for a proxy or a redirect to a CDN.
		roots, err := x509.SystemCertPool()
		if err != nil {
			return nil, err
		}
		if !roots.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(text), "\ufeff"))) {
			return nil, fmt.Errorf("feed.ca_file: %s holds no PEM certificate", cfg.CAFile)
		}
		r.transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return r, nil
}

// parseURL never quotes its input, which may hold a password.
func parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err == nil && ((u.Scheme == "http" || u.Scheme == "https") && u.Host != "" ||
		u.Scheme == "file" && (u.Host == "" || u.Host == "localhost") && u.Path != "") {
		u.Path = cmp.Or(u.Path, "/") // or JoinPath would give a relative path
		return u, nil
	}
	return nil, errors.New("the URL must be https://HOST/PATH, http://HOST/PATH or file:///PATH")
}

// shown leaves out the parts of a URL where secrets travel.
func shown(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// RoundTrip adds the token at each hop, because net/http would forward it to
// another port or a subdomain. It would also pass on the query, as the referrer.
func (r *remote) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("Referer")
	req.Header.Set("User-Agent", "holdfast")
	if r.token != "" && req.URL.Scheme == r.base.Scheme && req.URL.Host == r.base.Host {
		req.Header.Set("Authorization", "Bearer "+r.token)
	}
	resp, err := r.transport.RoundTrip(req)
	if err == nil {
		if _, bad := url.Parse(resp.Header.Get("Location")); bad != nil {
			resp.Header.Del("Location") // or an error would quote it, query and all
		}
	}
	return resp, err
}

// get passes the answer to use, unless it is an error's. A file answers as a
// server would that knows neither conditions nor ranges.
func (r *remote) get(ctx context.Context, u *url.URL, header http.Header, use func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(r.stall, func() { cancel(fmt.Errorf("stalled: nothing arrived for %s", r.stall)) })
	defer stalled.Stop()
	resp, err := r.open(ctx, u, header)
	if err != nil {
		return r.discreet(u, cmp.Or(context.Cause(ctx), err))
	}
	body := resp.Body
	defer body.Close()
	if resp.StatusCode >= 300 && resp.StatusCode != http.StatusNotModified {
		return newStatusError(resp)
	}
	resp.Body = io.NopCloser(readerFunc(func(p []byte) (int, error) {
		stalled.Reset(r.stall)
		n, err := body.Read(p)
		stalled.Stop() // a slow disk is not the server's silence
		if errors.Is(err, io.EOF) {
			return n, io.EOF
		} else if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return n, fmt.Errorf("%w: %w", errCut, r.discreet(u, err))
		}
		return n, nil
	}))
	return use(resp)
}

var errCut = errors.New("cut short")

func (r *remote) open(ctx context.Context, u *url.URL, header http.Header) (*http.Response, error) {
	if u.Scheme == "file" {
		f, err := durable.Open(u.Path, bundle.SizeLimit)
		return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: f}, err
	}
	client := http.Client{Transport: r, CheckRedirect: func(_ *http.Request, via []*http.Request) error {
		if len(via) > redirectLimit {
			return fmt.Errorf("more than %d redirects", redirectLimit)
		}
		return nil
	}}
	return client.Do((&http.Request{Method: http.MethodGet, URL: u, Header: header}).WithContext(ctx))
}

// read fetches a small file whole.
func (r *remote) read(ctx context.Context, u *url.URL, header http.Header, limit int64) (data []byte, answer *http.Response, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*r.stall, fmt.Errorf("stalled: not finished after %s", 2*r.stall))
	defer cancel()
	err = r.get(ctx, u, header, func(resp *http.Response) (err error) {
		answer = resp
		data, err = io.ReadAll(durable.Limit(resp.Body, "the answer", limit))
		return err
	})
	return data, answer, err
}

// discreet drops the URL that net/http puts in its errors, and any secret that
// a broken server sent back and had quoted.
func (r *remote) discreet(u *url.URL, err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return report.Hint(err, "for a private CA, set feed.ca_file in config.yaml")
	}
	for _, secret := range []string{r.token, u.RawQuery} {
		if secret != "" && strings.Contains(err.Error(), secret) {
			err = errors.New(strings.ReplaceAll(err.Error(), secret, "[hidden]"))
		}
	}
	return err
}

type statusError struct {
	code       int
	retryAfter time.Duration
}

func (e statusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the server answered %d %s", e.code, http.StatusText(e.code)))
}

func newStatusError(resp *http.Response) error {
	e, after := statusError{code: resp.StatusCode}, resp.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		e.retryAfter = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(after); err == nil {
		// By the server's clock, since the host's may be wrong.
		now, _ := http.ParseTime(resp.Header.Get("Date"))
		e.retryAfter = at.Sub(cmp.Or(now, time.Now()))
	}
	e.retryAfter = min(e.retryAfter, retryAfterLimit)
	switch e.code {
	case http.StatusUnauthorized, http.StatusForbidden:
		return report.Hint(e, "check the token in feed.token_file")
	case http.StatusNotFound:
		return report.Hint(e, "check the URL and the channel, and that every file was uploaded")
	}
	return e
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
