package reconcile_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

// mirror serves /TAG/blob and /TAG/SHA256SUMS. Some tags misbehave.
func mirror(t *testing.T) (*httptest.Server, *atomic.Int32) {
	var requests, cuts atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		tag, name, _ := strings.Cut(r.URL.Path[1:], "/")
		switch {
		case name == "SHA256SUMS":
			fmt.Fprintf(w, "%x  blob\r\n", sha256.Sum256([]byte("blob "+tag)))
		case tag == "down":
			http.Error(w, "later", http.StatusServiceUnavailable)
		case tag == "wrong":
			fmt.Fprint(w, "something else")
		case tag == "huge":
			w.Header().Set("Content-Length", fmt.Sprint(5<<30))
		case tag == "cut" && cuts.Add(1) == 1:
			w.Header().Set("Content-Length", "8")
			fmt.Fprint(w, "blo")
		default:
			fmt.Fprint(w, "blob "+tag)
		}
	}))
	t.Cleanup(server.Close)
	return server, &requests
}

func downloading(t *testing.T, url, tag string) string {
	return source(t, fmt.Sprintf(`release_tag: %q
surfaces:
  - {id: one, kind: sync_verified, source: "%s/{{RELEASE_TAG}}/blob?token=hunter2", out: /srv/one, checksum_source: "%[2]s/{{RELEASE_TAG}}/SHA256SUMS"}
  - {id: all, kind: sync_verified, source: "%[2]s/{{RELEASE_TAG}}/", out: /srv/all/, checksum_source: "%[2]s/{{RELEASE_TAG}}/SHA256SUMS"}
`, tag, url), nil)
}

func TestDownloadsAreCachedForAsLongAsTheirReleaseIsKept(t *testing.T) {
	t.Parallel()
	server, requests := mirror(t)
	root, a, b := t.TempDir(), downloading(t, server.URL, "a"), downloading(t, server.URL, "cut")

	if _, err := reconcile.Plan(t.Context(), reconcile.Options{Root: root, Release: a}); err != nil || len(testkit.ReadTree(t, root)) > 0 {
		t.Fatalf("plan failed or wrote something: %v", err)
	}
	apply(t, root, a)
	apply(t, root, b)
	wantFiles(t, root, map[string]string{"srv/one": "blob cut", "srv/all/blob": "blob cut"})
	made := requests.Load()
	apply(t, root, b)
	if requests.Load() != made {
		t.Error("a converge with nothing to change asked the mirror")
	}

	server.Close()
	if err := os.RemoveAll(b); err != nil {
		t.Fatal(err)
	}
	apply(t, root, a)
	wantFiles(t, root, map[string]string{"srv/one": "blob a", "srv/all/blob": "blob a"})
	if cache := testkit.ReadTree(t, root+"/var/lib/holdfast/cache"); len(cache) != 2 {
		t.Errorf("the cache should hold one release's file and list: %q", cache)
	}
}

func TestBadDownloadsChangeNothingAndGetTheRightBlame(t *testing.T) {
	t.Parallel()
	server, _ := mirror(t)
	for _, c := range []struct {
		tag, says string
		release   bool
	}{
		{"wrong", "does not match its checksum", true},
		{"down", "503", false},
		{"huge", "limit of 4 GiB", false},
	} {
		root := t.TempDir()
		_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: downloading(t, server.URL, c.tag)})
		if err == nil || !strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), "hunter2") || report.ReleaseAtFault(err) != c.release {
			t.Errorf("%s: %v (the release's fault: %t)", c.tag, err, report.ReleaseAtFault(err))
		}
		wantFiles(t, root, nil)
		if cache := testkit.ReadTree(t, root+"/var/lib/holdfast/cache"); len(cache) > 0 {
			t.Errorf("%s: left %q in the cache", c.tag, cache)
		}
	}
}
