//go:build integration

package integration

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/release/debname"
	"holdfast/internal/release/lockfile"
	"holdfast/internal/testkit"
)

// The host's database is filled up with renamed copies of its own entries, so that each has a real size.
func TestBenchAQuietConvergeWithALargeLock(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	const size = 2000
	h := lockHost{aptHost{bootBare(t)}}
	platform := h.Must(`. /etc/os-release; echo "$VERSION_CODENAME/$(dpkg --print-architecture)"`)
	lock := lockfile.Lock{Platform: testkit.Must(lockfile.ParsePlatform(platform))}
	real := strings.Split(strings.TrimSpace(h.Read("/var/lib/dpkg/status")), "\n\n")
	var status strings.Builder
	for i := range size {
		entry := real[i%len(real)]
		if i >= len(real) {
			entry = strings.Replace(entry, "Package: ", "Package: copy"+strconv.Itoa(i)+"-", 1)
		}
		status.WriteString(entry + "\n\n")
		field := debname.Stanza(entry).Field
		p := lockfile.Package{Name: field("Package"), Version: field("Version"), Arch: field("Architecture"), Size: 100000}
		p.SHA256 = fmt.Sprintf("%x", sha256.Sum256([]byte(entry)))
		p.URL = "http://mirror.example.org/debian/pool/main/a/" + p.Name + "/" + p.Name + "_" + p.Version + "_" + p.Arch + ".deb"
		for _, name := range lockfile.FieldNames {
			if field(name) != "" {
				p.Fields += name + ": " + field(name) + "\n"
			}
		}
		lock.Packages = append(lock.Packages, p)
		lock.Installed = append(lock.Installed, p.Name)
	}
	h.Write("/var/lib/dpkg/status", status.String())
	// The release names no package, so the lock also has to pay for reading dpkg's database.
	h.release("src", "- {id: motd, out: /etc/motd, content: hello}")
	fastest := func() time.Duration {
		h.Must(`holdfast converge --from /root/src`)
		h.isQuiet("src")
		out := h.Must(`python3 -c 'import subprocess, timeit
run = lambda: subprocess.run("holdfast converge --from /root/src".split(), stdout=subprocess.DEVNULL, check=True)
print(min(timeit.repeat(run, number=1, repeat=101)))'`)
		return time.Duration(testkit.Must(strconv.ParseFloat(out, 64)) * float64(time.Second))
	}
	without := fastest()
	h.Write("/root/src/"+lock.Path(), string(lock.Encode()))
	with := fastest()
	measured := fmt.Sprintf("%s, from %s", (with - without).Round(100*time.Microsecond), without.Round(100*time.Microsecond))
	testkit.Target(t, with-without < 10*time.Millisecond, "what a lock of 2,000 packages adds to a quiet converge", measured, "10ms")

	// The lock was in force.
	lock.Packages[size-1].Version = "0"
	h.Write("/root/src/"+lock.Path(), string(lock.Encode()))
	wantText(t, findingsText(h.holdfast("converge", "src")), "newer than the lock")
}
