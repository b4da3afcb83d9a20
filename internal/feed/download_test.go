package feed

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/feedstore"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/testkit"
)

// cutAfter serves file, with or without ranges, and hangs up after n bytes.
func cutAfter(file []byte, n int, ranges bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !ranges {
			r.Header.Del("Range")
		}
		whole := httptest.NewRecorder()
		http.ServeContent(whole, r, "", time.Time{}, bytes.NewReader(file))
		w.Header().Set("Content-Length", strconv.Itoa(whole.Body.Len()))
		w.WriteHeader(whole.Code)
		_, _ = io.CopyN(w, whole.Body, int64(n))
	}
}

func endless(w http.ResponseWriter, _ *http.Request) {
	for err := error(nil); err == nil; {
		_, err = w.Write(make([]byte, 4096))
	}
}

func TestACutDownloadResumes(t *testing.T) {
	f := newFixture(t)
	file := testkit.Must(os.ReadFile(f.publish("1")))
	f.serve(".tar.gz", cutAfter(file, 300, true))
	f.takes("1")
	if tries := f.asked(".tar.gz"); len(tries) != (len(file)+299)/300 || tries[1].Header.Get("Range") != "bytes=300-" {
		t.Errorf("%d requests for %d bytes", len(tries), len(file))
	}

	// A server without ranges gets no further, and a later process takes up what there is.
	f.serve(".tar.gz", cutAfter(testkit.Must(os.ReadFile(f.publish("2"))), 500, false))
	_, _ = f.refuses("cut short")
	f.serve("", nil)
	f.restart()
	f.takes("2")
	if tries := f.asked(".tar.gz"); tries[len(tries)-1].Header.Get("Range") != "bytes=500-" {
		t.Errorf("asked with %v", tries[len(tries)-1].Header)
	}
}

func TestBadDownloadsAreRefusedByName(t *testing.T) {
	f := newFixture(t)
	path := f.publish("1")
	file := testkit.Must(os.ReadFile(path))
	changed := bytes.Clone(file)
	changed[100] ^= 1
	f.client.Asked = true // or it would wait after the first damaged download
	for _, c := range []struct {
		suffix, want string
		handler      http.HandlerFunc
	}{
		{indexSuffix, "larger than the limit of 1 MiB", endless},
		{".tar.gz", "longer than the index says", endless},
		{".tar.gz", "longer than the index says", cutAfter(append(bytes.Clone(file), 0), 1<<20, true)},
		{".tar.gz", "wrong hash", cutAfter(changed, 1<<20, true)},
		{".tar.gz", "wrong hash", cutAfter(file[:200], 1<<20, true)},
		{".tar.gz", "404", http.NotFound},
		{".tar.gz", "more than 10 redirects", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.Path, http.StatusFound) }},
		{".minisig", "no signature", http.NotFound},
		{".minisig", "larger than the limit of 16 KiB", endless},
		{".minisig", "bad signature", cutAfter(nil, 0, true)},
	} {
		f.serve(c.suffix, c.handler)
		_, _ = f.refuses(c.want)
	}
	// None of that was the version's fault.
	f.serve("", nil)
	f.takes("1")
}

func TestABundleLabelledAsCompressionArrivesAsItIs(t *testing.T) {
	f := newFixture(t)
	file := testkit.Must(os.ReadFile(f.publish("1")))
	f.serve(".tar.gz", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(file)
	})
	f.takes("1")
}

func TestStalledAnswersEnd(t *testing.T) {
	f := newFixture(t)
	r := testkit.Must(fetch.ForFeed(f.client.Host, f.cfg))
	r.Stall = 100 * time.Millisecond
	silent := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	headersOnly := func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		silent(w, r)
	}
	trickle := func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write([]byte{0})
			w.(http.Flusher).Flush()
			time.Sleep(10 * time.Millisecond)
		}
	}
	for i, handler := range []http.HandlerFunc{trickle, silent, headersOnly} {
		f.serve("", handler)
		d := fetch.Download{URL: r.Feed, Limit: 1 << 20}
		_, err := r.Read(t.Context(), d)
		if testkit.WantError(t, err, "stalled"); i > 0 {
			testkit.WantError(t, download(t.Context(), r, d, t.TempDir()+"/b"), "stalled")
		}
	}
}

func TestAFeedOfFiles(t *testing.T) {
	f := newFixture(t)
	f.Dir = filepath.Join(f.Dir, "USB stick")
	f.Store, f.cfg.URL = feedstore.Dir(f.Dir), "file://"+f.Dir
	_, _ = f.refuses("no such file")
	f.publish("1")
	f.takes("1")
	f.takes("")
	testkit.Check(t, os.Truncate(f.publish("2"), 100))
	_, _ = f.refuses("wrong hash")
}

func TestAPrivateCA(t *testing.T) {
	f := newFixture(t)
	f.publish("1")
	server := httptest.NewUnstartedServer(f)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	f.cfg.URL = server.URL
	if _, err := f.refuses("certificate"); !strings.Contains(report.NextStep(err), "ca_file") {
		t.Errorf("no hint in %s", report.Explain(err))
	}
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	testkit.WriteTree(t, f.client.Host.Root, map[string]string{"etc/ca.pem": "\ufeff" + strings.ReplaceAll(ca, "\n", "\r\n"), "etc/other": "text"})
	f.cfg.CAFile = "/etc/other"
	_, _ = f.refuses("holds no PEM certificate")
	f.cfg.CAFile = "/etc/ca.pem"
	f.takes("1")
}

func TestSecretsReachOnlyTheFeedAndNoError(t *testing.T) {
	f, cdn := newFixture(t), &fixture{T: t}
	cdn.Dir, cdn.server = f.Dir, httptest.NewServer(cdn)
	defer cdn.server.Close()
	f.publish("1")
	testkit.WriteTree(t, f.client.Host.Root, map[string]string{"token": "\ufeffSECRET-token\r\n", "two": "SECRET one\n"})
	f.cfg.TokenFile = "/token"
	f.cfg.URL = strings.Replace(f.server.URL, "//", "//user:SECRET-password@", 1) + "?key=SECRET-query"
	f.serve(".tar.gz", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, cdn.server.URL+r.URL.Path, http.StatusFound)
	})
	f.takes("1")
	for _, r := range f.asked("") {
		if r.Header.Get("Authorization") != "Bearer SECRET-token" || r.URL.RawQuery != "key=SECRET-query" {
			t.Errorf("the feed got %s with %v", r.URL, r.Header)
		}
	}
	if got := cdn.asked(""); len(got) != 1 || strings.Contains(fmt.Sprint(got[0].URL, got[0].Header), "SECRET") || got[0].Header.Get("Authorization") != "" {
		t.Errorf("the other server got %v", got)
	}

	discreet := func(want string) {
		t.Helper()
		if _, err := f.refuses(want); strings.Contains(report.Explain(err), "SECRET") {
			t.Errorf("a secret is in: %v", err)
		}
	}
	f.serve("", func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.Header.Get("Authorization"), http.StatusUnauthorized)
	})
	discreet("401")
	f.serve("", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/%zz?signature=SECRET")
		w.WriteHeader(http.StatusFound)
	})
	discreet("302")
	f.serve("", func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		fmt.Fprintf(conn, "%s\r\n\r\n", r.Header.Get("Authorization"))
		_ = conn.Close()
	})
	discreet("malformed HTTP")
	f.server.Close()
	discreet("connection refused")
	f.cfg.TokenFile = "/two"
	discreet("the token alone")
	f.cfg.URL = "https://user:SECRET@%zz/"
	discreet("the URL must be")
	for name, content := range testkit.ReadTree(t, f.client.Host.State()) {
		if strings.Contains(name+content, "SECRET") {
			t.Errorf("a secret is in %s", name)
		}
	}
}

func (f *fixture) configure(extra string) {
	testkit.WriteTree(f, f.client.Host.Etc(), map[string]string{"config.yaml": "feed:\n  url: " + f.cfg.URL + "\n" + extra})
}

func TestAnyAnswerOnAFreshConnectionIsReachable(t *testing.T) {
	f := newFixture(t)
	testkit.Check(t, Reachable(f.client.Host)(t.Context()))
	f.configure("")
	codes, ports := []int{200, 302, 401, 404, 429, 503}, map[string]bool{}
	for _, code := range codes {
		f.serve("", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
		testkit.Check(t, Reachable(f.client.Host)(t.Context()))
	}
	for _, r := range f.asked("") {
		ports[r.RemoteAddr] = true
	}
	if len(ports) != len(codes) {
		t.Errorf("%d probes used %d connections", len(codes), len(ports))
	}
	f.server.Close()
	testkit.WantError(t, Reachable(f.client.Host)(t.Context()), "cannot reach the feed")
	f.cfg.URL = "file:///media/unplugged"
	f.configure("")
	testkit.Check(t, Reachable(f.client.Host)(t.Context()))
}

func TestDownloadByHand(t *testing.T) {
	f, other := newFixture(t), &fixture{T: t}
	other.Dir, other.server = f.Dir, httptest.NewServer(other)
	defer other.server.Close()
	path := f.publish("1")
	testkit.WriteTree(t, f.client.Host.Root, map[string]string{"token": "SECRET"})
	f.configure("  token_file: /token\n")
	download := func(server *httptest.Server) error {
		return Download(t.Context(), f.client.Host, server.URL+strings.TrimPrefix(path, f.Dir)+"?key=SECRET", true, nil,
			func(path string) error { return f.deliverFile(t.Context(), path) })
	}
	f.serve(".tar.gz", cutAfter(testkit.Must(os.ReadFile(path)), 300, true))
	if testkit.Check(t, download(f.server)); f.selected() != "1" || f.asked("")[0].Header.Get("Authorization") == "" {
		t.Errorf("selected %q, asked with %v", f.selected(), f.asked("")[0].Header)
	}
	testkit.Check(t, os.Truncate(path, 100))
	testkit.WantError(t, download(other.server), other.server.URL+strings.TrimPrefix(path, f.Dir)+": bad signature")
	if header := other.asked("")[0].Header; header.Get("Authorization") != "" {
		t.Errorf("another server got %v", header)
	}
	f.serve(".tar.gz", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "5000000000") })
	testkit.WantError(t, download(f.server), "larger than the limit")
	if left := testkit.ReadTree(t, f.client.Host.State("feed")); len(left) > 0 {
		t.Errorf("%d files are left", len(left))
	}
}

func TestAnIndexThatGoesMissingAcrossACommitIsACutOff(t *testing.T) {
	f := newFixture(t)
	f.configure("")
	reachable := Reachable(f.client.Host)
	for _, step := range []struct {
		code int
		cut  bool
	}{{404, false}, {200, false}, {429, false}, {503, false}, {404, true}, {401, true}, {200, false}} {
		f.serve("", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(step.code) })
		if err := reachable(t.Context()); (err != nil) != step.cut {
			t.Errorf("%d: %v", step.code, err)
		}
	}
}
