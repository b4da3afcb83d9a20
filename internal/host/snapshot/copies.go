package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// Why a copy was made. These words are stored, and shown.
const (
	BeforeMigration = "snapshot"
	Undone          = "undone"
	TrialFailed     = "trial-failed"
	ByHand          = "restore"
)

// What a service has written to a copy. These words are stored.
const (
	noWrites   = "none"
	someWrites = "some"
)

// writesCode is the code of the finding that a copy waits for a person.
const writesCode = "data-copy-written"

// Copy is a snapshot, or data that was set aside.
type Copy struct {
	Number int    `json:"number"`
	Why    string `json:"why"`
	Schema
	Time time.Time `json:"time"`
	// Path is where its files are, as the host sees it. Also has those of the further directories.
	Path string `json:"path"`
	Also []Part `json:"also,omitempty"`
	// Writes is empty if that is not known. If Pristine is set, Writes holds only if the files have that fingerprint.
	Writes   string `json:"writes,omitempty"`
	Pristine string `json:"pristine,omitempty"`
	// Whole is set if no link led to a part of the data that the copy lacks.
	Whole bool `json:"whole,omitempty"`
	// Failing lists the health checks that failed when a snapshot was taken.
	Failing []string `json:"failing,omitempty"`
}

// Part is the copy, at Path, of the directory that really is at Dir.
type Part struct {
	Dir  string `json:"dir"`
	Path string `json:"path"`
}

// Paths returns all the directories of the copy.
func (c Copy) Paths() []string {
	paths := []string{c.Path}
	for _, part := range c.Also {
		paths = append(paths, part.Path)
	}
	return paths
}

// HoldsWrites reports whether the copy may hold what a service wrote and the live data lacks.
func (c Copy) HoldsWrites() bool {
	unknown := c.Writes == "" && c.Why != BeforeMigration
	return unknown || c.Writes == someWrites || c.Pristine != ""
}

// Date says when the copy was made, for a person.
func (c Copy) Date() string { return c.Time.UTC().Format("2006-01-02 15:04:05 UTC") }

// now is as precise as a person needs it.
func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

// Snapshot returns the copy that was taken before the last migration.
func (s State) Snapshot() (Copy, bool) {
	return s.find(func(c Copy) bool { return c.Why == BeforeMigration })
}

func (s State) find(match func(Copy) bool) (Copy, bool) {
	if i := slices.IndexFunc(s.Copies, match); i >= 0 {
		return s.Copies[i], true
	}
	return Copy{}, false
}

// with returns the state with one more copy, or with a copy changed. The copies that it displaces become scrap.
func (s State) with(added Copy) State {
	s.Copies = slices.Clone(s.Copies)
	if i := slices.IndexFunc(s.Copies, func(c Copy) bool { return c.Number == added.Number }); i >= 0 {
		s.Copies[i] = added
	} else {
		s.Copies = append(s.Copies, added)
	}
	s.Scrap = slices.DeleteFunc(slices.Clone(s.Scrap), func(path string) bool {
		return slices.Contains(added.Paths(), path)
	})

	room := max(s.Keep, 1)
	for _, c := range slices.Backward(s.Copies) {
		displaced := c.Why == BeforeMigration && added.Why == BeforeMigration && c.Number != added.Number
		switch {
		case displaced && c.HoldsWrites():
			c.Why = Undone
			s = s.with(c)
		case displaced:
			s = s.without(c)
		case c.Why == BeforeMigration, c.HoldsWrites():
			// These stay, and do not count against Keep.
		case room == 0:
			s = s.without(c)
		default:
			room--
		}
	}
	return s
}

// without returns the state in which a copy is scrap.
func (s State) without(gone Copy) State {
	s.Copies = slices.DeleteFunc(slices.Clone(s.Copies), func(c Copy) bool { return c.Number == gone.Number })
	s.Scrap = slices.Concat(s.Scrap, gone.Paths())
	return s
}

// Choose returns the copy with a number, or the snapshot for 0. Unless wanted is 0,
// a release with that schema must be able to run on it.
func (s State) Choose(number int, wanted int64) (Copy, error) {
	c, ok := s.Snapshot()
	if number != 0 {
		c, ok = s.find(func(c Copy) bool { return c.Number == number })
	}
	switch {
	case !ok && number == 0:
		return c, report.Hint(errors.New("there is no snapshot"), "see the other copies with: holdfast data list")
	case !ok:
		return c, report.Hint(fmt.Errorf("there is no copy %d", number), "see the copies with: holdfast data list")
	case wanted == 0 || c.Suits(wanted):
		return c, nil
	}
	err := fmt.Errorf("this release, with schema %d, cannot run on the copy of %s, which has schema %d",
		wanted, c.Date(), c.Schema.Number)
	if wanted > c.Schema.Number {
		return c, report.Hint(err, "roll back first with: holdfast-rollback")
	}
	return c, report.Hint(err, "first go on to a release with schema %d", c.Schema.Number)
}

// Remove deletes a copy. That is often done to free a full disk, so the record may have to wait for the room.
func (d *Data) Remove(c Copy) error {
	d.State = d.without(c)
	err := d.write(stateFile, d.State)
	if durable.Full(err) {
		for _, path := range c.Paths() {
			if err := removeAtOnce(d.host.Path(path)); err != nil {
				return err
			}
		}
		err = d.write(stateFile, d.State)
	}
	if err != nil {
		return err
	}
	return d.deleteScrap()
}

// removeAtOnce deletes a directory of a copy that is still listed, and so must be whole or missing, never half deleted.
func removeAtOnce(path string) error {
	doomed := filepath.Join(filepath.Dir(path), "removed")
	if err := durable.RemoveAll(doomed); err != nil {
		return err
	}
	if err := durable.Rename(path, doomed); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(durable.SyncDir(filepath.Dir(doomed)), durable.RemoveAll(doomed))
}

// Written returns a warning for each copy on the host that holds writes, and so waits for a person.
func Written(host layout.Layout) (found []report.Finding) {
	all, _ := All(host) // a converge reports a record that cannot be read
	for _, d := range all {
		if d.Unfinished && d.read(stateFile) != nil {
			continue
		}
		for _, c := range d.Copies {
			// A person who has deleted the directory has dealt with it.
			deleted := !durable.Exists(host.Path(c.Path)) && durable.Exists(host.Path(filepath.Dir(c.Path)))
			if c.HoldsWrites() && !deleted {
				found = append(found, d.written(c, d.nameAmong(all)))
			}
		}
	}
	return found
}

func (d *Data) written(c Copy, name string) report.Finding {
	const text = "%s: copy %d, in %s, may hold writes that the live data lacks"
	const next = "take what you need from it, and then delete it with: holdfast data remove %s %d"
	return report.Warnf(writesCode, text, d.ID, c.Number, c.Path).Then(next, report.Quote(name), c.Number)
}

// nameAmong returns what a command can call the data: its id, unless other data has that too.
func (d *Data) nameAmong(all []*Data) string {
	if slices.ContainsFunc(all, func(other *Data) bool { return other != d && other.ID == d.ID }) {
		return d.Out
	}
	return d.ID
}
