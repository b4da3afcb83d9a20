package fetch

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

// hashLimit is long enough to hash the largest file on a slow disk.
const hashLimit = 30 * time.Minute

// Progress is told how many bytes have arrived, and the total, which is -1 if it is unknown.
type Progress func(done, total int64)

// Download says what to fetch, and within which limits.
type Download struct {
	URL *url.URL
	// Header holds the conditions of the first request, if there are any.
	Header http.Header
	// Limit is the most bytes that are accepted. With Exact, it is the file's known size.
	Limit int64
	Exact bool
	// Text lets the server compress the answer. Other files arrive exactly as they are stored.
	Text bool
	// Within bounds the whole download. Zero stands for twice the client's Stall.
	Within time.Duration
	// Retries is how often in a row a request that brought nothing is made again.
	// One that was cut after it brought something is always continued.
	Retries  uint
	Progress Progress
}

// Answer is a file that was read into memory.
type Answer struct {
	Data   []byte
	Header http.Header
	// NotModified is set if the server answered a condition with 304.
	NotModified bool
}

// Read downloads a small file into memory.
func (c *Client) Read(ctx context.Context, d Download) (Answer, error) {
	var m memory
	t := transfer{Client: c, Download: d, to: &m, sameVersion: true}
	err := t.run(ctx)
	return Answer{Data: m.Bytes(), Header: t.header, NotModified: t.notModified}, err
}

// Save completes the file at path. What is there already, even from an earlier
// process, counts as the file's start, so the caller must verify the whole.
// After a failure the part that arrived stays, unless it is of no use.
func (c *Client) Save(ctx context.Context, d Download, path string) error {
	if d.Exact && durable.SizeOf(path) == d.Limit {
		return nil
	}
	t := transfer{Client: c, Download: d, to: file(path)}
	err := t.run(ctx)
	if _, tooLarge := errors.AsType[*durable.LimitError](err); tooLarge || durable.Full(err) {
		return errors.Join(err, durable.Remove(path))
	}
	return err
}

// ErrMismatch says that a whole download does not have the hash that it should.
var ErrMismatch = errors.New("the download does not match its checksum")

// SaveChecked downloads a file with a known SHA-256. It appears at path only once
// it is whole and matches. Until then it is path.part, which a later call resumes.
func (c *Client) SaveChecked(ctx context.Context, d Download, path, sum string) error {
	part := path + ".part"
	// The first try may build on a damaged part, or end early without saying so.
	for range 2 {
		if err := c.Save(ctx, d, part); err != nil {
			return err
		}
		report.Step(ctx, "checking a download", hashLimit)
		got, err := release.HashFile(part)
		if err != nil {
			return err
		}
		if got == sum {
			if err := durable.Rename(part, path); err != nil {
				return err
			}
			return durable.SyncDir(filepath.Dir(path))
		}
		if err := durable.Remove(part); err != nil {
			return err
		}
	}
	return ErrMismatch
}
