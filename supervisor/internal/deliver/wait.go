package deliver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
)

const (
	pollInterval = 50 * time.Millisecond
	// Each of these bounds a time in which nothing is seen to happen.
	exitLimit     = 3 * time.Second  // a version has failed, and does not say whether it will exit
	absentLimit   = 10 * time.Second // no supervisor runs
	startLimit    = 40 * time.Second // a start was counted, and the init system should end it if it hangs
	handoverLimit = 5 * time.Second  // another version runs on: it may be unable to write markers
	rollbackLimit = 15 * time.Second // the version has failed, and the old one has not converged yet
	statusLimit   = 15 * time.Second // the markers say that the trial is over, and the status does not yet
	silenceLimit  = time.Hour        // anything else, such as a converge with a slow prepare
)

// ErrUnproven is Wait's result for a version that runs, but whose trial ended while
// health checks failed that had failed before it came.
var ErrUnproven = errors.New("it runs, but is unproven")

// view is what can be seen of a host at one moment.
type view struct {
	versions.State
	live    live.Status
	running bool
}

// signs are the parts of a view whose change shows that something is happening.
type signs struct {
	lastStarted string
	starts, pid int
	state       live.State
	failed      bool
}

// Wait follows the trial of a version, and returns nil once it has passed. It
// tells progress what it is waiting for. It ignores what other versions report.
func Wait(ctx context.Context, host layout.Layout, name string, progress func(string)) error {
	store := versions.On(host)
	var last signs
	var probed time.Time
	since := time.Now()
	tried := false
	for {
		// The markers come second, so that they are never older than the status.
		var v view
		v.live, v.running = live.Read(host)
		v.State = store.Read()
		tried = tried || obstacle(v.State, name) == nil
		now := signs{v.LastStarted, v.Count, v.live.PID, v.live.State, v.HasFailed(name)}
		if now != last {
			last = now
			since = time.Now()
		}
		doing, err := v.judge(name, tried, time.Since(since))
		if doing == "" {
			return err
		}
		awaitsHandover := v.running && v.live.Version != name && !v.HasFailed(name)
		if awaitsHandover && time.Since(since) > handoverLimit && time.Since(probed) > handoverLimit {
			if err := store.Writable(); err != nil {
				err = fmt.Errorf("version %s is blocked by the host: %w", name, err)
				return report.Hint(err, "it is tried as soon as the markers can be written")
			}
			probed = time.Now()
		}
		progress(doing)
		select {
		case <-ctx.Done():
			err := errors.New("stopped waiting; the trial of " + name + " goes on")
			return report.Hint(err, "follow it with: holdfast status")
		case <-time.After(pollInterval):
		}
	}
}

// judge returns what is still awaited or, if nothing is, the outcome. tried says
// that name was free to run at some time; quiet is how long nothing has changed.
func (v view) judge(name string, tried bool, quiet time.Duration) (doing string, err error) {
	if hindrance := obstacle(v.State, name); hindrance != nil {
		return v.judgeHindered(name, hindrance, tried, quiet)
	}
	switch v.outcome(name, quiet) {
	case live.Passed:
		return "", nil
	case live.EndedUnproven:
		return "", fmt.Errorf("%w, since checks that failed before it came still fail: %s",
			ErrUnproven, report.OneLine(v.live.Unhealthy))
	case live.BlockedByHost:
		err := fmt.Errorf("version %s is blocked by the host: %s", name, v.live.Reason)
		return "", report.Hint(err, "%s", v.live.Next)
	case live.StaysFailed:
		err := fmt.Errorf("version %s has failed, and stays up: %s", name, v.live.Reason)
		return "", report.Hint(err, "%s", v.live.Next)
	}

	// With no supervisor, or with /run full, only the markers say that the trial is over.
	onlyMarkers := v.Count == 0 && (!v.running || quiet > statusLimit)
	if onlyMarkers && v.KnownGood == name && v.LastStarted == name {
		return "", nil
	}
	troubled := v.live.State == live.Blocked || v.live.State == live.Failed
	if onlyMarkers && v.Unproven == name && !troubled {
		return "", ErrUnproven
	}
	if err := v.stalled(name, quiet); err != nil {
		return "", err
	}
	return v.progress(name), nil
}

// runs reports whether the supervisor that runs is that of name.
func (v view) runs(name string) bool { return v.running && v.live.Version == name }

// outcome returns what the supervisor of name has recorded, or "".
func (v view) outcome(name string, quiet time.Duration) live.Outcome {
	if !v.runs(name) {
		return ""
	}
	outcome := v.live.Outcome
	// An earlier program records only its state, which does not show whether a failed version is about to exit.
	if outcome == "" && (v.live.State != live.Failed || quiet > exitLimit) {
		outcome = v.live.State.Outcome()
	}
	if outcome == live.Passed && v.KnownGood != name {
		return "" // the version has been given a new trial since
	}
	return outcome
}

// judgeHindered is judge for a version that has failed, or that something keeps from running.
func (v view) judgeHindered(name string, hindrance error, tried bool, quiet time.Duration) (doing string, err error) {
	selected, _ := v.Select()
	if v.HasFailed(name) {
		// Whoever waited will look at the host next, so let the rollback finish.
		rolledBack := v.runs(selected.Name) && v.live.State != live.Starting
		if tried && !rolledBack && quiet < rollbackLimit {
			return name + " has failed; rolling back", nil
		}
		return "", hindrance
	}
	// It may have come through its trial before it was overtaken or paused.
	switch {
	case v.KnownGood == name && (tried || selected.Name == name):
		return "", nil
	case v.PreviousGood == name && tried:
		return "", nil
	case v.Unproven == name && tried:
		return "", ErrUnproven
	}
	return "", hindrance
}

// stalled returns why no outcome is to be expected any more, or nil.
func (v view) stalled(name string, quiet time.Duration) error {
	started := v.runs(name) && v.live.State != live.Starting
	if v.Starts(name) > versions.StartLimit && !started {
		err := fmt.Errorf("version %s has failed, and there is nothing to go back to: %s", name, v.WhyFailing(name))
		return report.Hint(err, "see why with `journalctl -u holdfast`, then deliver a version that works")
	}
	patience := startLimit
	if v.Starts(name) == 0 {
		patience = absentLimit
	}
	if !v.running && quiet > patience {
		err := fmt.Errorf("version %s is delivered, but no supervisor is running to try it", name)
		return report.Hint(err, "start the service, as with: systemctl start holdfast")
	}
	if quiet > silenceLimit && time.Since(v.live.TrialEnds) > silenceLimit {
		err := fmt.Errorf("version %s has no result after %s", name, silenceLimit)
		return report.Hint(err, "see what it waits for with: holdfast status")
	}
	return nil
}

// progress says what is awaited.
func (v view) progress(name string) string {
	own := v.runs(name)
	switch {
	case own && time.Now().Before(v.live.TrialEnds):
		return fmt.Sprintf("%s is on trial for another %s", name, time.Until(v.live.TrialEnds).Round(time.Second))
	case own && v.live.State == live.Rebooting:
		return name + " is rebooting the host, and its trial goes on after the boot"
	case own && v.live.Doing != "":
		return name + " is " + v.live.Doing
	case own && v.live.State == live.Starting:
		return name + " is converging"
	case own:
		return name + " is on trial"
	case v.Starts(name) > 0:
		return fmt.Sprintf("%s is starting, try %d of %d", name, v.Starts(name), versions.StartLimit)
	case v.running:
		return "waiting for the running version to hand over"
	}
	return "waiting for the supervisor"
}

// obstacle returns what keeps a version from being tried, or nil.
func obstacle(st versions.State, name string) error {
	selected, _ := st.Select()
	_, here := st.Find(name)
	switch {
	case st.Cause(name) == versions.Revoked:
		return report.Hint(fmt.Errorf("version %s has failed: %s", name, st.Failed[name]),
			"publish or deliver another release")
	case st.HasFailed(name):
		return report.Hint(fmt.Errorf("version %s has failed: %s", name, st.Failed[name]),
			"deliver a fix, or try it again with: holdfast retry %s", name)
	case !here:
		return report.Hint(fmt.Errorf("version %s is no longer here", name), "see what runs with: holdfast status")
	case selected.Name != name && st.Held():
		return report.Hint(fmt.Errorf("version %s does not run, since the host is held at %s", name, selected.Name),
			"release the hold with: holdfast-rollback --unpin")
	case selected.Name != name:
		return report.Hint(fmt.Errorf("version %s does not run, since %s is selected", name, selected.Name),
			"to run it instead: holdfast-rollback --to %s", name)
	case st.Paused():
		until := st.PausedUntil.Format(time.DateTime)
		return report.Hint(fmt.Errorf("version %s waits, since holdfast is paused until %s", name, until),
			"end the pause with: holdfast resume")
	}
	return nil
}
