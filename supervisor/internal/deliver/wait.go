package deliver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
)

const (
	pollInterval = 50 * time.Millisecond
	// Each of these bounds a time in which nothing is seen to happen.
	exitLimit     = 3 * time.Second  // a version has failed, and may be about to exit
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

// Wait follows the trial of a version, and returns nil once it has passed. It
// tells progress what it is waiting for. It ignores what other versions report.
func Wait(ctx context.Context, host layout.Layout, name string, progress func(string)) error {
	store := versions.On(host)
	var last string
	var since, probed time.Time
	tried := false
	for {
		// The markers come second, so that they are never older than the status.
		var v view
		v.live, v.running = live.Read(host)
		v.State = store.Read()
		tried = tried || obstacle(v.State, name) == nil
		if now := fmt.Sprint(v.LastStarted, v.Count, v.live.PID, v.live.State, v.HasFailed(name)); now != last {
			last, since = now, time.Now()
		}
		doing, err := v.judge(name, tried, time.Since(since))
		if doing == "" {
			return err
		}
		if v.running && v.live.Version != name && !v.HasFailed(name) && min(time.Since(since), time.Since(probed)) > handoverLimit {
			if err := store.Writable(); err != nil {
				return report.Hint(fmt.Errorf("version %s is blocked by the host: %w", name, err), "it is tried as soon as the markers can be written")
			}
			probed = time.Now()
		}
		progress(doing)
		select {
		case <-ctx.Done():
			return report.Hint(errors.New("stopped waiting; the trial of "+name+" goes on"), "follow it with: holdfast status")
		case <-time.After(pollInterval):
		}
	}
}

// judge returns what is still awaited or, if nothing is, the outcome. tried says
// that name was free to run at some time; quiet is how long nothing has changed.
func (v view) judge(name string, tried bool, quiet time.Duration) (doing string, err error) {
	selected, _ := v.Select()
	own, good := v.running && v.live.Version == name, v.KnownGood == name
	blocked := obstacle(v.State, name)
	switch {
	case v.HasFailed(name):
		// Whoever waited will look at the host next, so let the rollback finish.
		back := v.running && v.live.Version == selected.Name && v.live.State != live.Starting
		if tried && !back && quiet < rollbackLimit {
			return name + " has failed; rolling back", nil
		}
		return "", blocked
	case blocked != nil && (tried && v.PreviousGood == name || good && (tried || selected.Name == name)):
		return "", nil // it passed before it was overtaken or paused
	case blocked != nil && tried && v.Unproven == name:
		return "", ErrUnproven
	case blocked != nil:
		return "", blocked
	case own && v.live.State == live.Unproven:
		return "", fmt.Errorf("%w, since checks that failed before it came still fail: %s", ErrUnproven, report.OneLine(v.live.Unhealthy))
	case v.Unproven == name && v.Count == 0 && (!v.running || quiet > statusLimit && v.live.State != live.Blocked && v.live.State != live.Failed):
		return "", ErrUnproven
	case own && v.live.State == live.Blocked:
		return "", report.Hint(fmt.Errorf("version %s is blocked by the host: %s", name, v.live.Reason), "%s", v.live.Next)
	case own && v.live.State == live.Failed && quiet > exitLimit:
		return "", report.Hint(fmt.Errorf("version %s has failed, and stays up: %s", name, v.live.Reason), "%s", v.live.Next)
	case good && (own && (v.live.State == live.Good || v.live.State == live.Unhealthy) || v.LastStarted == name && v.Count == 0 && (!v.running || quiet > statusLimit)):
		return "", nil // with /run full, only the markers say so
	case v.Starts(name) > versions.StartLimit && (!own || v.live.State == live.Starting):
		return "", report.Hint(fmt.Errorf("version %s has failed, and there is nothing to go back to: %s", name, v.WhyFailing(name)),
			"see why with `journalctl -u holdfast`, then deliver a version that works")
	case !v.running && (quiet > startLimit || quiet > absentLimit && v.Starts(name) == 0):
		return "", report.Hint(fmt.Errorf("version %s is delivered, but no supervisor is running to try it", name),
			"start the service, as with: systemctl start holdfast")
	case own && time.Now().Before(v.live.TrialEnds):
		return fmt.Sprintf("%s is on trial for another %s", name, time.Until(v.live.TrialEnds).Round(time.Second)), nil
	case quiet > silenceLimit && time.Since(v.live.TrialEnds) > silenceLimit:
		return "", report.Hint(fmt.Errorf("version %s has no result after %s", name, silenceLimit), "see what it waits for with: holdfast status")
	case own && v.live.State == live.Rebooting:
		return name + " is rebooting the host, and its trial goes on after the boot", nil
	case own && v.live.Doing != "":
		return name + " is " + v.live.Doing, nil
	case own && v.live.State == live.Starting:
		return name + " is converging", nil
	case own:
		return name + " is on trial", nil
	case v.Starts(name) > 0:
		return fmt.Sprintf("%s is starting, try %d of %d", name, v.Starts(name), versions.StartLimit), nil
	case v.running:
		return "waiting for the running version to hand over", nil
	}
	return "waiting for the supervisor", nil
}

// obstacle returns what keeps a version from being tried, or nil.
func obstacle(st versions.State, name string) error {
	selected, _ := st.Select()
	_, here := st.Find(name)
	switch {
	case st.Failed[name] == versions.RevokedReason:
		return report.Hint(fmt.Errorf("version %s has failed: %s", name, st.Failed[name]), "publish or deliver another release")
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
		return report.Hint(fmt.Errorf("version %s waits, since holdfast is paused until %s", name, st.PausedUntil.Format(time.DateTime)),
			"end the pause with: holdfast resume")
	}
	return nil
}
