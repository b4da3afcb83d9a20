package units

import (
	"testing"
	"time"
)

func TestTheWaitForAUnitOutlastsItsOwnTimeouts(t *testing.T) {
	const start, stop = 10 * time.Minute, time.Hour
	now := readStatus("db.service", map[string]any{"TimeoutStartUSec": uint64(start.Microseconds()), "TimeoutStopUSec": uint64(stop.Microseconds())})
	if now.restartLimit <= start+stop || now.reloadLimit <= start {
		t.Errorf("a restart gets %s, and a reload %s", now.restartLimit, now.reloadLimit)
	}
}
