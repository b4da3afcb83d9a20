//go:build integration

package integration

import (
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

const controlCurl = `curl -sS --unix-socket /run/holdfast/control.sock `

func TestSocketRefusesAValueThatNginxRejects(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	const nginx = `systemctl show -p MainPID -p ActiveEnterTimestampMonotonic nginx; cat /etc/holdfast/state.env /etc/nginx/conf.d/site.conf`
	const patch = controlCurl + `-w '%{http_code}' -X PATCH -d "$1" http://localhost/v1/state`
	wantText(t, s.Must(patch, `{"LISTEN_PORT": "8080"}`), "\n200")
	before, load := s.Must(nginx), s.load()

	answer := s.Must(patch, `{"LISTEN_PORT": "99999"}`)
	wantText(t, answer, "invalid port", "\n409")
	_, revision, _ := strings.Cut(answer, `"revision":"`)
	revision, _, _ = strings.Cut(revision, `"`)
	wantText(t, s.Must(controlCurl+`-f "http://localhost/v1/failures/$1"`, revision), "invalid port")
	s.Want(before, nginx)
	if requests, failures := load.take(t); len(failures) > 0 {
		t.Errorf("%d of %d requests failed: %v", len(failures), requests, failures[0])
	}

	// Another user is kept out by the socket's mode and, if that is loosened, by name.
	const asNobody = `setpriv --reuid 65534 --regid 65534 --clear-groups `
	if out, status := s.Run(asNobody + controlCurl + `http://localhost/v1/status`); status != 7 {
		t.Errorf("another user: exit status %d\n%s", status, out)
	}
	wantText(t, s.Must(`chmod 666 /run/holdfast/control.sock; `+asNobody+controlCurl+`-w '%{http_code}' http://localhost/v1/status`), "only root", "\n403")
	out, _ := s.Run(asNobody + `holdfast status`)
	wantText(t, out, "needs root")
}

func TestMonitoring(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	s.offer("B", editBadSyntax)
	s.leaves("B")
	s.Wait(`systemctl show -P StatusText holdfast | grep -x 'A, known-good'`)
	s.Wait(`journalctl -o cat HOLDFAST_VERSION=A HOLDFAST_CODE=version-failed PRIORITY=4 | grep no_such_directive`)

	const file = "/var/lib/prometheus/node-exporter/holdfast.prom"
	s.Must(`echo "metrics_file: $1" >>/etc/holdfast/config.yaml; systemctl start prometheus-node-exporter`, file)
	const scrape = `curl -gfsS 'http://127.0.0.1:9100/metrics?collect[]=textfile'`
	s.Wait(scrape + ` | grep holdfast_trial`)
	wantText(t, s.Must(scrape), "\nnode_textfile_scrape_error 0", `holdfast_version_info{known_good="A",version="A"} 1`,
		"\nholdfast_rollbacks_total 1", "\nholdfast_pinned 1", "\nholdfast_last_converge_success 1")
	s.Must(`promtool check metrics <"$1"`, file)
	s.Wait(`test ! -e /run/holdfast/holdfast.prom`)

	const rules = "/usr/share/holdfast/prometheus/holdfast.rules"
	s.Copy(testkit.Source("packaging", "prometheus", "holdfast.rules_test.yml"), rules+"_test.yml")
	s.Must(`promtool check rules "$1.yml"; promtool test rules "$1_test.yml"`, rules)
	s.Want(s.Must(`sed -n 's/.* alert: //p' "$1.yml"`, rules), `sed -n 's/.* alertname: //p' "$1_test.yml"`, rules)

	// A rule on a metric that is never written would pass its test, and never fire.
	s.Must(`cd /root; holdfast release keygen feed --no-password; mkdir -p /etc/holdfast/keys; cp feed.pub /etc/holdfast/keys/
		holdfast release build /usr/share/doc/holdfast/examples/nginx --version C --key feed.key -o C.tar.gz
		holdfast release publish C.tar.gz --feed /root/feed --channel stable --key feed.key
		echo 'feed: {url: "file:///root/feed"}' >>/etc/holdfast/config.yaml`)
	s.WaitMarker("known-good", "C")
	names := strings.Fields(s.Must(`grep -o 'holdfast_[a-z_]*' "$1.yml"`, rules))
	testkit.Eventually(t, "the feed's metrics", func() bool { return strings.Contains(s.Read(file), "holdfast_feed_read") })
	wantText(t, s.Must(`promtool check metrics <"$1"; cat "$1"`, file), names...)
}

func TestAStoppedDockerIsMentionedOnlyForAReleaseThatUsesIt(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	const reports = `holdfast status; holdfast check; holdfast converge`
	if out := s.Must(`! systemctl -q is-active docker.service docker.socket || exit; ` + reports); strings.Contains(strings.ToLower(out), "docker") {
		t.Errorf("Docker is mentioned:\n%s", out)
	}
	s.offer("B", `sed -i 's/^actions:/&\n  containers: {run: docker restart app}/' manifest.yaml`, "--wait")
	wantText(t, s.Must(reports), "docker ps")
}
