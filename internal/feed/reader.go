package feed

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/versions"
)

// source is a feed that can be read: a store, or a web server.
type source interface {
	fmt.Stringer
	Read(ctx context.Context, name string, limit int64) (feedstore.File, error)
}

type webSource struct{ client *fetch.Client }

func (w webSource) String() string { return strings.TrimSuffix(fetch.Shown(w.client.Feed), "/") }

func (w webSource) Read(ctx context.Context, name string, limit int64) (feedstore.File, error) {
	u := w.client.Feed.JoinPath(name)
	answer, err := w.client.Read(ctx, fetch.Download{URL: u, Limit: limit, Text: true})
	if err != nil {
		return feedstore.File{}, fmt.Errorf("%s: %w", fetch.Shown(u), explain(err))
	}
	return feedstore.File{Data: answer.Data}, nil
}

// followIndex is openIndex for a feed whose key may have been rotated. If the
// index calls for it, it reads the feed's key chain, and updates keys. A fault of
// the chain is returned apart, because the index may be sound without it.
func followIndex(
	ctx context.Context, from source, keys *bundle.Keys, channel string, file []byte,
) (x Index, chainErr, err error) {
	x, err = openIndex(*keys, channel, file)
	announced := err == nil && x.RotatedTo != "" && !keys.Chain().LeadsTo(x.RotatedTo)
	if !announced && !errors.Is(err, bundle.ErrUnknownKey) {
		return x, nil, err
	}
	stored, chainErr := from.Read(ctx, bundle.ChainName, bundle.ChainLimit)
	if notServed(chainErr) {
		// The unverified index is read only to choose the error message.
		if claimed, _ := unverifiedIndex(channel, file); claimed.RotatedTo == "" {
			return x, nil, err
		}
		return x, fmt.Errorf("the key chain is missing: %w", chainErr), err
	}
	if chainErr != nil {
		return x, fmt.Errorf("cannot read the key chain: %w", chainErr), err
	}
	chain, chainErr := bundle.ParseChain(stored.Data)
	if chainErr == nil {
		*keys, chainErr = keys.Follow(chain)
	}
	x, err = openIndex(*keys, channel, file)
	stillUnknown := errors.Is(err, bundle.ErrUnknownKey)
	stillUnexplained := announced && !keys.Chain().LeadsTo(x.RotatedTo)
	if chainErr == nil && (stillUnknown || stillUnexplained) {
		chainErr = errors.New("broken key chain: it does not lead from a trusted key to the one that signed the index")
	}
	if chainErr != nil {
		chainErr = fmt.Errorf("%s/%s: %w", from, bundle.ChainName, chainErr)
	}
	return x, chainErr, err
}

// notServed reports whether a feed lacks a file. Object stores answer 403 for one that is missing.
func notServed(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || fetch.Status(err) == http.StatusForbidden
}

// Reader reads a feed's indexes for release show and the fleet server. It follows the
// key chain, and remembers it and each channel's serial. It is not for concurrent use.
type Reader struct {
	from source
	keys bundle.Keys
	last map[string][]byte
}

// NewReader opens a directory, a URL or s3://BUCKET/PREFIX.
func NewReader(feed string, keys bundle.Keys) (*Reader, error) {
	return NewReaderOver(fetch.Over(http.DefaultTransport), feed, keys)
}

// NewReaderOver is NewReader with the client that a URL is read through.
func NewReaderOver(client *fetch.Client, feed string, keys bundle.Keys) (*Reader, error) {
	r := &Reader{keys: keys, last: map[string][]byte{}}
	if !IsURL(feed) {
		store, err := feedstore.Open(feed)
		r.from = store
		return r, err
	}
	u, err := fetch.ParseURL(feed)
	if err != nil {
		return nil, err
	}
	if u.Scheme == "file" {
		r.from = feedstore.Dir(u.Path)
	} else {
		r.from = webSource{client.At(u)}
	}
	return r, nil
}

// Keys returns the keys that are in force, as far as the indexes that were read have shown.
func (r *Reader) Keys() bundle.Keys { return r.keys }

// Channels lists the feed's channels. A web server cannot be asked for its files, so
// there it goes by the feed's own list, and without one knows only the default channel.
func (r *Reader) Channels(ctx context.Context) ([]string, error) {
	if store, ok := r.from.(feedstore.Store); ok {
		return listChannels(ctx, store)
	}
	list, err := r.from.Read(ctx, channelsName, indexLimit)
	if err != nil && !notServed(err) {
		return nil, err
	}
	names := strings.Fields(string(list.Data))
	if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !versions.ValidName(name) }) {
		return []string{DefaultChannel}, nil
	}
	return names, nil
}

func listChannels(ctx context.Context, store feedstore.Store) (names []string, err error) {
	files, err := store.List(ctx, "")
	for file := range files {
		if name, ok := strings.CutSuffix(file, indexSuffix); ok && versions.ValidName(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

// NoChannel returns the error for a place that holds no feed.
func NoChannel(feed string) error {
	err := fmt.Errorf("%s is not a feed: it holds no channel", feed)
	return report.Hint(err, "start one with: holdfast release publish")
}

// Index returns a channel's index if one of the keys signed it, and it is not older
// than the last one. The caller decides what an expired index means.
func (r *Reader) Index(ctx context.Context, channel string) (Index, error) {
	file, err := r.read(ctx, channel)
	if err != nil {
		return Index{}, err
	}
	x, chainErr, err := followIndex(ctx, r.from, &r.keys, channel, file)
	// As on a host, the serial of a key that has been retired is forgotten.
	if last, _ := openIndex(r.keys, channel, r.last[channel]); err == nil && x.Serial < last.Serial {
		err = fmt.Errorf("older serial: it has %d, and %d was seen before", x.Serial, last.Serial)
	}
	if err != nil {
		return Index{}, fmt.Errorf("%s/%s: %w", r.from, channel+indexSuffix, errors.Join(chainErr, err))
	}
	r.last[channel] = file
	return x, nil
}

// Unverified returns what a channel's index says, whoever signed it. It is only for showing.
func (r *Reader) Unverified(ctx context.Context, channel string) (Index, error) {
	file, err := r.read(ctx, channel)
	if err != nil {
		return Index{}, err
	}
	x, err := unverifiedIndex(channel, file)
	if err != nil {
		return x, fmt.Errorf("%s/%s: %w", r.from, channel+indexSuffix, err)
	}
	return x, nil
}

func unverifiedIndex(channel string, file []byte) (Index, error) {
	content, err := bundle.IndexContent(file)
	if err != nil {
		return Index{}, err
	}
	return parseChannel(channel, content)
}

func (r *Reader) read(ctx context.Context, channel string) ([]byte, error) {
	if err := checkChannel(channel); err != nil {
		return nil, err
	}
	file, err := r.from.Read(ctx, channel+indexSuffix, indexLimit)
	return file.Data, err
}

func checkChannel(name string) error {
	if !versions.ValidName(name) {
		return fmt.Errorf("%q is not a channel's name", name)
	}
	return nil
}

// String names the feed, without any secret that its URL holds.
func (r *Reader) String() string { return r.from.String() }
