package snapshot

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// The label is kept twice. The extended attribute is invisible, so a directory that has it still
// counts as empty for a program such as initdb. The file is added once the directory holds
// anything, since tar, cp and rsync leave attributes out unless they are told otherwise.
const (
	labelAttribute = "user.holdfast.data"
	labelFile      = ".holdfast.label"
	labelLimit     = 16 << 10
	// draftName is a file that is about to be renamed.
	draftName = ".holdfast-draft"
)

// Label is what data says of itself. The data's owner can write it, so nothing in it is used as a path to change.
type Label struct {
	Identity string `json:"identity"`
	// Surface is the id of the surface that declared the data.
	Surface string `json:"surface"`
	Schema
	// Mount is the mount point that the data was under, unless that is the root.
	Mount string `json:"mount,omitempty"`
}

// Labelled is the label as holdfast last wrote it.
type Labelled struct {
	Label
	// Current is cleared when the data changes, until it has been labelled again. Meanwhile the record is what counts.
	Current bool `json:"current,omitempty"`
	// InFile and InAttribute say where the label was put. Refused is set if the directory could not be written to.
	InFile      bool `json:"in_file,omitempty"`
	InAttribute bool `json:"in_attribute,omitempty"`
	Refused     bool `json:"refused,omitempty"`
	// AlsoMounts lists the mount points that the further directories were under.
	AlsoMounts []string `json:"also_mounts,omitempty"`
}

// sighting is the label that a directory has. Its Identity is empty if there is none.
type sighting struct {
	Label
	inFile bool
}

// readLabel prefers the file, since a backup that is unpacked into the directory brings only that.
func readLabel(dir string) sighting {
	if label, ok := parseLabel(readLabelFile(dir)); ok {
		return sighting{label, true}
	}
	label, _ := parseLabel(durable.DirXattr(dir, labelAttribute))
	return sighting{Label: label}
}

func readLabelFile(dir string) []byte {
	text, _ := readOwn(filepath.Join(dir, labelFile), labelLimit) // one that cannot be read counts as absent
	return text
}

// readOwn reads a regular file that is no link.
func readOwn(path string, limit int64) ([]byte, error) {
	var st syscall.Stat_t
	if err := syscall.Lstat(path, &st); err != nil {
		return nil, err
	}
	if st.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return nil, durable.ErrNotRegular
	}
	return durable.ReadFile(path, limit)
}

func parseLabel(text []byte) (Label, bool) {
	var label Label
	err := json.Unmarshal(textfile.TrimBOM(text), &label)
	if err != nil || label.Identity == "" || label.ReadableBy < 1 || label.ReadableBy > label.Number {
		return Label{}, false
	}
	return label, true
}

// labelFor returns the label that the data in dir should have.
func (d *Data) labelFor(s State, dir string) Label {
	surface := s.ID
	if filepath.Base(s.Labelled.Surface) == filepath.Base(s.ID) { // moving the surface leaves the data as it is
		surface = s.Labelled.Surface
	}
	return Label{Identity: s.Labelled.Identity, Surface: surface, Schema: s.Schema, Mount: mountOf(d.host, dir)}
}

// relabel brings the label up to date, and then the record.
func (d *Data) relabel() error {
	dir, err := d.realDir()
	if err != nil {
		return err
	}
	// The record learns the identity first. A label that it knows nothing of would count as newer than the record.
	if d.Labelled.Identity == "" && d.Number > 0 {
		d.Labelled = Labelled{Label: Label{Identity: rand.Text(), Schema: d.Schema}}
		if err := d.write(stateFile, d.State); err != nil {
			return err
		}
	}
	unlabelled := d.label(&d.State, dir)
	return errors.Join(unlabelled, d.write(stateFile, d.State))
}

// label makes the data in dir say what s says, and notes that in s. Where there is no data, it takes the label off.
func (d *Data) label(s *State, dir string) error {
	if s.Labelled.Identity == "" {
		s.Labelled.Identity = rand.Text()
	}
	next := Labelled{Label: d.labelFor(*s, dir), Current: true, AlsoMounts: d.alsoMounts(*s)}
	var text []byte
	if s.Number > 0 && s.Moved == nil {
		text, _ = json.Marshal(next.Label) // it holds only strings and numbers
		text = append(text, '\n')
	}
	s.Labelled.Current = false
	var err error
	if isDir(dir) {
		err = next.put(dir, text, !s.NoLabelFile && holdsData(dir))
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		next.Refused = true
	} else if err != nil {
		return fmt.Errorf("cannot label the data: %w", err)
	}
	if s.Number == 0 {
		next = Labelled{}
	}
	s.Labelled = next
	return nil
}

// put writes the text of a label, or removes the label if text is nil.
func (l *Labelled) put(dir string, text []byte, inFile bool) (err error) {
	switch {
	case text == nil || !inFile:
		err = durable.Delete(filepath.Join(dir, labelFile))
	case !bytes.Equal(readLabelFile(dir), text):
		err = replaceOwned(filepath.Join(dir, labelFile), dir, text, 0o644)
	}
	if err != nil {
		return err
	}
	l.InFile = text != nil && inFile
	if !bytes.Equal(durable.DirXattr(dir, labelAttribute), text) {
		err = durable.SetDirXattr(dir, labelAttribute, text)
	}
	if errors.Is(err, syscall.ENOTSUP) {
		return nil
	}
	l.InAttribute = text != nil && err == nil
	return err
}

// replaceOwned replaces a file of the data by way of a draft beside it. It gets the owner of
// like, since a tool such as pg_basebackup fails on a file that it cannot read.
func replaceOwned(path, like string, text []byte, mode fs.FileMode) error {
	attrs, err := ownedLike(like, mode)
	if err != nil {
		return err
	}
	draft := filepath.Join(filepath.Dir(path), draftName)
	if err := durable.RemoveIfThere(draft); err != nil {
		return err
	}
	err = durable.Create(draft, bytes.NewReader(text), attrs)
	if err == nil {
		err = durable.Rename(draft, path)
	}
	if err != nil {
		_ = durable.Remove(draft) // the next try removes it otherwise
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}

// labelIsRight reports whether relabel would change nothing.
func (d *Data) labelIsRight(found sighting, dir string, want Want) bool {
	was := d.Labelled
	if !was.Current || !slices.Equal(was.AlsoMounts, d.alsoMounts(d.State)) {
		return false
	}
	switch {
	case was.Refused:
		return true
	case was.Label != d.labelFor(d.State, dir):
		return false
	case found.Label != was.Label && (was.InFile || was.InAttribute):
		return false
	}
	return found.inFile || want.NoLabelFile || !holdsData(dir)
}

// SetSchema takes a person's word for the schema of what is in the directory. With 0, it counts as new data.
func (d *Data) SetSchema(number int64) error {
	dir, err := d.host.Resolve(d.Out)
	if err != nil {
		return err
	}
	if number > 0 && !isDir(dir) {
		err := fmt.Errorf("%s is not a directory", d.Out)
		return report.Hint(err, "mount its disk or, to start again with no data, give the schema 0")
	}
	if number != d.Number {
		d.takeSchema(Schema{Number: number, ReadableBy: number})
	}
	d.Moved = nil
	d.Labelled.AlsoMounts = nil
	return d.relabel()
}

// takeSchema notes that other data than holdfast left is in the directory.
func (s *State) takeSchema(schema Schema) {
	s.Schema = schema
	s.Probation = false
	s.Pristine = ""
	s.endTrial()
}
