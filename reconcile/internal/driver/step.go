package driver

import (
	"context"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/host/boot"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// Want is the state that a surface wants of one target.
type Want struct {
	// Driver and Target are as in a manifest.Want.
	Driver, Target string
	Surface        *manifest.Surface
	// Data is the content, unless Open is set. It is valid only until the next surface is planned.
	Data []byte
	Open txn.Content
	// Source is the file of the release that it is a copy of, if any.
	// SourceMode is its mode, or 0 if that is not known.
	Source     string
	SourceMode uint32
	// SHA256 is the content's hash.
	SHA256 string
	// Live, if set, is the regular file at Target, which has been read together with Source.
	Live *txn.State
	// Damaged, if set, says why Open has no content. The want can then be met only by a target that needs no change.
	Damaged error
	// Private content comes from a secret or an override.
	Private bool
	// Override is the release path of the override that it is made from, if any.
	// Extra is set if the release has no such file.
	Override string
	Extra    bool
	Owner    Ownership
	// Basis, if set, is the hash of the live file that Data was made from.
	Basis string
	// Consumes, if set, is the real path of holdfast's own copy of Data, which goes once the target has it.
	Consumes string
	// Internal is set for a helper file of holdfast's own, to which the surface's mode and owner do not apply.
	Internal bool
	// Actions are owed if the target changes, besides the surface's own.
	Actions []system.Action
	// Downloads fetch what must be in the cache before Open is called. The Target of each is its name there.
	Downloads []*Step
}

// Content returns the wanted bytes in a form that stays valid.
func (w *Want) Content() txn.Content {
	if w.Open != nil {
		return w.Open
	}
	return txn.Bytes(slices.Clone(w.Data))
}

// HasContent reports whether a want's Data is content, which it is not for a link or a directory.
func (w *Want) HasContent() bool {
	return w.Driver != manifest.Link && w.Driver != Directory && w.Driver != ExclusiveTree
}

// Ownership says who decides a target's content.
type Ownership int

const (
	// Release targets are repaired whenever they differ.
	Release Ownership = iota
	// Host files keep the content that the host gives them. holdfast only creates and patches them.
	Host
	// Service files are written only when they are absent or their seed changes.
	Service
)

// Step is a change, with what a plan needs to know of it. A step with no Driver
// changes nothing: it is only shown, or only saves something.
type Step struct {
	txn.Change
	// These six are all that a step has to say about its place in the plan. They are as in an order.Step.
	Stage           order.Stage
	Needs, Provides []order.Thing
	Before          []order.Sort
	Numbered        bool
	BeginsRound     bool
	// Replaces has the step take the place of the draft's own step for the same target.
	Replaces bool
	// Prepared has the surface's prepare run before the step, as it does before each step that is shown.
	Prepared bool
	// Op is "create", "update", "remove" or "restore". A step without one is not shown.
	Op string
	// Drift is set if the host has moved, and not only the release.
	Drift bool
	// Diff says, in whole lines, how the target would change.
	Diff func() string
	// Parts, if set, are shown in the place of a step that changes several things at once.
	Parts []*Step
	// Optional marks a part that the release may never have had, so that a rollback does not miss it.
	// If the release did have it, the driver says so itself.
	Optional bool
	// Actions are owed for the step. The planner adds those of its surface.
	Actions []system.Action

	// Fetch gets what the step needs from outside. It is called before each round
	// once the package sources are in place, up to the step's own, and may still alter the Change.
	Fetch func(context.Context) error
	// Save copies bytes that holdfast did not write, just before the commit. It may return an empty finding.
	Save func(context.Context) (report.Finding, error)
	// Settle completes the target's entry once the step is made.
	Settle func(context.Context, *record.Entry) error
	// Boot adds what the step may do to the files that the host boots from, if its target's path does not tell.
	Boot func(context.Context, *boot.Change)
	// Candidate is the real path of the staged file, and Judged says that the surface's validate is asked about it.
	Candidate string
	Judged    bool

	// The planner sets these. Surface is nil for what is dropped, and for holdfast's own files.
	Surface   *manifest.Surface
	SurfaceID string
	Override  string
	// Postponed is the error that an early round may mend. A step that has one is only shown, and never made.
	Postponed error
}

// CreatedPath returns the path at which the step puts something where nothing is, or "".
// The directories above it are made for the step, whatever its stage.
func (st Step) CreatedPath() string {
	if st.Driver == "" || !st.New.Exists || st.Old.Exists {
		return ""
	}
	return txn.PathOf(st.Target)
}

// Cancel leaves a step with nothing to change and nothing to show. Its actions are still owed.
func (st *Step) Cancel() {
	st.Driver = ""
	st.Op = ""
}

// Outcome is a driver's answer about one target.
type Outcome struct {
	// Entry is what the record is to say, if it has a Target. For a Want, the planner fills in Surface and Actions.
	Entry record.Entry
	// Steps is empty if the target is as it should be.
	Steps []*Step
	// Watch is a path of the host whose change should start a converge.
	Watch string
	// More is called once every surface has claimed its targets, for wants that depend on those claims.
	More func() ([]Want, error)
}
