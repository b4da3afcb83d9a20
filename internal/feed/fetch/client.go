// Package fetch is the HTTP client of every download: a feed's files, a bundle
// that is delivered by URL, and the URLs of synced files. The clients of the fleet
// server and of S3 get their transports here too.
//
// It resumes a transfer that is cut, and bounds each one in size and in time.
// The feed's token goes only to the feed's own server, and the host's credential only to
// its fleet server. No error holds a URL, a token or a query, so the caller says what it was downloading.
package fetch

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

const (
	stallLimit = 30 * time.Second
	tokenLimit = 16 << 10
	caLimit    = 4 << 20
)

// Client downloads with one feed's token and CA.
type Client struct {
	// Feed is the feed's URL, or nil.
	Feed *url.URL
	// Stall is how long a server may send nothing, at any point from connecting to the last byte.
	Stall time.Duration

	token string
	// credential is for the fleet server at that URL, which may be nil.
	credential  string
	fleetServer *url.URL
	transport   http.RoundTripper
}

// ForFeed returns a client for a feed. It opens a new connection for each request.
func ForFeed(host layout.Layout, cfg config.Feed) (*Client, error) {
	base, err := ParseURL(cfg.URL)
	if err != nil {
		return nil, err
	}
	transport := NewTransport()
	c := &Client{Feed: base, Stall: stallLimit, transport: transport}
	if server, err := ParseURL(cfg.Server); err == nil {
		c.fleetServer = server
		c.credential = cfg.Credential
	}
	if cfg.TokenFile != "" {
		text, err := durable.ReadFile(host.Path(host.HostPath(cfg.TokenFile)), tokenLimit)
		if err != nil {
			return nil, fmt.Errorf("feed.token_file: %w", err)
		}
		c.token = textfile.Trim(text)
		notInToken := func(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }
		if c.token == "" || strings.ContainsFunc(c.token, notInToken) {
			return nil, fmt.Errorf("feed.token_file: %s must hold the token alone, as one word", cfg.TokenFile)
		}
	}
	if cfg.CAFile != "" {
		text, err := durable.ReadFile(host.Path(host.HostPath(cfg.CAFile)), caLimit)
		if err != nil {
			return nil, fmt.Errorf("feed.ca_file: %w", err)
		}
		if err := TrustAlso(transport, text); err != nil {
			return nil, fmt.Errorf("feed.ca_file: %s %w", cfg.CAFile, err)
		}
	}
	return c, nil
}

// ForHost returns a client for any URL, with the token and CA of the host's feed.
// It does without them if they cannot be read: a delivery is how such a host is mended.
func ForHost(host layout.Layout) *Client {
	cfg, _ := config.Load(host)
	if cfg.Feed == nil {
		return Over(http.DefaultTransport)
	}
	c, err := ForFeed(host, *cfg.Feed)
	if err != nil {
		return Over(http.DefaultTransport)
	}
	if cfg.Feed.CAFile == "" {
		c.transport = http.DefaultTransport // the files of a synced directory share a connection
	}
	return c
}

// Over returns a client that knows no feed, and sends its requests through transport.
func Over(transport http.RoundTripper) *Client {
	return &Client{Stall: stallLimit, transport: transport}
}

// At returns a client for the feed at u. It keeps this one's token only if that feed is on the same server.
func (c Client) At(u *url.URL) *Client {
	if !c.onFeedServer(u) {
		c.token = ""
	}
	c.Feed = u
	return &c
}

// ParseURL accepts http, https and file URLs. Its error never quotes the text, which may hold a password.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || !supported(u) {
		return nil, errors.New("the URL must be https://HOST/PATH, http://HOST/PATH or file:///PATH")
	}
	u.Path = cmp.Or(u.Path, "/") // or JoinPath would give a relative path
	return u, nil
}

func supported(u *url.URL) bool {
	switch u.Scheme {
	case "http", "https":
		return u.Host != ""
	case "file":
		local := u.Host == "" || u.Host == "localhost"
		return local && u.Path != ""
	}
	return false
}

// Shown returns a URL without its password and its query, where secrets travel.
func Shown(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// onFeedServer reports whether u has the scheme, host and port of the feed.
func (c *Client) onFeedServer(u *url.URL) bool { return sameOrigin(u, c.Feed) }

// sameOrigin reports whether u has the scheme, host and port of another URL, which may be nil.
func sameOrigin(u, other *url.URL) bool {
	if other == nil {
		return false
	}
	sameHost := strings.EqualFold(u.Hostname(), other.Hostname())
	return u.Scheme == other.Scheme && sameHost && port(u) == port(other)
}

// CredentialHeader carries a host's credential if Authorization is taken, as by a proxy's password or token.
const CredentialHeader = "Holdfast-Credential"

// addCredential shows the fleet server, and no other, which host asks.
func (c *Client) addCredential(req *http.Request) {
	switch {
	case c.credential == "" || !sameOrigin(req.URL, c.fleetServer):
	case req.Header.Get("Authorization") == "":
		req.Header.Set("Authorization", "Bearer "+c.credential)
	default:
		req.Header.Set(CredentialHeader, c.credential)
	}
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

func port(u *url.URL) string { return cmp.Or(u.Port(), defaultPorts[u.Scheme]) }

// sendsToken reports whether a request for u carries the feed's token.
func (c *Client) sendsToken(u *url.URL) bool {
	if c.token == "" || !c.onFeedServer(u) {
		return false
	}
	// A URL that brings a password of its own keeps it.
	return u.User == nil || u.User.String() == c.Feed.User.String()
}

// hop sends one request of a chain of redirects.
type hop struct{ *Client }

// RoundTrip decides on the token at each hop, because net/http would forward it
// to another port or a subdomain. It would also pass on the query, as the referrer.
func (h hop) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("Referer")
	req.Header.Set("User-Agent", "holdfast")
	if h.sendsToken(req.URL) {
		req.Header.Set("Authorization", "Bearer "+h.token)
	}
	h.addCredential(req)
	resp, err := h.transport.RoundTrip(req)
	if err == nil {
		if _, bad := url.Parse(resp.Header.Get("Location")); bad != nil {
			resp.Header.Del("Location") // or an error would quote it, query and all
		}
	}
	return resp, err
}

// discreet drops the URL that net/http puts in its errors, and any secret that
// a broken server sent back and net/http then quoted.
func (c *Client) discreet(u *url.URL, err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return report.Hint(err, "for a private CA, add it to the system's, or set feed.ca_file in config.yaml")
	}
	for _, secret := range []string{c.token, c.credential, u.RawQuery} {
		if secret != "" && strings.Contains(err.Error(), secret) {
			err = errors.New(strings.ReplaceAll(err.Error(), secret, "[hidden]"))
		}
	}
	return err
}
