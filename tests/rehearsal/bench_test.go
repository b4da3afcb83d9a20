//go:build linux

package rehearsal

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// timePlaybook is a seed script, and so runs on a host like any other, with the appliance's packages in reach.
// A script's output shows only if it fails, so it ends with a status of its own.
const timePlaybook = `set -e
export ANSIBLE_PIPELINING=1
play() {
	ansible-playbook -i localhost, -e ansible_python_interpreter=/usr/bin/python3 -e release=/opt/peer/appliance /opt/peer/play.yml
}
began=$(date +%s%N)
play >/root/first 2>&1 || { cat /root/first; exit 1; }
play >/root/second 2>&1
ended=$(date +%s%N)
grep changed=0 /root/second || { cat /root/second; exit 1; }
echo "took $(((ended - began) / 1000000)) ms"
exit 42`

// timeDebianAlone is a seed script too. It takes the steps of Debian's own programs that rollback and again
// must take one after the other, with no holdfast between them. Each migration restarts the server.
const timeDebianAlone = `set -e
export DEBIAN_FRONTEND=noninteractive SUDO_FORCE_REMOVE=yes
packages='openssh-server sudo postgresql-15 nginx'
install() {
	apt-get install -y --no-install-recommends $packages
	systemctl restart postgresql@15-main
}
apt-get -qq update
began=$(date +%s%N)
{ install; apt-get remove -y --autoremove $packages; install; } >/root/printed 2>&1
ended=$(date +%s%N)
echo "took $(((ended - began) / 1000000)) ms"
exit 42`

func TestBenchRehearsalBesideAnsible(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	v := newVendor(t, map[string]string{
		"playbook": timePlaybook,
		"debian":   timeDebianAlone,
		"peer/manifest.yaml": "surfaces:\n  - {id: p, kind: package, packages: [ansible-core, python3-apt]}\n" +
			"  - {id: files, kind: sync_verified, source: files/, out: /opt/peer/}",
	})
	testkit.Check(t, os.CopyFS(v.dir+"/examples", os.DirFS(testkit.Source("examples"))))
	testkit.Check(t, os.CopyFS(v.dir+"/peer/files", os.DirFS("testdata/ansible")))
	v.shell(`cp -r examples/appliance peer/files`)
	appliance := []string{"examples/appliance", "--base", "bookworm"}

	timed := func(seed string) time.Duration {
		flags := []string{"--from", "peer", "--seed", seed, "--script-timeout", "1h", "--only", "upgrade"}
		out := v.rehearse(failures{"upgrade": {"exit status 42"}}, slices.Concat(appliance, flags)...)
		if t.Failed() {
			t.FailNow()
		}
		milliseconds := regexp.MustCompile(`took (\d+) ms`).FindStringSubmatch(out)[1]
		return time.Duration(testkit.Must(strconv.Atoi(milliseconds))) * time.Millisecond
	}
	// This also fills the cache, as a vendor's earlier runs have.
	peer := timed("playbook")
	overPeer := func(d time.Duration) string {
		return fmt.Sprintf("%.1f / %.1f s = %.2f", d.Seconds(), peer.Seconds(), d.Seconds()/peer.Seconds())
	}
	testkit.Figure("Debian's part of rollback and again / two runs of Ansible", overPeer(timed("debian")), "none")

	v.shell(`echo '# edited' >>examples/appliance/shop.service`)
	began := time.Now()
	v.rehearse(nil, appliance...)
	ours := time.Since(began)
	const what = "seven scenarios of the appliance / two runs of Ansible"
	testkit.Target(t, ours <= peer, what, overPeer(ours), "1 or less; the aim is 0.5")
}
