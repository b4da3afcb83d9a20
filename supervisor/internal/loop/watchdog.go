package loop

import (
	"context"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"holdfast/internal/base/report"
)

const (
	// stepLimit is the deadline of work that announces none of its own.
	stepLimit = 20 * time.Second
	// allowance covers the unannounced work between two steps, on a slow host.
	allowance = 15 * time.Second
)

// watchdog tells systemd that the loop is alive, for as long as the step under way is inside its deadline.
type watchdog struct {
	mu       sync.Mutex
	what     string
	deadline time.Time
}

// begin starts a step, which ends the one before.
func (w *watchdog) begin(what string, limit time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.what = what
	w.deadline = time.Now().Add(limit + allowance)
}

// step returns the step under way, and whether it is past its deadline.
func (w *watchdog) step() (what string, late bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.what, time.Now().After(w.deadline)
}

// feed runs until ctx ends, if systemd asked for a watchdog.
func (w *watchdog) feed(ctx context.Context, log logger) {
	period, err := daemon.SdWatchdogEnabled(false)
	if err != nil || period == 0 {
		return
	}
	for {
		if what, late := w.step(); late {
			log.log(report.Errorf("watchdog", "stuck while %s; systemd's watchdog will end this process", what))
		} else {
			notify(daemon.SdNotifyWatchdog)
		}
		if !await(ctx, nil, time.After(period/3)) {
			return
		}
	}
}

// notify tells systemd, if it is there. If it cannot be told, its own timeouts act.
func notify(state string) { _, _ = daemon.SdNotify(false, state) }
