// Package snapshot keeps a service's data in step with the release: it records the
// data's schema, takes a snapshot before a migration, and swaps copies back in.
//
// The data carries a label with its identity and its schema, so it is known wherever it
// turns up. All else is in its record, a directory under /var/lib/holdfast/data/. Every
// file there holds a whole State, and its name says what that state is:
//
//	state.json     What the data is now.
//	forward.json   What a restore that has not begun will lead to.
//	back.json      What the undo of the change under way will lead to.
//	emptying.json  A swap is moving the data out, to a set-aside copy.
//	filling.json   A swap is moving another copy in.
//
// A swap renames its file from one name to the next, and last to state.json. It
// moves the data by renames too, so an undo needs no room on any disk.
// The callers hold the converge lock.
package snapshot

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/stored"
)

const (
	stateFile    = "state.json"
	forwardFile  = "forward.json"
	backFile     = "back.json"
	emptyingFile = "emptying.json"
	fillingFile  = "filling.json"

	stateLimit = 4 << 20
)

// Schema says which releases can run on some data.
type Schema struct {
	// Number is 0 for data that holdfast has no record of. It may be a date and time, which a 32-bit int cannot hold.
	Number     int64 `json:"schema"`
	ReadableBy int64 `json:"readable_by"`
}

// Suits reports whether a release that wants the given schema can run on this data.
func (s Schema) Suits(wanted int64) bool { return s.ReadableBy <= wanted && wanted <= s.Number }

// Surface is what the latest release that declared the data said about it.
type Surface struct {
	ID string `json:"id"`
	// Out and Also are the directories, as the host sees them.
	Out         string   `json:"out"`
	Also        []string `json:"also,omitempty"`
	Stop        []string `json:"stop,omitempty"`
	ComposeFile string   `json:"compose_file,omitempty"`
	Keep        int      `json:"keep"`
	NoLabelFile bool     `json:"no_label_file,omitempty"`
}

// State is all that holdfast knows of a data directory.
type State struct {
	Surface
	Schema
	// OtherNames lists what releases have called the directory, besides Out.
	OtherNames []string `json:"other_names,omitempty"`
	// Labelled is how the data was last labelled.
	Labelled Labelled `json:"label,omitzero"`
	// Replaced is set once the label has shown that older data has taken this one's place, until
	// a release has taken that on.
	Replaced bool `json:"replaced,omitempty"`
	// Moved is set if a migration has taken the data to another directory.
	Moved *Move `json:"moved,omitempty"`
	// Needed is the schema of the release that the host has, or 0 if that is not known.
	Needed int64 `json:"needed,omitempty"`

	// Copies are in the order in which they were made.
	Copies []Copy `json:"copies,omitempty"`
	// Numbered is the highest number that a copy has had, so it grows with every migration and restore.
	Numbered int `json:"numbered,omitempty"`
	// NumberedSeen is Numbered as a program that keeps labels last wrote it.
	NumberedSeen int `json:"numbered_seen,omitempty"`

	// Trial and TrialNumber identify the trial in which the data was migrated, until that is over.
	Trial       string `json:"trial,omitempty"`
	TrialNumber int64  `json:"trial_number,omitempty"`
	// Probation is set if the migrated data is to stay with an older release, whose checks have yet to judge it.
	Probation bool `json:"probation,omitempty"`
	// Pristine is the data's fingerprint while the snapshot lacks nothing but the migration.
	Pristine string `json:"pristine,omitempty"`

	// Made lists the directories that were made to hold the data, deepest first.
	// MadeAlso lists those that the migration under way has made for Also.
	Made     []string `json:"made,omitempty"`
	MadeAlso []string `json:"made_also,omitempty"`
	// Scrap lists what is to be deleted once no change is under way. Nothing else
	// ever is, so that losing this file cannot cost a copy.
	Scrap []string `json:"scrap,omitempty"`
	// Swap is how this state is reached from the one before.
	Swap *Swap `json:"swap,omitempty"`
}

// Move says where a migration has taken the data. From is where it really was, since a link may be there now.
type Move struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Named reports whether a release has called the data by this directory.
func (s State) Named(out string) bool { return s.Out == out || slices.Contains(s.OtherNames, out) }

// describe takes over what a release says. Out stays for as long as it leads to the data.
func (s *State) describe(surface Surface) {
	if !s.Named(surface.Out) {
		s.OtherNames = append(slices.Clone(s.OtherNames), surface.Out)
	}
	surface.Out = s.Out
	s.Surface = surface
}

// Data is one data directory of a host.
type Data struct {
	// State is, if Unfinished is set, what Undo will lead to.
	State
	// Unfinished is set while a change is under way, and after one was interrupted.
	Unfinished bool

	// Find sets the next three. Unrecognised says why the directory cannot be taken to hold this data.
	Unrecognised error
	// Recorded is the schema that the record had, if the label has another.
	Recorded int64
	// Source is the data that a migration has to move here.
	Source *Data
	// outdated is set if the label or the record no longer says how things are.
	outdated bool

	host layout.Layout
	dir  string
	// text is the state as it was read, with any fields that only a later holdfast knows.
	text []byte
}

// At returns the data whose record is named after out, without reading its state, which Undo and Tidy do not need.
func At(host layout.Layout, out string) *Data {
	name := filepath.Base(out)
	sum := sha256.Sum256([]byte(out))
	d := WithKey(host, fmt.Sprintf("%.32s-%x", strings.TrimLeft(name, "."), sum[:4]))
	d.Out = out
	return d
}

// WithKey is At for what Key has returned.
func WithKey(host layout.Layout, key string) *Data {
	return &Data{host: host, dir: host.State("data", key)}
}

// Key is the name of the data's record. It stays the same whatever the data is called later.
func (d *Data) Key() string { return filepath.Base(d.dir) }

// Open reads the record that is named after out. It reads none of the data.
func Open(host layout.Layout, out string) (*Data, error) {
	d := At(host, out)
	return d, d.load()
}

// All returns every data directory that the host has a record of, dropped ones too.
// A record that cannot be read is an error, and does not hide the others.
func All(host layout.Layout) (all []*Data, err error) {
	entries, err := os.ReadDir(host.State("data"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		d := WithKey(host, entry.Name())
		if unread := d.load(); unread != nil {
			err = errors.Join(err, unread)
		} else if d.Number > 0 || len(d.Copies) > 0 {
			all = append(all, d)
		}
	}
	return all, err
}

func (d *Data) load() error {
	for _, name := range []string{backFile, emptyingFile, fillingFile} {
		d.Unfinished = d.has(name) && !d.has(forwardFile)
		if d.Unfinished {
			return d.read(name)
		}
	}
	return d.read(stateFile)
}

func (d *Data) file(name string) string { return filepath.Join(d.dir, name) }

func (d *Data) has(name string) bool {
	_, err := os.Lstat(d.file(name))
	return err == nil
}

func (d *Data) read(name string) error {
	d.State = State{Surface: Surface{Out: d.Out}}
	d.text = nil
	text, err := durable.ReadFile(d.file(name), stateLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var state State
	if err = stored.Unmarshal(text, &state); err == nil && state.Out == "" {
		err = errors.New("it names no directory")
	}
	if err != nil {
		err = fmt.Errorf("the record of a data directory, %s, is damaged: %w", d.host.HostPath(d.file(name)), err)
		return report.Hint(err, "mend it, or delete it to have the next converge go by the label that the data carries")
	}
	if state.NumberedSeen != state.Numbered {
		state.forgetCarried()
	}
	d.State = state
	d.text = text
	return nil
}

// forgetCarried drops what a program without labels has only carried along while it changed the data.
func (s *State) forgetCarried() {
	s.Labelled.Current = false
	s.Moved = nil
	s.Needed = 0
	s.TrialNumber = 0
	s.Probation = false
	s.Pristine = ""
}

func (d *Data) write(name string, s State) error {
	s.NumberedSeen = s.Numbered
	text, err := stored.Marshal(&s)
	if err != nil {
		return err
	}
	text = stored.KeepUnknown[State](d.text, text, "number")
	for _, dir := range []string{filepath.Dir(d.dir), d.dir} {
		if err := durable.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	return durable.WriteFile(d.file(name), append(text, '\n'), 0o600)
}

// unlessFull drops the error of a write that may wait for a later converge.
func unlessFull(err error) error {
	if durable.Full(err) {
		return nil
	}
	return err
}

// rename moves a swap on to its next phase.
func (d *Data) rename(from, to string) error {
	if err := durable.Rename(d.file(from), d.file(to)); err != nil {
		return err
	}
	return durable.SyncDir(d.dir)
}
