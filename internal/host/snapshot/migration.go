package snapshot

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// stallLimit bounds the copy or the move of one file or mebibyte, and
// syncLimit a sync or a deletion, which cannot say how far it has got.
const (
	stallLimit = 5 * time.Minute
	syncLimit  = time.Hour
)

// restTime is how long restored data must stay as it is before it is migrated.
const restTime = 2 * time.Second

// probeName is a file that is moved in and out of the data, to prove that a restore can move files.
const probeName = ".holdfast-probe"

// Request is a migration that a release asks for.
type Request struct {
	Want
	At TrialState
	// Dirs lists the directories, besides Out, that the snapshot is to hold.
	Dirs    []string
	Covered Covered
	// Failing lists the health checks that fail already.
	Failing []string
	// MoveTo is set if the migration of that directory takes the data out of this one.
	MoveTo string
}

// Migration is a change to a higher schema. Its steps are PrepareMigration, Snapshot, Begin, Record and Admit.
// Whatever happens to it, the caller ends with Tidy, and calls Undo before that unless the change is to stand.
type Migration struct {
	// From is the schema that the data has, and Dir is where the data really is.
	From int64
	Dir  string

	request         Request
	data            *Data
	trees           []tree
	mirrors         []*durable.Mirror
	snapshot, aside Copy
	begun           bool
}

// PrepareMigration checks that there will be a way back, and copies the bulk of the data while its users still run.
func (d *Data) PrepareMigration(ctx context.Context, r Request) (*Migration, error) {
	if err := d.dropUnbegun(); err != nil {
		return nil, err
	}
	dirs, err := d.realDirs(r.Dirs)
	if err != nil {
		return nil, err
	}
	m := &Migration{From: d.Number, Dir: dirs[0], request: r, data: d, trees: treesOf(dirs)}
	for i, t := range m.trees {
		if err := d.checkLinks(ctx, t, dirs, i, r.Covered); err != nil {
			return nil, err
		}
	}
	if err := d.checkRoom(ctx, m.trees); err != nil {
		return nil, err
	}
	m.snapshot = Copy{Why: BeforeMigration, Schema: d.Schema, Whole: true, Failing: r.Failing}
	m.aside = Copy{Why: Undone, Schema: r.Schema, Whole: true, Writes: noWrites}
	if err := d.prepare(r.Surface, dirs, &m.snapshot, &m.aside); err != nil {
		return nil, err
	}
	for i, t := range m.trees {
		to := d.host.Path(m.snapshot.Paths()[i])
		if err := makeReserve(filepath.Dir(to), t.dir); err != nil {
			return nil, err
		}
		if err := proveWayBack(t, to); err != nil {
			return nil, fmt.Errorf("a snapshot of %s could not be restored: %w", d.host.HostPath(t.dir), err)
		}
		m.mirrors = append(m.mirrors, &durable.Mirror{From: t.dir, To: to, Skip: t.skip, Progress: progress(ctx)})
	}
	// The second pass takes what changed during the first, which may be long.
	for _, mirror := range slices.Repeat(m.mirrors, 2) {
		report.Step(ctx, "copying the data", syncLimit)
		if err := mirror.Approach(); err != nil {
			return nil, m.cannotCopy(mirror, err)
		}
	}
	return m, nil
}

// realDirs returns where the data really is, and then each further directory that is not part of another.
func (d *Data) realDirs(also []string) ([]string, error) {
	first, err := d.realDir()
	if err != nil {
		return nil, err
	}
	var further []string
	for _, path := range also {
		dir, err := d.host.Resolve(path)
		if err == nil {
			err = d.checkMounted(dir)
		}
		if err == nil && dir != first && layout.Within(first, dir) {
			err = report.BlameRelease(fmt.Errorf("%s, which also lists, holds the data's own directory", path))
		}
		if err != nil {
			return nil, err
		}
		further = append(further, dir)
	}
	slices.Sort(further)
	dirs := []string{first}
	for _, dir := range further {
		ownDisk := durable.IsMountPoint(dir) && slices.Contains(dirs, filepath.Dir(dir))
		again := slices.ContainsFunc(dirs, func(other string) bool { return durable.SameFile(dir, other) })
		if !again && (ownDisk || !withinAny(dir, dirs)) {
			dirs = append(dirs, dir)
		}
	}
	return dirs, nil
}

// proveWayBack tries what a restore does: it moves a file from the snapshot's empty directory into the data, and back.
func proveWayBack(t tree, snapshot string) error {
	names, err := entries(t.dir, t.skip)
	if err != nil {
		return err
	}
	for _, name := range append(names, ".") {
		if durable.Immovable(filepath.Join(t.dir, name)) {
			return report.Hint(
				fmt.Errorf("%q is immutable or append-only", name),
				"see that with lsattr, and clear it with chattr",
			)
		}
	}
	if err := durable.SetProject(snapshot, durable.ProjectOf(t.dir)); err != nil {
		return err
	}
	// The directory beside the snapshot holds on to the times of the data directory, which the probe moves.
	if err := durable.MatchDir(t.dir, snapshot+topSuffix); err != nil {
		return err
	}
	outside := filepath.Join(snapshot, probeName)
	inside := filepath.Join(t.dir, probeName)
	if err := durable.Create(outside, strings.NewReader(""), durable.Perm(0o600)); err != nil {
		return err
	}
	if err := durable.Rename(outside, inside); err != nil {
		return err
	}
	if err := durable.Rename(inside, outside); err != nil {
		return errors.Join(err, durable.Remove(inside))
	}
	if err := durable.Remove(outside); err != nil {
		return err
	}
	return durable.MatchDir(snapshot+topSuffix, t.dir)
}

func (m *Migration) cannotCopy(mirror *durable.Mirror, err error) error {
	if errors.Is(err, durable.ErrMoving) {
		err = report.Hint(err, "%s", writerHint)
	}
	if mirror.From == m.Dir {
		return fmt.Errorf("cannot take a snapshot: %w", err)
	}
	return fmt.Errorf("cannot take a snapshot of %s: %w", m.data.host.HostPath(mirror.From), err)
}

func progress(ctx context.Context) func() error {
	var announced time.Time
	return func() error {
		if time.Since(announced) > time.Second {
			report.Step(ctx, "copying the data", syncLimit)
			announced = time.Now()
		}
		return ctx.Err()
	}
}

// Snapshot completes the snapshot, once the data's users are stopped.
func (m *Migration) Snapshot(ctx context.Context) error {
	if m.data.Replaced {
		if err := m.awaitRest(ctx); err != nil {
			return err
		}
	}
	for _, mirror := range m.mirrors {
		mirror.Progress = progress(ctx)
		if err := untilNoWriters(ctx, func(open writers) error { return mirror.Finish(open.refuse) }); err != nil {
			return m.cannotCopy(mirror, err)
		}
	}
	m.mirrors = nil
	m.snapshot.Time = now()
	m.aside.Time = m.snapshot.Time
	return nil
}

// awaitRest refuses a backup that is still being unpacked. Its label may well come before its other files.
func (m *Migration) awaitRest(ctx context.Context) error {
	before := fingerprint(ctx, m.trees)
	if !proc.Pause(ctx, restTime) {
		return ctx.Err()
	}
	if fingerprint(ctx, m.trees) != before {
		err := fmt.Errorf("older data has appeared in %s, and is still changing", m.data.Out)
		const hint = "it is migrated once it is at rest; until a backup is whole, keep holdfast off it with: " +
			"holdfast pause"
		return report.Hint(err, hint)
	}
	return nil
}

// Stores returns the directories of copies that lie inside the data, as they do in a mount point.
// dir is the name under which the data's own directory is seen.
func (m *Migration) Stores(dir string) (inside []string) {
	for i, t := range m.trees {
		if !layout.Within(m.data.host.Path(m.snapshot.Paths()[i]), t.dir) {
			continue
		}
		if i == 0 {
			t.dir = dir
		}
		inside = append(inside, filepath.Join(t.dir, storeName))
	}
	return inside
}

// Begin comes before anything writes to the data. From here on, Undo restores the snapshot.
func (m *Migration) Begin() error {
	if m.begun {
		return nil
	}
	m.begun = true
	if err := m.writeBack(); err != nil {
		return err
	}
	// A migration may empty the directory for a program that insists on that. Record labels the data again.
	return durable.RemoveIfThere(filepath.Join(m.Dir, labelFile))
}

func (m *Migration) writeBack() error {
	back := m.data.with(m.aside)
	back.Swap = m.data.swapOf(m.Dir, m.snapshot, m.aside)
	return m.data.write(backFile, back)
}

// Serve follows Begin, and comes before a server starts on the data. Anyone may then write through it.
func (m *Migration) Serve() error {
	if m.aside.Writes == someWrites {
		return nil
	}
	m.aside.Writes = someWrites
	return m.writeBack()
}

// Record makes the migrated data survive a power cut, and then notes its new schema.
func (m *Migration) Record(ctx context.Context) error {
	d := m.data
	r := m.request
	for _, t := range m.trees {
		report.Step(ctx, "syncing the data", syncLimit)
		if err := durable.SyncFilesystem(existing(t.dir)); err != nil {
			return err
		}
	}
	if m.aside.Writes == noWrites {
		m.aside.Pristine = fingerprint(ctx, m.trees)
	}
	next := m.withSnapshot()
	next.describe(r.Surface)
	next.Schema = r.Schema
	next.MadeAlso = nil
	next.Replaced = false
	next.endTrial()
	if r.At.OnTrial {
		next.Trial, next.TrialNumber = r.At.trial()
	}
	if r.MoveTo != "" {
		next.Moved = &Move{From: d.host.HostPath(m.Dir), To: r.MoveTo}
	}
	next.Probation = m.readable()
	next.Needed = r.Number
	if next.Probation {
		next.Needed = m.olderRelease()
	}
	// The migration may have put a link in the directory's place.
	dir, err := (&Data{State: next, host: d.host}).realDir()
	if err != nil {
		return err
	}
	if err := d.label(&next, dir); err != nil {
		return err
	}
	return d.write(stateFile, next)
}

// withSnapshot returns the state with the snapshot that a failed trial goes back to.
func (m *Migration) withSnapshot() State {
	s := m.data.State
	at := m.request.At
	earlier, ok := s.Snapshot()
	if !ok || !s.OnTrial(at) || !at.OnTrial {
		s.Pristine = m.aside.Pristine
		return s.with(m.snapshot)
	}
	// This release follows one that never passed, so the known-good release still needs the earlier snapshot.
	s.Pristine = ""
	for _, part := range m.snapshot.Also {
		if !slices.ContainsFunc(earlier.Also, func(held Part) bool { return held.Dir == part.Dir }) {
			earlier.Also = append(slices.Clone(earlier.Also), part)
		}
	}
	return s.with(earlier)
}

// olderRelease returns the schema of the release that the host had, or the lowest that it can have had.
func (m *Migration) olderRelease() int64 {
	if m.data.Suits(m.data.Needed) {
		return m.data.Needed
	}
	return m.data.ReadableBy
}

// readable reports whether the release that the host had can run on the migrated data.
func (m *Migration) readable() bool { return m.request.Suits(m.olderRelease()) }

// Admit comes before the data's users start. If the older release can run on the
// migrated data, that stays from here on, whatever becomes of the converge.
func (m *Migration) Admit() error {
	if m.readable() {
		return durable.Delete(m.data.file(backFile))
	}
	if m.aside.Pristine == "" {
		return m.Serve()
	}
	return m.writeBack()
}

// DiskFull reports whether a disk of the data has next to no room left.
func (m *Migration) DiskFull() bool {
	return slices.ContainsFunc(m.trees, func(t tree) bool {
		free, err := durable.Free(t.dir)
		return err == nil && free < spareRoom/2
	})
}

// Abandon deletes what a failed migration left, instead of having Undo set it aside, if nothing else has written to it.
func (m *Migration) Abandon(ctx context.Context) error {
	if m.aside.HoldsWrites() {
		return nil
	}
	err := m.data.checkWriters(ctx, m.trees)
	if err != nil {
		return err
	}
	for _, t := range m.trees {
		report.Step(ctx, "deleting what the migration left", syncLimit)
		names, unread := entries(t.dir, t.skip)
		err = errors.Join(err, unread)
		for _, name := range names {
			err = errors.Join(err, durable.RemoveAll(filepath.Join(t.dir, name)))
		}
	}
	return err
}
