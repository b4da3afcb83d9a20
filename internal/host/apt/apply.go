package apt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/footprint"
)

var errOvertaken = errors.New("another program changed the packages while holdfast was getting ready")

// ErrNotSetUp says that packages which an undo or a rollback could not configure have failed at that again.
var ErrNotSetUp = errors.New("dpkg still cannot set up")

// Apply makes a change that Fetch returned. If it fails, the caller calls Undo.
// It needs a network only in a rollback, for a cached .deb that turns out to be damaged.
func (h *Host) Apply(ctx context.Context, c *Change) error {
	if err := h.begin(); err != nil {
		return err
	}
	if err := h.noteFetched(c); err != nil {
		return err
	}
	if len(c.Moves) > 0 || c.finishesRollbackTo(c.Dir) {
		if err := h.applyUnderLock(ctx, c); err != nil {
			return err
		}
	}
	return h.writeLedger(c.NewLedger)
}

// finishesRollbackTo reports whether the change is the last round of a rollback that has a footprint.
// It may have no package to change, and still what their scripts did to put back.
func (c *Change) finishesRollbackTo(dir string) bool {
	return c.Back && c.Last && footprintsIn(c.OldLedger)[dir] != ""
}

func (h *Host) applyUnderLock(ctx context.Context, c *Change) error {
	unlock, err := lock(ctx, undoLockWait)
	if err != nil {
		return err
	}
	defer unlock()
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(c.Moves, func(m Move) bool { return status.version(m.Name) != m.Old.Version }) {
		return errOvertaken
	}
	undoing := h.rollbackFootprint(c)
	if undoing != nil {
		defer undoing.Close()
	} else if !runsDpkg(c.Moves) {
		return c.mark(ctx, c.Moves)
	}
	run, err := h.watch(ctx, c, slices.Concat(c.Moves, c.Shared), &footprint.Footprint{}, undoing)
	if err != nil {
		return err
	}
	defer run.Close()
	h.reserveRoom(c)
	// A rollback goes on even if there is no room for that.
	if err := h.deferRestarts(c); err != nil && !c.Back {
		return err
	}
	if c.Back {
		err = h.rollBack(ctx, c, run, undoing)
	} else {
		err = h.install(ctx, c, status)
	}
	made, endErr := run.End(ctx)
	if err = cmp.Or(err, endErr); err != nil {
		return err
	}
	return h.extendFootprints(ctx, c, made)
}

// rollBack makes one round of a rollback. undoing is nil if there is no footprint to put back.
func (h *Host) rollBack(ctx context.Context, c *Change, run *watched, undoing *footprint.Footprint) (err error) {
	var back *putBack
	if undoing != nil {
		// After the first round, the release's files are compared and repaired. After the last they are not.
		var managed map[string]bool
		if c.Last {
			managed = h.Managed()
		}
		if back, err = h.planPutBack(run, undoing, c.Moves, c.Later, managed); err != nil {
			return err
		}
	}
	// An old version may not start on the newer release's files. It has its next try once
	// they are gone, and a rollback stands even if that fails.
	excused := slices.Concat(c.Broken, namesOf(c.Moves))
	if err := h.force(ctx, c, c.Moves, excused, back); err != nil || !c.Last {
		return err
	}
	return back.finish(ctx, c)
}

func namesOf(moves []Move) (names []string) {
	for _, m := range moves {
		names = append(names, m.Name)
	}
	return names
}

// install has apt-get make the moves, with nothing but the cache to take packages from.
func (h *Host) install(ctx context.Context, c *Change, status *database) error {
	var args []string
	for _, m := range c.Moves {
		if m.New.Version == "" {
			args = append(args, status.qualified(m.Name)+"-")
		} else if !status.packages[m.Name].is(m.New.Version) {
			args = append(args, h.cached(m.Name, m.New))
		}
	}
	if len(args) == 0 {
		return c.mark(ctx, c.Moves)
	}
	if status.interrupted {
		// apt reads only the status file. Any run of dpkg that may write merges its log into that.
		if err := c.dpkg(ctx, "--set-selections"); err != nil {
			return err
		}
	}
	if h.onlySetsUp(c, status) {
		return h.setUp(ctx, c)
	}
	flags, err := status.confine(ctx, c.Moves, args)
	if err != nil {
		return err
	}
	before, err := os.Stat(StatusFile)
	if err != nil {
		return err
	}
	archives, err := h.archivesFor(c.Moves)
	if err != nil {
		return err
	}
	began := time.Now()
	settings := options(
		"quiet=2", "Debug::NoLocking=true", "Dpkg::Options::=--force-confdef", "Dpkg::Options::=--force-confold",
		// With a terminal of its own, dpkg would leave the process group that a timeout kills.
		"Dpkg::Use-Pty=false",
		"Dir::Cache::Archives="+archives,
	)
	if c.standIns != "" {
		settings = append(settings, options("DPkg::Path="+c.standIns+":"+aptPath)...)
	}
	action := []string{"--allow-downgrades", "install", "--"}
	failure := c.underLock(ctx, aptGet(c.timeout(), flags, settings, action, args))
	return h.judgeInstall(ctx, c, installRun{found: status, statusFile: before, began: began, failure: failure})
}

// confine returns the flags with which apt-get does no more than the arguments say.
// Without sources, all that it can add by itself is a removal.
func (s *database) confine(ctx context.Context, moves []Move, args []string) ([]string, error) {
	flags := append(noSources(), "--reinstall")
	removes := slices.ContainsFunc(moves, func(m Move) bool { return m.New.Version == "" })
	if !removes {
		return append(flags, "--no-remove"), nil
	}
	planned, err := s.simulate(ctx, flags, args)
	if err == nil && len(planned) > len(args) {
		err = errOvertaken
	}
	return flags, err
}

// onlySetsUp reports whether all that the moves do is to configure packages which an undo or a rollback could not.
func (h *Host) onlySetsUp(c *Change, status *database) bool {
	left := h.leftUnconfigured()
	doesMore := func(m Move) bool {
		unpacked := m.New.Version != "" && status.packages[m.Name].hasFilesOf(m.New.Version)
		return !unpacked || !slices.Contains(left, m.Name)
	}
	return !slices.ContainsFunc(c.Moves, doesMore)
}

// setUp configures the packages of the moves. apt cannot install one again that is half configured.
func (h *Host) setUp(ctx context.Context, c *Change) error {
	names := namesOf(c.Moves)
	if err := c.dpkg(ctx, slices.Concat([]string{"--configure", "--"}, names)...); err != nil {
		return report.BlameHost(fmt.Errorf("%w %s: %w", ErrNotSetUp, strings.Join(names, ", "), err))
	}
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	if err := h.noteUnconfigured(status, c.Broken); err != nil {
		return err
	}
	return c.mark(ctx, c.Moves)
}

// installRun is a run of apt-get that has ended.
type installRun struct {
	// found and statusFile are dpkg's database and its file as they were before.
	found      *database
	statusFile os.FileInfo
	began      time.Time
	failure    error
}

// judgeInstall finds out from dpkg's database whether the moves were made and, if they were not, whose fault that is.
func (h *Host) judgeInstall(ctx context.Context, c *Change, run installRun) error {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	excused := slices.DeleteFunc(h.leftUnconfigured(), func(name string) bool { return indexOf(c.Moves, name) >= 0 })
	left := status.unreached(c.Moves, excused)
	if len(left) == 0 && !status.interrupted {
		if run.failure != nil {
			const text = "the packages are in place, but apt-get ended with an error: %v"
			h.Note(report.Warnf("apt-hook", text, run.failure))
		}
		return c.mark(ctx, c.Moves)
	}
	cause := cmp.Or(run.failure, errOvertaken)
	err = fmt.Errorf("dpkg did not finish with %s: %w", cmp.Or(strings.Join(left, ", "), "its triggers"), cause)
	after, statErr := os.Stat(StatusFile)
	isHosts := func(broken string) bool { return !slices.Contains(excused, broken) }
	switch {
	case slices.ContainsFunc(c.Broken, isHosts), statErr != nil:
		return err
	case durable.Full(run.failure) || h.diskAtFault(ctx, c, status):
		return err
	case time.Since(run.began) >= c.timeout() && status.interrupted: // a maintainer script hung
		return report.BlameRelease(err)
	case status.interrupted || proc.ExitCode(run.failure) < 0: // something killed dpkg or apt
		return err
	case after.ModTime().Equal(run.statusFile.ModTime()): // dpkg did not start, so one of the host's apt hooks failed
		return err
	case c.Last:
		return h.keepRefusing(ctx, c, run.found, cause)
	}
	return report.BlameRelease(err)
}

// unreached names the packages that are not as the moves leave them, and any other that is
// half installed and not excused.
func (s *database) unreached(moves []Move, excused []string) (names []string) {
	for _, m := range moves {
		if !s.packages[m.Name].hasFilesOf(m.New.Version) {
			names = append(names, m.Name)
		}
	}
	for _, name := range s.broken() {
		if !slices.Contains(excused, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// diskAtFault reports whether a filesystem that dpkg needs is read-only, or too full for what is not yet unpacked.
func (h *Host) diskAtFault(ctx context.Context, c *Change, status *database) bool {
	const margin = 1 << 20
	needs := map[string]uint64{"/usr": margin, "/etc": margin, dpkgDir: margin}
	for _, m := range c.Moves {
		if m.New.Version != "" && status.version(m.Name) != m.New.Version {
			fields, _ := control(ctx, h.cached(m.Name, m.New)) // a size that is not known counts as none
			kib, _ := strconv.ParseUint(fields.field("Installed-Size"), 10, 32)
			needs["/usr"] += kib << 10
		}
	}
	for dir, need := range needs {
		if free, err := durable.Free(dir); err != nil || free < need {
			return true
		}
		if errors.Is(unix.Access(dir, unix.W_OK), unix.EROFS) {
			return true
		}
	}
	return false
}

// unmarked returns the arguments of apt-mark that give packages the marks of their new states.
func (s *database) unmarked(moves []Move) (map[string][]string, error) {
	auto, err := s.automatic()
	marks := map[string][]string{}
	for _, m := range moves {
		r := s.packages[m.Name]
		// apt records what it is about to do to a package before dpkg does it.
		switch {
		case r.selection == "hold":
			// The host's hold stays.
		case r.installed() != "" && r.selection != "install":
			marks["install"] = append(marks["install"], r.exact())
		case r.phase == "not-installed":
			marks["purge"] = append(marks["purge"], r.exact())
		case r.phase == "config-files" && r.selection != "deinstall":
			marks["deinstall"] = append(marks["deinstall"], r.exact())
		}
		if r.installed() != "" && auto[m.Name] != m.New.Auto {
			mark := "manual"
			if m.New.Auto {
				mark = "auto"
			}
			marks[mark] = append(marks[mark], s.qualified(m.Name))
		}
	}
	return marks, err
}

// mark sets dpkg's selections and apt's marks to what the moves say.
func (c *Change) mark(ctx context.Context, moves []Move) error {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	marks, err := status.unmarked(moves)
	for mark, names := range marks {
		err = errors.Join(err, c.underLock(ctx, markCommand(mark, names)))
	}
	return err
}

// markCommand gives packages one of apt's marks, or one of dpkg's selections.
func markCommand(mark string, names []string) proc.Command {
	if mark == "auto" || mark == "manual" {
		aptMark := slices.Concat([]string{"apt-mark"}, noSources(), options("Debug::NoLocking=true"))
		return command(queryTimeout, slices.Concat(aptMark, []string{mark}, names)...)
	}
	set := command(queryTimeout, "dpkg", "--set-selections")
	set.Stdin = strings.NewReader(strings.Join(names, " "+mark+"\n") + " " + mark + "\n")
	return set
}
