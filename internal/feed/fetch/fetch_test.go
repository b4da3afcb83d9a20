package fetch

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/release"
	"holdfast/internal/testkit"
)

func serve(t *testing.T, handler http.HandlerFunc) *url.URL {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	u, _ := url.Parse(server.URL + "/file")
	return u
}

func plainClient(t *testing.T) *Client { return ForHost(layout.Layout{Root: t.TempDir()}) }

// dropping hangs up once it has written left bytes.
type dropping struct {
	http.ResponseWriter
	left int
	sent *atomic.Int64
}

func (d *dropping) Write(p []byte) (int, error) {
	n, _ := d.ResponseWriter.Write(p[:min(len(p), d.left)])
	d.sent.Add(int64(n))
	if d.left -= n; n < len(p) {
		d.ResponseWriter.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, nil
}

func TestALinkThatDropsCostsNoByteTwice(t *testing.T) {
	content := make([]byte, 3_500_000)
	_, _ = rand.Read(content)
	var sent, requests atomic.Int64
	u := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%4 == 0 { // now and then the link is still down at the next try
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("ETag", `"1"`)
		http.ServeContent(&dropping{w, 1e6, &sent}, r, "", time.Time{}, bytes.NewReader(content))
	})
	d, path := Download{URL: u, Limit: 1 << 30, Retries: 2}, t.TempDir()+"/file"
	if answer, err := plainClient(t).Read(t.Context(), d); err != nil || !bytes.Equal(answer.Data, content) {
		t.Fatalf("read %d bytes: %v", len(answer.Data), err)
	}
	if err := plainClient(t).SaveChecked(t.Context(), d, path, release.Hash(content)); err != nil {
		t.Fatal(err)
	}
	if saved, _ := os.ReadFile(path); !bytes.Equal(saved, content) || sent.Load() != int64(2*len(content)) {
		t.Errorf("saved %d bytes; %d were sent for two downloads of %d", len(saved), sent.Load(), len(content))
	}
}

func TestAFileThatChangesBetweenTwoRequestsIsReadAnew(t *testing.T) {
	var requests, sent atomic.Int64
	u := serve(t, func(w http.ResponseWriter, r *http.Request) {
		text, left := "the second version", 99
		if requests.Add(1) == 1 {
			text, left = "THE FIRST VERSION", 7
		}
		w.Header().Set("ETag", fmt.Sprintf("%q", text[:3]))
		http.ServeContent(&dropping{w, left, &sent}, r, "", time.Time{}, strings.NewReader(text))
	})
	if answer, err := plainClient(t).Read(t.Context(), Download{URL: u, Limit: 99}); err != nil || string(answer.Data) != "the second version" {
		t.Errorf("read %q: %v", answer.Data, err)
	}
}

func TestWhatAnEarlierProcessLeftIsUsedOnlyIfItIsRight(t *testing.T) {
	const content = "0123456789"
	whole := func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
	servers := map[string]http.HandlerFunc{
		"ranges":    whole,
		"no ranges": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, content) },
		"one byte of each range": func(w http.ResponseWriter, r *http.Request) {
			if from, ok := strings.CutPrefix(r.Header.Get("Range"), "bytes="); ok {
				r.Header.Set("Range", "bytes="+from+strings.TrimSuffix(from, "-"))
			}
			whole(w, r)
		},
		"the wrong range": func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Range") != "" {
				r.Header.Set("Range", "bytes=1-")
			}
			whole(w, r)
		},
	}
	for name, handler := range servers {
		d := Download{URL: serve(t, handler), Limit: 99}
		for _, part := range []string{"", "0123", "xxxx", content, content + "more"} {
			dir := t.TempDir()
			testkit.WriteTree(t, dir, map[string]string{"file.part": part})
			err := plainClient(t).SaveChecked(t.Context(), d, dir+"/file", release.Hash([]byte(content)))
			if left := testkit.ReadTree(t, dir); err != nil || len(left) != 1 || left["file"] != content {
				t.Errorf("%s, after %q: left %q: %v", name, part, left, err)
			}
		}
		dir := t.TempDir()
		if err := plainClient(t).SaveChecked(t.Context(), d, dir+"/file", release.Hash(nil)); !errors.Is(err, ErrMismatch) || len(testkit.ReadTree(t, dir)) > 0 {
			t.Errorf("%s, for another hash: %v", name, err)
		}
	}
}

func TestOnlyTheFeedsServerGetsTheTokenAndNobodyTheReferrer(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
			return
		}
		fmt.Fprint(w, r.Header.Get("Authorization"), r.Referer())
	}
	feed, other, root := serve(t, echo), serve(t, echo), t.TempDir()
	testkit.WriteTree(t, root, map[string]string{
		"token":                    "SECRET\n",
		"etc/holdfast/config.yaml": "feed: {url: 'http://" + feed.Host + "/feed', token_file: /token}",
	})
	for address, want := range map[string]string{
		feed.String():                           "Bearer SECRET",
		other.String():                          "",
		feed.String() + "?to=" + other.String(): "",
		"http://a:b@" + feed.Host:               "Basic YTpi",
	} {
		u, _ := ParseURL(address)
		if answer, err := ForHost(layout.Layout{Root: root}).Read(t.Context(), Download{URL: u, Limit: 999}); err != nil || string(answer.Data) != want {
			t.Errorf("%s got %q, want %q: %v", address, answer.Data, want, err)
		}
	}
}
