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
	testkit.Need(t, "git")
	page, err := os.ReadFile(testkit.Source("docs", "publishing.md"))
	_, job, found := strings.Cut(string(page), "```bash\n")
	if err != nil || !found {
		t.Fatalf("no job in the manual: %v", err)
	}
	job, _, _ = strings.Cut(job, "```")
	job = "sudo() { :; }\n" + job // the rehearsal needs root, so tests/rehearsal runs that part
	_, run := shell(t, "unset")
	minio := testkit.Minio(t)
	url, env := minio+"/updates/app", append(testkit.MinioEnv(minio), "FEED=s3://updates/app", "JOB="+job)
	const ci = `export RELEASE_KEY=$(cat release.key); job() { git clone -q -b $1 repo $1; cd $1; bash -c "$JOB"; }
		release() { holdfast release "$@" --feed "$FEED" --key release.key; }
		`
	serves := func(want string) {
		t.Helper()
		if got := run(`holdfast update; holdfast converge; cat root/srv/page`); !strings.HasSuffix(got, "\n"+want) {
			t.Fatalf("want the page %q:\n%s", want, got)
		}
	}
	run(`echo "feed: {url: '$URL'}" >root/etc/holdfast/config.yaml; cd repo; git init -q; git config user.name ci; git config user.email ci@example.org
		git add .; for v in v1 v2 v3; do echo "$v {{RELEASE_TAG}}" >site/page.tpl; git commit -qam $v; git tag $v; done`, "URL="+url)
	run(ci+`(job v1); release rollout v1 100; (job v2); release rollout v2 100`, env...)
	serves("v2 v2")
	run(`git -C repo rev-parse v2 | cmp - root/usr/lib/holdfast/versions/v2/release/REVISION`)
	// A job that overlaps a revocation does not erase it.
	run(ci+`job v3 & release revoke v2; wait $!; release rollout v3 0`, env...)
	serves("v1 v1")
	run(ci+`release rollout v3 100; holdfast release keygen next --no-password; release rotate --to next.key`, env...)
	serves("v3 v3")
	if got := run(`holdfast release show --feed "$URL" --trust release.pub`, "URL="+url); !strings.HasSuffix(got, "revoked: v2") {
		t.Errorf("the feed shows:\n%s", got)
	}
	r := served(t, url, "stable").Releases[2]
	for name, want := range map[string]string{"stable.index": "max-age=60", "bundles/" + r.SHA256 + ".tar.gz": "immutable", "deltas/" + r.Deltas[0].SHA256 + ".delta": "immutable"} {
		if _, header := get(t, url+"/"+name); !strings.HasSuffix(header.Get("Cache-Control"), want) {
			t.Errorf("%s is served with %v", name, header)
		}
	}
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
