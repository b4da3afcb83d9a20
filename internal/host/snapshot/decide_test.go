package snapshot

import (
	"slices"
	"strings"
	"testing"

	"holdfast/internal/base/report"
)

func TestDecide(t *testing.T) {
	// Version 1 had schema 2. Version 2 migrated to schema 4, while version 1 was known-good.
	var (
		backFromTrial = TrialState{LastTrial: "1"}
		overtaking    = TrialState{LastTrial: "1", OnTrial: true, Later: true}
		backFromPass  = TrialState{LastTrial: "2", OnTrial: true}
		later         = TrialState{LastTrial: "2", OnTrial: true, Later: true}
	)
	for _, c := range []struct {
		name               string
		readableBy, wanted int64
		at                 TrialState
		op                 Op
		blame, hint        string
	}{
		{name: "the same", readableBy: 4, wanted: 4, at: later},
		{name: "higher", readableBy: 4, wanted: 9, at: later, op: Migrate},
		{name: "a failed trial", readableBy: 4, wanted: 2, at: backFromTrial, op: Restore},
		{name: "a failed trial, and readable", readableBy: 2, wanted: 2, at: backFromTrial, op: Keep},
		{name: "the converge after that", readableBy: 2, wanted: 2, at: TrialState{LastTrial: "1", Installed: true}},
		{name: "a fix that overtakes the trial", readableBy: 4, wanted: 4, at: overtaking},
		{name: "a retreat that overtakes the trial", readableBy: 4, wanted: 2, at: overtaking, op: Restore},
		{name: "a retreat that can read the data", readableBy: 2, wanted: 2, at: overtaking},
		{name: "after the pass, readable", readableBy: 2, wanted: 2, at: backFromPass},
		{name: "after the pass", readableBy: 3, wanted: 2, at: backFromPass, blame: "host", hint: "holdfast data restore db"},
		{name: "without a supervisor", readableBy: 4, wanted: 2, blame: "host", hint: "holdfast data restore db"},
		{name: "past the snapshot", readableBy: 4, wanted: 1, at: backFromTrial, blame: "host", hint: "no snapshot for schema 1"},
		{name: "a later release", readableBy: 4, wanted: 2, at: later, blame: "release", hint: "give it schema 4"},
	} {
		s := State{Surface: Surface{ID: "db"}, Schema: Schema{4, c.readableBy}, Trial: "1", Copies: []Copy{{Why: BeforeMigration, Schema: Schema{2, 2}}}}
		op, err := s.Decide(c.wanted, c.at)
		if op != c.op || (err != nil) != (c.blame != "") || report.ReleaseAtFault(err) != (c.blame == "release") || !strings.Contains(report.NextStep(err), c.hint) {
			t.Errorf("%s: got %q, %v, %s", c.name, op, err, report.NextStep(err))
		}
		if got := s.DecideDrop(c.at); (got == Restore) != (c.at.LastTrial == "1" && !c.at.Later) {
			t.Errorf("%s: a drop gives %q", c.name, got)
		}
	}
}

func TestNoFilesTimeEndsATrial(t *testing.T) {
	for _, c := range []struct {
		name, now string
		number    int64
		want      bool
	}{
		{"the same markers", "A@100;#4", 4, true},
		{"a copy of the markers", "A@999;#4", 4, true},
		{"a record that has no number", "A@999;#4", 0, true},
		{"another version has passed", "B@100;#4", 4, false},
		{"one is unproven", "A@100;B 2@101;#4", 4, false},
		{"the same version has passed again", "A@100;#6", 4, false},
	} {
		s := State{Trial: "A@100;", TrialNumber: c.number}
		if got := s.OnTrial(TrialState{LastTrial: c.now}); got != c.want {
			t.Errorf("%s: on trial is %v", c.name, got)
		}
	}
}

func TestKeepCountsOnlyTheCopiesWithNoWrites(t *testing.T) {
	s := State{Surface: Surface{Keep: 2}}
	for i, step := range []struct {
		why, writes string
		left        []int
	}{
		{BeforeMigration, "", []int{0}},
		{ByHand, someWrites, []int{0, 1}},
		{Undone, noWrites, []int{0, 1, 2}},
		{TrialFailed, "", []int{0, 1, 2, 3}}, // as a program that does not look for writes leaves it
		{TrialFailed, noWrites, []int{0, 1, 2, 3, 4}},
		{Undone, noWrites, []int{0, 1, 3, 4, 5}},
		{BeforeMigration, someWrites, []int{1, 3, 4, 5, 6}},
		{BeforeMigration, "", []int{1, 3, 4, 5, 6, 7}},
		{ByHand, someWrites, []int{1, 3, 4, 5, 6, 7, 8}},
	} {
		s = s.with(Copy{Number: i, Why: step.why, Writes: step.writes, Path: strings.Repeat("/x", i)})
		var left []int
		for _, c := range s.Copies {
			left = append(left, c.Number)
		}
		if !slices.Equal(left, step.left) || len(s.Scrap) != i+1-len(left) {
			t.Fatalf("after copy %d, %v are left and %d are scrap; want %v", i, left, len(s.Scrap), step.left)
		}
	}
	if snapshot, _ := s.Snapshot(); snapshot.Number != 7 {
		t.Errorf("the snapshot is copy %d", snapshot.Number)
	}
}
