package apt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/host/apt/footprint"
)

// Each run of dpkg is watched. What it changes goes into the footprint of its change, which
// an undo puts back, and into that of each earlier release's way back, which a rollback puts back.

// footprintPath returns where a footprint is stored.
func (h *Host) footprintPath(name string) string {
	return filepath.Join(h.Store, "footprints", name+".zip")
}

// shortHash names a change or a footprint.
func shortHash(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:12])
}

// runsDpkg reports whether any of the moves needs a run of dpkg.
func runsDpkg(moves []Move) bool {
	return slices.ContainsFunc(moves, func(m Move) bool { return !m.MarksOnly() })
}

// watched is a run of dpkg that is being watched.
type watched struct {
	*footprint.Run
	*shipments
}

// watch begins a run that makes the moves and puts undoing back, which may be nil.
// It is stored after the earlier runs of the same change.
func (h *Host) watch(
	ctx context.Context, c *Change, moves []Move, earlier, undoing *footprint.Footprint,
) (*watched, error) {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return nil, err
	}
	subject := footprint.Subject{ID: c.ID, Others: status.digestWithout(c), Undoing: undoing}
	subject.Versions = map[string]string{}
	if undoing == earlier {
		subject.ID += "-undo"
	}
	goal := map[string]string{}
	for _, m := range moves {
		if !m.MarksOnly() {
			subject.Versions[m.Name] = status.version(m.Name)
			goal[m.Name] = m.New.Version
		}
	}
	subject.Covered = undoing != nil && undoing.Covers(goal)
	paths, err := h.readShipments(ctx, status, moves, undoing)
	if err != nil {
		return nil, err
	}
	paths.covered = subject.Covered
	subject.Paths = paths.moving
	subject.Provided = paths.provided
	c.run = subject.ID
	run, err := footprint.Begin(ctx, footprint.Debian, h.footprintPath(c.ID), earlier, subject)
	paths.others() // dpkg is about to change what this reads
	return &watched{run, paths}, err
}

// digestWithout stands for the versions of all the packages that a change leaves alone.
func (s *database) digestWithout(c *Change) string {
	var others []string
	for _, name := range slices.Sorted(maps.Keys(s.packages)) {
		if version := s.version(name); version != "" && indexOf(c.Moves, name) < 0 {
			others = append(others, name, version)
		}
	}
	return shortHash(others...)
}

// reserveRoom sets aside what an undo will need if the packages fill the disk: room for its
// own footprint, and for dpkg's database.
func (h *Host) reserveRoom(c *Change) {
	const margin = 4 << 20
	size := 2*durable.SizeOf(h.footprintPath(c.ID)) + 2*durable.SizeOf(StatusFile) + margin
	// The reserve itself must not be what makes the change fail.
	if free, err := durable.Free(h.Store); err == nil {
		durable.Reserve(h.workPath("reserve"), min(size, int64(free/2)))
	}
}

// footprintOf returns what a change has done so far, or nil if its run never began.
func (h *Host) footprintOf(ctx context.Context, c *Change) *footprint.Footprint {
	if c.ID == "" { // an older program's journal
		return nil
	}
	aliveUntil := func(others string) (last time.Time) {
		// If other packages have changed since, it was another dpkg that wrote last.
		if status, err := readStatus(dpkgDir); err != nil || status.digestWithout(c) != others {
			return last
		}
		for _, path := range []string{StatusFile, dpkgDir + "/updates"} {
			if info, err := os.Stat(path); err == nil && info.ModTime().After(last) {
				last = info.ModTime()
			}
		}
		return last
	}
	made, err := footprint.Recover(ctx, footprint.Debian, h.footprintPath(c.ID), aliveUntil)
	if err != nil && made.Since.IsZero() {
		if !errors.Is(err, fs.ErrNotExist) {
			h.noteLostFootprint(err)
		}
		return nil
	}
	return made // one that could not be stored again is still whole
}

// rollbackFootprint returns the footprint that a rollback is to put back, or nil.
func (h *Host) rollbackFootprint(c *Change) *footprint.Footprint {
	name := footprintsIn(c.OldLedger)[c.Dir]
	if !c.Back || name == "" {
		return nil
	}
	back, err := footprint.Load(h.footprintPath(name))
	if err != nil {
		if c.Last {
			h.noteLostFootprint(err)
		}
		return nil
	}
	return back
}

func (h *Host) noteLostFootprint(err error) {
	h.stillDiffers("what the packages' scripts changed in /etc stays, since the record of it is lost: %v", err)
}

// extendFootprints stores the footprints that the change's ledger names: each is the one that the
// old ledger names, followed by made.
func (h *Host) extendFootprints(ctx context.Context, c *Change, made *footprint.Footprint) error {
	old := footprintsIn(c.OldLedger)
	for dir, name := range footprintsIn(c.NewLedger) {
		if name == old[dir] {
			continue
		}
		back, err := footprint.Load(h.footprintPath(old[dir]))
		if err != nil && old[dir] != "" {
			continue // the new one is then missing too, which a rollback reports
		}
		sum := back.Then(made)
		if dir == c.Dir {
			sum = back.PutBackBy(made)
		}
		err = sum.Store(ctx, footprint.Debian, h.footprintPath(name))
		back.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// pruneFootprints deletes the footprints that the ledger does not name.
func (h *Host) pruneFootprints(l ledger) error {
	dir := filepath.Dir(h.footprintPath(""))
	entries, _ := os.ReadDir(dir) // there need be none
	for _, entry := range entries {
		file := filepath.Join(dir, entry.Name())
		usesFile := func(back rollback) bool { return h.footprintPath(back.Footprint) == file }
		if slices.ContainsFunc(l.Releases, usesFile) {
			continue
		}
		if err := durable.Remove(file); err != nil {
			return err
		}
	}
	return nil
}
