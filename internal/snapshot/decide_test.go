package snapshot

import (
	"slices"
	"strings"
	"testing"

	"holdfast/internal/report"
)

func TestDecide(t *testing.T) {
	// Version 1 had schema 2. Version 2 migrated to schema 4, while version 1 was known-good.
	var (
		backFromTrial = Standing{LastTrial: "1"}
		overtaking    = Standing{LastTrial: "1", OnTrial: true, Later: true}
		backFromPass  = Standing{LastTrial: "2", OnTrial: true}
		later         = Standing{LastTrial: "2", OnTrial: true, Later: true}
	)
	for _, c := range []struct {
		name               string
		readableBy, wanted int64
		at                 Standing
		op                 Op
		blame, hint        string
	}{
		{name: "the same", readableBy: 4, wanted: 4, at: later},
		{name: "higher", readableBy: 4, wanted: 9, at: later, op: Migrate},
		{name: "a failed trial", readableBy: 4, wanted: 2, at: backFromTrial, op: Restore},
		{name: "a failed trial, though readable", readableBy: 2, wanted: 2, at: backFromTrial, op: Restore},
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
		if got := s.DecideDrop(c.at); (got == Restore) != (c.at == backFromTrial) {
			t.Errorf("%s: a drop gives %q", c.name, got)
		}
	}
}

func TestOnlyAPersonDisplacesWhatAPersonSetAside(t *testing.T) {
	s := State{Surface: Surface{Keep: 2}}
	for i, step := range []struct {
		why  string
		left []int
	}{
		{BeforeMigration, []int{0}}, {ByHand, []int{0, 1}}, {Undone, []int{0, 1, 2}}, {TrialFailed, []int{0, 1, 2, 3}},
		{Undone, []int{0, 1, 3, 4}}, {BeforeMigration, []int{1, 3, 4, 5}}, {ByHand, []int{4, 5, 6}},
	} {
		s = s.with(Copy{Number: i, Why: step.why, Path: strings.Repeat("/x", i)})
		var left []int
		for _, c := range s.Copies {
			left = append(left, c.Number)
		}
		if !slices.Equal(left, step.left) || len(s.Scrap) != i+1-len(left) {
			t.Fatalf("after copy %d, %v are left and %d are scrap; want %v", i, left, len(s.Scrap), step.left)
		}
	}
}
