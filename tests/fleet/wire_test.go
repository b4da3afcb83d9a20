package fleet

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/internal/testkit"
)

// wire is a feed's server that counts the bytes of HTTP both ways, and a host that follows it.
type wire struct {
	*testing.T
	dir, url string
	run      func(script string, env ...string) string
	bytes    atomic.Int64
	// dropAfter, unless it is 0, ends each connection once it has sent so many bytes.
	dropAfter atomic.Int64
}

type countingListener struct {
	net.Listener
	*wire
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &countingConn{Conn: conn, wire: l.wire}, err
}

type countingConn struct {
	net.Conn
	*wire
	sent int64
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c *countingConn) Write(p []byte) (int, error) {
	if limit := c.dropAfter.Load(); limit > 0 && c.sent+int64(len(p)) > limit {
		p = p[:limit-c.sent]
		defer c.Close()
	}
	c.sent += int64(len(p))
	c.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func newWire(t *testing.T) *wire {
	w, server := &wire{T: t}, httptest.NewUnstartedServer(nil)
	w.url = "http://" + server.Listener.Addr().String()
	w.dir, w.run = shell(t, w.url+"/feed")
	server.Listener, server.Config.Handler = countingListener{server.Listener, w}, http.FileServer(http.Dir(w.dir))
	server.Start()
	t.Cleanup(server.Close)
	return w
}

// large writes a file that cannot be compressed.
func (w *wire) large(name string, size int64) {
	f, err := os.Create(w.dir + "/" + name)
	if err == nil {
		defer f.Close()
		_, err = io.CopyN(f, rand.NewChaCha8([32]byte{byte(len(name))}), size)
	}
	if err != nil {
		w.Fatal(err)
	}
}

func (w *wire) moved(script string) int64 {
	w.Helper()
	before := w.bytes.Load()
	w.run(script)
	return w.bytes.Load() - before
}

// ship changes the source, publishes it, and returns what it cost the host to get exactly the bundle's files.
func (w *wire) ship(version, change string, buildFlags ...string) int64 {
	w.Helper()
	w.publish(version, change, buildFlags...)
	return w.moved(`holdfast update; mkdir want; tar -xzf ` + version + `.tar.gz -C want; got=root/usr/lib/holdfast/versions/` + version + `
		diff -r want/release $got/release; [ ! -e want/holdfast ] || cmp want/holdfast $got/holdfast; rm -r want`)
}

func (w *wire) publish(version, change string, buildFlags ...string) {
	w.Helper()
	w.run(change + `
		holdfast release build repo/site --key release.key --version ` + version + " " + strings.Join(buildFlags, " ") + `
		holdfast release publish --feed feed --key release.key ` + version + `.tar.gz`)
}

const (
	addLine     = `echo one more line >>repo/site/page.tpl`
	insertBytes = `f=repo/site/large; { head -c 1234567 $f; printf 'nine more'; tail -c +1234568 $f; } >new; mv new $f`
)

func TestASmallChangeCostsFewBytes(t *testing.T) {
	w := newWire(t)
	w.large("repo/site/large", 3e6)
	w.ship("1", "")
	for i, change := range []string{addLine, insertBytes} {
		if moved := w.ship(strconv.Itoa(i+2), change); moved > 5000 {
			t.Errorf("%s: %d bytes", change, moved)
		}
	}
}

// dropping returns by how much each kind of download outgrows its file, on a link that drops every megabyte.
func (w *wire) dropping(size int64) map[string]float64 {
	w.dropAfter.Store(1e6)
	w.large("repo/site/large", size)
	moved := map[string]int64{"a bundle": w.ship("d1", "")}
	w.large("repo/site/more", size)
	moved["a delta"] = w.ship("d2", "")
	w.run(`rm repo/site/more; holdfast release build repo/site --key release.key --version d3`)
	moved["a bundle by hand"] = w.moved(`holdfast deliver ` + w.url + `/d3.tar.gz`)
	w.large("blob", size)
	moved["a synced file"] = w.moved(`cd repo/site; rm large; (cd ../..; sha256sum blob) >sums
		echo "{manifest_version: 1, surfaces: [{id: b, kind: sync_verified, source: '` + w.url + `/blob', checksum_source: sums, out: /blob}]}" >manifest.yaml
		holdfast deliver . --version d4; holdfast converge; cmp ../../blob ../../root/blob`)
	extra := map[string]float64{}
	for what, n := range moved {
		extra[what] = 100 * float64(n-size) / float64(size)
	}
	return extra
}

func TestEveryDownloadFinishesOnALinkThatDrops(t *testing.T) {
	for what, extra := range newWire(t).dropping(3.5e6) {
		if extra < 0 || extra >= 10 {
			t.Errorf("%s took %.1f%% more bytes", what, extra)
		}
	}
}

func TestAnUnchangedFileTakesNoRoomWithReflinks(t *testing.T) {
	if !testkit.InOwnMounts(t) {
		return
	}
	w := newWire(t)
	disk, _ := testkit.Disk(t, "xfs", "300M")
	w.large("repo/site/large", 20e6)
	w.run(`cp -r root/. "$DISK"; rm -r root; ln -s "$DISK" root`, "DISK="+disk)
	w.ship("1", "")
	// XFS frees the blocks of a deleted file in the background, and freezing waits for that.
	free := func() int {
		kib, _ := strconv.Atoi(w.run(`mountpoint -q root/; xfs_freeze -f root/; xfs_freeze -u root/; df -k --output=avail root/ | tail -n 1`))
		return kib
	}
	before := free()
	w.ship("2", addLine)
	w.run(`holdfast release build repo/site --key release.key --version 3; holdfast deliver 3.tar.gz`)
	if used := before - free(); before == 0 || used > 2000 {
		t.Errorf("a delta and a bundle took %d of %d KiB", used, before)
	}
}

// peers returns the sizes of other tools' deltas between two files.
func (w *wire) peers(old, new string) (xdelta int64, text string) {
	var zstd, bsdiff int64
	sizes := w.run(`xdelta3 -9 -B 268435456 -f -e -s $OLD $NEW by-xdelta; zstd -q -f -19 --long=28 --patch-from=$OLD $NEW -o by-zstd 2>/dev/null; bsdiff $OLD $NEW by-bsdiff
		stat -c %s by-xdelta by-zstd by-bsdiff | xargs`, "OLD="+old, "NEW="+new)
	if _, err := fmt.Sscan(sizes, &xdelta, &zstd, &bsdiff); err != nil {
		w.Fatal(err, sizes)
	}
	return xdelta, fmt.Sprintf("xdelta3 %d, zstd %d, bsdiff %d", xdelta, zstd, bsdiff)
}

func (w *wire) figure(what string, moved, limit int64, peers string) {
	releases := served(w.T, w.url+"/feed", "stable").Releases
	delta := releases[len(releases)-1].Deltas[0].Size
	testkit.Target(w, moved <= limit, what, fmt.Sprintf("%d bytes, the delta %d (%s)", moved, delta, peers), fmt.Sprint("at most ", limit))
}

func newBench(t *testing.T) *wire {
	testkit.Long(t, "HOLDFAST_BENCH")
	testkit.Need(t, "xdelta3", "zstd", "bsdiff", "time")
	return newWire(t)
}

func TestBenchChangesBesideALargeFile(t *testing.T) {
	w := newBench(t)
	w.large("repo/site/large", 100e6)
	w.ship("0", "")
	for i, c := range []struct {
		what, change string
		limit        int64
	}{{"one line beside 100 MB", addLine, 20e3}, {"nine bytes inserted into 100 MB", insertBytes, 200e3}} {
		moved := w.ship(strconv.Itoa(i+1), c.change)
		w.run(fmt.Sprintf(`gunzip <%d.tar.gz >old.tar; gunzip <%d.tar.gz >new.tar`, i, i+1))
		_, peers := w.peers("old.tar", "new.tar")
		w.figure(c.what, moved, c.limit, peers)
	}
}

func TestBenchAProgramWithOneMoreLine(t *testing.T) {
	w := newBench(t)
	testkit.Shell(t, `cd "$1"; sed '/^func run() int {/a _ = os.Setenv("ONE_MORE", "line")' supervisor/main.go >"$2/main.go"
		printf '{"Replace": {"%s": "%s"}}' "$PWD/supervisor/main.go" "$2/main.go" >"$2/overlay.json"
		build() { CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w' "$@" ./supervisor; }
		build -o "$2/old"; build -overlay "$2/overlay.json" -o "$2/new"; if cmp -s "$2/old" "$2/new"; then exit 1; fi`, testkit.Source(), w.dir)
	w.ship("1", "", "--program old")
	moved := w.ship("2", "", "--program new")
	xdelta, peers := w.peers("old", "new")
	w.figure("the program with one more line", moved, xdelta/2, peers)
}

func TestBenchADeltaToOneGiB(t *testing.T) {
	w := newBench(t)
	w.large("repo/site/large", 1<<30)
	w.ship("1", "")
	w.publish("2", insertBytes)
	moved := w.moved(`command time -f %M -o peak holdfast update; cmp repo/site/large root/usr/lib/holdfast/versions/2/release/large`)
	peak, err := strconv.ParseFloat(w.run(`cat peak`), 64)
	testkit.Target(t, err == nil && peak < 64<<10 && moved < 200e3, "applying a delta to 1 GiB", fmt.Sprintf("%.1f MiB, for %d bytes", peak/1024, moved), "under 64 MiB")
}

func TestBenchALinkThatDrops(t *testing.T) {
	for what, extra := range newBench(t).dropping(50e6) {
		testkit.Target(t, extra >= 0 && extra < 10, what+" of 50 MB, cut at each MB", fmt.Sprintf("%.2f%% more bytes", extra), "under 10%")
	}
}
