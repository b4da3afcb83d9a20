package system

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/proc"
	"holdfast/internal/report"
)

const (
	// Recently is how long a restart counts as a sign that a service is still unwell.
	Recently = 2 * time.Minute
	// periodic is the RestartSec= from which a service that exits 0 is taken for a recurring job.
	periodic = 10 * time.Minute
	// allContainers stands in Check.Alive for the watched containers.
	allContainers = "containers"
)

// Watch lists the services that a release started, restarted or checks. It is
// kept in the record. systemd and Docker count restarts themselves, and forget
// them at a start by hand, so a restart between two looks is never missed, and
// holdfast's own restarts never count.
type Watch struct {
	// Since is when the release arrived. Nothing earlier counts.
	Since time.Time `json:"since"`
	// Units are named by an action or a check.
	Units []string `json:"units,omitempty"`
	// Indirect units count only once they have started since. The release changed
	// their files, names them in a command, or acted on their socket.
	Indirect []string `json:"indirect,omitempty"`
	// Signalled units may restart once, since that may be what the signal is for.
	Signalled []string `json:"signalled,omitempty"`
	// Containers are recreated by an action, or named in a command.
	Containers []string `json:"container_names,omitempty"`
	// Lasting names those of them that were running, so that even an exit with 0 is a fault.
	Lasting []string `json:"lasting,omitempty"`
}

// Arrival is a release that is about to be committed.
type Arrival struct {
	// Owed are the actions of this commit, and Declared all that the release has.
	Owed, Declared []Action
	Checks         []Check
	// Changed lists the paths that the commit writes.
	Changed     []string
	ComposeFile string
	// Before is what UnitStates returned, and Previous the installed release's Watch.
	Before   map[string]UnitState
	Previous *Watch
	// Installs says that packages or accounts change too, whose scripts may start services.
	Installs bool
	// Begun is the Watch of an earlier round of the same commit, or nil.
	Begun *Watch
}

// restart is the last time that a watched service ended without being asked to.
type restart struct {
	error
	at time.Time
}

// Touched returns the units that a release's own actions find running, or start.
func Touched(actions []Action, before map[string]UnitState) (units []string) {
	for _, a := range actions {
		if was, ok := before[a.Unit()]; ok && (was.Running || a.Op == OpEnable && !was.Failed) && a.Dir == "" && a.Op != OpDisable && a.Op != OpRelink {
			units = append(units, a.Name)
		}
	}
	return sorted(units)
}

// NewWatch decides what to watch. It also returns the ids of those of its checks
// that fail already, which must not be held against the release.
func (s *System) NewWatch(ctx context.Context, r Arrival) (w *Watch, failing []string) {
	if !s.Live() {
		return nil, nil
	}
	w = &Watch{Units: Touched(r.Owed, r.Before)}
	var commands []string
	for _, a := range r.Owed {
		switch {
		case a.Dir != "":
		case a.Op == OpRun:
			commands = append(commands, a.Command, a.Fallback)
		case a.Op == OpRelink, a.Op == OpDisable:
		case r.Before[a.Unit()].Failed:
			w.Units = append(w.Units, a.Name)
		}
	}
	for _, c := range r.Checks {
		w.Units, commands = append(w.Units, c.Unit), append(commands, c.Command)
	}
	var inherited []string
	for _, a := range r.Declared {
		if a.Op == OpSignalUnit {
			w.Signalled = append(w.Signalled, a.Name)
		}
		if r.Previous != nil && slices.Contains(r.Previous.Units, a.Unit()) {
			inherited = append(inherited, a.Name)
		}
	}
	w.Signalled = sorted(w.Signalled)
	w.Indirect = unitsNamedIn(commands)
	for _, path := range r.Changed {
		w.Indirect = append(w.Indirect, UnitOfFile(path))
	}
	for _, unit := range w.Units {
		if name, ok := strings.CutSuffix(unit, ".socket"); ok {
			w.Indirect = append(w.Indirect, name+".service")
		}
	}
	unwell := func(unit string) bool {
		now, err := s.units.status(ctx, unit)
		// Restarts that a release's own signals caused are no crash loop.
		return err != nil || now.failed() && !now.resting || looping(int(now.restarts), now.started) && !slices.Contains(w.Signalled, unit)
	}
	// A unit that the last release broke stays watched until it is mended.
	for _, unit := range sorted(slices.Concat(w.Units, inherited)) {
		if r.Before[unit].Failed || unwell(unit) {
			w.Units, failing = append(w.Units, unit), append(failing, aliveID(unit))
		}
	}
	w.Units = sorted(w.Units)
	w.Indirect = slices.DeleteFunc(sorted(w.Indirect), func(unit string) bool {
		return !strings.HasSuffix(unit, ".service") || strings.Contains(unit, "@.") || slices.Contains(w.Units, unit) || unwell(unit)
	})
	var containers []*container
	if len(r.Owed) > 0 || r.Installs || strings.Contains(strings.Join(commands, " "), "docker") {
		containers = s.presentContainers(ctx)
	}
	named := namedContainers(r, commands, containers)
	for _, c := range named {
		if w.Containers = append(w.Containers, c.Name); c.State.Running {
			w.Lasting = append(w.Lasting, c.Name)
		}
	}
	if slices.ContainsFunc(named, (*container).unwell) {
		failing = append(failing, aliveID(allContainers))
	}
	if r.Begun != nil && s.arriving != nil {
		w.Since = r.Begun.Since
		return w, failing
	}
	if s.arriving = nil; len(r.Owed) > 0 || r.Installs {
		s.expect(ctx, r.Previous, containers)
	}
	w.Since = time.Now()
	return w, failing
}

// unitsNamedIn finds the units that shell commands start or ask about by name.
func unitsNamedIn(commands []string) (units []string) {
	calls := regexp.MustCompile(`\bsystemctl\s[^;&|\n]*?\b(?:start|restart|reload|enable|is-active)\s([^;&|<>)\n]*)|\bservice\s+(\S+)\s+(?:start|restart|reload)`)
	plainUnit := regexp.MustCompile(`^[A-Za-z][\w@.:-]*$`)
	for _, call := range calls.FindAllStringSubmatch(strings.Join(commands, "\n"), -1) {
		for word := range strings.FieldsSeq(call[1] + call[2]) {
			if word = strings.Trim(word, `"'`); plainUnit.MatchString(word) {
				units = append(units, strings.TrimSuffix(word, ".service")+".service")
			}
		}
	}
	return units
}

// UnitOfFile returns the unit that a path is the file or a drop-in of, or "".
func UnitOfFile(path string) string {
	for _, prefix := range unitPrefixes {
		if rest, ok := strings.CutPrefix(path, prefix+"/systemd/system/"); ok {
			name, _, _ := strings.Cut(rest, "/")
			return strings.TrimSuffix(name, ".d")
		}
	}
	if filepath.Dir(path) == initDir {
		return strings.TrimSuffix(filepath.Base(path), ".sh") + ".service"
	}
	return ""
}

// Watching returns a check for each watched service. A record that an older
// program wrote has no Watch, and only the units that were touched.
func (s *System) Watching(w *Watch, touched []string) []Check {
	if s.watch = w; w == nil {
		return Alive(touched)
	}
	names := slices.Concat(w.Units, w.Indirect)
	if len(w.Containers) > 0 {
		names = append(names, allContainers)
	}
	if s.arriving != nil || !s.startedUnder(w).Since.IsZero() {
		names = append(names, allStarted)
	}
	return Alive(names)
}

// Restarted returns the restarts that the last run of these checks found. If
// within is not 0, it leaves out those that are older.
func (s *System) Restarted(checks []Check, within time.Duration) error {
	var errs []error
	for _, c := range checks {
		for _, r := range s.restarts[c.Alive] {
			if within == 0 || time.Since(r.at).Abs() < within {
				errs = append(errs, r.error)
			}
		}
	}
	return report.BlameRelease(errors.Join(errs...))
}

// checkAlive fails if a watched service has failed, and notes its restarts.
func (s *System) checkAlive(ctx context.Context, unit string) error {
	delete(s.restarts, unit)
	switch unit {
	case allContainers:
		return s.checkContainers(ctx, unit, s.watch.Containers)
	case allStarted:
		return s.checkStarted(ctx)
	}
	now, err := s.units.status(ctx, unit)
	if err != nil {
		return err
	}
	if s.watch != nil && slices.Contains(s.watch.Indirect, unit) && (now.kind == "oneshot" || !s.sinceArrival(now.started)) {
		return nil
	}
	if s.watch != nil && now.active == "inactive" && now.daemon {
		if at := s.endedUnasked(ctx, now); s.sinceArrival(at) {
			err := unitFault(unit, "%s has exited, though nobody stopped it", unit)
			s.noteRestart(unit, at, report.Hint(err, "if it is meant to run once, give it Type=oneshot"))
		}
	}
	return s.judgeUnit(ctx, unit, now)
}

// judgeUnit fails if the unit has failed, and notes its restarts under check.
func (s *System) judgeUnit(ctx context.Context, check string, now unitStatus) error {
	switch {
	case now.resting:
	case now.failed():
		return unitFault(now.id, "%s is %s (%s)", now.id, now.active, now.sub)
	case s.watch == nil, now.restarts == 0, now.restarts == 1 && slices.Contains(s.watch.Signalled, check):
	case s.sinceArrival(now.started) && s.units.afterBoot(ctx, now.started):
		s.noteRestart(check, now.started, unitFault(now.id, "%s keeps ending, and systemd has restarted it (restarts: %d)", now.id, now.restarts))
	}
	return nil
}

func (s *System) noteRestart(name string, at time.Time, err error) {
	if s.restarts == nil {
		s.restarts = map[string][]restart{}
	}
	s.restarts[name] = append(s.restarts[name], restart{err, at})
}

// sinceArrival reports whether something happened after the release arrived. If
// the clock has since been set back, everything that it now calls past counts.
func (s *System) sinceArrival(at time.Time) bool {
	return at.Unix() > 0 && (at.After(s.watch.Since) || time.Now().Before(s.watch.Since) && time.Since(at).Abs() < Recently)
}

// endedUnasked returns when an inactive service exited, unless it was stopped.
func (s *System) endedUnasked(ctx context.Context, now unitStatus) time.Time {
	if now.started.Unix() > 0 {
		// A stop leaves the active state first, and only then ends the process.
		if now.exited.After(now.left) {
			return time.Time{}
		}
		return now.exited
	}
	// systemd forgets an inactive unit that nothing wants, but its journal does not.
	const started, stopped, ended = "39f53479d3a045ac8e11786248231fbf", "de5b426a63be47a7b6ac3eaac82e2f6f", "7ad2d189f7e94e70a38c781354912448"
	out, _ := proc.Command{Args: []string{
		"journalctl", "--boot", "--lines=2", "--output=export", "--output-fields=MESSAGE_ID", "_PID=1", "UNIT=" + now.id,
		"MESSAGE_ID=" + started, "MESSAGE_ID=" + stopped, "MESSAGE_ID=" + ended,
	}}.Output(ctx)
	_, last, _ := strings.Cut(string(out), "MESSAGE_ID="+started)
	_, stamp, _ := strings.Cut(last, "__REALTIME_TIMESTAMP=")
	stamp, _, _ = strings.Cut(stamp, "\n")
	if micro, err := strconv.ParseInt(stamp, 10, 64); err == nil && strings.Contains(last, "MESSAGE_ID="+ended) {
		return time.UnixMicro(micro)
	}
	return time.Time{}
}

func unitFault(unit, format string, args ...any) error {
	return report.Hint(report.BlameRelease(fmt.Errorf(format, args...)), "see why with: journalctl -e -u %s", report.Quote(unit))
}

// sorted returns each name once, and no empty one.
func sorted(names []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return name == "" })
}
