package trial

import (
	"cmp"
	"maps"
	"time"
)

// Boot is what the health checks have shown of a boot that tries new boot files. That boot may
// be a part of a version's trial, or come long after it.
type Boot struct {
	// FeedAnswered is set once the feed has, if it must. Healthy is set once the engine has been told.
	FeedAnswered, Healthy bool
	// The checks have passed in each round from since to last, and the excused ones too from clean on.
	since, clean, last time.Time
	// restarts is the last round's Checked.Restarts.
	restarts map[string]int
}

// Checked takes in a round. feedLost says why the feed, which answered on the old files, does not.
func (b Boot) Checked(e Checked, feedLost error) Boot {
	b.FeedAnswered = b.FeedAnswered || (e.Failing == nil && feedLost == nil)
	restarted := !b.last.IsZero() && !maps.Equal(e.Restarts, b.restarts)
	b.restarts = e.Restarts
	b.last = e.Began
	b.since = cmp.Or(b.since, e.Began)
	b.clean = cmp.Or(b.clean, e.Began)
	if e.Failing != nil || e.Unsettled || e.Starting || restarted || !b.FeedAnswered {
		b.since = time.Time{}
	}
	if b.since.IsZero() || e.Excused != nil {
		b.clean = time.Time{}
	}
	return b
}

// BootVerdict is what follows for a boot.
type BootVerdict struct {
	// NoDeadline is set once the host is not to be rebooted for want of an answer.
	NoDeadline bool
	// Healthy is set once the new files may become the default.
	Healthy bool
}

// Verdict judges the boot. trying says that the last converge has found the new files running, and still unproved.
//
// The deadline stays while the host is blocked or sick, since the new kernel may be the cause of that.
func (b Boot) Verdict(t Trial, trying bool, settle time.Duration) BootVerdict {
	converged := t.State != Starting && t.fault == nil
	if t.State == Paused || (converged && !trying) {
		return BootVerdict{NoDeadline: true}
	}
	since := b.since
	if t.State == Good { // every check has passed under this version, whatever it found when it came
		since = b.clean
	}
	if !trying || !converged || since.IsZero() {
		return BootVerdict{}
	}
	over := t.State == Good || t.State == Unproven
	return BootVerdict{NoDeadline: true, Healthy: over && held(since, b.last, settle)}
}
