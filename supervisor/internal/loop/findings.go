package loop

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/host/boot"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/orders"
)

const (
	faultCode = "converge-failed"
	// troublePrefix begins the code of each finding about the supervisor's own work.
	troublePrefix = "supervisor-"
	// UnhealthyCode is the code of the finding that a health check fails.
	UnhealthyCode = "unhealthy"
	// unhealthyShown bounds the failures that a headline quotes, in characters.
	unhealthyShown = 200
)

// Clock spells a time as the host's operator reads it.
func Clock(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

// Headline says in one line where a supervisor stands.
func Headline(s live.Status) string {
	line := cmp.Or(s.Version, "no version")
	switch {
	case s.MarkedFailed:
		line += ", marked failed but still running"
	case s.OnTrial:
		line += ", on trial"
	case s.Unproven:
		line += ", unproven"
	case s.Version != "":
		line += ", known-good"
	}
	switch {
	case s.State == live.Good, s.State == live.Unproven, s.State == live.Unhealthy:
		// The line says so already.
	case s.State != live.Trial:
		line = strings.TrimSuffix(fmt.Sprintf("%s, %s: %s", line, s.State, s.Reason), ": ")
	case s.TrialEnds.IsZero():
		line += ": waiting for its health checks"
	default:
		line += " until " + Clock(s.TrialEnds)
	}
	if s.Unhealthy != "" {
		line += fmt.Sprintf(", unhealthy: %.*s", unhealthyShown, report.OneLine(s.Unhealthy))
	}
	return line
}

// Findings returns what the markers and the supervisor, if one runs, have to report.
// The log, the socket and the commands all take it from here.
func Findings(host layout.Layout, st versions.State, status live.Status, running bool) []report.Finding {
	var failed []report.Finding
	for _, name := range failures(st) {
		failed = append(failed, failureFinding(versions.On(host), st, name))
	}
	return slices.Concat(
		failed,
		snapshot.Written(host),
		boot.Findings(host),
		versionFindings(st, running),
		operatorFindings(st),
		orders.Findings(host),
		supervisorFindings(host, st, status, running),
		feedFindings(host, status.Feed),
	)
}

func failureFinding(store versions.Store, st versions.State, name string) report.Finding {
	when := Clock(store.FailedAt(name))
	f := report.Warnf("version-failed", "version %s failed at %s: %s", name, when, st.Failed[name])
	if st.Cause(name) == versions.Revoked {
		return f.Then("publish or deliver another release")
	}
	if excused, stage := store.Outage(st); excused == name && stage == versions.Excused {
		const next = "the feed was unreachable after the rollback too, " +
			"so this version is tried again once the feed answers"
		return f.Then(next)
	}
	return f.Then("deliver a fixed version, or try this one again: holdfast retry %s%s", name, repairHint(st, name))
}

// versionFindings tells of damaged versions, and of the trial of the selected one.
func versionFindings(st versions.State, running bool) (found []report.Finding) {
	for _, v := range st.Damaged {
		f := report.Warnf("version-damaged", "the program of version %s is missing, empty or not executable", v.Name)
		found = append(found, f.Then("deliver it again, or reinstall the package"))
	}
	selected, some := st.Select()
	name := selected.Name
	if !running && st.Starts(name) >= versions.StartLimit && !st.HasFailed(name) {
		const next = "see why with: journalctl -u holdfast\n" +
			"go back with: holdfast-rollback, or deliver a version that works"
		f := report.Errorf("version-not-starting", "version %s does not start: %s", name, st.WhyFailing(name))
		found = append(found, f.Then(next))
	}
	if some && name == st.Unproven {
		const text = "version %s is unproven: health checks that failed before it came have not passed since"
		f := report.Warnf("unproven", text, name).Then("it becomes known-good once they all hold for the settle time")
		if back, ok := st.WayBack(name); ok && st.CanServe(back) {
			f.Next += "; until then, a rollback goes to " + back.Name
		}
		found = append(found, f)
	}
	if bridge, pending := st.Bridge(name); pending && !st.HasFailed(name) {
		const text = "the known-good program may be unable to undo the release of %s, " +
			"so the new program first runs the earlier release, as %s"
		f := report.Infof("program-first", text, name, bridge.Name)
		found = append(found, f.Then("the supervisor applies the new release once that has held"))
	}
	return found
}

// operatorFindings tells of a hold, a pin and a pause.
func operatorFindings(st versions.State) (found []report.Finding) {
	selected, some := st.Select()
	if st.Held() {
		f := report.Warnf("held", "version %s is pinned and held, so no new version runs", st.Pin)
		found = append(found, f.Then("release the hold with: holdfast-rollback --unpin"))
	} else if some && st.Pin == selected.Name {
		found = append(found, report.Infof("pinned", "version %s is pinned until the next delivery", st.Pin))
	}
	if st.Paused() {
		f := report.Warnf("paused", "paused until %s: the supervisor changes nothing", Clock(st.PausedUntil))
		found = append(found, f.Then("end the pause with: holdfast resume"))
	}
	return found
}

// supervisorFindings tells if the selected version's supervisor does not run.
func supervisorFindings(host layout.Layout, st versions.State, status live.Status, running bool) []report.Finding {
	selected, some := st.Select()
	if !some || (running && status.Version == selected.Name) {
		return nil
	}
	var f report.Finding
	switch {
	case running:
		f = report.Warnf("supervisor-not-selected", "the supervisor is not the selected version, %s", selected.Name).
			Then("it hands over to that version after its converge, unless it is paused or cannot write its markers")
	case host.Rooted():
		f = report.Infof("supervisor-stopped", "the supervisor is not running").
			Then("start it with: %s=%s holdfast-launcher", layout.RootVar, report.Quote(host.Root))
	default:
		const text = "the supervisor is not running, so nothing is repaired, upgraded or rolled back"
		f = report.Warnf("supervisor-stopped", text).
			Then("start it with: systemctl start holdfast\nif it will not start, go back with: holdfast-rollback")
	}
	return []report.Finding{f}
}

func feedFindings(host layout.Layout, last live.Feed) (found []report.Finding) {
	if last.Downloading != "" {
		found = append(found, report.Infof("feed-downloading", "version %s is being downloaded", last.Downloading))
	}
	why := feed.Delay(last.Why)
	switch {
	case last.Error != "":
		found = append(found, report.Warnf("feed", "the feed: %s", last.Error).Then("%s", last.Next))
	case why == feed.OutsideWindow:
		f := report.Infof("feed-waiting", "version %s waits for the window", last.Waiting)
		found = append(found, f.Then("take it now with: holdfast update"))
	case last.Waiting != "":
		found = append(found, report.Infof("feed-waiting", "version %s waits: %s", last.Waiting, why.Explain()))
	}
	if b, putOff := feed.WasBlocked(host, last.Waiting); putOff {
		f := report.Warnf(fleet.PutOffCode, "version %s was blocked, and is put off: %s", b.Version, b.Reason)
		found = append(found, f.Then("%s", b.Next))
	}
	return found
}

// Unseen returns the supervisor's findings that a command cannot make for itself. r is that command's result.
func Unseen(status live.Status, r reconcile.Result) (unseen []report.Finding) {
	// A plan shows that a change is outstanding, but not that it has failed.
	outstanding := slices.ContainsFunc(r.Findings, func(f report.Finding) bool {
		return f.Code == "pending" || f.Code == "drift"
	})
	for _, f := range status.Findings {
		if strings.HasPrefix(f.Code, troublePrefix) || (f.Code == faultCode && outstanding) {
			unseen = append(unseen, f)
		}
	}
	return unseen
}

// failures returns the failed versions that still matter, newest first. A failure
// stops mattering once a later version is known-good.
func failures(st versions.State) (names []string) {
	good, _ := st.Find(st.KnownGood)
	for _, v := range st.All() {
		leftByPin := v.Name == st.PreviousGood && st.Pin != ""
		if st.HasFailed(v.Name) && (v.Arrival >= good.Arrival || leftByPin) {
			names = append(names, v.Name)
		}
	}
	return names
}

// repairHint is a further line for a version that has passed its trial and now crashes, which a retry would not mend.
func repairHint(st versions.State, name string) string {
	v, _ := st.Find(name)
	if name != st.KnownGood || st.Cause(name) != versions.Crashed || v.Release() == "" {
		return ""
	}
	const hint = "\nit worked before, so its program may be damaged; " +
		"replace that with: holdfast deliver %s --version %s+repaired"
	return fmt.Sprintf(hint, report.Quote(v.Release()), name)
}
