// Package footprint finds out what runs of dpkg and their maintainer scripts change, and puts that back.
//
// Begin looks at the files and the running services, and copies the files that no
// package could give back. End looks again, and adds the differences to a Footprint.
// Putting a footprint back is a run too, since the scripts of the old packages change
// things in their turn. Such a run gives each path the state that it had before, unless
// something else has changed the path since.
//
// A footprint is stored as one zip file, which only root can read and which is always replaced
// whole. It holds index.json, and the bytes of each copied file under their SHA-256. While
// a run is under way, the index also has all that Begin saw, and the file's time of
// modification is kept current. So Recover can tell what a killed run changed from what came later.
package footprint

import (
	"maps"
	"slices"
	"time"
)

// stepsKept bounds the changes of one path that a footprint remembers. The first is always among them.
const stepsKept = 16

// step is one change of a path.
type step struct {
	Before entry `json:"before"`
	After  entry `json:"after"`
}

// Footprint is what one or more runs have changed. Its zero value is that of no run.
type Footprint struct {
	// Since is when the first run began.
	Since time.Time `json:"since"`
	// Versions holds the version that each package had before the first run that changed it.
	Versions map[string]string `json:"versions"`
	// Steps holds the changes of each path, oldest first. Between two of them, something else changed it.
	Steps map[string][]step `json:"steps"`
	// Ran says of each unit that a run started, stopped or restarted whether it was running before.
	Ran map[string]bool `json:"ran"`
	// Strays holds the runs that left a program running outside systemd, with the paths of those programs.
	Strays map[string][]string `json:"strays"`
	// Open is set while a run is under way.
	Open *beginning `json:"open"`

	// archives are the files in which the copies are.
	archives []*archive
	// covered is set for one run that put back a footprint which has all that it undid.
	covered bool
}

// Then returns the footprint of f's runs followed by those of next. It is valid until either is closed.
func (f *Footprint) Then(next *Footprint) *Footprint {
	return f.joined(next, func(string, step) bool { return true })
}

// PutBackBy is Then for a run that was putting f back. What that run did to a path
// which something else had changed is left out, since no later run is to undo it.
func (f *Footprint) PutBackBy(next *Footprint) *Footprint {
	sum := f.joined(next, func(path string, s step) bool {
		steps := f.Steps[path]
		if len(steps) == 0 {
			return next.covered
		}
		return steps[len(steps)-1].After.same(s.Before)
	})
	sum.Versions = f.Versions
	sum.Strays = f.Strays
	if !next.covered {
		sum.Ran = f.Ran
	}
	return sum
}

// Covers reports whether the footprint leads back to just the given version of each package.
func (f *Footprint) Covers(versions map[string]string) bool {
	for name, version := range versions {
		if first, known := f.Versions[name]; !known || first != version {
			return false
		}
	}
	return true
}

func (f *Footprint) joined(next *Footprint, counts func(path string, s step) bool) *Footprint {
	sum := &Footprint{
		Since:    f.Since,
		Versions: firstOf(f.Versions, next.Versions),
		Steps:    firstOf(f.Steps, nil),
		Ran:      firstOf(f.Ran, next.Ran),
		Strays:   firstOf(f.Strays, next.Strays),
		archives: slices.Concat(f.archives, next.archives),
	}
	if sum.Since.IsZero() {
		sum.Since = next.Since
	}
	for path, steps := range next.Steps {
		for _, s := range steps {
			if counts(path, s) {
				sum.Steps[path] = withStep(sum.Steps[path], s)
			}
		}
		if len(sum.Steps[path]) == 0 {
			delete(sum.Steps, path)
		}
	}
	return sum
}

// firstOf returns the entries of both maps. Where both have a key, the first one's value stays.
func firstOf[V any](first, second map[string]V) map[string]V {
	all := map[string]V{}
	maps.Copy(all, second)
	maps.Copy(all, first)
	return all
}

// withStep adds a step. One that goes on where the last ended is merged with it.
func withStep(steps []step, s step) []step {
	steps = slices.Clone(steps)
	if last := len(steps) - 1; last >= 0 && steps[last].After.same(s.Before) {
		s.Before = steps[last].Before
		steps = steps[:last]
	}
	if s.Before.same(s.After) {
		return steps
	}
	if len(steps) == stepsKept {
		steps = slices.Delete(steps, 1, 2)
	}
	return append(steps, s)
}

// rewound returns what a path that is in the given state was before the steps.
// It returns false if something else has changed the path since each of them.
func rewound(steps []step, state entry) (entry, bool) {
	moved := false
	for _, s := range slices.Backward(steps) {
		if s.After.same(state) {
			state = s.Before
			moved = true
		}
	}
	return state, moved
}
