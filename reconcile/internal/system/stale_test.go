package system

import "testing"

func TestWhatHoldsTheHostsLinkIsNotRestarted(t *testing.T) {
	for unit, want := range map[string]bool{
		"dhcpcd.service": true, "dhcpcd@eth0.service": true, "hostapd.service": true, "tailscaled.service": true,
		"openvpn-client@site.service": true, "holdfast.service": true,
		"ssh.service": false, "isc-dhcp-server.service": false, "holdfast-fleet.service": false,
	} {
		if got := restartIsUnsafe(unit); got != want {
			t.Errorf("%s: got %v", unit, got)
		}
	}
}
