package record

import (
	"encoding/json"
	"maps"
	"slices"
)

// History lists the releases that have run on the host and may be rolled back to.
type History []Run

// Run is one release of a History.
type Run struct {
	// Dir is the release's directory.
	Dir string
	// Downloads names the files that it needs in the cache.
	Downloads []string
}

// Add notes that the release in dir runs, and needs these downloads besides those that it has.
func (h *History) Add(dir string, downloads ...string) {
	i := h.index(dir)
	if i < 0 {
		*h = append(*h, Run{Dir: dir, Downloads: slices.Clone(downloads)})
		return
	}
	run := &(*h)[i]
	run.Downloads = append(run.Downloads, downloads...)
}

func (h History) index(dir string) int {
	return slices.IndexFunc(h, func(run Run) bool { return run.Dir == dir })
}

// Only returns the releases whose directories pass a test.
func (h History) Only(keep func(dir string) bool) History {
	return slices.DeleteFunc(slices.Clone(h), func(run Run) bool { return !keep(run.Dir) })
}

// Dirs returns the directories of the releases.
func (h History) Dirs() (dirs []string) {
	for _, run := range h {
		dirs = append(dirs, run.Dir)
	}
	return dirs
}

// Downloads returns what any of the releases needs in the cache.
func (h History) Downloads() (names []string) {
	for _, run := range h {
		names = append(names, run.Downloads...)
	}
	return names
}

// downloadsOf returns what the release in dir needs in the cache.
func (h History) downloadsOf(dir string) []string {
	if i := h.index(dir); i >= 0 {
		return h[i].Downloads
	}
	return nil
}

// storedHistory is the form that every program reads and rewrites: each release's downloads under its directory.
type storedHistory map[string][]string

// MarshalJSON encodes the stored form.
func (h History) MarshalJSON() ([]byte, error) {
	byDir := storedHistory{}
	for _, run := range h {
		byDir[run.Dir] = append([]string{}, run.Downloads...) // a list, even if it is empty
	}
	return json.Marshal(byDir)
}

// UnmarshalJSON decodes the stored form.
func (h *History) UnmarshalJSON(data []byte) error {
	var byDir storedHistory
	if err := json.Unmarshal(data, &byDir); err != nil {
		return err
	}
	*h = nil
	for _, dir := range slices.Sorted(maps.Keys(byDir)) {
		*h = append(*h, Run{Dir: dir, Downloads: byDir[dir]})
	}
	return nil
}
