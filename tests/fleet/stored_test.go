package fleet

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/internal/testkit"
)

var record = flag.Bool("record", false, "have the released program write testdata/released anew")

// storedFeed serves the feed in testdata/released, as a proxy, because the name
// of a host's copy of an index depends on the feed's URL.
type storedFeed struct {
	*testing.T
	dir string
	run func(script string, env ...string) string
	// older serves the index from before release 2. cut ends each bundle after 100 bytes.
	older, cut atomic.Bool
	lastRange  atomic.Value
	proxy      string
}

func newStoredFeed(t *testing.T) *storedFeed {
	f := &storedFeed{T: t}
	f.dir, f.run = shell(t, "http://feed.invalid/feed")
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.proxy = server.URL
	return f
}

func golden(name string) string { return testkit.Source("tests/fleet/testdata/released", name) }

func (f *storedFeed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path, isBundle := golden(r.URL.Path), strings.HasSuffix(r.URL.Path, ".tar.gz")
	if f.older.Load() && strings.HasSuffix(path, ".index") {
		path = golden("older.index")
	}
	if isBundle {
		f.lastRange.Store(r.Header.Get("Range"))
	}
	if !isBundle || !f.cut.Load() {
		http.ServeFile(w, r, path)
		return
	}
	data, _ := os.ReadFile(path)
	_, _ = w.Write(data[:100])
	w.(http.Flusher).Flush()
	panic(http.ErrAbortHandler)
}

func (f *storedFeed) update(program, want string) {
	f.Helper()
	got := f.run(`cp "$KEY" root/etc/holdfast/keys/; "$PROGRAM" update || true`, "KEY="+golden("release.pub"), "PROGRAM="+program, "HTTP_PROXY="+f.proxy)
	if !strings.Contains(got, want) {
		f.Fatalf("want %q from update, got: %s", want, got)
	}
}

// write has a program take release 1, and be cut off while it downloads release 2.
func (f *storedFeed) write(program string) {
	f.older.Store(true)
	f.update(program, "delivered 1")
	f.older.Store(false)
	f.cut.Store(true)
	f.update(program, "cut short")
	f.cut.Store(false)
}

// read shows that a program knows the serial, the download and the versions that write left.
func (f *storedFeed) read(program string) {
	f.older.Store(true)
	f.update(program, "older serial")
	f.older.Store(false)
	f.update(program, "delivered 2")
	if taken := f.run(`cat root/var/lib/holdfast/feed/taken`); taken != "1\n2" || f.lastRange.Load() != "bytes=100-" {
		f.Errorf("took %q, and asked for the range %q", taken, f.lastRange.Load())
	}
}

func TestWeReadTheFeedStateOfTheReleasedProgram(t *testing.T) {
	f := newStoredFeed(t)
	if *record {
		released := testkit.Released(t, "usr/bin/holdfast")
		f.run(`rm -rf "$TO"; mkdir -p "$TO"; cp release.pub "$TO"
			for v in 1 2; do
				"$PROGRAM" release build repo/site --version $v --key release.key
				"$PROGRAM" release publish $v.tar.gz --feed "$TO/feed" --key release.key --expires 36500d
				[ $v = 2 ] || cp "$TO/feed/stable.index" "$TO/older.index"
			done`, "PROGRAM="+released, "TO="+golden(""))
		f.write(released)
		f.run(`cp -r root/var/lib/holdfast/feed "$TO"; rm -r root/var root/usr`, "TO="+golden("state"))
	}
	f.run(`mkdir -p root/var/lib/holdfast; cp -r "$FROM" root/var/lib/holdfast/feed`, "FROM="+golden("state"))
	f.read("holdfast")
}

func TestTheReleasedProgramReadsOurFeedState(t *testing.T) {
	f := newStoredFeed(t)
	f.write("holdfast")
	f.read(testkit.Released(t, "usr/bin/holdfast"))
}
