//go:build integration

package integration

import "testing"

func TestScriptHoldsALiveHostUntilUnpinned(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	s.upgrade("B")
	wantText(t, s.Must(`holdfast-rollback --back --hold`), "restarted the service, which started A")
	s.runs("A")
	s.serves("A")

	out, status := s.deliver("C", "", "--wait")
	if wantText(t, out, "held at A"); status != 1 {
		t.Errorf("deliver --wait on a held host: exit status %d", status)
	}
	s.Must(`holdfast-rollback --unpin`)
	s.runs("C")
	s.serves("C")
}

func TestScriptRestartsThroughOpenRC(t *testing.T) {
	t.Parallel()
	s := bootWithInnerHost(t)
	// This leaves OpenRC as its boot would.
	s.Must(`rm /etc/runlevels/*/*; inner sh -ec 'mkdir /run/openrc; touch /run/openrc/softlevel; openrc default'
		inner /root/bin/holdfast service install
		for v in A B; do inner holdfast deliver --program /usr/bin/holdfast --version $v --wait; done
		inner rc-service holdfast stop`)
	wantText(t, s.Must(`inner holdfast-rollback`), "restarted the service, which started A")
	s.WaitMarker("known-good", "A")
}
