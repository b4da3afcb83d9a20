package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/report"
)

// stallLimit bounds the copy or the move of one file or mebibyte, and
// syncLimit a sync or a deletion, which cannot say how far it has got.
const (
	stallLimit = 5 * time.Minute
	syncLimit  = time.Hour
)

// Migration is a change to a higher schema. Whatever happens to it, the caller
// ends with Tidy, and calls Undo before that unless the change is to stand.
type Migration struct {
	// From is the schema that the data has, and Dir is where the data really is.
	From int64
	Dir  string

	data            *Data
	want            Want
	at              Standing
	mirror          durable.Mirror
	snapshot, aside Copy
	begun           bool
}

// PrepareMigration checks that there is room, and copies the bulk of the data while its users still run.
func (d *Data) PrepareMigration(ctx context.Context, want Want, at Standing) (m *Migration, err error) {
	if err := d.CheckRoom(ctx); err != nil {
		return nil, err
	}
	m = &Migration{From: d.Number, data: d, want: want, at: at}
	m.snapshot, m.aside = Copy{Why: BeforeMigration, Schema: d.Schema}, Copy{Why: Undone, Schema: want.Schema}
	if m.Dir, err = d.prepare(want.Surface, &m.snapshot, &m.aside); err != nil {
		return nil, err
	}
	if err := makeReserve(filepath.Join(filepath.Dir(d.host.Path(m.snapshot.Path)), reserveName), m.Dir); err != nil {
		return nil, err
	}
	m.mirror = durable.Mirror{From: m.Dir, To: d.host.Path(m.snapshot.Path), Skip: notData, Progress: progress(ctx)}
	// The second pass takes what changed during the first, which may be long.
	for range 2 {
		report.Step(ctx, "copying the data", syncLimit)
		if err := m.mirror.Approach(); err != nil {
			return nil, fmt.Errorf("cannot take a snapshot: %w", err)
		}
	}
	return m, nil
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
	m.mirror.Progress = progress(ctx)
	err := untilNoWriters(ctx, func(open writers) error { return m.mirror.Finish(open.refuse) })
	if errors.Is(err, durable.ErrMoving) {
		err = report.Hint(err, "%s", writerHint)
	}
	if err != nil {
		return fmt.Errorf("cannot take a snapshot: %w", err)
	}
	m.mirror = durable.Mirror{}
	m.snapshot.Time, m.aside.Time = now(), now()
	return nil
}

// Begin comes before anything writes to the data. From here on, Undo restores the snapshot.
func (m *Migration) Begin() error {
	if m.begun {
		return nil
	}
	m.begun = true
	back := m.data.with(m.aside)
	back.Swap = &Swap{In: m.snapshot.Path, Aside: m.aside.Path}
	return m.data.write(backFile, back)
}

// Record makes the migrated data survive a power cut, and then notes its new schema.
func (m *Migration) Record(ctx context.Context) error {
	report.Step(ctx, "syncing the data", syncLimit)
	if err := durable.SyncFilesystem(m.Dir); err != nil {
		return err
	}
	next := m.data.State
	// If this release follows one that never passed, the known-good release still needs the earlier snapshot.
	if _, ok := next.Snapshot(); !ok || !next.OnTrial(m.at) || !m.at.OnTrial {
		next = next.with(m.snapshot)
	}
	next.Surface, next.Schema, next.Trial = m.want.Surface, m.want.Schema, ""
	if m.at.OnTrial {
		next.Trial = m.at.LastTrial
	}
	return m.data.write(stateFile, next)
}

// DiskFull reports whether the data's disk has next to no room left.
func (m *Migration) DiskFull() bool {
	free, err := durable.Free(m.Dir)
	return err == nil && free < spareRoom/2
}

// Abandon deletes what a failed migration left, instead of having Undo set it aside. That
// is right only if nothing but the migration has written since the snapshot.
func (m *Migration) Abandon(ctx context.Context) error {
	if err := m.data.checkWriters(ctx, m.Dir); err != nil {
		return err
	}
	report.Step(ctx, "deleting what the migration left", syncLimit)
	names, err := entries(m.Dir, notData)
	for _, name := range names {
		err = errors.Join(err, durable.RemoveAll(filepath.Join(m.Dir, name)))
	}
	return err
}

// PrepareRestore gets ready to set the data aside, for the given reason, and to put a copy in its place.
// The caller goes on with Restore, and ends as it does a Migration.
func (d *Data) PrepareRestore(surface Surface, wanted Copy, why string) error {
	aside := Copy{Why: why, Schema: d.Schema, Time: now()}
	dir, err := d.prepare(surface, &aside)
	if err != nil {
		return err
	}
	if _, err := os.Stat(d.host.Path(wanted.Path)); err != nil {
		return fmt.Errorf("the copy of %s is missing: %w", wanted.Date(), err)
	}
	if !durable.OneMount(dir, d.host.Path(wanted.Path)) {
		return report.Hint(fmt.Errorf("the copy in %s is no longer on the same filesystem as %s", wanted.Path, d.Out), "stop the data's users, and copy it by hand")
	}
	if err := durable.MkdirAll(d.host.Path(wanted.Path+topSuffix), 0o700); err != nil {
		return err
	}
	forward, back := d.without(wanted), d.State
	forward.Surface, forward.Schema, forward.Trial = surface, wanted.Schema, ""
	forward = forward.with(aside)
	forward.Swap, back.Swap = &Swap{In: wanted.Path, Aside: aside.Path}, &Swap{In: aside.Path, Aside: wanted.Path}
	// In this order, since back.json on its own means that the restore has begun.
	if err := d.write(forwardFile, forward); err != nil {
		return err
	}
	return d.write(backFile, back)
}

// KeepTop has a restore of the copy keep the owner and mode that the data directory itself has now.
func (d *Data) KeepTop(c Copy) error {
	dir, err := d.host.Resolve(d.Out)
	if err != nil {
		return err
	}
	return durable.MatchDir(dir, d.host.Path(c.Path))
}

// Restore swaps the prepared copy in, once the data's users are stopped.
func (d *Data) Restore(ctx context.Context) error { return d.swap(ctx, forwardFile) }

// Changed reports whether Undo has anything to do, and so needs the data's users stopped.
func (d *Data) Changed() bool {
	return d.has(emptyingFile) || d.has(fillingFile) || d.has(backFile) && !d.has(forwardFile)
}

// Undo brings back the data as it was before the change under way, and sets aside what is
// there now. It can be repeated, and it finishes what an interrupted call began.
func (d *Data) Undo(ctx context.Context) error {
	if !d.Changed() {
		return nil
	}
	if err := d.finishSwap(ctx); err != nil || !d.has(backFile) {
		return err
	}
	return d.swap(ctx, backFile)
}

// Tidy deletes what a change no longer needs, once it stands or has been undone. It can
// be repeated. It returns the copy that the change has set aside, if there is one.
func (d *Data) Tidy(stands bool) (aside Copy, err error) {
	if !stands && d.Changed() {
		return aside, nil // the snapshot is still needed
	}
	names, err := entries(d.dir, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return aside, nil
	}
	// The names are sorted, so back.json goes before forward.json.
	for _, name := range names {
		if err == nil && (name == backFile || name == forwardFile || strings.HasPrefix(name, ".")) {
			err = durable.Delete(d.file(name))
		}
	}
	if err == nil {
		err = d.read(stateFile)
	}
	if err != nil {
		return aside, err
	}
	swap := d.Swap
	err = d.deleteScrap()
	aside, _ = d.find(func(c Copy) bool { return swap != nil && c.Path == swap.Aside && (stands || c.Why == Undone) })
	return aside, err
}

func (d *Data) deleteScrap() error {
	for _, c := range d.Copies {
		if err := durable.RemoveEmptyDir(d.host.Path(c.Path + topSuffix)); err != nil {
			return err
		}
		if names, err := entries(d.host.Path(c.Path), nil); err == nil && len(names) == 0 && c.Why == Undone {
			d.State = d.without(c)
		}
	}
	var emptied []string
	for _, path := range d.Scrap {
		if err := errors.Join(durable.RemoveAll(d.host.Path(path)), durable.RemoveAll(d.host.Path(path+topSuffix))); err != nil {
			return err
		}
		store := filepath.Dir(path)
		// The disk may be full by the time that the snapshot is needed.
		if _, ok := d.Snapshot(); !ok {
			if err := durable.Remove(d.host.Path(filepath.Join(store, reserveName))); err != nil {
				return err
			}
		}
		if emptied = append(emptied, store); filepath.Base(filepath.Dir(store)) == storeName {
			emptied = append(emptied, filepath.Dir(store))
		}
	}
	if d.Number == 0 {
		emptied, d.Made = append(emptied, d.Made...), nil
	}
	for _, dir := range emptied {
		if err := durable.RemoveEmptyDir(d.host.Path(dir)); err != nil {
			return err
		}
	}
	// The deletions must be on the disk before the list of them is dropped.
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(emptied))) {
		if err := durable.SyncDir(existing(d.host.Path(dir))); err != nil {
			return err
		}
	}
	if d.Scrap, d.Swap = nil, nil; d.Number == 0 && len(d.Copies) == 0 {
		return errors.Join(durable.Delete(d.file(stateFile)), durable.RemoveEmptyDir(d.dir))
	}
	// A full disk may keep the list of scrap, which does no harm.
	if err := d.write(stateFile, d.State); !durable.Full(err) {
		return err
	}
	return nil
}

// Describes reports whether the record already holds what a release that needs no change to the data says.
func (s State) Describes(want Want) bool {
	return s.ID == want.ID && slices.Equal(s.Stop, want.Stop) && s.ComposeFile == want.ComposeFile && s.Keep == want.Keep &&
		(s.Number != want.Number || s.ReadableBy == want.ReadableBy)
}

// Describe records what a release that needs no change to the data says, and whether the
// last migration's trial is over. On a full disk that waits for a later converge.
func (d *Data) Describe(want Want, trialIsOver bool) error {
	if err := d.read(stateFile); err != nil {
		return err
	}
	if d.Surface = want.Surface; d.Number == want.Number {
		d.ReadableBy = want.ReadableBy
	}
	if trialIsOver {
		d.Trial = ""
	}
	if err := d.write(stateFile, d.State); !durable.Full(err) {
		return err
	}
	return nil
}

// Remove deletes a copy. That is often done to free a full disk, so the record may have to wait for the room.
func (d *Data) Remove(c Copy) error {
	d.State = d.without(c)
	err := d.write(stateFile, d.State)
	if durable.Full(err) {
		// A copy that is still listed must be whole or missing, never half deleted.
		doomed := d.host.Path(filepath.Join(filepath.Dir(c.Path), "removed"))
		if err := durable.RemoveAll(doomed); err != nil {
			return err
		}
		if err := durable.Rename(d.host.Path(c.Path), doomed); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err = errors.Join(durable.SyncDir(filepath.Dir(doomed)), durable.RemoveAll(doomed)); err == nil {
			err = d.write(stateFile, d.State)
		}
	}
	if err != nil {
		return err
	}
	return d.deleteScrap()
}
