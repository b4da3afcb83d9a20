package apt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/footprint"
)

// forces lets dpkg pass through states in which the packages do not fit together, on the way to one in which they do.
var forces = []string{
	"--force-depends,conflicts,breaks,overwrite,downgrade,hold,remove-reinstreq,remove-protected,remove-essential",
	"--abort-after=100000",
}

// force has dpkg make moves whose end is a state that the host has been in, and puts back what goes with them.
// It is no failure if an excused package is unpacked but cannot be configured.
func (h *Host) force(ctx context.Context, c *Change, moves []Move, excused []string, back *putBack) error {
	before, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	// apt can take its mark off a package only while that is installed. The mark would pass to a later installation.
	_ = c.mark(ctx, slices.DeleteFunc(slices.Clone(moves), func(m Move) bool { return m.New.Version != "" }))
	// What finds no room now has another try at the end.
	_ = back.beforeDpkg(ctx, before, moves)
	status, failure, err := h.placeAll(ctx, c, moves)
	if err != nil {
		return err
	}
	failure = errors.Join(failure, h.restoreTakenFiles(ctx, c, moves, status))
	if len(status.stuck(moves)) > 0 {
		back = nil // the packages that are still there need what their scripts made
	}
	_ = back.beforeScripts(ctx)
	failure = errors.Join(failure, h.restoreRemains(ctx, c, moves, before, status))
	// dpkg does not configure a package that is still selected for removal.
	failure = errors.Join(failure, c.mark(ctx, moves))
	failure = errors.Join(failure, c.dpkg(ctx, "--abort-after=100000", "--configure", "--pending"))
	tidyErr := h.forget(ctx, c, moves, back.covers())
	tidyErr = errors.Join(tidyErr, c.mark(ctx, moves))
	if status, err = readStatus(dpkgDir); err != nil {
		return err
	}
	tidyErr = errors.Join(tidyErr, back.afterDpkg(ctx, status))
	if durable.Full(failure) { // a script that failed for lack of room will work once there is some
		excused = c.Broken
	}
	if left := status.unreached(moves, excused); len(left) > 0 {
		err := fmt.Errorf("dpkg could not put back %s", strings.Join(left, ", "))
		return report.BlameHost(errors.Join(err, failure))
	}
	if c.Back && !c.Last {
		return tidyErr
	}
	unconfigured := slices.DeleteFunc(status.broken(), func(name string) bool {
		return slices.Contains(c.Broken, name) && indexOf(moves, name) < 0
	})
	if len(unconfigured) > 0 {
		names := strings.Join(unconfigured, ", ")
		h.Note(report.Warnf(report.StillDiffers, "dpkg could not set up %s: %v", names, failure).
			Then("mend what it names, and run: dpkg --configure -a"))
	}
	hosts := slices.DeleteFunc(slices.Clone(c.Broken), func(name string) bool {
		return slices.Contains(unconfigured, name)
	})
	return errors.Join(tidyErr, h.noteUnconfigured(status, hosts))
}

// stuck returns the moves whose packages do not have the files of their new versions.
func (s *database) stuck(moves []Move) []Move {
	return slices.DeleteFunc(slices.Clone(moves), func(m Move) bool {
		return s.packages[m.Name].hasFilesOf(m.New.Version)
	})
}

// placeAll is placeFiles, in which a version that is on its way out cannot stay by failing in its scripts.
// failure is what dpkg said at its last try.
func (h *Host) placeAll(ctx context.Context, c *Change, moves []Move) (status *database, failure, err error) {
	scripts := []string{"prerm", "postrm"}
	looked := false
	for {
		failure = h.placeFiles(ctx, c, moves)
		if status, err = readStatus(dpkgDir); err != nil {
			return nil, nil, err
		}
		stuck := status.stuck(moves)
		diskAtFault := durable.Full(failure) || strings.Contains(fmt.Sprint(failure), "Read-only file system")
		if len(stuck) == 0 || len(scripts) == 0 || diskAtFault {
			return status, failure, nil
		}
		if !looked {
			looked = true
			if h.replaceDamaged(ctx, c, stuck) {
				continue
			}
		}
		script := scripts[0]
		scripts = scripts[1:]
		for _, m := range stuck {
			r := status.packages[m.Name]
			if h.isLost(m) || r.installed() == "" || !durable.Present(r.info(script)) {
				continue
			}
			const text = "%s %s could not be taken off, so its %s script is skipped: %v"
			h.Note(report.Warnf("package-script-skipped", text, m.Name, r.version, script, failure))
			if err := durable.Delete(r.info(script)); err != nil {
				return nil, nil, err
			}
		}
	}
}

// placeFiles removes and unpacks packages until each has the files of its new version.
func (h *Host) placeFiles(ctx context.Context, c *Change, moves []Move) error {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	var debs, replaced, early, late []string
	for _, m := range moves {
		r := status.packages[m.Name]
		// dpkg unpacks none of the files that it is given if one of them is missing.
		if m.New.Version != "" && !r.hasFilesOf(m.New.Version) && !h.isLost(m) {
			debs = append(debs, h.cached(m.Name, m.New))
			replaced = append(replaced, m.Name)
			if err := removeAddedConffiles(r, m.New); err != nil {
				return err
			}
		}
	}
	// A package that conflicts with a returning one goes first.
	// One that the outgoing versions need for their scripts goes last.
	needed := status.graph().below(replaced...)
	for _, m := range moves {
		if r := status.packages[m.Name]; m.New.Version == "" && r.installed() != "" {
			if needed[m.Name] {
				late = append(late, r.exact())
			} else {
				early = append(early, r.exact())
			}
		}
	}
	// dpkg gets as far as it can with each step, whatever became of the one before.
	err = c.forced(ctx, "--remove", early)
	err = errors.Join(err, c.forced(ctx, "--unpack", debs))
	return errors.Join(err, c.forced(ctx, "--remove", late))
}

// forced runs one action of dpkg on the arguments, if there are any.
func (c *Change) forced(ctx context.Context, action string, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return c.dpkg(ctx, slices.Concat(forces, []string{"--no-triggers", action, "--"}, args)...)
}

// restoreTakenFiles unpacks the packages again that lack files, which a package that is now gone had taken over.
func (h *Host) restoreTakenFiles(ctx context.Context, c *Change, moves []Move, status *database) error {
	var debs []string
	for _, m := range moves {
		r := status.packages[m.Name]
		deb := h.cached(m.Name, m.New)
		if r.installed() == m.New.Version && r.files() < m.New.Files && durable.Present(deb) {
			debs = append(debs, deb)
		}
	}
	return c.forced(ctx, "--unpack", debs)
}

// removeAddedConffiles deletes the unchanged conffiles that the returning version
// does not have. dpkg would leave them, and that version might read them.
func removeAddedConffiles(r dpkgEntry, returning State) (err error) {
	if returning.Files == 0 && returning.Removed == "" {
		return nil // its conffiles are not known
	}
	for _, f := range r.conffiles() {
		if slices.Contains(returning.Conffiles, f.path) {
			continue
		}
		err = errors.Join(err, durable.Delete(f.path+".dpkg-new"))
		if !f.changed() {
			err = errors.Join(err, durable.Delete(f.path))
		}
	}
	return err
}

// forget removes what dpkg keeps of the versions that are gone: the copies of their conffiles, and the whole record of
// a package that it did not know before. covered says that a footprint decides which of that package's files go.
func (h *Host) forget(ctx context.Context, c *Change, moves []Move, covered bool) error {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	var purge []string
	for _, m := range moves {
		r := status.packages[m.Name]
		isKnown := m.New.Files > 0 || m.New.Unknown || m.New.Removed != ""
		for _, f := range r.conffiles() {
			if isKnown && !slices.Contains(m.New.Conffiles, f.path+distSuffix) {
				err = errors.Join(err, durable.Delete(f.path+distSuffix))
			}
			if !r.broken() { // what a version that was never configured had unpacked
				err = errors.Join(err, durable.Delete(f.path+".dpkg-new"))
			}
		}
		if m.New.Unknown && r.phase == "config-files" {
			if err := h.makePurgeSafe(r, covered); err != nil {
				return err
			}
			purge = append(purge, r.exact())
		}
	}
	if len(purge) > 0 {
		err = errors.Join(err, c.dpkg(ctx, append([]string{"--purge", "--"}, purge...)...))
	}
	return err
}

// makePurgeSafe makes sure that purging a removed package deletes nothing of the host's.
func (h *Host) makePurgeSafe(r dpkgEntry, covered bool) error {
	paths := r.paths()
	if !covered {
		if err := h.notePurge(r); err != nil {
			return err
		}
	}
	// dpkg deletes a conffile, and the backups that editors leave of it, only if the package's list has it.
	for _, f := range r.conffiles() {
		hasBackup := slices.ContainsFunc([]string{"~", ".bak", "%", ".dpkg-old"}, func(end string) bool {
			return durable.Present(f.path + end)
		})
		decided := covered && footprint.Debian.Compares(f.path)
		if decided || hasBackup || f.changed() {
			paths = slices.DeleteFunc(paths, func(path string) bool { return path == f.path })
		}
	}
	var list strings.Builder
	for _, path := range paths {
		list.WriteString(path + "\n")
	}
	if err := durable.WriteFile(r.info("list"), []byte(list.String()), 0o644); err != nil {
		return err
	}
	// A package's own purge script may delete data that was there before it, such as a database.
	return durable.Delete(r.info("postrm"))
}
