package reconcile_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

func TestASyncedURLOnTheFeedsServerGetsItsTokenAndResumesInALaterConverge(t *testing.T) {
	t.Parallel()
	const blob = "0123456789"
	var up atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch wanted := r.Header.Get("Range"); {
		case r.Header.Get("Authorization") != "Bearer sesame":
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, "SHA256SUMS"):
			fmt.Fprintf(w, "%x  blob\n", sha256.Sum256([]byte(blob)))
		case !up.Load() && wanted == "":
			w.Header().Set("Content-Length", "10")
			fmt.Fprint(w, blob[:4])
		case up.Load() && wanted == "bytes=4-":
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(blob))
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	root, dir := t.TempDir(), downloading(t, server.URL, "a")
	testkit.WriteTree(t, root+"/etc/holdfast", map[string]string{
		"token":       "sesame\n",
		"config.yaml": "feed: {url: '" + server.URL + "/feed', token_file: /etc/holdfast/token}",
	})
	if _, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: dir}); err == nil || !strings.Contains(err.Error(), "503") {
		t.Fatalf("while the server is down: %v", err)
	}
	up.Store(true)
	apply(t, root, dir)
	if got := testkit.ReadTree(t, root+"/srv"); got["one"] != blob || got["all/blob"] != blob {
		t.Errorf("got %q", got)
	}
}
