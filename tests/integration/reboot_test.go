//go:build integration

package integration

import (
	"testing"
	"time"
)

// lateNginx makes nginx start well after holdfast, and stop well before: by more than a health check would wait.
func (s nginxSite) lateNginx() {
	s.t.Helper()
	s.Write("/etc/systemd/system/late.service", "[Unit]\nAfter=holdfast.service\nBefore=nginx.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sleep 3\nExecStop=sleep 3\n[Install]\nWantedBy=multi-user.target\n")
	s.Must(`systemctl enable --now late`)
}

func TestARebootDuringATrialIsNoRollback(t *testing.T) {
	t.Parallel()
	for moment, c := range map[string]struct{ edit, reached string }{
		"settling": {"", `grep B/release /var/lib/holdfast/record.json; test -z "$(ls /var/lib/holdfast/journal)"`},
		// This check holds the commit until nginx has gone.
		"committing": {
			`sed -i 's/^  checks:/&\n    - {id: gate, command: "if mkdir \/root\/gate; then while pgrep -x nginx; do sleep 0.1; done; fi"}/' manifest.yaml`,
			`test -d /root/gate`,
		},
	} {
		t.Run(moment, func(t *testing.T) {
			t.Parallel()
			s := bootSite(t)
			s.lateNginx()
			s.awaitReloads()
			s.Settle(time.Hour)
			s.offer("B", `sed -i 's/^health:/&\n  timeout: 1s/' manifest.yaml; `+c.edit)
			s.Wait(`holdfast status | grep 'B, on trial'; ` + c.reached)
			s.Reboot()
			s.Settle(time.Second)
			s.Wait(`cd /var/lib/holdfast; grep -x B known-good || test -e failed/B`)
			s.Want("B", `cat /var/lib/holdfast/known-good`)
			s.serves("B")
		})
	}
}

func TestABadReleaseThatWaitsAtBootIsLeft(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	s.lateNginx()
	s.Must(`systemctl stop holdfast`)
	s.offer("B", editUnhealthy)
	s.Reboot()
	s.Wait(`cd /var/lib/holdfast; grep -x B known-good || test -e failed/B`)
	s.Want("A", `cat /var/lib/holdfast/known-good`)
	s.leaves("B")
}

func TestARealBootLoadsTheTableWithoutHoldfast(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare(tableSurface)
	h.converges(tableRules)
	committed := h.Must(`rm /usr/bin/holdfast; systemctl -q enable nftables; nft -s list table inet app`)
	h.Reboot()
	h.Want(committed, `nft list table inet filter >/dev/null; nft -s list table inet app`)
}
