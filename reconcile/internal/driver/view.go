package driver

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"

	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// View is what a driver sees of a plan. It gives out copies, so a driver tells the planner things only by what
// it returns, and by Note and Leave. In a recovery there is no plan, and only Sys and Places may be used.
type View struct {
	Sys    *system.System
	Places *Places
	plan   *Planning
}

// Release is nil if there is none, and then nothing is compared or dropped.
func (v View) Release() *release.Release { return v.plan.Release }

// Trials says how the release stands to the others on the host.
func (v View) Trials() Trials { return v.plan.Trials }

// Repairing reports whether the release is the one that the host already has.
func (v View) Repairing() bool { return v.plan.Repairing() }

// RollingBack reports whether the host is going back to an earlier release.
func (v View) RollingBack() bool { return v.plan.RollingBack() }

// IsNewer reports whether the release in dir came to the host after the one that is being planned.
func (v View) IsNewer(dir string) bool { return v.plan.IsNewer(dir) }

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
	// The record's list of downloads has a key for each, even for one that needs no download.
	dirs := slices.Collect(maps.Keys(v.plan.Installed.Cache))
	return append(dirs, v.InstalledRelease())
}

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
		v.plan.Left = append(v.plan.Left, txn.Difference{Message: target + " stays because " + why, Target: target})
	}
	v.Note(report.Warnf("dropped-stays", "%s is no longer managed, and stays because %s", target, why).Then("remove it if it is not needed"))
	return Outcome{}, nil
}

// Resolve returns a path with no link on the way to it. The manifest's rules on
// where a surface may write hold for where the links lead, too.
func (v View) Resolve(path string) (string, error) { return v.resolve(path, true) }

// ResolveAbsent is Resolve for a path that is not to exist, and so needs no directories above it.
func (v View) ResolveAbsent(path string) (string, error) { return v.resolve(path, false) }

func (v View) resolve(path string, toExist bool) (string, error) {
	real, err := v.throughWays(path, toExist)
	if err == nil && (manifest.IsReserved(real) || real != path && v.Release().Manifest.IsUnmanaged(real)) {
		err = fmt.Errorf("%s is at %s, which is unmanaged or is holdfast's own", path, real)
	}
	return real, err
}

// throughWays resolves a path, but stops at a file or link of an earlier release that is where the
// path needs a directory. It adds that to Places.ways, so that an early round removes it.
func (v View) throughWays(path string, toExist bool) (string, error) {
	if _, seen := v.Places.resolved[path[:strings.LastIndexByte(path, '/')+1]]; !seen {
		for i := 1; i < len(path); i++ {
			if path[i] != '/' {
				continue
			}
			above, err := v.Places.Resolve(path[:i])
			if e := v.plan.Known[above]; err == nil && e != nil && !e.Stays && e.SHA256 != Mark(NewDir()) && (e.SHA256 != "" || e.Original != nil) {
				if live, err := ReadPath(context.Background(), v.Sys.Host.Path(above)); err == nil && Mark(live) == e.SHA256 {
					v.Places.ways[above] = v.Places.ways[above] || toExist
					return above + path[i:], nil
				}
			}
		}
	}
	return v.Places.Resolve(path)
}

// Own gives a state the owner and group that the surface names, if it names any.
func (v View) Own(s *manifest.Surface, state *txn.State) error {
	if s.Owner+s.Group != "" && v.Sys.Host.Rooted() && os.Geteuid() != 0 {
		v.Sys.Skip("owners and groups, which need root")
		return nil
	}
	err := cmp.Or(v.Places.id("user", s.Owner, &state.UID), v.Places.id("group", s.Group, &state.GID))
	if v.Provisional() {
		return nil
	} else if m := v.Release().Manifest; err != nil && v.Sys.Host.Rooted() && m.Account(manifest.User, s.Owner)+m.Account(manifest.User, s.Group)+m.Account(manifest.Group, s.Group) != "" {
		v.Sys.Skip("the owner and group of " + s.ID + ", since the release's accounts are not made")
		return nil
	}
	return err
}
