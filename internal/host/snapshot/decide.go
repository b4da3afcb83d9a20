package snapshot

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/report"
)

// Want is what a release declares.
type Want struct {
	Surface
	Schema
}

// TrialState is where the release that is being converged stands among the host's
// versions. The zero value is a host without a supervisor, which has no trials.
type TrialState struct {
	// LastTrial changes each time that a version comes through its trial. Its form is that of versions.Store.LastTrial.
	LastTrial string
	// OnTrial is set if the release has yet to come through its own.
	OnTrial bool
	// Later is set if the release is on trial, and arrived after the one that it replaces.
	Later bool
	// Installed is set if the host has the release already.
	Installed bool
}

// trial splits LastTrial into the markers and the number.
func (at TrialState) trial() (markers string, number int64) {
	markers, digits, _ := strings.Cut(at.LastTrial, "#")
	number, _ = strconv.ParseInt(digits, 10, 64) // 0 stands for no number
	return markers, number
}

// withoutTimes takes the times of the markers' files out, since a copy or a backup of them has others.
func withoutTimes(markers string) string {
	return regexp.MustCompile(`@-?\d+;`).ReplaceAllString(markers, ";")
}

// Op is what has to happen to the data.
type Op string

// The things that can happen to the data. These words are stored in journals.
const (
	Unchanged Op = ""
	Migrate   Op = "migrate"
	Restore   Op = "restore"
	// Keep leaves the data of a failed trial to an older release that can read it, on probation.
	Keep Op = "keep"
)

// OnTrial reports whether the release that migrated the data has yet to pass its trial.
func (s State) OnTrial(at TrialState) bool {
	markers, number := at.trial()
	if s.Trial == "" || (s.TrialNumber != 0 && s.TrialNumber != number) {
		return false
	}
	return withoutTimes(s.Trial) == withoutTimes(markers)
}

// TrialIsOver reports whether a converge that leaves the data as it is should forget the
// last migration's trial, so that no later state of the markers can revive it. That is so
// if a proven release takes the data on. After a trial that passed, it waits for the next
// release, since a converge of the same one is to write nothing.
func (s State) TrialIsOver(at TrialState) bool {
	if s.OnTrial(at) {
		return !at.OnTrial
	}
	return s.Trial != "" && !at.Installed
}

func (s *State) endTrial() {
	s.Trial = ""
	s.TrialNumber = 0
}

// Decide says what a release that wants the given schema needs. A Restore is of the snapshot.
func (s State) Decide(wanted int64, at TrialState) (Op, error) {
	snapshot, restorable := s.Snapshot()
	restorable = restorable && snapshot.Suits(wanted)
	switch {
	case wanted > s.Number:
		return Migrate, nil
	case wanted == s.Number:
		return Unchanged, nil
	case s.Suits(wanted) && s.OnTrial(at) && !at.Later && !at.Installed:
		return Keep, nil
	case s.Suits(wanted):
		return Unchanged, nil
	case restorable && s.OnTrial(at):
		return Restore, nil
	}
	const tooNew = "the data in %s has schema %d, and this release, with schema %d, cannot run on it " +
		"(readable_by is %d)"
	err := fmt.Errorf(tooNew, s.Out, s.Number, wanted, s.ReadableBy)
	if s.Moved != nil {
		const moved = "the migration to schema %d has moved the data from %s to %s, " +
			"and this release, with schema %d, cannot run on it"
		err = fmt.Errorf(moved, s.Number, s.Out, s.Moved.To, wanted)
	}
	if at.Later {
		err = fmt.Errorf("a later release cannot lower the schema: %w", err)
		return Unchanged, report.BlameRelease(report.Hint(err, "give it schema %d or higher", s.Number))
	}
	err = report.Hint(err, "to keep the data, go on with a release that has schema %d or higher", s.ReadableBy)
	return Unchanged, report.BlameHost(report.Hint(err, "%s", s.restoreHint(wanted)))
}

// restoreHint tells a person which copy a release with the given schema could return to.
func (s State) restoreHint(wanted int64) string {
	command := "holdfast data restore " + report.Quote(s.ID)
	if s.Moved != nil {
		command = "holdfast data restore " + report.Quote(s.Out)
	}
	if snapshot, ok := s.Snapshot(); ok && snapshot.Suits(wanted) {
		return fmt.Sprintf("or set the data aside and return to the snapshot of %s with: %s", snapshot.Date(), command)
	}
	for _, c := range slices.Backward(s.Copies) {
		if c.Suits(wanted) && c.Why != Undone {
			const hint = "or set the data aside and return to the copy of %s with: %s %d"
			return fmt.Sprintf(hint, c.Date(), command, c.Number)
		}
	}
	const hint = "there is no snapshot for schema %d to return to; see what there is with: holdfast data list"
	return fmt.Sprintf(hint, wanted)
}

// DecideDrop says what a release that does not declare the data needs. That is a
// Restore only on the way back from the failed trial of the first release that did.
func (s State) DecideDrop(at TrialState) Op {
	if _, ok := s.Snapshot(); ok && s.OnTrial(at) && !at.Later {
		return Restore
	}
	return Unchanged
}

// OnProbation returns the snapshot to fall back on, if an older release's checks are to judge the migrated data.
func (d *Data) OnProbation() (Copy, bool) {
	snapshot, ok := d.Snapshot()
	older := d.Needed > 0 && d.Needed < d.Number
	canFallBack := ok && snapshot.Suits(d.Needed)
	return snapshot, d.Probation && older && canFallBack && !d.Unfinished
}

// MayStay reports whether the migrated data is meant to outlast an undo.
func (d *Data) MayStay() bool { return d.load() == nil && d.Probation }

// BeginProbation has the older release's checks judge the data, once that release is back.
func (d *Data) BeginProbation() error {
	d.Probation = true
	return unlessFull(d.write(stateFile, d.State))
}

// EndProbation lets the data stay for good.
func (d *Data) EndProbation() error {
	if err := d.load(); err != nil {
		return err
	}
	d.Probation = false
	return d.write(stateFile, d.State)
}

// Describes reports whether the record and the label already hold what a release that needs no change to the data says.
func (d *Data) Describes(want Want) bool {
	sameUsers := slices.Equal(d.Stop, want.Stop) && d.ComposeFile == want.ComposeFile
	sameDirs := d.Named(want.Out) && slices.Equal(d.Also, want.Also)
	sameFields := d.ID == want.ID && d.Keep == want.Keep && d.NoLabelFile == want.NoLabelFile
	if d.Number == want.Number && (d.ReadableBy != want.ReadableBy || d.Probation) {
		return false
	}
	sameRecord := sameUsers && sameDirs && sameFields && d.Needed == want.Number
	return sameRecord && !d.outdated
}

// Describe records what a release that needs no change to the data says, and labels the
// data. On a full disk that waits for a later converge.
func (d *Data) Describe(want Want, at TrialState) error {
	d.describe(want.Surface)
	d.Needed = want.Number
	d.Replaced = false
	if d.Number == want.Number {
		d.ReadableBy = want.ReadableBy
		d.Probation = false
	}
	if d.TrialIsOver(at) {
		d.endTrial()
	} else if d.OnTrial(at) {
		_, d.TrialNumber = at.trial()
	}
	if d.Unrecognised != nil {
		return unlessFull(d.write(stateFile, d.State))
	}
	return unlessFull(d.relabel())
}

// EndTrial forgets the trial of data that the release does not declare.
func (d *Data) EndTrial() error {
	d.endTrial()
	return unlessFull(d.write(stateFile, d.State))
}
