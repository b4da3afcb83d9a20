package feedstore

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// Each test here puts a proxy before MinIO, which adds what another store's documents or bug reports say of it.

func refuse(w http.ResponseWriter, status int, code string) bool {
	w.WriteHeader(status)
	_, _ = io.WriteString(w, "<Error><Code>"+code+"</Code></Error>")
	return false
}

// rewrites takes the lock twice, as two commands do, and replaces an index each time.
func rewrites(t *testing.T, b *bucket) {
	t.Helper()
	for _, text := range []string{"published", "revoked"} {
		b.bareETags.Store(false)
		want(t, b.Lock(t.Context(), true, func(ctx context.Context) error {
			was, _ := b.Read(ctx, "stable.index", 99)
			return errors.Join(b.Put(ctx, "bundles/"+text, Bytes([]byte(text))), b.Swap(ctx, "stable.index", []byte(text), was.Version))
		}), "")
		if got := testkit.Must(b.Read(t.Context(), "stable.index", 99)); string(got.Data) != text {
			t.Fatalf("the index has %q", got.Data)
		}
	}
	if _, left := testkit.Must(b.List(t.Context(), ""))[leaseName]; left {
		t.Error("the lock was not given back")
	}
}

func refusesAtOnce(t *testing.T, b *bucket, words string) {
	t.Helper()
	want(t, b.Lock(t.Context(), true, func(context.Context) error { return errors.New("the work was done") }), words)
	if left := testkit.Must(b.List(t.Context(), "")); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func s3Ceph(t *testing.T, minio string) {
	b := through(t, minio, func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.Contains(r.Header.Get("If-Match"), `"`) {
			return refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
		}
		return true
	})
	behaves(t, b)
	// The lock of a writer that died is taken over before any test has shown how to spell an ETag.
	want(t, b.Put(t.Context(), leaseName, Bytes([]byte("dead"))), "")
	b.times.takeOver = 0
	rewrites(t, b)
}

func s3ThatMatchesNoETag(t *testing.T, minio string) {
	refusesAtOnce(t, through(t, minio, func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Header.Get("If-Match") != "" {
			return refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
		}
		return true
	}), "does not support conditional writes")
	refusesAtOnce(t, through(t, minio, func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.Contains(r.Header.Get("If-Match"), `"`) {
			return refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
		}
		r.Header.Del("If-Match")
		return true
	}), "ignores conditional writes")
}

// Google's store applies the two conditions only to requests that read.
func s3Google(t *testing.T, minio string) {
	refusesAtOnce(t, through(t, minio, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		r.Header.Del("If-Match")
		r.Header.Del("If-None-Match")
		return true
	}), "ignores conditional writes")
}

// MinIO itself refuses a Content-MD5 that is wrong.
func s3ObjectLock(t *testing.T, minio string) {
	rewrites(t, through(t, minio, func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method == http.MethodPut && r.Header.Get("Content-MD5") == "" {
			return refuse(w, http.StatusBadRequest, "InvalidRequest")
		}
		return true
	}))
}

// R2 takes one write a second to a key. This proxy counts refused writes and deletions too, and its second is shorter.
func s3R2(t *testing.T, minio string) {
	const second = 100 * time.Millisecond
	var mu sync.Mutex
	last := map[string]time.Time{}
	// At first, other writers keep the key busy.
	busy := 2 * tries
	b := through(t, minio, func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method == http.MethodGet {
			return true
		}
		mu.Lock()
		defer mu.Unlock()
		soon := time.Since(last[r.URL.Path]) < second
		last[r.URL.Path] = time.Now()
		busy--
		if soon || busy >= 0 {
			return refuse(w, http.StatusTooManyRequests, "TooManyRequests")
		}
		return true
	})
	b.throttlePause /= time.Second / second
	rewrites(t, b)
}
