// Package snapshot keeps a service's data directory in step with the release: it
// records the data's schema, takes a snapshot before a migration, and swaps copies back in.
//
// Each data directory has a directory under /var/lib/holdfast/data/. Every file
// there holds a whole State, and its name says what that state is:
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
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/stored"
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
	// Out is the directory, as the host sees it.
	Out         string   `json:"out"`
	Stop        []string `json:"stop,omitempty"`
	ComposeFile string   `json:"compose_file,omitempty"`
	Keep        int      `json:"keep"`
}

// Why a copy was made. These words are stored, and shown.
const (
	BeforeMigration = "snapshot"
	Undone          = "undone"
	TrialFailed     = "trial-failed"
	ByHand          = "restore"
)

// Copy is a snapshot, or data that was set aside.
type Copy struct {
	Number int    `json:"number"`
	Why    string `json:"why"`
	Schema
	Time time.Time `json:"time"`
	// Path is where its files are, as the host sees it.
	Path string `json:"path"`
}

// State is all that holdfast knows of a data directory.
type State struct {
	Surface
	Schema
	// Copies are in the order in which they were made.
	Copies []Copy `json:"copies,omitempty"`
	// Numbered is the highest number that a copy has had.
	Numbered int `json:"numbered,omitempty"`
	// Trial is Standing.LastTrial as it was when a release on trial migrated the
	// data. For as long as the two are equal, no release has come through a trial since.
	Trial string `json:"trial,omitempty"`
	// Made lists the directories that were made to hold the data, deepest first.
	Made []string `json:"made,omitempty"`
	// Scrap lists what is to be deleted once no change is under way. Nothing else
	// ever is, so that losing this file cannot cost a copy.
	Scrap []string `json:"scrap,omitempty"`
	// Swap is how this state is reached from the one before.
	Swap *Swap `json:"swap,omitempty"`
}

// Swap moves the data to the empty directory Aside, and then the files of In to where the data was.
type Swap struct {
	In    string `json:"in"`
	Aside string `json:"aside"`
}

// Snapshot returns the copy that was taken before the last migration.
func (s State) Snapshot() (Copy, bool) {
	return s.find(func(c Copy) bool { return c.Why == BeforeMigration })
}

func (s State) find(match func(Copy) bool) (Copy, bool) {
	if i := slices.IndexFunc(s.Copies, match); i >= 0 {
		return s.Copies[i], true
	}
	return Copy{}, false
}

// Data is one data directory of a host.
type Data struct {
	// State is, if Unfinished is set, what Undo will lead to.
	State
	// Unfinished is set while a change is under way, and after one was interrupted.
	Unfinished bool

	host layout.Layout
	dir  string
	// text is the state as it was read, with any fields that only a later holdfast knows.
	text []byte
}

// At returns the data directory out without reading its state, which Undo and Tidy do not need.
func At(host layout.Layout, out string) *Data {
	name, sum := filepath.Base(out), sha256.Sum256([]byte(out))
	key := fmt.Sprintf("%.32s-%x", strings.TrimLeft(name, "."), sum[:4])
	return &Data{State: State{Surface: Surface{Out: out}}, host: host, dir: host.State("data", key)}
}

// Open reads what is known of the data directory out. It reads none of the data.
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
		d := &Data{host: host, dir: host.State("data", entry.Name())}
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
		if d.Unfinished = d.has(name) && !d.has(forwardFile); d.Unfinished {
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
	d.State, d.text = State{Surface: Surface{Out: d.Out}}, nil
	text, err := durable.ReadFile(d.file(name), stateLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var state State
	if err = stored.Unmarshal(text, &state); err == nil && state.Out == "" {
		err = errors.New("it names no directory")
	}
	if err != nil {
		return report.Hint(fmt.Errorf("the record of a data directory's schema, %s, is damaged: %w", d.host.HostPath(d.file(name)), err),
			"mend it, or delete it to have the next converge migrate the data from schema 0")
	}
	d.State, d.text = state, text
	return nil
}

func (d *Data) write(name string, s State) error {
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

// rename moves a swap on to its next phase.
func (d *Data) rename(from, to string) error {
	if err := durable.Rename(d.file(from), d.file(to)); err != nil {
		return err
	}
	return durable.SyncDir(d.dir)
}
