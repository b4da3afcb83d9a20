// Package record reads and encodes record.json, which says what the last converge
// left on the host. Every version reads what any other wrote, so fields are only ever added.
package record

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/base/stored"
	"holdfast/internal/release/secret"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// Path is where the record is, as the host sees it.
const Path = layout.StateDir + "/record.json"

// sizeLimit is far above what the limit on surfaces allows.
const sizeLimit = 1 << 30

// Record is the content of record.json.
type Record struct {
	Format int `json:"format"`
	// Release is the directory that was applied.
	Release string `json:"release"`
	// Manifest is the hash of its manifest. It only lets a converge start reading early.
	Manifest string  `json:"manifest,omitempty"`
	Entries  []Entry `json:"entries"`
	// Dirs are the directories that holdfast made to hold files. It removes them when they are no longer needed.
	Dirs []string `json:"dirs,omitempty"`
	// Enabled holds each unit that enable_unit has dealt with, and whether it was holdfast that enabled it.
	Enabled map[string]bool `json:"enabled,omitempty"`
	// FoundRunning lists those that were running before holdfast enabled them.
	FoundRunning []string `json:"found_running,omitempty"`
	// Checks are the release's health checks, which judge the host before the next change.
	Checks   []health.Check `json:"checks,omitempty"`
	Baseline Baseline       `json:"baseline,omitzero"`
	Reboot   Reboot         `json:"reboot,omitzero"`
	// Skipped is what converges with --no-actions have left undone.
	Skipped Skipped `json:"skipped,omitzero"`
	// PutOff lists the surfaces whose prepare did not work in a rollback, and has not since.
	PutOff []string `json:"put_off,omitempty"`
	// History has this release too. Packages and downloads are kept for each release in it.
	History History `json:"cache,omitempty"`
	// Env holds the values, hidden ones aside, that the files were made from.
	Env        []string `json:"env,omitempty"`
	SecretKeys []string `json:"secret_keys,omitempty"`
	// Encrypted holds the release's encrypted values, still encrypted, for commands
	// that run when the release is not at hand.
	Encrypted []secret.Sealed `json:"encrypted,omitempty"`
	// Hidden lists the keys of state.env that are not to be shown. They outlive the release that says so.
	Hidden []string `json:"hidden,omitempty"`

	// Damaged is set if the file could not be understood, and so the record is empty.
	Damaged bool `json:"-"`
	data    []byte
}

// Baseline is how the host stood just before the recorded release arrived.
type Baseline struct {
	From    string   `json:"from,omitempty"`
	Failing []string `json:"failing,omitempty"`
	Running []string `json:"running,omitempty"`
	// Watch lists the services that judge the release.
	Watch *health.Watch `json:"watch,omitempty"`
	// DroppedEnv holds the values that only the release before had, for a rollback in which their probes fail.
	DroppedEnv []string `json:"dropped_env,omitempty"`
}

// Skipped is what the next converge that runs commands owes.
type Skipped struct {
	// Surfaces have changed, and their prepare, validate and actions have not run.
	Surfaces []string        `json:"surfaces,omitempty"`
	Actions  []system.Action `json:"actions,omitempty"`
	// Boot identifies the boot in which they were skipped. A later one needs no further reboot.
	Boot string `json:"boot,omitempty"`
}

// Reboot is the last reboot that a change asked for.
type Reboot struct {
	// Boot identifies the boot in which it did.
	Boot string `json:"boot"`
	// ForRelease is set if a new release asked, and not a repair. From is the release before that one.
	ForRelease bool   `json:"for_release,omitempty"`
	From       string `json:"from,omitempty"`
	// WasReachable is set if the host could be reached before that release came.
	WasReachable bool `json:"was_reachable,omitempty"`
}

// Due reports whether the host has yet to reboot.
func (r Reboot) Due() bool { return r.Boot != "" && r.Boot == proc.BootID() }

// Entry is one managed target.
type Entry struct {
	Surface string `json:"surface"`
	// Driver is left out for a plain file.
	Driver string `json:"driver,omitempty"`
	Target string `json:"target"`
	// SHA256 is what holdfast left there, and Seed what it made that from, where the two can differ.
	SHA256 string `json:"sha256"`
	Seed   string `json:"seed,omitempty"`
	// Private targets are never shown. Those that Stay outlive their surface.
	Private bool `json:"private,omitempty"`
	Stays   bool `json:"stays,omitempty"`
	// Dropped is set once a target that stays has lost its surface.
	Dropped bool `json:"dropped,omitempty"`
	// Since is the release that first managed the target. A rollback to before it drops the
	// target, even if it is a secret that Stays, or if the earlier release skips its surface.
	Since string `json:"since,omitempty"`
	// Original is what was there before holdfast.
	Original *Original       `json:"original,omitempty"`
	Actions  []system.Action `json:"actions,omitempty"`
	Validate string          `json:"validate,omitempty"`
	// Declared is a list of the driver's own, such as the elements that a table's
	// rules put into its sets.
	Declared []string `json:"declared,omitempty"`
	Former   Former   `json:"former,omitzero"`
}

// Former holds what a file's mode, owner and group were before its surface set them, so that they can be given back.
type Former struct {
	Mode *int `json:"mode,omitempty"`
	UID  *int `json:"uid,omitempty"`
	GID  *int `json:"gid,omitempty"`
	// Secret is set while the file holds a secret, and its surface decides who may read it.
	Secret bool `json:"secret,omitempty"`
}

// Original is the state that a target had before holdfast first changed it.
type Original struct {
	txn.State
	// Saved is the host's path of the copy.
	Saved string `json:"saved,omitempty"`
	// Private keeps its content out of the plan that brings it back.
	Private bool `json:"private,omitempty"`
	// Stayed marks a secret file that had outlived an earlier surface.
	Stayed bool `json:"stayed,omitempty"`
}

// Read returns the host's record, which is empty if there is none.
func Read(sys *system.System) (r Record, err error) {
	r.data, err = durable.ReadKept(sys.Host.Path(Path), sizeLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	// A list that grows while it is decoded takes four times the memory, which a quiet converge would notice.
	r.Entries = slices.Grow(r.Entries, bytes.Count(r.data, []byte(`{"surface":`)))
	if err == nil && stored.Unmarshal(r.data, &r) != nil {
		// Refusing to go on would strand the host. Every file is adopted afresh.
		r = Record{Damaged: true}
		const damaged = "%s is damaged, so files that earlier releases managed and this one does not will stay"
		sys.Note(report.Warnf("record-damaged", damaged, Path))
	}
	return r, err
}

// Encode returns the record's bytes, with the fields that a later program put into old.
func (r *Record) Encode(old *Record) ([]byte, error) {
	r.Format = 1
	data, err := stored.Marshal(r)
	return append(stored.KeepUnknown[Record](old.data, data, "target", "id", "op", "name"), '\n'), err
}

// Differs reports whether the record says anything that old does not.
func (r *Record) Differs(old *Record) bool {
	sameRelease := r.Release == old.Release &&
		slices.Equal(r.History.downloadsOf(r.Release), old.History.downloadsOf(r.Release))
	sameTargets := slices.Equal(r.Dirs, old.Dirs) && slices.EqualFunc(r.Entries, old.Entries, sameEntry)
	sameSecrets := secret.Same(r.Encrypted, old.Encrypted) &&
		slices.Equal(r.SecretKeys, old.SecretKeys) &&
		slices.Equal(r.Hidden, old.Hidden)
	sameDebts := slices.Equal(r.PutOff, old.PutOff) &&
		slices.Equal(r.Skipped.Surfaces, old.Skipped.Surfaces) &&
		slices.Equal(r.Skipped.Actions, old.Skipped.Actions)
	// Between converges, the commands of the checks get their values from here.
	needsEnv := slices.ContainsFunc(r.Checks, func(c health.Check) bool { return c.Command != "" })
	sameChecks := slices.Equal(r.Checks, old.Checks) && (!needsEnv || slices.Equal(r.Env, old.Env))
	sameInputs := sameRelease && sameSecrets && sameChecks
	return !sameInputs || !sameTargets || !sameDebts
}

// sameEntry compares originals by identity, since an entry only ever takes over the installed one's.
func sameEntry(e, o Entry) bool {
	sameTarget := e.Surface == o.Surface && e.Driver == o.Driver && e.Target == o.Target
	sameContent := e.SHA256 == o.SHA256 && e.Seed == o.Seed && slices.Equal(e.Declared, o.Declared)
	sameWayBack := e.Stays == o.Stays && e.Dropped == o.Dropped && e.Original == o.Original && e.Former == o.Former
	sameHandling := e.Private == o.Private && e.Validate == o.Validate && slices.Equal(e.Actions, o.Actions)
	return sameTarget && sameContent && sameWayBack && sameHandling
}

// Index returns the entries by their targets.
func (r *Record) Index() map[string]*Entry {
	index := make(map[string]*Entry, len(r.Entries))
	for i := range r.Entries {
		index[r.Entries[i].Target] = &r.Entries[i]
	}
	return index
}
