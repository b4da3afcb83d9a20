package apt

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
)

// A package that is removed and not purged leaves its conffiles, and dpkg's record of
// them. Installing another version changes both, and removing that does not change them
// back. So they are packed into a .deb of their own, which an undo installs and removes.

// remains returns the state under which the cache holds that .deb.
func (s State) remains() State { return State{Version: s.Removed + "_remains", Arch: s.Arch} }

// hasRemainsOf reports whether only the conffiles of a version are on the host.
func (r dpkgEntry) hasRemainsOf(version string) bool {
	return r.phase == "config-files" && r.version == version
}

// remainsOf returns what a removed package has left.
func remainsOf(r dpkgEntry) installedDeb {
	d := installedAs(r)
	for _, field := range []string{"Package", "Version", "Architecture", "Multi-Arch", "Maintainer", "Description"} {
		if value := r.field(field); value != "" {
			d.control += field + ": " + value + "\n"
		}
	}
	// A later purge needs the package's own postrm.
	if durable.Present(r.info("postrm")) {
		d.infos = []string{"postrm"}
	}
	for _, c := range r.conffiles() {
		if slices.Contains(d.omitted, c.path) && !durable.Present(c.path) {
			continue
		}
		for path := c.path; path != "/"; path = filepath.Dir(path) {
			d.content = append(d.content, path)
		}
	}
	slices.Sort(d.content)
	d.content = slices.Compact(d.content)
	return d
}

// restoreRemains gives the packages that the moves have removed the conffiles that they had left before.
// before is the database as it was when the moves began.
func (h *Host) restoreRemains(ctx context.Context, c *Change, moves []Move, before, now *database) (err error) {
	var debs, names []string
	for _, m := range moves {
		r := now.packages[m.Name]
		deb := h.cached(m.Name, m.New.remains())
		overwritten := r.phase == "config-files" && !before.packages[m.Name].hasRemainsOf(m.New.Removed)
		if m.New.Removed != "" && overwritten && durable.Present(deb) {
			debs = append(debs, deb)
			names = append(names, baseName(m.Name)+":"+m.New.Arch)
			err = errors.Join(err, removeAddedConffiles(r, m.New))
		}
	}
	// The packages are removed again even if only some could be installed.
	err = errors.Join(err, c.forced(ctx, "--install", debs))
	return errors.Join(err, c.forced(ctx, "--remove", names))
}
