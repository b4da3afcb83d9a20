package feedstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
)

// want checks an error by its text. For "" there must be none.
func want(t *testing.T, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && !strings.Contains(report.Explain(err), text) {
		t.Fatalf("got error %v, want %q", err, text)
	}
}

// setenv leaves only the given AWS variables, and an empty home directory, which it returns.
func setenv(t *testing.T, variables ...string) string {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	for _, variable := range append(variables, "HOME="+home) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	return home
}

// through opens a bucket behind a proxy. If tamper returns false, the proxy answers nothing more.
func through(t *testing.T, minio string, tamper func(w http.ResponseWriter, r *http.Request, proxy http.Handler) bool) *bucket {
	proxy := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(minio)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if tamper(w, r, proxy) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	setenv(t, testkit.MinioEnv(server.URL)...)
	return testkit.Must(Open("s3://updates/" + t.Name())).(*bucket)
}

func idle(context.Context) error { return nil }

// behaves checks what every store must do.
func behaves(t *testing.T, s Store) {
	ctx := t.Context()
	if _, err := s.Read(ctx, "a+b.index", 9); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a missing file: %v", err)
	}
	want(t, s.Swap(ctx, "a+b.index", []byte("one"), ""), "")
	first := testkit.Must(s.Read(ctx, "a+b.index", 9))
	want(t, s.Swap(ctx, "a+b.index", []byte("two"), first.Version), "")
	for _, stale := range []string{"", first.Version} {
		if err := s.Swap(ctx, "a+b.index", []byte("lost"), stale); !errors.Is(err, ErrChanged) || string(testkit.Must(s.Read(ctx, "a+b.index", 9)).Data) != "two" {
			t.Errorf("a write on the version %q: %v", stale, err)
		}
	}
	_, err := s.Read(ctx, "a+b.index", 2)
	want(t, err, "larger than the limit")
	for _, name := range []string{"d/1", "d/22", "d/333", "d/4444", "d/below/5"} {
		want(t, s.Put(ctx, name, Bytes([]byte(name))), "")
	}
	want(t, errors.Join(s.Delete(ctx, "d/22"), s.Delete(ctx, "d/never")), "")
	want(t, s.Lock(ctx, false, idle), "")
	if got := fmt.Sprint(testkit.Must(s.List(ctx, "")), testkit.Must(s.List(ctx, "d")), testkit.Must(s.List(ctx, "none"))); got != "map[a+b.index:3] map[d/1:3 d/333:5 d/4444:6] map[]" {
		t.Errorf("listed %s", got)
	}
	if got := testkit.Must(os.ReadFile(testkit.Must(s.Fetch(ctx, "d/333", 5, t.TempDir())))); string(got) != "d/333" {
		t.Errorf("fetched %q", got)
	}
}

func TestADirectory(t *testing.T) { behaves(t, Dir(t.TempDir())) }

func TestS3(t *testing.T) {
	minio := testkit.Minio(t)
	for name, test := range map[string]func(*testing.T, string){
		"files": s3Files, "credentials": s3Credentials, "conditions": s3WithoutConditions, "answers": s3LostAnswers, "lock": s3Lock,
		"ceph": s3Ceph, "no-etag": s3ThatMatchesNoETag, "google": s3Google, "object-lock": s3ObjectLock, "r2": s3R2,
	} {
		t.Run(name, func(t *testing.T) { test(t, minio) })
	}
}

func s3Files(t *testing.T, minio string) {
	setenv(t, testkit.MinioEnv(minio+"/")...)
	for _, place := range []string{"s3://updates/a b/ü&=~/", "S3://updates"} {
		b := testkit.Must(Open(place)).(*bucket)
		b.pageSize = 2
		behaves(t, b)
	}
	want(t, testkit.Must(Open("s3://no-such-bucket/x")).Lock(t.Context(), true, idle), "does not make buckets")
}

func s3Credentials(t *testing.T, minio string) {
	lock := func() error {
		s, err := Open("s3://updates/credentials")
		if err != nil {
			return err
		}
		return s.Lock(t.Context(), true, idle)
	}
	home := setenv(t, "AWS_ENDPOINT_URL_S3="+minio)
	want(t, lock(), "no credentials")
	testkit.WriteTree(t, home, map[string]string{
		".aws/credentials": "\ufeff[default]\r\naws_access_key_id=" + testkit.MinioID + "\r\naws_secret_access_key=WRONG\r\n\r\n" +
			"[ ci ]\r\n# aws_access_key_id = old\r\nAWS_ACCESS_KEY_ID = " + testkit.MinioID + " \r\naws_secret_access_key = " + testkit.MinioSecret + "\r\n",
		".aws/config": "[profile ci]\nendpoint_url = " + minio + "\n",
	})
	err := lock()
	if want(t, err, "wrong credentials"); strings.Contains(report.Explain(err), "WRONG") {
		t.Errorf("the secret is in: %v", err)
	}
	t.Setenv("AWS_PROFILE", "ci")
	want(t, lock(), "")
	t.Setenv("AWS_ENDPOINT_URL_S3", "")
	if a := testkit.Must(loadAccount()); a.endpoint != minio {
		t.Fatalf("the config file's endpoint was not read: %q", a.endpoint)
	}
	t.Setenv("AWS_ACCESS_KEY_ID", "stranger")
	want(t, lock(), "no credentials")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "stranger")
	want(t, lock(), "wrong credentials")
}

func s3WithoutConditions(t *testing.T, minio string) {
	for _, header := range []string{"If-Match", "If-None-Match"} {
		b := through(t, minio, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			r.Header.Del(header)
			return true
		})
		want(t, b.Lock(t.Context(), true, func(context.Context) error { return errors.New("the work was done") }), "ignores conditional writes")
		if left := testkit.Must(b.List(t.Context(), "")); len(left) > 0 {
			t.Errorf("left %v", left)
		}
	}
}

func s3LostAnswers(t *testing.T, minio string) {
	var requests atomic.Int32
	b := through(t, minio, func(w http.ResponseWriter, r *http.Request, proxy http.Handler) bool {
		if requests.Add(1)%2 == 1 || r.Method == http.MethodGet {
			return true
		}
		proxy.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusBadGateway)
		return false
	})
	b.times.takeOver = time.Hour // so that it cannot succeed by taking over its own lock
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	want(t, b.Lock(ctx, true, func(ctx context.Context) error { return b.Put(ctx, "f", Bytes([]byte("x"))) }), "")
}

func s3Lock(t *testing.T, minio string) {
	var cut atomic.Bool
	holder := through(t, minio, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
		down := cut.Load()
		if down {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return !down
	})
	next := through(t, minio, func(http.ResponseWriter, *http.Request, http.Handler) bool { return true })
	holder.times = leaseTimes{renew: 50 * time.Millisecond, giveUp: 2 * time.Second, takeOver: 3 * time.Second}
	next.times = holder.times
	var working atomic.Bool
	ended := make(chan error)
	go func() {
		ended <- holder.Lock(t.Context(), true, func(ctx context.Context) error {
			working.Store(true)
			defer working.Store(false)
			<-ctx.Done()
			return ctx.Err()
		})
	}()
	testkit.Eventually(t, "the first writer's turn", working.Load)
	// A holder that lives keeps its turn for longer than a dead one would.
	time.AfterFunc(next.times.takeOver+time.Second, func() { cut.Store(true) })
	want(t, next.Lock(t.Context(), true, func(context.Context) error {
		if working.Load() {
			return errors.New("both writers work")
		}
		return nil
	}), "")
	want(t, <-ended, "the lock could not be kept")
}

func TestWhereABucketIs(t *testing.T) {
	setenv(t, "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=secret", "AWS_DEFAULT_REGION=eu-west-1")
	for place, address := range map[string]string{
		"s3://updates/app/": "https://updates.s3.eu-west-1.amazonaws.com/app/a%2Bb",
		"s3://my.updates":   "https://s3.eu-west-1.amazonaws.com/my.updates/a%2Bb",
	} {
		if got := testkit.Must(Open(place)).(*bucket).url("a+b").String(); got != address {
			t.Errorf("%s is at %s", place, got)
		}
	}
	for _, place := range []string{"", "s3://", "s3:/updates/app", "s3:///app", "s3://a@b/app", "s3://updates/../other", "https://example.org"} {
		if _, err := Open(place); !errors.Is(err, ErrNoStore) {
			t.Errorf("%q: %v", place, err)
		}
	}
}
