// Package fleet tests the real program against feeds, under a root of its own.
package fleet

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// shell returns a function that runs bash in a directory with a release source,
// a key, and a host that trusts the key and follows url.
func shell(t *testing.T, url string) (dir string, run func(script string, env ...string) string) {
	t.Parallel()
	testkit.Need(t, "bash")
	dir = t.TempDir()
	path := filepath.Dir(testkit.Build(t, "holdfast/supervisor")) + ":" + os.Getenv("PATH")
	testkit.WriteTree(t, dir, map[string]string{
		"repo/site/manifest.yaml": `manifest_version: 1
release_tag: "@RELEASE_TAG@"
surfaces: [{id: page, kind: render_from_state, template: page.tpl, out: /srv/page}]
`,
		"repo/site/page.tpl":            "first {{RELEASE_TAG}}",
		"root/etc/holdfast/config.yaml": "feed: {url: '" + strings.ReplaceAll(url, "DIR", dir) + "'}\n",
	})
	run = func(script string, env ...string) string {
		t.Helper()
		cmd := exec.Command("bash", "-ec", script)
		cmd.Dir, cmd.Env = dir, append(env, "PATH="+path, "HOME="+dir, "HOLDFAST_ROOT="+dir+"/root")
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s\n%v\n%s", script, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	run(`holdfast release keygen --no-password; install -D release.pub root/etc/holdfast/keys/release.pub`)
	return dir, run
}

func TestTheManualsJobShipsAChangeFromGitToAFleet(t *testing.T) {
	testkit.Need(t, "git", "rsync")
	page, err := os.ReadFile(testkit.Source("docs", "fleets.md"))
	_, job, found := strings.Cut(string(page), "```bash\n")
	if err != nil || !found {
		t.Fatalf("no job in the manual: %v", err)
	}
	job, _, _ = strings.Cut(job, "```")
	dir, run := shell(t, "file://DIR/served")
	run(`mkdir served; git config --global user.name ci; git config --global user.email ci@example.org; git -C repo init -q`)
	ship := func(tag, rollout, want string) {
		t.Helper()
		run(`export RELEASE_KEY=$(cat release.key); rm -rf job; git clone -q -b `+tag+` repo job; cd job
`+job, "FEED="+dir+"/served", "ROLLOUT="+rollout)
		if got := run(`holdfast update; holdfast converge; cat root/srv/page`); !strings.HasSuffix(got, "\n"+want) {
			t.Fatalf("after %s at %s%%, want the page %q:\n%s", tag, rollout, want, got)
		}
	}
	run(`cd repo; git add .; git commit -qm first; git tag v1`)
	ship("v1", "100", "first v1")
	run(`cd repo; sed -i s/first/second/ site/page.tpl; git commit -qam second; git tag v2`)
	ship("v2", "0", "first v1")
	ship("v2", "100", "second v2")
	run(`git -C repo rev-parse v2 | cmp - root/usr/lib/holdfast/versions/v2/release/REVISION; grep '"v1"' served/stable.index`)
}

// net/http reads its proxy once a process, and never uses one for loopback. Here
// the proxy answers for a reserved name that nothing ever looks up.
func TestTheProxyComesFromTheEnvironment(t *testing.T) {
	dir, run := shell(t, "http://feed.invalid/feed")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Host != "feed.invalid" {
			t.Errorf("the proxy was asked for %s", r.URL)
		}
		http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
	}))
	defer proxy.Close()
	run(`holdfast release build repo/site --version 1 --key release.key; holdfast release publish 1.tar.gz --feed feed --key release.key`)
	if got := run(`holdfast update`, "HTTP_PROXY="+proxy.URL); got != "delivered 1" {
		t.Errorf("update said: %s", got)
	}
}
