package loop

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/fleet"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/snapshot"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/live"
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
func Findings(host layout.Layout, st versions.State, status live.Status, running bool) (found []report.Finding) {
	add := func(f report.Finding) { found = append(found, f) }
	selected, some := st.Select()
	for _, name := range failures(st) {
		f := report.Warnf("version-failed", "version %s failed at %s: %s", name, Clock(versions.On(host).FailedAt(name)), st.Failed[name])
		if st.Failed[name] == versions.RevokedReason {
			add(f.Then("publish or deliver another release"))
		} else if doubted, doubt := versions.On(host).Doubted(st); doubted == name && doubt == versions.Excused {
			add(f.Then("the feed was unreachable after the rollback too, so this version is tried again once the feed answers"))
		} else {
			add(f.Then("deliver a fixed version, or try this one again: holdfast retry %s%s", name, repairHint(st, name)))
		}
	}
	found = append(found, snapshot.Written(host)...)
	for _, v := range st.Damaged {
		add(report.Warnf("version-damaged", "the program of version %s is missing, empty or not executable", v.Name).
			Then("deliver it again, or reinstall the package"))
	}
	if !running && st.Starts(selected.Name) >= versions.StartLimit && !st.HasFailed(selected.Name) {
		add(report.Errorf("version-not-starting", "version %s does not start: %s", selected.Name, st.WhyFailing(selected.Name)).
			Then("see why with: journalctl -u holdfast\ngo back with: holdfast-rollback, or deliver a version that works"))
	}
	if some && selected.Name == st.Unproven {
		f := report.Warnf("unproven", "version %s is unproven: health checks that failed before it came have not passed since", selected.Name).
			Then("it becomes known-good once they all hold for the settle time")
		if back, ok := st.WayBack(selected.Name); ok && st.CanServe(back) {
			f.Next += "; until then, a rollback goes to " + back.Name
		}
		add(f)
	}
	if bridge, pending := st.Bridge(selected.Name); pending && !st.HasFailed(selected.Name) {
		add(report.Infof("program-first", "the known-good program cannot read the release of %s, so the new program first runs the earlier release, as %s", selected.Name, bridge.Name).
			Then("the supervisor applies the new release once that has held"))
	}
	if st.Held() {
		add(report.Warnf("held", "version %s is pinned and held, so no new version runs", st.Pin).Then("release the hold with: holdfast-rollback --unpin"))
	} else if some && st.Pin == selected.Name {
		add(report.Infof("pinned", "version %s is pinned until the next delivery", st.Pin))
	}
	if st.Paused() {
		add(report.Warnf("paused", "paused until %s: the supervisor changes nothing", Clock(st.PausedUntil)).Then("end the pause with: holdfast resume"))
	}
	switch {
	case !some:
	case !running && host.Rooted():
		add(report.Infof("supervisor-stopped", "the supervisor is not running").
			Then("start it with: %s=%s holdfast-launcher", layout.RootVar, report.Quote(host.Root)))
	case !running:
		add(report.Warnf("supervisor-stopped", "the supervisor is not running, so nothing is repaired, upgraded or rolled back").
			Then("start it with: systemctl start holdfast\nif it will not start, go back with: holdfast-rollback"))
	case status.Version != selected.Name:
		add(report.Warnf("supervisor-not-selected", "the supervisor is not the selected version, %s", selected.Name).
			Then("it hands over to that version after its converge, unless it is paused or cannot write its markers"))
	}
	if f := status.Feed; f.Downloading != "" {
		add(report.Infof("feed-downloading", "version %s is being downloaded", f.Downloading))
	}
	if f := status.Feed; f.Error != "" {
		add(report.Warnf("feed", "the feed: %s", f.Error).Then("%s", f.Next))
	} else if f.Why == string(feed.OutsideWindow) {
		add(report.Infof("feed-waiting", "version %s waits for the window", f.Waiting).Then("take it now with: holdfast update"))
	} else if f.Waiting != "" {
		add(report.Infof("feed-waiting", "version %s waits: %s", f.Waiting, feed.Delay(f.Why).Explain()))
	}
	if b, putOff := feed.WasBlocked(host, status.Feed.Waiting); putOff {
		add(report.Warnf(fleet.PutOffCode, "version %s was blocked, and is put off: %s", b.Version, b.Reason).Then("%s", b.Next))
	}
	return found
}

// Unseen returns the supervisor's findings that a command cannot make for itself. r is that command's result.
func Unseen(status live.Status, r reconcile.Result) []report.Finding {
	// A plan shows that a change is outstanding, but not that it has failed.
	outstanding := slices.ContainsFunc(r.Findings, func(f report.Finding) bool { return f.Code == "pending" || f.Code == "drift" })
	return slices.DeleteFunc(slices.Clone(status.Findings), func(f report.Finding) bool {
		return !strings.HasPrefix(f.Code, troublePrefix) && (f.Code != faultCode || !outstanding)
	})
}

// failures returns the failed versions that still matter, newest first. A failure
// stops mattering once a later version is known-good.
func failures(st versions.State) (names []string) {
	good, _ := st.Find(st.KnownGood)
	for _, v := range st.All() {
		if st.HasFailed(v.Name) && (v.Arrival >= good.Arrival || v.Name == st.PreviousGood && st.Pin != "") {
			names = append(names, v.Name)
		}
	}
	return names
}

// repairHint is a further line for a version that has passed its trial and now crashes, which a retry would not mend.
func repairHint(st versions.State, name string) string {
	v, _ := st.Find(name)
	if name != st.KnownGood || st.Failed[name] != versions.CrashedReason || v.Release() == "" {
		return ""
	}
	return fmt.Sprintf("\nit worked before, so its program may be damaged; replace that with: holdfast deliver %s --version %s+repaired", report.Quote(v.Release()), name)
}
