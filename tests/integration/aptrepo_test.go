//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

// aptHost has a signed repository of test packages on its loopback. The script aptrepo describes them.
type aptHost struct{ bareHost }

// withRepository serves the packages whose files start with the given names, and tells apt of them.
func withRepository(h *Host, published ...string) aptHost {
	h.t.Helper()
	h.Copy(testkit.Source("tests", "integration", "aptrepo"), "/usr/local/bin/aptrepo")
	h.Must(`aptrepo setup; aptrepo use; aptrepo publish "$@"`, published...)
	return aptHost{bareHost{h}}
}

// bootApt returns a host with no supervisor, whose mirror has every test package.
func bootApt(t *testing.T) aptHost {
	t.Helper()
	return withRepository(bootBare(t).Host, "demo-")
}

// installOld installs what the host had before holdfast, from no mirror, and edits one conffile.
func (h aptHost) installOld() {
	h.t.Helper()
	h.Must(`cd /srv/debs; dpkg -i demo-lib_1.0.deb demo-app_1.0.deb demo-old_1.0.deb; apt-mark auto demo-lib
		echo 'local = mine' >/etc/demo-app/local.conf`)
}

// upgradeSurface upgrades two of those packages, adds a dependency, and removes the third.
const upgradeSurface = "- {id: base, kind: package, packages: [demo-app=2.0], remove: [demo-old]}"

// release writes the manifest of the release /root/NAME.
func (h aptHost) release(name string, lines ...string) {
	h.t.Helper()
	h.Write("/root/"+name+"/manifest.yaml", "manifest_version: 1\nsurfaces:\n"+strings.Join(lines, "\n")+"\n")
}

// outcome is what converge and plan print with --json.
type outcome struct {
	OK           bool
	Error, Blame string
	reconcile.Result
}

// changes lists each change as "OP PATH", with " (drift)" after one that repairs, sorted.
func (o outcome) changes() string {
	var lines []string
	for _, c := range o.Changes {
		lines = append(lines, c.Op+" "+c.Path+map[bool]string{true: " (drift)"}[c.Drift])
	}
	slices.Sort(lines)
	return strings.Join(lines, ", ")
}

func findingsText(o outcome) string { return fmt.Sprint(o.Findings) }

// inQuickShare picks the listed cases for a quick run, and every case with HOLDFAST_LONG set.
func inQuickShare(index int, quick ...int) bool {
	return os.Getenv("HOLDFAST_LONG") != "" || slices.Contains(quick, index)
}

// holdfast runs converge or plan on the release /root/NAME.
func (h aptHost) holdfast(command, name string) (o outcome) {
	h.t.Helper()
	out, _ := h.Run(`holdfast "$1" --json --from "/root/$2" 2>/dev/null`, command, name)
	if err := json.Unmarshal([]byte(out), &o); err != nil {
		h.t.Fatalf("%s of %s: %v\n%s", command, name, err, out)
	}
	return o
}

// applies converges to a release, which must work and make exactly the given changes.
func (h aptHost) applies(name, changes string) outcome {
	h.t.Helper()
	o := h.holdfast("converge", name)
	if !o.OK || o.changes() != changes {
		h.t.Fatalf("converge of %s: %s %v\n got: %s\nwant: %s", name, o.Error, o.Findings, o.changes(), changes)
	}
	h.Want("", `dpkg --audit`)
	return o
}

// fails converges to the release /root/src, which must fail with the given blame and leave the host as it was.
func (h aptHost) fails(blame string, says ...string) outcome {
	h.t.Helper()
	before := h.state()
	o := h.holdfast("converge", "src")
	if o.OK || o.Blame != blame {
		h.t.Fatalf("want a fault of the %s, got %+v", blame, o)
	}
	wantText(h.t, o.Error, says...)
	h.wantState(before, o.Error)
	return o
}

// state describes the packages, their files, the accounts and the running service.
func (h aptHost) state() string {
	h.t.Helper()
	return h.Must(`aptrepo state`)
}

func (h aptHost) wantState(want, after string) {
	h.t.Helper()
	if got := h.state(); got != want {
		only := func(a, b string) string {
			other := strings.Split(b, "\n")
			return strings.Join(slices.DeleteFunc(strings.Split(a, "\n"), func(line string) bool { return slices.Contains(other, line) }), "\n")
		}
		h.t.Fatalf("after %s\nthe host lacks:\n%s\nand has instead:\n%s", after, only(want, got), only(got, want))
	}
}

// has checks which test packages are installed, given as "app=1.0 lib=1.0".
func (h aptHost) has(want string) {
	h.t.Helper()
	h.Want(want, `echo $(dpkg-query -W -f '${db:Status-Status} ${Package}=${Version}\n' | grep -Ev '^(config-files|not-installed) ' | sed -n 's/^installed demo-//p; /demo-/p')`)
}

// hook runs a command inside each maintainer script whose "PACKAGE VERSION SCRIPT ARGS" match a pattern of sh.
func (h aptHost) hook(pattern, command string) {
	h.t.Helper()
	h.Write("/root/hook", "#!/bin/sh\ncase \"$*\" in "+strings.ReplaceAll(pattern, " ", `\ `)+") "+command+";; esac\n")
}

// holdLock has another program take dpkg's lock, and returns a function that ends it.
func (h aptHost) holdLock() (release func()) {
	h.t.Helper()
	h.Must(`systemd-run --quiet --collect --unit locker -p Type=notify -p NotifyAccess=all python3 -c '
import fcntl, os, time
f = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(f, fcntl.LOCK_EX)
os.system("systemd-notify --ready")
time.sleep(3600)'`)
	return func() { h.Must(`systemctl stop locker`) }
}
