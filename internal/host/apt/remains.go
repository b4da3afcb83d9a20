package apt

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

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

// packRemains puts what a removed package has left into the cache.
func (h *Host) packRemains(ctx context.Context, r dpkgEntry, name string, s State) error {
	work, err := h.scratch(durable.Perm(0o700))
	if err != nil {
		return err
	}
	tree := filepath.Join(work, "tree")
	control := fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: %s\n", baseName(name), r.version, r.arch)
	for _, field := range []string{"Multi-Arch", "Maintainer", "Description"} {
		if value := r.field(field); value != "" {
			control += field + ": " + value + "\n"
		}
	}
	if err := writeControlFiles(filepath.Join(tree, "DEBIAN"), control, r); err != nil {
		return err
	}
	var present []string
	for _, c := range r.conffiles() {
		if durable.Present(c.path) {
			present = append(present, c.path)
		}
	}
	if len(present) > 0 {
		args := append([]string{"cp", "--archive", "--parents", "--target-directory", tree, "--"}, present...)
		if err := command(queryTimeout, args...).Run(ctx); err != nil {
			return err
		}
	}
	return h.pack(ctx, tree, r, name, s.remains())
}

// writeControlFiles writes the control file and the package's own postrm, which a later purge needs.
func writeControlFiles(dir, control string, r dpkgEntry) error {
	postrm, err := readText(r.info("postrm"))
	if err != nil {
		return err
	}
	if err := durable.WriteWithDirs(filepath.Join(dir, "control"), []byte(control), 0o644); err != nil {
		return err
	}
	if postrm == "" {
		return nil
	}
	return durable.WriteFile(filepath.Join(dir, "postrm"), []byte(postrm), 0o755)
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
