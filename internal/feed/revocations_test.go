package feed

import (
	"maps"
	"os"
	"testing"

	"holdfast/internal/testkit"
)

// loseRevocation revokes version 2 before the host has taken it, and then uploads the index from before and refreshes that.
func (f *fixture) loseRevocation() {
	f.publish("1")
	f.takes("1")
	f.publish("2")
	older := testkit.Must(os.ReadFile(f.path("stable")))
	seen := testkit.Must(f.Revoke(f.Context(), "", "2", false)).Channels[0].Serial
	f.restart()
	f.takes("")
	testkit.Check(f, os.WriteFile(f.path("stable"), older, 0o644))
	for f.index("stable").Serial <= seen {
		testkit.Must(f.Refresh(f.Context(), ""))
	}
	f.restart()
	_, _ = f.refuses("lost its revocation of 2")
}

func TestAHostKeepsARevocationThatTheFeedHasLost(t *testing.T) {
	f := newFixture(t)
	f.loseRevocation()
	before := stamps(f.client.Host.Root)
	f.restart()
	if res, _ := f.refuses("lost its revocation of 2"); res.Next > f.cfg.Interval*6/5 || !maps.Equal(before, stamps(f.client.Host.Root)) {
		t.Errorf("the host wrote something, or waits %s for its next poll", res.Next)
	}
	testkit.WriteTree(t, f.client.Host.Etc(), map[string]string{"config.yaml": "feed: {url: '" + f.cfg.URL + "'}"})
	if !Revoked(f.client.Host, "2") {
		t.Error("retry would bring the release back")
	}
	f.publish("3")
	f.restart()
	if res, err := f.client.Poll(t.Context(), f.cfg); res.Taken != "3" {
		t.Errorf("the next release did not reach the host: %v", err)
	}
	testkit.Must(f.Revoke(t.Context(), "", "2", false))
	f.restart()
	f.takes("")
}

func TestARetiredKeysRevocationsAreForgotten(t *testing.T) {
	f := newFixture(t)
	f.loseRevocation()
	f.rotate()
	f.restart()
	f.takes("2")
	f.takes("")
}
