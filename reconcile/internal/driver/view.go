package driver

import (
	"iter"
	"maps"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// View is what a driver sees of a plan. It gives out copies, so a driver tells the planner things only by what
// it returns, and by Note and Leave. In a recovery it has only Sys and Places, and Release is nil.
type View struct {
	Sys    *system.System
	Places *Places
	plan   *Planning
}

// Release is nil if there is none, and then nothing is compared or dropped.
func (v View) Release() *release.Release { return v.plan.Release }

// Trials says how the release stands to the others on the host.
func (v View) Trials() Trials { return v.plan.Trials }

// Env returns the environment of the release's commands.
func (v View) Env() system.Env { return v.plan.Env }

// Failing returns the health checks that failed before the converge changed anything. It is for Stage and Set.
func (v View) Failing() []string { return slices.Clone(v.plan.Failing) }

// Repairing reports whether the release is the one that the host already has.
func (v View) Repairing() bool { return v.plan.Repairing() }

// RollingBack reports whether the host is going back to an earlier release.
func (v View) RollingBack() bool { return v.plan.RollingBack() }

// IsNewer reports whether the release in dir came to the host after the one that is being planned.
func (v View) IsNewer(dir string) bool { return v.plan.IsNewer(dir) }

// Skipped reports whether an entry belongs to a surface that is left alone. It is for Outcome.More and later.
func (v View) Skipped(e record.Entry) bool { return v.plan.Skipped(e) }

// Audit reports whether findings are wanted about things that need no change.
func (v View) Audit() bool { return v.plan.Audit }

// Provisional reports whether a surface that failed is being compared again, because it depends on an earlier
// round. Its steps are only shown, so a driver may guess what it lacks, such as an owner's number.
func (v View) Provisional() bool { return v.plan.Provisional }

// Ahead returns a file's state if another core has read it already.
func (v View) Ahead(path string) *txn.State { return v.plan.Ahead(path) }

// InstalledRelease returns the directory of the release that the record describes.
func (v View) InstalledRelease() string { return v.plan.Installed.Release }

// ReleasesRun returns the directories of the releases that have run on this host and are still on its disk.
func (v View) ReleasesRun() []string {
	dirs := v.plan.Installed.History.Dirs()
	if installed := v.InstalledRelease(); installed != "" {
		dirs = append(dirs, installed)
	}
	return dirs
}

// RunningAtArrival returns the units that the installed release acted on, and that were running when it came.
func (v View) RunningAtArrival() []string { return slices.Clone(v.plan.Installed.Baseline.Running) }

// RecordDamaged reports whether the record could not be understood, and so is empty.
func (v View) RecordDamaged() bool { return v.plan.Installed.Damaged }

// InstalledEntries yields the record's entries, with what the earlier rounds of this converge have made.
func (v View) InstalledEntries() iter.Seq[record.Entry] {
	return slices.Values(v.plan.Installed.Entries)
}

// Known returns a copy of a target's entry in the record, or nil.
func (v View) Known(target string) *record.Entry {
	e := v.plan.Known[target]
	if e == nil {
		return nil
	}
	return new(*e)
}

// MadeDirs yields the directories that holdfast has made to hold files.
func (v View) MadeDirs() iter.Seq[string] { return slices.Values(v.plan.Installed.Dirs) }

// IsMadeDir reports whether dir is one of those.
func (v View) IsMadeDir(dir string) bool {
	_, made := slices.BinarySearch(v.plan.Installed.Dirs, dir)
	return made
}

// HoldsSecretBlock reports whether the last release kept a secret block in the file at path.
func (v View) HoldsSecretBlock(path string) bool {
	if v.plan.secretBlocks == nil {
		v.plan.secretBlocks = map[string]bool{}
		for e := range v.InstalledEntries() {
			if e.Driver == manifest.Block && e.Private {
				v.plan.secretBlocks[txn.PathOf(e.Target)] = true
			}
		}
	}
	return v.plan.secretBlocks[path]
}

// Made returns the steps of the earlier rounds of this converge.
func (v View) Made() Draft { return Draft{steps: v.plan.Made} }

// ClaimedBy returns the id of the surface that has claimed a target so far, or "".
func (v View) ClaimedBy(target string) string { return v.plan.Claimed[target] }

// Claims yields each target that is claimed so far, with its surface's id.
func (v View) Claims() iter.Seq2[string, string] { return maps.All(v.plan.Claimed) }

// Note adds a finding that holds for this plan only. One that tells what was done goes to Sys.Note.
func (v View) Note(f report.Finding) { v.plan.Note(f) }

// Leave reports a dropped target that stays as it is, and returns the outcome for that.
func (v View) Leave(target, why string) (Outcome, error) {
	if !mayHoldData(txn.PathOf(target)) {
		left := txn.Difference{Message: target + " stays because " + why, Target: target}
		v.plan.Left = append(v.plan.Left, left)
	}
	stays := report.Warnf("dropped-stays", "%s is no longer managed, and stays because %s", target, why)
	v.Note(stays.Then("remove it if it is not needed"))
	return Outcome{}, nil
}
