package trial

import (
	"errors"
	"testing"
	"time"
)

func TestWhenABootIsHealthy(t *testing.T) {
	fault := errors.New("fault")
	healthy, attended := BootVerdict{NoDeadline: true, Healthy: true}, BootVerdict{NoDeadline: true}
	for name, c := range map[string]struct {
		trial Trial
		// rounds has a letter for each second: p passes, f fails, l has lost the feed, and s is still starting.
		// In r a service has been restarted, and in e an excused check fails.
		rounds string
		want   BootVerdict
	}{
		"no round yet":                             {Trial{State: Good}, "", BootVerdict{}},
		"not for long enough":                      {Trial{State: Good}, "pp", attended},
		"for the settle time":                      {Trial{State: Good}, "ffppp", healthy},
		"with excused checks":                      {Trial{State: Unproven}, "eee", healthy},
		"with a check that the version had mended": {Trial{State: Good}, "eeee", BootVerdict{}},
		"with a service that keeps crashing":       {Trial{State: Good}, "pprpprpp", attended},
		"with a lapse":                             {Trial{State: Good}, "ppfpp", attended},
		"sick":                                     {Trial{State: Good}, "ffff", BootVerdict{}},
		"without the feed":                         {Trial{State: Good}, "llll", BootVerdict{}},
		"in a boot without end":                    {Trial{State: Good}, "ssss", BootVerdict{}},
		"while the trial goes on":                  {Trial{State: Settling}, "ppppp", attended},
		"with a converge that fails":               {Trial{State: Blocked, fault: fault}, "pppp", BootVerdict{}},
		"paused":                                   {Trial{State: Paused}, "ffff", attended},
	} {
		var b Boot
		restarts := 0
		for i, round := range c.rounds {
			e := Checked{Began: time.Unix(int64(i+1), 0), Starting: round == 's'}
			var lost error
			switch round {
			case 'f':
				e.Failing = fault
			case 'l':
				lost = fault
			case 'e':
				e.Excused = fault
			case 'r':
				restarts++
			}
			e.Restarts = map[string]int{"app.service": restarts}
			b = b.Checked(e, lost)
		}
		if got := b.Verdict(c.trial, true, 2*time.Second); got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	if got := (Boot{}).Verdict(Trial{State: Rebooting}, false, 0); got != attended {
		t.Errorf("after a rollback: got %+v", got)
	}
}
