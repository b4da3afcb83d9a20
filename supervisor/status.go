//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/base/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop"
)

// These keep the status to one screen.
const (
	versionsShown = 6
	findingsShown = 5
	messageShown  = 400
)

func init() { register(statusCommand) }

func statusCommand(a *app) *cobra.Command {
	return a.reports(&cobra.Command{
		Use:   "status",
		Short: "Say what runs, what failed and why, and what to do next",
		Long: `Status shows the running version, the versions on the host and what needs attention.
It only reads files, so it works even when the selected version is broken. It exits 0
whatever it finds. For an exit status that shows a problem, use holdfast check.`,
		Example: "  holdfast status\n  holdfast status --json",
		GroupID: groupHost,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			// A user who may not read the status would otherwise be told that no supervisor runs.
			f, err := os.Open(a.host.Run(live.FileName))
			if errors.Is(err, fs.ErrPermission) {
				return err
			}
			if err == nil {
				_ = f.Close()
			}
			if a.json {
				return printJSON(a.status())
			}
			a.status().print()
			return nil
		},
	})
}

// hostStatus is status --json, and the control socket's answer.
type hostStatus struct {
	Running      bool        `json:"running"`
	Supervisor   live.Status `json:"supervisor,omitzero"`
	Selected     string      `json:"selected"`
	KnownGood    string      `json:"known_good"`
	PreviousGood string      `json:"previous_good"`
	Unproven     string      `json:"unproven"`
	Pinned       string      `json:"pinned"`
	Hold         bool        `json:"hold"`
	PausedUntil  time.Time   `json:"paused_until,omitzero"`
	// Versions are those on the host, and Failed those that have failed, retired ones too. Both are newest first.
	Versions []string           `json:"versions"`
	Failed   []versions.Failure `json:"failed"`
	Findings []report.Finding   `json:"findings"`
}

func (a *app) status() hostStatus {
	supervisor, running := live.Read(a.host)
	store := versions.On(a.host)
	st := store.Read()
	selected, some := st.Select()
	// A supervisor that has only just started has said nothing yet, and its word may be older than the markers.
	supervisor.Mark(st)
	s := hostStatus{
		Running:      running,
		Supervisor:   supervisor,
		Selected:     selected.Name,
		KnownGood:    st.UnlessFailed(st.KnownGood),
		PreviousGood: st.UnlessFailed(st.PreviousGood),
		Unproven:     st.UnlessFailed(st.Unproven),
		Pinned:       st.Pin,
		Hold:         st.Held(),
		Versions:     []string{},
		Failed:       store.Failures(st),
		Findings:     []report.Finding{},
	}
	if st.Paused() {
		s.PausedUntil = st.PausedUntil
	}
	for _, v := range st.Versions {
		s.Versions = append(s.Versions, v.Name)
	}
	slices.Reverse(s.Failed)
	s.Findings = append(s.Findings, supervisor.Findings...)
	s.Findings = append(s.Findings, loop.Findings(a.host, st, supervisor, running)...)
	if !some || (selected.Release() == "" && supervisor.Release == "") {
		s.Findings = append(s.Findings, a.noRelease())
	}
	order := []report.Severity{report.Error, report.Warning, report.Info}
	slices.SortStableFunc(s.Findings, func(a, b report.Finding) int {
		return slices.Index(order, a.Severity) - slices.Index(order, b.Severity)
	})
	return s
}

func (s hostStatus) print() {
	row := func(label, colour, text string) {
		if text != "" {
			fmt.Println(paint(bold, fmt.Sprintf("%-11s", label)), paint(colour, text))
		}
	}
	sup := s.Supervisor
	if s.Running {
		colours := map[live.State]string{live.Good: green, live.Blocked: red, live.Failed: red, live.Unhealthy: red}
		sup.Reason = "" // it is the first finding
		row("running", cmp.Or(colours[sup.State], yellow), loop.Headline(sup))
		if sup.Doing != "" {
			row("doing", yellow, sup.Doing+", in a converge or health check that began "+when(sup.Since))
		}
		process := fmt.Sprintf("pid %d", sup.PID)
		if !sup.Started.IsZero() {
			process += ", since " + when(sup.Started)
		}
		row("supervisor", "", process)
	} else {
		row("running", red, "nothing")
	}
	if sup.Release != sup.Version {
		row("release", "", sup.Release)
	}
	if c := sup.Converge; c.Result != "" {
		row("converge", "", c.Result+", "+when(c.Time))
	}
	if f := sup.Feed; !f.Read.IsZero() {
		text := "read " + when(f.Read) + "; expires " + f.Expires.Local().Format(time.DateOnly)
		if f.Channel != "" {
			text = "channel " + f.Channel + "; " + text
		}
		row("feed", "", text)
	}
	label := "versions"
	for _, name := range s.Versions[:min(len(s.Versions), versionsShown)] {
		row(label, "", name+s.roles(name))
		label = ""
	}
	if more := len(s.Versions) - versionsShown; more > 0 {
		row("", "", fmt.Sprintf("and %d older", more))
	}
	s.printFindings()
}

// printFindings prints as much of the findings as fits the screen.
func (s hostStatus) printFindings() {
	shown := slices.Clone(s.Findings[:min(len(s.Findings), findingsShown)])
	cut := len(shown) < len(s.Findings)
	for i, f := range shown {
		m := report.OneLine(f.Message)
		if len(m) > messageShown {
			// A command's last words are usually the ones that matter.
			m = strings.ToValidUTF8(m[:messageShown/2]+" ... "+m[len(m)-messageShown/2:], "")
			cut = true
		}
		shown[i].Message = m
	}
	if len(shown) > 0 {
		say("")
	}
	printFindings(shown)
	if cut {
		say("there is more; see all of it with: holdfast status --json")
	}
}

func (s hostStatus) roles(name string) string {
	var roles []string
	holders := []struct{ version, name string }{
		{s.Selected, "selected"},
		{s.Pinned, "pinned"},
		{s.KnownGood, "known-good"},
		{s.PreviousGood, "previous-good"},
		{s.Unproven, "unproven"},
	}
	for _, role := range holders {
		if role.version == name {
			roles = append(roles, role.name)
		}
	}
	if slices.ContainsFunc(s.Failed, func(f versions.Failure) bool { return f.Version == name }) {
		roles = append(roles, "failed")
	}
	if len(roles) == 0 {
		return ""
	}
	return " (" + strings.Join(roles, ", ") + ")"
}

// when spells a past time, and how long ago that is.
func when(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	age := max(0, time.Since(t))
	ago := fmt.Sprintf("%d days", age/(24*time.Hour))
	if age < 48*time.Hour {
		ago = age.Round(time.Second).String()
	}
	return loop.Clock(t) + " (" + ago + " ago)"
}
