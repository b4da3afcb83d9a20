//go:build integration

package integration

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/testkit"
)

// nginxSite is a host that runs examples/nginx.
type nginxSite struct{ *Host }

// copyOfExample enters a new copy of the example. A test host has nginx, and the first released program knows no packages.
const copyOfExample = `rm -rf /root/site; cp -R /usr/share/doc/holdfast/examples/nginx /root/site; cd /root/site
	sed -i '/kind: package/d' manifest.yaml`

// Edits, for sh in a copy of the example, that spoil it.
const (
	editBadSyntax = `echo 'no_such_directive on;' >>site.conf.tpl`
	editUnhealthy = `sed -i 's,/var/www/site,/var/www/elsewhere,' site.conf.tpl; sed -i 's/^health:/&\n  timeout: 300ms/' manifest.yaml`
)

// bootSite installs the package, and leaves release A known-good.
func bootSite(t *testing.T) nginxSite {
	t.Helper()
	s := nginxSite{Boot(t)}
	s.Install()
	s.upgrade("A")
	return s
}

// deliver delivers the installed example as a version, after an edit.
func (s nginxSite) deliver(version, edit string, flags ...string) (string, int) {
	s.t.Helper()
	return s.Run(copyOfExample+`
		`+edit+`
		holdfast deliver /root/site "$@"`, append([]string{"--version", version}, flags...)...)
}

// offer is deliver for a delivery that must be accepted, whatever comes of its trial.
func (s nginxSite) offer(version, edit string, flags ...string) {
	s.t.Helper()
	if out, status := s.deliver(version, edit, flags...); status != 0 {
		s.t.Fatalf("delivering %s: exit status %d\n%s", version, status, out)
	}
}

// upgrade delivers a good release, which must pass.
func (s nginxSite) upgrade(version string) {
	s.t.Helper()
	s.offer(version, "", "--wait")
	s.Want(version, `cat /var/lib/holdfast/known-good`)
	s.serves(version)
}

// serves waits until both the page and nginx's configuration are the release's.
func (s nginxSite) serves(release string) {
	s.t.Helper()
	s.Wait(`page=$(curl -fsS "http://127.0.0.1:8080/healthz/$1"); echo "$page"; [ "$page" = "<h1>example, release $1</h1>" ]`, release)
}

// runs waits until the version's own program is the service, and has converged.
func (s nginxSite) runs(version string) {
	s.t.Helper()
	s.Wait(`cd /var/lib/holdfast; grep . last-started start-attempts
		[ "$(readlink "/proc/$(systemctl show -P MainPID holdfast)/exe")" = "/usr/lib/holdfast/versions/$1/holdfast" ]
		systemctl is-active holdfast; grep -qx 0 start-attempts`, version)
}

// leaves waits until bad has failed, and A is back with its own files.
func (s nginxSite) leaves(bad string) {
	s.t.Helper()
	s.Wait(`test -s "/var/lib/holdfast/failed/$1"`, bad)
	s.runs("A")
	s.serves("A")
	s.Want("A", `cat /var/lib/holdfast/known-good`)
}

// awaitReloads has a reload of nginx return only once the old workers have gone. It is for a test
// in which a short health timeout or trial would otherwise have to outlast the reload.
func (h *Host) awaitReloads() {
	h.t.Helper()
	h.WriteTree("/", map[string]string{
		"etc/systemd/system/nginx.service.d/await.conf": "[Service]\nExecReload=\nExecReload=/usr/local/sbin/reload-nginx\n",
		"usr/local/sbin/reload-nginx": `#!/bin/sh -e
until old=$(pgrep -P "$(cat /run/nginx.pid)"); do sleep 0.02; done
nginx -s reload
for pid in $old; do while [ -e "/proc/$pid" ]; do sleep 0.02; done; done
`})
	h.Must(`systemctl daemon-reload`)
}

const fakeProgramStart = "#!/bin/sh\n[ \"$1\" = run ] || exec /usr/bin/holdfast \"$@\"\n"

// fakeProgram writes a program that gets past delivery, and then runs a script as its supervisor.
func (s nginxSite) fakeProgram(run string) string {
	s.t.Helper()
	s.Write("/root/fake", fakeProgramStart+"echo started >>/root/fake-starts\n"+run+"\n")
	return "/root/fake"
}

// Supervisors for fakeProgram.
const (
	runHangs   = `exec sleep infinity`
	runFreezes = `systemd-notify --ready; kill -STOP $$`
)

// siteLoad fetches the site's page again and again, each time on a new connection.
type siteLoad struct {
	mu       sync.Mutex
	requests int
	failures []error
}

// load starts a load that lasts until the test ends.
func (s nginxSite) load() *siteLoad {
	s.t.Helper()
	return s.loadEvery(5 * time.Millisecond)
}

func (s nginxSite) loadEvery(pause time.Duration) *siteLoad {
	s.t.Helper()
	netns, err := os.Open("/proc/" + s.PID() + "/ns/net")
	if err != nil {
		s.t.Fatal(err)
	}
	l, ctx := &siteLoad{}, s.t.Context()
	entered := make(chan error)
	go func() {
		// This thread moves into the host's network, and so must end with the goroutine.
		runtime.LockOSThread()
		err := unix.Setns(int(netns.Fd()), unix.CLONE_NEWNET)
		for entered <- err; err == nil && ctx.Err() == nil; time.Sleep(pause) {
			failure := fetchSitePage()
			l.mu.Lock()
			if l.requests++; failure != nil {
				l.failures = append(l.failures, failure)
			}
			l.mu.Unlock()
		}
	}()
	err = <-entered
	netns.Close()
	if err != nil {
		s.t.Fatal(err)
	}
	l.take(s.t)
	return l
}

// take waits out the request in flight, and returns the counts since the last call.
func (l *siteLoad) take(t testing.TB) (requests int, failures []error) {
	t.Helper()
	for range 2 {
		testkit.Eventually(t, "a request to end", func() bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			n := l.requests
			requests, failures = requests+n, append(failures, l.failures...)
			l.requests, l.failures = 0, nil
			return n > 0
		})
	}
	return requests, failures
}

// fetchSitePage avoids http.Client, which would dial from another thread.
func fetchSitePage() error {
	conn, err := net.DialTimeout("tcp4", "127.0.0.1:8080", testkit.Patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testkit.Patience))
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	page, err := io.ReadAll(answer.Body)
	if err == nil && (answer.StatusCode != http.StatusOK || !strings.HasSuffix(string(page), "</h1>\n")) {
		err = fmt.Errorf("%s: %.40q", answer.Status, page)
	}
	return err
}

// wantText fails the test unless text holds every part.
func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}
