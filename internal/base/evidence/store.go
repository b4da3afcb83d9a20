package evidence

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
)

const (
	dirName = "evidence"
	// Kept is how many versions' evidence stays on a host.
	Kept = 20
	// fileLimit leaves room for what later programs add.
	fileLimit = 16 * SizeLimit
)

// ErrNone says that the host has no such evidence.
var ErrNone = errors.New("no failure has left evidence")

// stored is one file.
type stored struct {
	// Serial orders the files, whatever the clock does.
	Serial int64 `json:"serial"`
	Evidence
	name string
}

// Read returns the evidence of a version's latest failure or, if version is empty, of the host's latest.
func Read(host layout.Layout, version string) (Evidence, error) {
	all, err := readAll(host)
	if err != nil {
		return Evidence{}, err
	}
	for _, s := range all {
		if s.Serial > 0 && (version == "" || s.Version == version) {
			return s.Bounded(), nil
		}
	}
	return Evidence{}, ErrNone
}

// List returns all the evidence that the host has, the latest first.
func List(host layout.Layout) (list []Evidence, err error) {
	all, err := readAll(host)
	for _, s := range all {
		if s.Serial > 0 {
			list = append(list, s.Bounded())
		}
	}
	return list, err
}

// Keep stores evidence in the place of its version's earlier one, and deletes the oldest beyond Kept.
func Keep(host layout.Layout, e Evidence) error {
	all, err := readAll(host)
	if err != nil {
		return err
	}
	s := stored{Serial: 1, Evidence: e.Bounded(), name: url.PathEscape(cmp.Or(e.Version, "_")) + ".json"}
	if len(all) > 0 {
		s.Serial += all[0].Serial
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(host.State(dirName), 0o700); err != nil {
		return err
	}
	if err := durable.WriteFile(host.State(dirName, s.name), append(data, '\n'), 0o600); err != nil {
		return err
	}
	others := slices.DeleteFunc(all, func(other stored) bool { return other.name == s.name })
	for i, other := range others {
		if i >= Kept-1 || other.Serial == 0 {
			err = errors.Join(err, durable.Remove(host.State(dirName, other.name)))
		}
	}
	return err
}

// readAll returns the files, the latest first. One that is damaged, or that a killed writer has left, has no serial.
func readAll(host layout.Layout) (all []stored, err error) {
	entries, err := os.ReadDir(host.State(dirName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		var s stored
		data, err := durable.ReadFile(host.State(dirName, entry.Name()), fileLimit)
		if err != nil || !strings.HasSuffix(entry.Name(), ".json") || json.Unmarshal(data, &s) != nil {
			s = stored{}
		}
		s.Serial = max(s.Serial, 0)
		s.name = entry.Name()
		all = append(all, s)
	}
	slices.SortStableFunc(all, func(a, b stored) int { return cmp.Compare(b.Serial, a.Serial) })
	return all, nil
}
