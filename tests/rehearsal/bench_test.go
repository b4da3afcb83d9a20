//go:build linux

package rehearsal

import (
	"fmt"
	"os"
	"regexp"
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

func TestBenchRehearsalBesideAnsible(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	v := newVendor(t, map[string]string{
		"seed": timePlaybook,
		"peer/manifest.yaml": "surfaces:\n  - {id: p, kind: package, packages: [ansible-core, python3-apt]}\n" +
			"  - {id: files, kind: sync_verified, source: files/, out: /opt/peer/}",
	})
	testkit.Check(t, os.CopyFS(v.dir+"/examples", os.DirFS(testkit.Source("examples"))))
	testkit.Check(t, os.CopyFS(v.dir+"/peer/files", os.DirFS("testdata/ansible")))
	v.shell(`cp -r examples/appliance peer/files`)
	appliance := []string{"examples/appliance", "--base", "bookworm"}

	// This also fills the cache, as a vendor's earlier runs have.
	out := v.rehearse(failures{"upgrade": {"exit status 42"}},
		append(appliance, "--from", "peer", "--seed", "seed", "--script-timeout", "1h", "--only", "upgrade")...)
	if t.Failed() {
		return
	}
	milliseconds := testkit.Must(strconv.Atoi(regexp.MustCompile(`took (\d+) ms`).FindStringSubmatch(out)[1]))
	peer := time.Duration(milliseconds) * time.Millisecond

	v.shell(`echo '# edited' >>examples/appliance/shop.service`)
	began := time.Now()
	v.rehearse(nil, appliance...)
	ours := time.Since(began)
	measured := fmt.Sprintf("%.1f / %.1f s = %.2f", ours.Seconds(), peer.Seconds(), ours.Seconds()/peer.Seconds())
	testkit.Target(t, ours <= peer, "seven scenarios of the appliance / two runs of Ansible", measured, "1 or less; the aim is 0.5")
}
