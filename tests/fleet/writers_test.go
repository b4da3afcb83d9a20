package fleet

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/testkit"
)

// get returns a file's bytes and headers, or nil if the server does not have it.
func get(t *testing.T, url string) ([]byte, http.Header) {
	resp, err := http.Get(url)
	if err != nil {
		t.Error(err)
		return nil, nil
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return nil, nil
	}
	return data, resp.Header
}

// served reads an index as a host would find it, and checks that all it names is there.
func served(t *testing.T, url, channel string) (x feed.Index) {
	file, _ := get(t, url+"/"+channel+".index")
	if _, content, _ := bytes.Cut(file, []byte("\n{")); json.Unmarshal(append([]byte("{"), content...), &x) != nil {
		t.Errorf("the index of %s is: %s", channel, file)
	}
	for _, r := range x.Releases {
		names := []string{"bundles/" + r.SHA256 + ".tar.gz", "bundles/" + r.SHA256 + ".tar.gz.minisig"}
		for _, d := range r.Deltas {
			names = append(names, "deltas/"+d.SHA256+".delta")
		}
		for _, name := range names {
			if data, _ := get(t, url+"/"+name); data != nil {
				continue
			}
			// It may have been pruned since, together with its entry.
			if now, _ := get(t, url+"/"+channel+".index"); bytes.Equal(now, file) {
				t.Errorf("%s names %s of release %s, which is not there", channel, name, r.Version)
			}
		}
	}
	return x
}

func TestEightWritersOnADirectory(t *testing.T) {
	dir, run := shell(t, "file://DIR/feed")
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer server.Close()
	race(t, dir, run, rounds(), "feed", server.URL+"/feed", nil)
}

func TestEightWritersOnS3(t *testing.T) {
	dir, run := shell(t, "file://DIR/feed")
	minio := testkit.Minio(t)
	race(t, dir, run, rounds(), "s3://updates/app", minio+"/updates/app", testkit.MinioEnv(minio))
}

// rounds is 50 in the long form, which make faults runs.
func rounds() int {
	if os.Getenv("HOLDFAST_LONG") != "" {
		return 50
	}
	return 8
}

// race runs rounds of eight commands at once. Each must succeed, and have its effect.
func race(t *testing.T, dir string, run func(string, ...string) string, rounds int, place, url string, env []string) {
	program := testkit.Build(t, "holdfast/supervisor")
	release := func(args string) {
		cmd := exec.Command(program, strings.Fields("release "+args+" --key release.key --feed "+place)...)
		cmd.Dir, cmd.Env = dir, append([]string{"HOME=" + dir, "HOLDFAST_ROOT=" + dir + "/root"}, env...)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", args, err, out)
		}
	}
	run(fmt.Sprintf(`for n in $(seq 0 %d); do for v in a b c; do holdfast release build repo/site --version $v$n --key release.key; done; done`, rounds))
	for _, args := range []string{"publish a0.tar.gz", "publish b0.tar.gz --channel beta", "publish c0.tar.gz --channel beta"} {
		release(args)
	}
	// A round adds two releases to each channel, so four hold all that it or the next one needs.
	for n := 1; n <= rounds && !t.Failed(); n++ {
		var writers, reader sync.WaitGroup
		for args := range strings.SplitSeq(strings.NewReplacer("N", fmt.Sprint(n), "M", fmt.Sprint(n-1)).Replace(
			"publish aN.tar.gz,publish bN.tar.gz --channel beta,publish cN.tar.gz --channel beta,promote bM --from beta --to stable --rollout 10,"+
				"revoke cM,refresh,prune --keep 4,prune --keep 4"), ",") {
			writers.Go(func() { release(args) })
		}
		done := make(chan struct{})
		reader.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(50 * time.Millisecond):
					served(t, url, "stable")
					served(t, url, "beta")
				}
			}
		})
		writers.Wait()
		close(done)
		reader.Wait()
		for channel, want := range map[string][]string{"stable": {fmt.Sprint("a", n), fmt.Sprint("b", n-1)}, "beta": {fmt.Sprint("b", n), fmt.Sprint("c", n)}} {
			x := served(t, url, channel)
			for _, r := range x.Releases {
				want = slices.DeleteFunc(want, func(version string) bool { return version == r.Version })
			}
			if len(want) > 0 || len(x.Revoked) != n {
				t.Errorf("after round %d, %s lacks %q, and has revoked %q", n, channel, want, x.Revoked)
			}
		}
	}
	if data, _ := get(t, url+"/bundles/"+run(`sha256sum a0.tar.gz | cut -c-64`)+".tar.gz"); data != nil {
		t.Error("the first release was never pruned")
	}
}
