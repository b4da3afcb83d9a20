package feedstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
)

// errRightETagRefused says that a store refuses to replace a file that has not changed.
var errRightETagRefused = errors.New("the store refused a write with the right ETag")

func (b *bucket) Swap(ctx context.Context, name string, data []byte, version string) error {
	_, err := b.swap(ctx, name, data, version)
	return err
}

// swap also returns the version that it wrote.
//
// The standard puts an ETag in quotes, but Ceph matches it only without. A store that does
// not know the bare form might ignore it, so it is used only after a right ETag was refused.
func (b *bucket) swap(ctx context.Context, name string, data []byte, version string) (string, error) {
	for {
		bare := b.bareETags.Load()
		written, err := b.putIf(ctx, name, data, version, bare)
		refusal, _ := errors.AsType[storeError](err)
		if version == "" || refusal.status != http.StatusPreconditionFailed {
			return written, err
		}
		now, unread := b.Read(ctx, name, listPageLimit)
		if unread != nil || now.Version != version {
			return "", err
		}
		if bare {
			return "", fmt.Errorf("%s/%s: %w", b, name, errRightETagRefused)
		}
		b.bareETags.Store(true)
	}
}

// putIf writes a file if it has the given version or, for "", does not exist.
func (b *bucket) putIf(ctx context.Context, name string, data []byte, version string, bare bool) (string, error) {
	header := http.Header{"Cache-Control": {cacheBriefly}, "Content-Type": {"text/plain; charset=utf-8"}}
	switch {
	case version == "":
		header.Set("If-None-Match", "*")
	case bare:
		header.Set("If-Match", strings.Trim(version, `"`))
	default:
		header.Set("If-Match", version)
	}
	answer, err := b.do(ctx, request{method: http.MethodPut, name: name, header: header, body: new(Bytes(data))})
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s/%s: %w", b, name, ErrChanged)
	}
	return answer.Version, err
}
