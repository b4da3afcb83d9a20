package snapshot

import (
	"fmt"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
)

// Finder works out which data a release means. It changes nothing.
type Finder struct {
	Host layout.Layout
	// Records is what All returned, and Declared holds the out of each of the release's data surfaces.
	Records  []*Data
	Declared map[string]bool
}

// Find returns the data that is in a surface's directory, with the schema that it really has.
func (f Finder) Find(want Want) (*Data, error) {
	dir, err := f.Host.Resolve(want.Out)
	if err != nil {
		return nil, err
	}
	d, err := f.byName(want.Out)
	if err != nil || d.Unfinished {
		return d, err
	}
	if d.Moved != nil {
		if isSameSurface(d.ID, want.ID) && want.Number < d.Number {
			return d, nil // a release from before the move
		}
		d.Moved = nil
		d.Labelled = Labelled{}
		d.takeSchema(Schema{})
	}
	found := readLabel(dir)
	if d.Number == 0 && d.Labelled.Identity == "" {
		if known := f.underAnotherName(dir, found); known != nil {
			d = known
		} else if found.Identity == "" {
			d.followName(want.Out, dir)
			return f.unlabelled(d, dir, want)
		} else if slices.ContainsFunc(f.Records, found.belongsTo) {
			// This is a copy, which from now on is data of its own.
			d.takeSchema(found.Schema)
			d.outdated = true
			return d, nil
		}
	}
	if d.Unfinished {
		return d, nil
	}
	d.followName(want.Out, dir)
	d.identify(found, dir, want)
	return d, nil
}

// isSameSurface holds for a surface that has moved into or out of a component, too.
func isSameSurface(a, b string) bool { return a == b || manifest.Moved(a, b) }

// byName returns the record of the data that releases have called out. It is empty if there is none.
func (f Finder) byName(out string) (*Data, error) {
	d := At(f.Host, out)
	matches := []func(*Data) bool{
		func(other *Data) bool { return other.dir == d.dir && other.Number > 0 },
		func(other *Data) bool { return other.Named(out) && other.Number > 0 },
	}
	for _, match := range matches {
		if known := f.first(match); known != nil {
			return known, nil
		}
	}
	return d, d.load()
}

// first returns a copy of the first record that matches, or nil.
func (f Finder) first(match func(*Data) bool) *Data {
	i := slices.IndexFunc(f.Records, match)
	if i < 0 {
		return nil
	}
	d := *f.Records[i]
	return &d
}

func (s sighting) belongsTo(d *Data) bool {
	return s.Identity != "" && s.Identity == d.Labelled.Identity
}

// underAnotherName returns the record of a directory that has a second name, or that a person has moved with its label.
func (f Finder) underAnotherName(dir string, found sighting) *Data {
	return f.first(func(d *Data) bool {
		home, err := d.realDir()
		if err != nil || d.Number == 0 || d.Moved != nil {
			return false
		}
		stillAtHome := readLabel(home).belongsTo(d) && holdsData(home)
		return durable.SameFile(home, dir) || (found.belongsTo(d) && !stillAtHome && !f.declares(d))
	})
}

func (f Finder) declares(d *Data) bool {
	return f.Declared[d.Out] || slices.ContainsFunc(d.OtherNames, func(name string) bool { return f.Declared[name] })
}

// followName has the record go by the release's name for the data, if its own leads elsewhere.
func (d *Data) followName(out, dir string) {
	if d.Out == out {
		return
	}
	if home, err := d.realDir(); err == nil && durable.SameFile(home, dir) {
		return
	}
	names := append(slices.Clone(d.OtherNames), d.Out)
	d.OtherNames = slices.DeleteFunc(names, func(name string) bool { return name == out })
	d.Out = out
	d.outdated = true
}

// unlabelled deals with a directory that has neither a record nor a label.
// It is new data, unless the surface had another out.
func (f Finder) unlabelled(d *Data, dir string, want Want) (*Data, error) {
	d.Unrecognised = checkListed(f.Host, dir)
	if d.Unrecognised != nil {
		return d, nil
	}
	old := f.first(func(old *Data) bool {
		live := old.Number > 0 && old.Moved == nil
		return live && isSameSurface(old.ID, want.ID) && old.dir != d.dir && !f.declares(old)
	})
	if old == nil {
		return d, nil
	}
	oldDir, err := old.realDir()
	if err != nil {
		return nil, err
	}
	away := unmounted(f.Host, oldDir, old.lastMount()) != ""
	vacated := !away && !holdsData(oldDir)
	switch {
	case vacated && holdsData(dir) && !old.Unfinished: // a person has moved the files, and left the label behind
		old.followName(want.Out, dir)
		old.Labelled.Current = false
		return old, nil
	case vacated && !old.Labelled.InFile: // there never was anything to move
		return d, nil
	}
	if !old.Unfinished {
		old.identify(readLabel(oldDir), oldDir, Want{Surface: old.Surface})
	}
	if vacated && old.Unrecognised == nil {
		old.Unrecognised = old.unrecognised("is now empty")
	}
	d.Source = old
	d.Unrecognised = old.Unrecognised
	return d, nil
}

// identify compares the record with the label that was found in dir, and takes over what the label knows better.
func (d *Data) identify(found sighting, dir string, want Want) {
	was := d.Labelled
	if was.Current && was.Refused {
		found = sighting{}
	}
	// The attribute stays on a directory whose files are replaced, so it cannot stand in for a file that has gone.
	if was.Current && was.InFile && !found.inFile && !want.NoLabelFile {
		found = sighting{}
	}
	d.Unrecognised = d.checkIdentity(found, dir, want)
	if d.Unrecognised != nil {
		return
	}
	recordIsAhead := was.Identity != "" && !was.Current && found.Number <= max(d.Number, was.Number)
	if found.Identity != "" && !recordIsAhead {
		if found.Number != d.Number {
			d.Recorded = d.Number
			d.takeSchema(found.Schema)
			d.Replaced = d.Recorded > found.Number
		}
		d.Labelled.Identity = found.Identity
	}
	d.outdated = d.outdated || was.Identity != d.Labelled.Identity || !d.labelIsRight(found, dir, want)
}

// checkIdentity says why dir cannot be taken to hold the recorded data, or an earlier or later state of it.
func (d *Data) checkIdentity(found sighting, dir string, want Want) error {
	was := d.Labelled
	if d.Number == 0 {
		return nil
	}
	// What lies under a mount point may be an old copy. Data that a person has moved off the disk has the latest label.
	moved := found.Identity != "" && found.Label == was.Label
	if mount := unmounted(d.host, dir, d.lastMount()); mount != "" && !moved {
		return d.notMounted(d.Out, mount)
	}
	if found.Identity != "" {
		if found.belongsTo(d) || isSameSurface(found.Surface, d.ID) || isSameSurface(found.Surface, want.ID) {
			return nil
		}
		return d.unrecognised(fmt.Sprintf("now holds the data of the surface %.100q", found.Surface))
	}
	if !durable.Exists(dir) {
		err := fmt.Errorf("%s has had data of schema %d, and is now missing", d.Out, d.Number)
		const hint = "mount its disk or, to start again with no data, run: holdfast data label %s 0"
		return report.Hint(err, hint, report.Quote(d.Out))
	}
	if err := checkListed(d.host, dir); err != nil {
		return err
	}
	expected := was.Current && (was.InFile || (was.InAttribute && d.NoLabelFile))
	if !holdsData(dir) {
		if expected {
			return d.unrecognised("is now empty")
		}
		return nil
	}
	if expected || (was.Current && !was.Refused && mountOf(d.host, dir) != was.Mount) {
		err := d.unrecognised("now holds files with no label")
		return report.Hint(err, "if the service itself removes %s, give the surface label_file: false", labelFile)
	}
	return nil
}

func (d *Data) unrecognised(what string) error {
	err := fmt.Errorf("%s has had data of schema %d, and %s", d.Out, d.Number, what)
	const hint = "bring the data back, or give the schema of what is there (0 for new data) with: " +
		"holdfast data label %s SCHEMA"
	return report.Hint(err, hint, report.Quote(d.Out))
}

// realDir returns where the data really is or, after a move, was.
func (d *Data) realDir() (string, error) {
	if d.Moved != nil {
		return d.host.Path(d.Moved.From), nil
	}
	return d.host.Resolve(d.Out)
}

// Exists reports whether there is anything at the data's path.
func (d *Data) Exists() bool {
	dir, err := d.realDir()
	return err != nil || existing(dir) == dir
}

// PresentAlso returns those of the recorded further directories that are still there.
func (d *Data) PresentAlso() []string {
	return slices.DeleteFunc(slices.Clone(d.Also), func(path string) bool {
		dir, err := d.host.Resolve(path)
		return err != nil || !isDir(dir) || d.checkMounted(dir) != nil
	})
}

// Vacated reports whether nothing is left in the data's directory.
func (m *Migration) Vacated() bool { return !isDir(m.Dir) || !holdsData(m.Dir) }
