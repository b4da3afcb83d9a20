package reconcile

import (
	"errors"
	"io/fs"
	"slices"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/stored"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

const (
	recordPath   = layout.StateDir + "/record.json"
	recordFormat = 1
	// recordLimit is far above what the limit on surfaces allows.
	recordLimit = 1 << 30
)

// record is what the last converge left on the host. Every version reads what
// any other wrote, so fields are only ever added.
type record struct {
	Format int `json:"format"`
	// Release is the directory that was applied.
	Release string `json:"release"`
	// Manifest is the hash of its manifest. It only lets a converge start reading early.
	Manifest string  `json:"manifest,omitempty"`
	Entries  []entry `json:"entries"`
	// Dirs are the directories that holdfast made, and removes when they are no longer needed.
	Dirs []string `json:"dirs,omitempty"`
	// Enabled holds each unit that enable_unit has dealt with, and whether it was holdfast that enabled it.
	Enabled map[string]bool `json:"enabled,omitempty"`
	// FoundRunning lists those that were running before holdfast enabled them.
	FoundRunning []string `json:"found_running,omitempty"`
	// Checks are the release's health checks, which judge the host before the next change.
	Checks   []system.Check `json:"checks,omitempty"`
	Baseline baseline       `json:"baseline,omitzero"`
	// Cache lists the downloads that each release directory needs.
	Cache map[string][]string `json:"cache,omitempty"`
	// Env holds the values, hidden ones aside, that the files were made from.
	Env        []string `json:"env,omitempty"`
	SecretKeys []string `json:"secret_keys,omitempty"`
	// Hidden lists the keys of state.env that are not to be shown. They outlive the release that says so.
	Hidden []string `json:"hidden,omitempty"`
}

// baseline is how the host stood just before the recorded release arrived.
type baseline struct {
	From    string   `json:"from,omitempty"`
	Failing []string `json:"failing,omitempty"`
	Running []string `json:"running,omitempty"`
	// Touched lists the units that the release's arrival acted on, and that its trial watches.
	Touched []string `json:"touched,omitempty"`
	// Watch takes the place of Touched, which is kept for older programs.
	Watch *system.Watch `json:"watch,omitempty"`
}

// entry is one managed target.
type entry struct {
	Surface string `json:"surface"`
	// Driver is left out for a plain file.
	Driver string `json:"driver,omitempty"`
	Target string `json:"target"`
	// SHA256 is what holdfast left there, and Seed what it made that from, where the two can differ.
	SHA256 string `json:"sha256"`
	Seed   string `json:"seed,omitempty"`
	// Private files are never shown. Those that Stay outlive their surface.
	Private bool `json:"private,omitempty"`
	Stays   bool `json:"stays,omitempty"`
	// Original is what was there before holdfast.
	Original *original       `json:"original,omitempty"`
	Actions  []system.Action `json:"actions,omitempty"`
	Validate string          `json:"validate,omitempty"`
	// Declared lists the elements that a table's rules put into sets which traffic may also add to.
	Declared []string `json:"declared,omitempty"`
}

// equal compares originals by identity, since an entry only ever takes over the installed one's.
func (e entry) equal(o entry) bool {
	return e.Surface == o.Surface && e.Driver == o.Driver && e.Target == o.Target && e.SHA256 == o.SHA256 && e.Seed == o.Seed &&
		e.Private == o.Private && e.Stays == o.Stays && e.Original == o.Original && e.Validate == o.Validate && slices.Equal(e.Actions, o.Actions)
}

type original struct {
	txn.State
	// Saved is the host's path of the copy.
	Saved string `json:"saved,omitempty"`
}

func (e *entry) driver() string {
	if e.Driver == "" {
		return txn.File
	}
	return e.Driver
}

func (c *converge) readRecord() (err error) {
	c.installed = record{}
	c.recordData, err = durable.ReadFile(c.host.Path(recordPath), recordLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if stored.Unmarshal(c.recordData, &c.installed) != nil {
		// Refusing to go on would strand the host. Every file is adopted afresh.
		c.installed, c.recordDamaged = record{}, true
		c.sys.Note(report.Warnf("record-damaged", "%s is damaged, so files that earlier releases managed and this one does not will stay", recordPath))
	}
	return nil
}
