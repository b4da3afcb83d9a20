//go:build integration

package integration

import (
	"testing"
)

// bootSupervised is bootApt for a host whose supervisor takes the releases.
func bootSupervised(t *testing.T, published ...string) aptHost {
	t.Helper()
	h := Boot(t)
	h.Write("/etc/holdfast/config.yaml", "settle: 200ms\ninterval: 1s\n")
	h.Install()
	return withRepository(h, published...)
}

func TestAReleaseWaitsForDpkgsLockAndForTheMirror(t *testing.T) {
	t.Parallel()
	h := bootSupervised(t, "demo-")
	h.release("A", "- {id: base, kind: package, packages: [demo-app]}")
	h.Must(`aptrepo stop`)
	unlock := h.holdLock()
	h.Must(`holdfast deliver /root/A --version A`)
	h.Wait(`holdfast status | grep "dpkg's lock is held by process .* (python3)"`)
	unlock()
	h.Wait(`holdfast status | grep "lists could not be refreshed"`)
	h.has("")
	// The supervisor is killed inside a maintainer script, too.
	h.hook("demo-app 2.0 postinst*", `rm /root/hook; systemctl kill --signal KILL holdfast; sleep 600`)
	h.Must(`aptrepo start`)
	h.WaitMarker("known-good", "A")
	h.has("app=2.0 helper=1.0 lib=2.0")
	h.Want("2.0", `test ! -e /root/hook; test ! -e /var/lib/holdfast/failed/A; dpkg --audit; curl -fsS http://127.0.0.1:8090/version`)
}
