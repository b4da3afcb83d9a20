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

	"holdfast/internal/apt/footprint"
	"holdfast/internal/durable"
	"holdfast/internal/proc"
	"holdfast/internal/report"
)

var errOvertaken = errors.New("another program changed the packages while holdfast was getting ready")

// Apply makes a change that Fetch returned. It uses no network. If it fails, the caller calls Undo.
func (h *Host) Apply(ctx context.Context, c *Change) error {
	if err := h.begin(); err != nil {
		return err
	}
	if err := h.noteFetched(c); err != nil {
		return err
	}
	// The last round of a rollback may have no package to change, and still what their scripts did to put back.
	finishesRollback := c.Back && c.Last && footprintsIn(c.OldLedger)[c.Dir] != ""
	if len(c.Moves) > 0 || finishesRollback {
		if err := h.applyUnderLock(ctx, c); err != nil {
			return err
		}
	}
	return h.writeLedger(c.NewLedger)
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
	way := h.wayBackOf(c)
	if way != nil {
		defer way.Close()
	} else if !runsDpkg(c.Moves) {
		return c.mark(ctx, c.Moves)
	}
	run, err := h.watch(ctx, c, slices.Concat(c.Moves, c.Shared), &footprint.Footprint{}, way)
	if err != nil {
		return err
	}
	defer run.Close()
	h.reserveRoom(c)
	if c.Back {
		err = h.rollBack(ctx, c, run, way)
	} else {
		err = h.install(ctx, c, status)
	}
	made, endErr := run.End(ctx)
	if err = cmp.Or(err, endErr); err != nil {
		return err
	}
	return h.extendWays(ctx, c, made)
}

// rollBack makes one round of a rollback. way is nil if there is no footprint to put back.
func (h *Host) rollBack(ctx context.Context, c *Change, run *watched, way *footprint.Footprint) (err error) {
	var back *putBack
	if way != nil {
		// After the first round, the release's files are compared and repaired. After the last they are not.
		var managed map[string]bool
		if c.Last {
			managed = h.Managed()
		}
		if back, err = h.aim(run, way, c.Moves, c.Later, managed); err != nil {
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
	flags := append(noSources(), "--reinstall")
	planned, err := status.simulate(ctx, flags, args)
	if err != nil {
		return err
	}
	if len(planned) > len(args) {
		return errOvertaken
	}
	before, err := os.Stat(StatusFile)
	if err != nil {
		return err
	}
	began := time.Now()
	failure := c.underLock(ctx, aptGet(c.timeout(), flags, options(
		"quiet=2", "Debug::NoLocking=true", "Dpkg::Options::=--force-confdef", "Dpkg::Options::=--force-confold",
		// With a terminal of its own, dpkg would leave the process group that a timeout kills.
		"Dpkg::Use-Pty=false",
	), []string{"--allow-downgrades", "install", "--"}, args))
	found := status
	if status, err = readStatus(dpkgDir); err != nil {
		return err
	}
	excused := slices.DeleteFunc(h.leftUnconfigured(), func(name string) bool { return indexOf(c.Moves, name) >= 0 })
	left := status.unreached(c.Moves, excused)
	if len(left) == 0 && !status.interrupted {
		if failure != nil {
			h.Note(report.Warnf("apt-hook", "the packages are in place, but apt-get ended with an error: %v", failure))
		}
		return c.mark(ctx, c.Moves)
	}
	err = fmt.Errorf("dpkg did not finish with %s: %w", cmp.Or(strings.Join(left, ", "), "its triggers"), cmp.Or(failure, errOvertaken))
	after, statErr := os.Stat(StatusFile)
	isHosts := func(broken string) bool { return !slices.Contains(excused, broken) }
	switch {
	case slices.ContainsFunc(c.Broken, isHosts), statErr != nil:
		return err
	case durable.Full(failure) || h.diskAtFault(ctx, c, status):
		return err
	case time.Since(began) >= c.timeout() && status.interrupted: // a maintainer script hung
		return report.BlameRelease(err)
	case status.interrupted || proc.ExitCode(failure) < 0: // something killed dpkg or apt
		return err
	case after.ModTime().Equal(before.ModTime()): // dpkg did not start, so one of the host's apt hooks failed
		return err
	case c.Last:
		return h.keepRefusing(ctx, c, found, cmp.Or(failure, errOvertaken))
	}
	return report.BlameRelease(err)
}

// unreached names the packages that are not as the moves leave them, and any other that is half installed and not excused.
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
		if free, err := durable.Free(dir); err != nil || free < need || errors.Is(unix.Access(dir, unix.W_OK), unix.EROFS) {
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
		case r.installed() != "" && r.selection != "install":
			marks["install"] = append(marks["install"], r.exact())
		case r.phase == "not-installed":
			marks["purge"] = append(marks["purge"], r.exact())
		case r.phase == "config-files" && r.selection != "deinstall":
			marks["deinstall"] = append(marks["deinstall"], r.exact())
		}
		if r.installed() != "" && auto[m.Name] != m.New.Auto {
			mark := map[bool]string{true: "auto", false: "manual"}[m.New.Auto]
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
		set := command(queryTimeout, slices.Concat([]string{"apt-mark"}, noSources(), options("Debug::NoLocking=true"), []string{mark}, names)...)
		if mark != "auto" && mark != "manual" {
			set = command(queryTimeout, "dpkg", "--set-selections")
			set.Stdin = strings.NewReader(strings.Join(names, " "+mark+"\n") + " " + mark + "\n")
		}
		err = errors.Join(err, c.underLock(ctx, set))
	}
	return err
}
