package driver

import (
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// Trials tells drivers how releases stand to each other, and what data to restore.
type Trials struct {
	// OnTrial and LastTrial are as in reconcile.Standing.
	OnTrial   bool
	LastTrial string
	// Newer reports whether the release in dir came after the one that is planned. It is nil if none did.
	Newer func(dir string) bool
	// Restore is reconcile.Options.RestoreData.
	Restore map[string]int
	// FallingBack is set if the restore is not a person's, and ends the probation of the data.
	FallingBack bool
}

// GoesBack reports whether a converge from the installed release to the one in dir is a rollback.
func (t Trials) GoesBack(installed, dir string) bool {
	return t.Newer != nil && installed != dir && t.Newer(installed)
}

// Planning is what the planner knows and has decided while it makes one plan. Drivers see it only through a View,
// whose methods explain the fields of the same names. In a recovery it has only Sys and Places.
type Planning struct {
	Sys     *system.System
	Places  *Places
	Release *release.Release
	Trials  Trials
	Env     system.Env
	// Failing is set only once the plan is made, just before its round is staged.
	Failing []string
	// Installed is the record, with what the earlier rounds of this converge have made. Known holds its entries.
	Installed *record.Record
	Known     map[string]*record.Entry
	// Made holds the steps of those rounds.
	Made []*Step
	// Claimed maps each target that is planned so far to its surface's id.
	Claimed map[string]string
	// Skipped is set once every surface is planned.
	Skipped     func(record.Entry) bool
	Audit       bool
	Provisional bool
	Ahead       func(path string) *txn.State
	Findings    []report.Finding
	// Left holds the dropped targets that stay as they are.
	Left []txn.Difference

	secretBlocks map[string]bool
}

// View returns what drivers get of the plan. It follows the plan as that grows.
func (p *Planning) View() View { return View{Sys: p.Sys, Places: p.Places, plan: p} }

// Note adds a finding that holds for this plan only. One that tells what was done goes to Sys.Note.
func (p *Planning) Note(f report.Finding) { p.Findings = append(p.Findings, f) }

// Repairing reports whether the release is the one that the host already has.
func (p *Planning) Repairing() bool { return p.Installed.Release == p.Release.Dir }

// IsNewer reports whether the release in dir came to the host after the one that is being planned.
func (p *Planning) IsNewer(dir string) bool { return p.Trials.Newer != nil && p.Trials.Newer(dir) }

// RollingBack reports whether the host is going back to an earlier release.
func (p *Planning) RollingBack() bool {
	return p.Release != nil && p.Trials.GoesBack(p.Installed.Release, p.Release.Dir)
}
