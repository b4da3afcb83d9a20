package reconcile

import (
	"context"
	"errors"
	"time"

	"holdfast/internal/base/report"
)

// Options say what to converge, and where.
type Options struct {
	// Root is a directory that stands in for the host. If it is empty,
	// HOLDFAST_ROOT is used and, failing that, the real host.
	Root string
	// Release is the release's directory. Without one, nothing is managed and
	// nothing is removed: Apply only recovers, and makes the edits in Set.
	Release string
	// Checkout is a release source that people edited in place. The first
	// converge imports their edits as overrides.
	Checkout string
	// From is a release source that must not differ from Release.
	From string
	// Set holds edits to state.env, which stand or are undone with the rest.
	Set map[string]string
	// SetSecrets holds new content for files in secrets/, by key, which stands or is undone likewise.
	SetSecrets map[string][]byte
	// Site has Render and Values show what a host of another site would get. Plan, Check and Apply refuse it.
	Site string
	// NoActions writes the files, and skips actions, validators, prepare
	// commands, health checks, nftables and sysctl.
	NoActions bool
	// RestoreData maps a data surface's out to the number of the copy that is to
	// replace the data, or to 0 for its snapshot. That stands or is undone with the rest.
	RestoreData map[string]int
	// Supervisor is for a caller that keeps several releases, and tries each new one.
	Supervisor Supervisor

	// Deprecated: set Supervisor.Refuse.
	Refuse string
	// Deprecated: set Supervisor.Proceed.
	Proceed func() error
	// Deprecated: set Supervisor.Reachable.
	Reachable func(context.Context) error
	// Deprecated: set Supervisor.Reached.
	Reached func() bool
	// Deprecated: set Supervisor.Standing.
	Newer func(dir string) bool
	// Deprecated: set Supervisor.Standing.
	Trial func() (underWay bool, last string)
	// Passed reports whether the release in dir has come through its trial.
	//
	// Deprecated: it is never called. What a rollback keeps no longer depends on it.
	Passed func(dir string) bool
}

// Result is what a converge did, or would do. It is returned with errors too.
type Result struct {
	// Tag is the release's tag.
	Tag string `json:"release"`
	// Changes and Actions were planned. After an error from Apply, none of them stands.
	Changes  []Change  `json:"changes"`
	Actions  []string  `json:"actions"`
	Findings []Finding `json:"findings"`
	// Undone is set if a commit began and was taken back, and the host was then found to be as before.
	Undone bool `json:"undone"`
	// Differences names what this converge's undo or rollback has not put back.
	Differences []string `json:"differences,omitempty"`

	// Disturbed is set if a commit began and was taken back, whole or not.
	Disturbed bool `json:"-"`
	// Owing is set while a part of a rollback is put off, which a further converge tries again.
	Owing bool `json:"-"`

	// Fingerprint identifies the change together with its inputs.
	Fingerprint string `json:"-"`
	// Paths says where the managed files really are.
	Paths []string `json:"-"`
	// Hashes holds each sha_key that may be shown.
	Hashes map[string]string `json:"-"`
	// Settle is the manifest's settle time, if it has one.
	Settle *time.Duration `json:"-"`
	// Timeout is the manifest's health.timeout, or 0 if it has none.
	Timeout time.Duration `json:"-"`
	// Reboot is what is known of a reboot that this or an earlier converge asked for.
	Reboot Reboot `json:"-"`
}

// Reboot is the state of an action with reboot: true. Apply never reboots the host itself.
type Reboot struct {
	// Due is set until the host has booted again.
	Due bool
	// ForRelease is set if a change of release asked for it, and not a repair.
	ForRelease bool
	// WasReachable is set if Supervisor.Reachable met an answer before that change, and so should after the boot.
	WasReachable bool
	// Trying is set while the host runs boot files that are not its default yet. See Supervisor.BootHealthy.
	// NeedsFeed says that Supervisor.Reachable met an answer before they came.
	Trying, NeedsFeed bool
	// FellBack says, in the first converge after it, that a boot has come up on the old files instead.
	FellBack string
	// Rescues is set while a boot that ends in emergency mode would go back.
	// The first converge after the trial ends that.
	Rescues bool
}

// Change is one file, table, kernel setting or unit that differs from the release.
type Change struct {
	// Surface is empty for holdfast's own files, such as state.env, and for a unit to disable.
	Surface string `json:"surface"`
	// Path is a path as the host sees it, a table, a kernel setting or a unit.
	Path string `json:"path"`
	// Op is "create", "update", "remove" or "restore".
	Op string `json:"op"`
	// Drift is set if the host has moved, and not only the release.
	Drift bool `json:"drift"`
	// Diff is filled in by Plan. It never shows a secret or an override.
	Diff string `json:"diff,omitempty"`
}

// Finding is one thing worth telling the operator: its Severity ("info",
// "warning" or "error"), a Code for programs, a Message, and what to do Next.
type Finding = report.Finding

// ErrRepeat is Apply's refusal of the change that Supervisor.Refuse names.
var ErrRepeat = errors.New("this same change failed before, and was not tried again")

// ErrUnfinished marks the one kind of error after which the host may be neither
// as it was nor as the release wants it. The next Apply takes up the undo.
var ErrUnfinished = errors.New("the undo is unfinished")
