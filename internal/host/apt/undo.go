package apt

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/footprint"
)

// distSuffix ends the name under which dpkg leaves a package's conffile beside one that the host has changed.
const distSuffix = ".dpkg-dist"

// Undo returns the packages to their state before a change, however far Apply or an earlier Undo got.
// It needs a network only for a .deb that has been lost from the cache and that no release has.
func (h *Host) Undo(ctx context.Context, c *Change) error {
	if len(c.Moves) > 0 || durable.Present(h.footprintPath(c.ID)) {
		if err := h.undoMoves(ctx, c); err != nil {
			return err
		}
	}
	return h.writeLedger(c.OldLedger)
}

func (h *Host) undoMoves(ctx context.Context, c *Change) error {
	unlock, err := lock(ctx, lockWait)
	if err != nil {
		// If the lock is what kept the change from starting, there is nothing to wait for.
		status, moves, err := c.toUndo()
		if err == nil && status.reached(moves) && !durable.Present(h.footprintPath(c.ID)) {
			return nil
		}
		if unlock, err = lock(ctx, undoLockWait); err != nil {
			return err
		}
	}
	defer unlock()
	_ = durable.RemoveIfThere(h.workPath("reserve")) // if that fails, there is only less room
	made := h.footprintOf(ctx, c)
	status, moves, err := c.toUndo()
	if err != nil {
		return err
	}
	if made != nil {
		return h.undoRun(ctx, c, status, h.possible(ctx, c, status, moves), made)
	}
	settled := !status.interrupted && len(status.unreached(nil, c.Broken)) == 0
	if len(moves) == 0 || (settled && status.reached(moves)) {
		return nil
	}
	if c.ID != "" && runsDpkg(moves) && !durable.Present(h.footprintPath(c.ID)) {
		h.noteLostFootprint(fs.ErrNotExist)
	}
	return h.undoPackages(ctx, c, status, h.possible(ctx, c, status, moves), nil)
}

// undoRun undoes the moves, and all else that the change's run of dpkg has made.
func (h *Host) undoRun(
	ctx context.Context, c *Change, status *database, moves []Move, made *footprint.Footprint,
) error {
	run, err := h.watch(ctx, c, moves, made, made)
	if run == nil {
		made.Close()
		return err
	}
	defer run.Close()
	// On a full disk the undo goes on without copies of its own, since removing the packages may be what makes room.
	if err != nil && !durable.Full(err) {
		return err
	}
	back, err := h.planPutBack(run, made, moves, nil, nil)
	if err == nil {
		err = h.undoPackages(ctx, c, status, moves, back)
	}
	if err == nil {
		err = h.begin()
		err = errors.Join(err, back.finish(ctx, c)) // the services come back even on a full disk
	}
	_, _ = run.End(ctx) // if that is not stored, a further try ends the run itself
	return err
}

func (h *Host) undoPackages(ctx context.Context, c *Change, status *database, moves []Move, back *putBack) error {
	h.repair(ctx, c, status)
	// An old version whose postinst fails will not do better next time, and must not keep a later release out.
	return h.force(ctx, c, moves, slices.Concat(c.Broken, namesOf(c.Moves), namesOf(c.Shared)), back)
}

// toUndo returns the moves that undo the change. A package that somebody else has given a third version is left out.
func (c *Change) toUndo() (status *database, moves []Move, err error) {
	if status, err = readStatus(dpkgDir); err != nil {
		return nil, nil, err
	}
	for _, m := range slices.Backward(slices.Concat(c.Shared, c.Moves)) {
		if slices.Contains([]string{"", m.Old.Version, m.Old.Removed, m.New.Version}, status.version(m.Name)) {
			moves = append(moves, m.reversed())
		}
	}
	return status, moves, nil
}

// reached reports whether the moves leave nothing to do.
func (s *database) reached(moves []Move) bool {
	marks, err := s.unmarked(moves)
	if err != nil || len(marks) > 0 {
		return false
	}
	for _, m := range moves {
		if !s.packages[m.Name].matches(m.New) {
			return false
		}
	}
	return true
}

// matches reports whether the package is in a state, apart from apt's mark.
func (r dpkgEntry) matches(want State) bool {
	if !r.is(want.Version) || (want.Unknown && !r.unknown()) {
		return false
	}
	otherRemains := want.Removed != "" && !r.unknown() && !r.hasRemainsOf(want.Removed)
	return r.files() >= want.Files && !otherRemains
}

// amidConffiles reports whether dpkg was killed while it was putting the conffiles of a version in place.
func (r dpkgEntry) amidConffiles(version string) bool {
	if r.phase != "unpacked" || r.version != version {
		return false
	}
	return slices.ContainsFunc(r.conffiles(), func(f conffile) bool {
		return !f.obsolete && !durable.Present(f.path+".dpkg-new") && f.changed()
	})
}

// repair lets dpkg finish the packages that it was killed in the middle of, without their scripts.
// Until then, it does not know which of the files and conffiles on the disk are the new version's.
func (h *Host) repair(ctx context.Context, c *Change, status *database) {
	for _, m := range c.Moves {
		if m.New.Version == "" || m.New.Version == m.Old.Version {
			continue
		}
		if r := status.packages[m.Name]; !r.torn() && !r.amidConffiles(m.New.Version) {
			continue
		}
		h.retrieve(ctx, c.Releases, map[string]State{m.Name: m.New})
		deb, err := h.withoutScripts(ctx, h.cached(m.Name, m.New))
		if err == nil {
			err = c.dpkg(ctx, "--force-depends", "--force-conflicts", "--force-breaks",
				"--no-triggers", "--install", deb)
		}
		if err != nil {
			const text = "some files of %s %s may stay on the disk: %v"
			h.Note(report.Warnf("package-leftovers", text, m.Name, m.New.Version, err))
		}
	}
}
