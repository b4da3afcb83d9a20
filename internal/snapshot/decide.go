package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/report"
)

// Want is what a release declares.
type Want struct {
	Surface
	Schema
}

// Standing is where the release that is being converged stands among the host's
// versions. The zero value is a host without a supervisor, which has no trials.
type Standing struct {
	// LastTrial changes each time that a version comes through its trial, and at no other time.
	LastTrial string
	// OnTrial is set if the release has yet to come through its own.
	OnTrial bool
	// Later is set if the release is on trial, and arrived after the one that it replaces.
	Later bool
}

// Op is what has to happen to the data.
type Op string

// The things that can happen to the data. These words are stored in journals.
const (
	Unchanged Op = ""
	Migrate   Op = "migrate"
	Restore   Op = "restore"
)

// OnTrial reports whether the release that migrated the data has yet to pass its trial.
func (s State) OnTrial(at Standing) bool { return s.Trial != "" && s.Trial == at.LastTrial }

// TrialIsOver reports whether a converge that leaves the data as it is should forget the
// last migration's trial, so that no later state of the markers can revive it. That is so
// if a proven release takes the data on. After a trial that passed, it waits for the next
// release, since a converge of the same one is to write nothing.
func (s State) TrialIsOver(at Standing, sameRelease bool) bool {
	if s.OnTrial(at) {
		return !at.OnTrial
	}
	return s.Trial != "" && !sameRelease
}

// Choose returns the copy with a number, or the snapshot for 0. Unless wanted is 0,
// a release with that schema must be able to run on it.
func (s State) Choose(number int, wanted int64) (Copy, error) {
	c, ok := s.find(func(c Copy) bool { return c.Number == number || number == 0 && c.Why == BeforeMigration })
	switch {
	case !ok && number == 0:
		return c, report.Hint(errors.New("there is no snapshot"), "see the other copies with: holdfast data list")
	case !ok:
		return c, report.Hint(fmt.Errorf("there is no copy %d", number), "see the copies with: holdfast data list")
	case wanted == 0 || c.Suits(wanted):
		return c, nil
	}
	err := fmt.Errorf("this release, with schema %d, cannot run on the copy of %s, which has schema %d", wanted, c.Date(), c.Schema.Number)
	if wanted > c.Schema.Number {
		return c, report.Hint(err, "roll back first with: holdfast-rollback")
	}
	return c, report.Hint(err, "first go on to a release with schema %d", c.Schema.Number)
}

// Decide says what a release that wants the given schema needs. A Restore is of the snapshot.
func (s State) Decide(wanted int64, at Standing) (Op, error) {
	snapshot, ok := s.Snapshot()
	ok = ok && snapshot.Suits(wanted)
	switch {
	case wanted > s.Number:
		return Migrate, nil
	case wanted == s.Number, at.Later && s.Suits(wanted):
		return Unchanged, nil
	case ok && s.OnTrial(at):
		return Restore, nil
	case s.Suits(wanted):
		return Unchanged, nil
	}
	err := fmt.Errorf("the data in %s has schema %d, and this release, with schema %d, cannot run on it (readable_by is %d)", s.Out, s.Number, wanted, s.ReadableBy)
	if at.Later {
		return Unchanged, report.BlameRelease(report.Hint(fmt.Errorf("a later release cannot lower the schema: %w", err), "give it schema %d or higher", s.Number))
	}
	err = report.Hint(err, "to keep the data, go on with a release that has schema %d or higher", s.ReadableBy)
	for _, c := range slices.Backward(s.Copies) {
		if !ok && c.Suits(wanted) && c.Why != Undone {
			return Unchanged, report.BlameHost(report.Hint(err, "or set the data aside and return to the copy of %s with: holdfast data restore %s %d", c.Date(), report.Quote(s.ID), c.Number))
		}
	}
	if !ok {
		return Unchanged, report.BlameHost(report.Hint(err, "there is no snapshot for schema %d to return to; see what there is with: holdfast data list", wanted))
	}
	return Unchanged, report.BlameHost(report.Hint(err, "or set the data aside and return to the snapshot of %s with: holdfast data restore %s", snapshot.Date(), report.Quote(s.ID)))
}

// DecideDrop says what a release that does not declare the data needs. That is a
// Restore only on the way back from the failed trial of the first release that did.
func (s State) DecideDrop(at Standing) Op {
	if _, ok := s.Snapshot(); ok && s.OnTrial(at) && !at.Later {
		return Restore
	}
	return Unchanged
}

// Date says when the copy was made, for a person.
func (c Copy) Date() string { return c.Time.UTC().Format("2006-01-02 15:04:05 UTC") }

// now is as precise as a person needs it.
func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

// with returns the state with one more copy. The copies that this one displaces become scrap.
func (s State) with(added Copy) State {
	s.Copies = append(slices.Clone(s.Copies), added)
	s.Scrap = slices.DeleteFunc(slices.Clone(s.Scrap), func(path string) bool { return path == added.Path })
	room := max(s.Keep, 1)
	if added.Why == BeforeMigration {
		room = 1
	}
	for _, c := range slices.Backward(s.Copies) {
		// What a person set aside may hold days of data, so only a person's restore displaces it.
		if (c.Why == BeforeMigration) != (added.Why == BeforeMigration) || c.Why == ByHand && added.Why != ByHand {
			continue
		}
		if room--; room < 0 {
			s = s.without(c)
		}
	}
	return s
}

// without returns the state in which a copy is scrap.
func (s State) without(gone Copy) State {
	s.Copies = slices.DeleteFunc(slices.Clone(s.Copies), func(c Copy) bool { return c.Number == gone.Number })
	s.Scrap = append(slices.Clone(s.Scrap), gone.Path)
	return s
}
