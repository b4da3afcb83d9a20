//go:build integration

package arm

import (
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// largeRelease makes the release source ./site, with a sparse file that has words at
// its start, across the place where a signed 32-bit number ends, and at its end.
const largeRelease = `put() { printf "$2" | dd of=site/large bs=1 seek=$1 conv=notrunc status=none; }
mkdir site; put 0 first; put 2147483645 across; put 2150000000 last
echo '{manifest_version: 1, surfaces: [{id: large, kind: sync_verified, source: large, checksum_source: SHA256SUMS, out: /srv/large}]}' >site/manifest.yaml
native release keygen --no-password; install -D release.pub root/etc/holdfast/keys/release.pub
`

func only32Bit(t *testing.T) {
	if testkit.Arch() == "arm64" {
		t.Skip("an int has 64 bits there")
	}
	t.Parallel()
}

// Emulated, each reading of the file takes a minute. So each step is a case of its own, and the native program prepares it.
func TestAFileOver2GiB(t *testing.T) {
	only32Bit(t)
	for name, script := range map[string]string{
		"is built into a bundle": `holdfast release build site --version 1 --key release.key
native deliver 1.tar.gz; cmp site/large root/usr/lib/holdfast/versions/1/release/large`,

		"is delivered": `native release build site --version 1 --key release.key
holdfast deliver 1.tar.gz; cmp site/large root/usr/lib/holdfast/versions/1/release/large`,

		"is converged": `native deliver site --version 1
holdfast converge; cmp site/large root/srv/large`,

		"is changed by a delta": `echo "feed: {url: 'file://$PWD/feed'}" >root/etc/holdfast/config.yaml
ship() { native release build site --version $1 --key release.key; native release publish $1.tar.gz --feed feed --key release.key; }
ship 1; native update; put 2149000000 changed; ship 2; rm -r feed/bundles
holdfast update; cmp site/large root/usr/lib/holdfast/versions/2/release/large`,

		"comes back from a snapshot": `mkdir -p root/srv/db data; cp site/large root/srv/db
echo '{manifest_version: 1, surfaces: [{id: db, kind: data, out: /srv/db, schema: 1, migrate: "echo more >>$HOLDFAST_DATA/large; exit 7"}]}' >data/manifest.yaml
holdfast converge --from data 2>&1 | grep 'exit status 7'; cmp site/large root/srv/db/large; holdfast data list | grep undone`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newShell(t)(largeRelease + script)
		})
	}
}

// A real 32-bit kernel refuses to open a file over 2 GiB without O_LARGEFILE. The emulator
// opens it all the same, so this looks at what the program asks for.
func TestFilesAreOpenedAsLarge(t *testing.T) {
	only32Bit(t)
	trace := newShell(t)(`mkdir -p root/checkout root/srv/db; cd root/checkout; echo row | tee payload >../srv/db/payload
echo '{manifest_version: 1, surfaces: [{id: f, kind: sync_verified, source: payload, checksum_source: SHA256SUMS, out: /srv/payload},
  {id: db, kind: data, out: /srv/db, schema: 1, migrate: "true"}]}' >manifest.yaml
echo '{"files": {}}' >history.json; cd ../..; native release keygen --no-password; install -D release.pub root/etc/holdfast/keys/release.pub
echo 'checkout: /checkout' >root/etc/holdfast/config.yaml
export QEMU_STRACE=1
holdfast release build root/checkout --version 1 --key release.key --program "$NATIVE" -o unused.tar.gz
holdfast deliver root/checkout --version 1 --program "$NATIVE"; holdfast converge; echo edited >root/srv/payload; holdfast converge`)
	opened := 0
	for call := range strings.SplitSeq(trace, "open") {
		call, _, _ = strings.Cut(call, ")")
		if strings.HasPrefix(call, "at(") && strings.Contains(call, "payload") {
			if opened++; !strings.Contains(call, "O_LARGEFILE") {
				t.Errorf("open%s)", call)
			}
		}
	}
	if opened < 8 {
		t.Errorf("the file was opened only %d times:\n%.5000s", opened, trace)
	}
}
