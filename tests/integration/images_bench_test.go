//go:build integration

package integration

import (
	"fmt"
	"strconv"
	"testing"

	"holdfast/internal/testkit"
)

// One file changes in a layer of 100 MB of Debian's own programs and libraries, and as after a new build, every file
// has a new time. Both ways are measured by the bytes that cross the loopback.
func TestBenchImageUpgrade(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	for _, form := range []string{"docker save", "skopeo copy, with compressed layers"} {
		h := bootBare(t)
		h.startDocker(composePlugin)
		h.startRegistry()
		h.Must(`holdfast release keygen /root/k --no-password; install -D /root/k.pub /etc/holdfast/keys/k.pub
			echo 'server { listen 127.0.0.1:8000; root /srv/feed; }' >/etc/nginx/conf.d/feed.conf; systemctl start nginx
			find /usr/bin /usr/lib /usr/share -type f -size -3M -printf '%p %s\n' | sort |
				awk '$2 !~ /[^0-9]/ && NF == 2 && sum < 100e6 { sum += $2; print $1 } END { exit sum < 100e6 }' >/root/files`)
		h.Write("/etc/holdfast/config.yaml", "settle: 0s\nfeed: {url: 'http://127.0.0.1:8000', interval: 24h}\n")
		h.Install()
		h.declare("- {id: i, kind: image, archive: web.tar}")
		moved := func(script string, args ...string) int {
			const count = `cat /sys/class/net/lo/statistics/rx_bytes`
			before := testkit.Must(strconv.Atoi(h.Must(count)))
			h.Must(script, args...)
			return testkit.Must(strconv.Atoi(h.Must(count))) - before
		}
		var pulled, taken int
		for _, version := range []string{"1", "2"} {
			tag := "127.0.0.1:5000/web:" + version
			h.Must(`cd /root; { cat /usr/lib/python3*/argparse.py; echo "VERSION = $2"; } >main.py
				tar -cf - --mtime="@${2}000000000" -T files main.py 2>/dev/null | docker import - "$1"
				docker push "$1"; docker save -o /src/web.tar "$1"; docker rmi "$1"`, tag, version)
			if form != "docker save" {
				h.skopeo(tag)
			}
			h.Must(`cd /root; holdfast release build /src --version "$1" --key k.key
				holdfast release publish "$1.tar.gz" --feed /srv/feed --key k.key`, version)
			pulled = moved(`docker pull "$1"; docker rmi "$1"`, tag)
			taken = moved(`holdfast update --wait`)
			h.Want(`VERSION = `+version, `docker cp "$(docker create "$1" none)":/main.py - | tar -xO | tail -1`, tag)
		}
		measured := fmt.Sprintf("%d bytes, and docker pull %d: 1/%d", taken, pulled, pulled/taken)
		testkit.Target(t, taken > 0 && taken*100 <= pulled, "one file in a 100 MB layer, from "+form, measured, "1/100")
	}
}
