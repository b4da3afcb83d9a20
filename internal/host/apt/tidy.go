package apt

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
)

// workPath returns a path in the directory that exists from a change's first download until Tidy.
func (h *Host) workPath(name string) string { return filepath.Join(h.Store, "work", name) }

// scratch returns an empty directory on the disk.
func (h *Host) scratch(attrs durable.Attrs) (string, error) {
	dir := h.workPath("scratch")
	if err := h.begin(); err != nil {
		return "", err
	}
	if err := durable.RemoveAll(dir); err != nil {
		return "", err
	}
	return dir, durable.Mkdir(dir, attrs)
}

// begin notes that there will be something to tidy up.
func (h *Host) begin() error { return durable.MkdirAll(h.workPath(""), 0o755) }

// Tidy follows a converge that stands or was undone. It costs one system call unless that converge dealt with packages.
func (h *Host) Tidy(undone bool) error {
	if !durable.Present(h.workPath("")) {
		return nil
	}
	// Each of these is worth doing even if another fails.
	err := h.removeEmptied()
	err = errors.Join(err, h.removePurgedDirs())
	err = errors.Join(err, h.prune(undone))
	err = errors.Join(err, removeUnwrittenMarks())
	if err != nil {
		return err
	}
	return durable.RemoveAll(h.workPath(""))
}

// removeUnwrittenMarks removes the empty temporary files that apt leaves when it cannot write its marks to a full disk.
func removeUnwrittenMarks() error {
	paths, _ := filepath.Glob("/var/lib/apt/extended_states.??????") // the pattern is sound
	for _, path := range paths {
		info, err := os.Lstat(path)
		if err != nil || info.Size() > 0 {
			continue
		}
		if err := durable.RemoveIfThere(path); err != nil {
			return err
		}
	}
	return nil
}

// notePurge remembers the paths of a package that is about to be purged. dpkg cannot
// remove a directory while the transaction still keeps a hidden file in it.
func (h *Host) notePurge(r dpkgEntry) error {
	list, err := readText(r.info("list"))
	if err != nil {
		return err
	}
	if err := h.begin(); err != nil {
		return err
	}
	return durable.Append(h.workPath("purged"), strings.NewReader(list), 0o600)
}

// removePurgedDirs removes those of the noted directories that are empty by now, and that no package has.
func (h *Host) removePurgedDirs() error {
	noted, err := readText(h.workPath("purged"))
	if noted == "" {
		return err
	}
	dirs := map[string]bool{}
	gone := map[string]bool{}
	for path := range strings.SplitSeq(noted, "\n") {
		if info, err := os.Lstat(path); err == nil && info.IsDir() {
			dirs[path] = true
		} else if errors.Is(err, fs.ErrNotExist) {
			gone[path] = true
		}
	}
	if err := EachShipped(func(path string) { delete(dirs, path) }); err != nil {
		return err
	}
	for _, dir := range slices.Backward(slices.Sorted(maps.Keys(dirs))) {
		removeLinksTo(gone, dir)
		_ = durable.RemoveDir(dir) // one that is not empty stays
	}
	return nil
}

// removeLinksTo removes the links in a purged package's directory that lead to its own files, which
// are gone. Its scripts made them, as nginx's do for the default site, and its purge script is not run.
func removeLinksTo(gone map[string]bool, dir string) {
	entries, _ := os.ReadDir(dir) // what cannot be read or removed stays
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		target, err := os.Readlink(path)
		if err != nil {
			continue
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		if gone[target] {
			_ = durable.Remove(path)
		}
	}
}

// EachShipped visits every path that a package on the host has, as dpkg spells it.
func EachShipped(visit func(path string)) error {
	lists, _ := filepath.Glob(dpkgDir + "/info/*.list") // the pattern is sound
	for _, list := range lists {
		owned, err := readText(list)
		if err != nil {
			return err
		}
		for path := range strings.SplitSeq(owned, "\n") {
			visit(path)
		}
	}
	return nil
}

// noteFetched remembers the .deb files of a change. If it is undone, they are kept for its next try.
func (h *Host) noteFetched(c *Change) error {
	var names strings.Builder
	for _, m := range c.Moves {
		names.WriteString(debName(m.Name, m.New) + "\n")
	}
	return durable.Append(h.workPath("fetched"), strings.NewReader(names.String()), 0o600)
}

// prune deletes the footprints and the cached packages that are not installed and that no release on the disk needs.
func (h *Host) prune(undone bool) error {
	l, _, err := h.readLedger()
	if err != nil {
		return err
	}
	if err := h.pruneFootprints(l); err != nil {
		return err
	}
	entries, err := os.ReadDir(filepath.Join(h.Store, "debs"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for name, r := range status.packages {
		needed[debName(name, State{Version: r.installed(), Arch: r.arch})] = true
	}
	for _, back := range l.Releases {
		for _, m := range back.Moves {
			for _, s := range []State{m.Old, m.New, m.New.remains()} {
				needed[debName(m.Name, s)] = true
			}
		}
	}
	if undone {
		fetched, _ := readText(h.workPath("fetched")) // without it, the next try downloads them again
		for name := range strings.FieldsSeq(fetched) {
			needed[name] = true
		}
	}
	for _, entry := range entries {
		if needed[entry.Name()] {
			continue
		}
		if err := durable.Remove(filepath.Join(h.Store, "debs", entry.Name())); err != nil {
			return err
		}
	}
	return nil
}
