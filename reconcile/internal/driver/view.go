package driver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// Trials tells drivers how releases stand to each other, and what data to restore. The fields are as in reconcile.Options.
type Trials struct {
	Newer   func(dir string) bool
	Trial   func() (underWay bool, last string)
	Restore map[string]int
	// FallingBack is set if the restore is not a person's, and ends the probation of the data.
	FallingBack bool
}

// GoesBack reports whether a converge from the installed release to the one in dir is a rollback.
func (t Trials) GoesBack(installed, dir string) bool {
	return t.Newer != nil && installed != dir && t.Newer(installed)
}

// View is what drivers see of one plan. In a recovery it has only Sys and Places.
type View struct {
	Sys    *system.System
	Places *Places
	// Release is nil if there is none, and then nothing is compared or dropped.
	Release *release.Release
	Trials  Trials
	// Installed is the record, with what the earlier rounds of this converge have made. Known holds its entries.
	Installed *record.Record
	Known     map[string]*record.Entry
	// Made holds the steps of those rounds.
	Made []*Step
	// Claimed maps each target that is planned so far to its surface's id.
	Claimed map[string]string
	// Audit asks for findings about things that need no change.
	Audit bool
	// Provisional is set when a surface that failed is compared again because it depends on an earlier
	// round. Its steps are only shown, so a driver may guess what it lacks, such as an owner's number.
	Provisional bool
	// Ahead returns a file's state if another core has read it already.
	Ahead    func(path string) *txn.State
	Findings []report.Finding
	// Left holds the dropped targets that stay as they are.
	Left []txn.Difference

	secretBlocks map[string]bool
}

// holdsSecretBlock reports whether the last release kept a secret block in the file at path.
func (v *View) holdsSecretBlock(path string) bool {
	if v.secretBlocks == nil {
		v.secretBlocks = map[string]bool{}
		for _, e := range v.Installed.Entries {
			if e.Driver == manifest.Block && e.Private {
				v.secretBlocks[txn.PathOf(e.Target)] = true
			}
		}
	}
	return v.secretBlocks[path]
}

// Note adds a finding that holds for this plan only. One that tells what was done goes to Sys.Note.
func (v *View) Note(f report.Finding) { v.Findings = append(v.Findings, f) }

// Repairing reports whether the release is the one that the host already has.
func (v *View) Repairing() bool { return v.Installed.Release == v.Release.Dir }

// IsNewer reports whether the release in dir came to the host after the one that is being planned.
func (v *View) IsNewer(dir string) bool { return v.Trials.Newer != nil && v.Trials.Newer(dir) }

// RollingBack reports whether the host is going back to an earlier release.
func (v *View) RollingBack() bool {
	return v.Release != nil && v.Trials.GoesBack(v.Installed.Release, v.Release.Dir)
}

// Leave reports a dropped target that stays as it is, and returns the outcome for that.
func (v *View) Leave(target, why string) (Outcome, error) {
	if !mayHoldData(txn.PathOf(target)) {
		v.Left = append(v.Left, txn.Difference{Message: target + " stays because " + why, Target: target})
	}
	v.Note(report.Warnf("dropped-stays", "%s is no longer managed, and stays because %s", target, why).Then("remove it if it is not needed"))
	return Outcome{}, nil
}

// Resolve returns a path with no link on the way to it. The manifest's rules on
// where a surface may write hold for where the links lead, too.
func (v *View) Resolve(path string) (string, error) { return v.resolve(path, true) }

func (v *View) resolve(path string, toExist bool) (string, error) {
	real, err := v.throughWays(path, toExist)
	if err == nil && (manifest.IsReserved(real) || real != path && v.Release.Manifest.IsUnmanaged(real)) {
		err = fmt.Errorf("%s is at %s, which is unmanaged or is holdfast's own", path, real)
	}
	return real, err
}

// throughWays resolves a path, but stops at a file or link of an earlier release that is where the
// path needs a directory. It adds that to Places.ways, so that an early round removes it.
func (v *View) throughWays(path string, toExist bool) (string, error) {
	if _, seen := v.Places.resolved[path[:strings.LastIndexByte(path, '/')+1]]; !seen {
		for i := 1; i < len(path); i++ {
			if path[i] != '/' {
				continue
			}
			above, err := v.Places.Resolve(path[:i])
			if e := v.Known[above]; err == nil && e != nil && !e.Stays && e.SHA256 != mark(newDir) && (e.SHA256 != "" || e.Original != nil) {
				if live, err := readAny(context.Background(), v.Sys.Host.Path(above)); err == nil && mark(live) == e.SHA256 {
					v.Places.ways[above] = v.Places.ways[above] || toExist
					return above + path[i:], nil
				}
			}
		}
	}
	return v.Places.Resolve(path)
}

// Own gives a state the owner and group that the surface names, if it names any.
func (v *View) Own(s *manifest.Surface, state *txn.State) error {
	if s.Owner+s.Group != "" && v.Sys.Host.Rooted() && os.Geteuid() != 0 {
		v.Sys.Skip("owners and groups, which need root")
		return nil
	}
	err := cmp.Or(v.Places.id("user", s.Owner, &state.UID), v.Places.id("group", s.Group, &state.GID))
	if v.Provisional {
		return nil
	} else if m := v.Release.Manifest; err != nil && v.Sys.Host.Rooted() && m.Account(manifest.User, s.Owner)+m.Account(manifest.User, s.Group)+m.Account(manifest.Group, s.Group) != "" {
		v.Sys.Skip("the owner and group of " + s.ID + ", since the release's accounts are not made")
		return nil
	}
	return err
}
