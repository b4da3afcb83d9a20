package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/release"
)

// keptPath returns where a host keeps the last index that it accepted from a feed and channel.
func keptPath(host layout.Layout, feed *url.URL, channel string) string {
	address := fetch.Shown(feed.JoinPath(channel + indexSuffix))
	return host.State("feed", release.Hash([]byte(address))[:32]+indexSuffix)
}

// readIndex returns the channel's index if it is acceptable, and a function that
// remembers it. That function also reports any fault of the key chain.
func (c *Client) readIndex(ctx context.Context, p *pollState) (x Index, keep func() error, err error) {
	keys, err := bundle.TrustedKeys(c.Host)
	if err != nil {
		return x, nil, err
	}
	channel := p.cfg.Channel
	u := p.remote.Feed.JoinPath(channel + indexSuffix)
	path := keptPath(c.Host, p.remote.Feed, channel)
	kept, _ := durable.ReadFile(path, indexLimit)
	file, err := c.getIndex(ctx, p.remote, u, kept)
	var chainErr error
	if err == nil {
		x, chainErr, err = followIndex(ctx, webSource{p.remote}, &keys, channel, file)
		// A rotation holds even if the index that came with it does not.
		keepErr := keys.KeepRotations(ctx, c.Host)
		chainErr = errors.Join(c.explainFork(chainErr), keepErr)
	}
	// If the kept index no longer verifies, its key was retired, and its serial is ignored.
	// The key may have been stolen, and used to sign a serial that no later index could exceed.
	last, _ := openIndex(keys, channel, kept)
	p.Expires = last.Expires
	if err == nil {
		err = p.checkFresh(x, last)
	}
	if err != nil {
		return x, nil, errors.Join(chainErr, fmt.Errorf("%s: %w", fetch.Shown(u), explainIndex(err, channel)))
	}
	c.read = time.Now()
	p.keys = keys
	p.Serial = x.Serial
	p.Expires = x.Expires
	lost := lostRevocations(path, last, x)
	p.lost = lostFault(x, lost)
	x.Revoked = append(x.Revoked, lost...)
	keep = func() error {
		// The lost revocations are stored first, since the new index replaces the one that had them.
		err := keepLost(path, lost)
		if err == nil && !bytes.Equal(file, kept) {
			err = durable.WriteWithDirs(path, file, 0o644)
		}
		return errors.Join(chainErr, err)
	}
	return x, keep, nil
}

// explainIndex adds what to do about an index that the server does not have.
func explainIndex(err error, channel string) error {
	if fetch.Status(err) != http.StatusNotFound {
		return err
	}
	const next = "nothing may have been published in the channel %s yet\n" +
		"otherwise check the URL and the channel, and that every file was uploaded"
	return report.Hint(err, next, channel)
}

// explainFork adds what to do about a key that was handed over to two others.
func (c *Client) explainFork(err error) error {
	if !errors.Is(err, bundle.ErrFork) {
		return err
	}
	const next = "someone else may have the old key; to change sides, leave only the right key in %s, and delete %s"
	return report.Hint(err, next, c.Host.Etc("keys"), bundle.ChainPath(c.Host))
}

// checkFresh refuses an index that is older than the last one, or has expired. It notes when an expired one did.
func (p *pollState) checkFresh(x, last Index) error {
	if x.Serial < last.Serial {
		const next = "a mirror or a cache is behind; if an older copy has replaced the feed, " +
			"repeat the changes that it lacks, revocations first"
		err := fmt.Errorf("older serial: it has %d, and this host has seen %d", x.Serial, last.Serial)
		return report.Hint(err, next)
	}
	if time.Now().Before(x.Expires) {
		return nil
	}
	p.Expires = x.Expires
	err := fmt.Errorf("expired index: it was valid until %s", x.Expires.Format(time.RFC3339))
	return report.Hint(err, "run holdfast release refresh on the feed, or set this host's clock")
}

// getIndex returns the file that the server has, and does not download the one that the host kept.
func (c *Client) getIndex(ctx context.Context, r *fetch.Client, u *url.URL, kept []byte) ([]byte, error) {
	d := fetch.Download{URL: u, Limit: indexLimit, Text: true}
	if release.Hash(kept) == c.conditionsFor {
		d.Header = c.conditions
	}
	answer, err := r.Read(ctx, d)
	if err != nil || answer.NotModified {
		return kept, err
	}
	c.conditions = conditions(answer.Header)
	c.conditionsFor = release.Hash(answer.Data)
	return answer.Data, nil
}

// conditions returns the headers that make the next request a conditional one.
// Servers derive them from the second in which a file changed. If that second is
// not over, the file may change again and keep them, so they are not used.
func conditions(answer http.Header) http.Header {
	header := http.Header{}
	etag := answer.Get("ETag")
	modified := answer.Get("Last-Modified")
	if modified != "" && modified == answer.Get("Date") {
		return header
	}
	if etag != "" {
		header.Set("If-None-Match", etag)
	} else if modified != "" {
		header.Set("If-Modified-Since", modified)
	}
	return header
}
