package apt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/base/durable"
)

// cacheOldVersions puts a .deb of each version that the moves replace or remove into the cache.
func (h *Host) cacheOldVersions(ctx context.Context, moves []Move) error {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	wanted := map[string]State{}
	for _, m := range moves {
		if m.Old.Removed != "" && m.New.Version != "" {
			if err := h.packRemains(ctx, status.packages[m.Name], m.Name, m.Old); err != nil {
				return err
			}
		}
		if m.Old.Version != "" && !m.MarksOnly() && !h.has(m.Name, m.Old) {
			wanted[m.Name] = m.Old
		}
	}
	_ = h.download(ctx, wanted) // whatever the mirror does not give is repacked
	if len(wanted) == 0 {
		return nil
	}
	work, err := h.scratch(durable.Perm(0o700)) // some of a package's files are only for root to see or run
	if err == nil {
		err = h.makeCache()
	}
	if err != nil {
		return err
	}
	return sideBySide(slices.Sorted(maps.Keys(wanted)), func(_ int, name string) error {
		if err := h.repack(ctx, work, status.packages[name], name, wanted[name]); err != nil {
			const text = "no mirror gives %s %s, which a rollback would need, and it cannot be repacked: %w"
			return fmt.Errorf(text, name, wanted[name].Version, err)
		}
		return nil
	})
}

// sideBySide does some work for each item, on every core, and returns the first failure in the order of the items.
func sideBySide[T any](items []T, work func(int, T) error) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	failures := make([]error, len(items))
	for i, item := range items {
		group.Go(func() error {
			failures[i] = work(i, item)
			return nil
		})
	}
	_ = group.Wait() // failures has them all
	return cmp.Or(failures...)
}

// pack puts a copy of a package's files into the cache as a .deb.
func (h *Host) pack(ctx context.Context, tree string, r dpkgEntry, name string, s State) error {
	if err := omitHostsChanges(tree, r); err != nil {
		return err
	}
	deb, err := build(ctx, tree)
	if err != nil {
		return err
	}
	return h.store(deb, name, s)
}

// omitHostsChanges takes the conffiles that the host has changed out of a repacked tree.
// dpkg would otherwise take them for the package's own, and overwrite them at the next upgrade.
func omitHostsChanges(tree string, r dpkgEntry) error {
	var listed strings.Builder
	for _, c := range r.conffiles() {
		var err error
		packed := filepath.Join(tree, c.path)
		switch {
		case c.obsolete || c.changed():
			err = durable.Remove(packed)
		case !durable.Present(c.path):
			// As long as dpkg knows of a conffile that the host has deleted, it does not bring it back.
			listed.WriteString(c.path + "\n")
			err = durable.WriteWithDirs(packed, nil, 0o644)
		default:
			listed.WriteString(c.path + "\n")
		}
		if err != nil {
			return err
		}
	}
	list := filepath.Join(tree, "DEBIAN", "conffiles")
	if listed.Len() == 0 {
		return durable.Remove(list)
	}
	return durable.WriteFile(list, []byte(listed.String()), 0o644)
}

// withoutScripts returns a copy of a .deb that dpkg can install without running any of its code.
func (h *Host) withoutScripts(ctx context.Context, deb string) (string, error) {
	work, err := h.scratch(durable.Perm(0o700)) // some of a package's files are only for root to see or run
	if err != nil {
		return "", err
	}
	tree := filepath.Join(work, "tree")
	if err := command(downloadTimeout, "dpkg-deb", "--raw-extract", deb, tree).Run(ctx); err != nil {
		return "", err
	}
	// postrm stays, because it undoes what the real preinst did.
	for _, script := range []string{"preinst", "postinst", "prerm"} {
		if err := durable.Remove(filepath.Join(tree, "DEBIAN", script)); err != nil {
			return "", err
		}
	}
	return build(ctx, tree)
}

// build packs a tree, with a compression that is quick on a small host.
func build(ctx context.Context, tree string) (string, error) {
	deb := tree + ".deb"
	return deb, command(downloadTimeout, "dpkg-deb", "--nocheck", "-Zgzip", "-z1", "--build", tree, deb).Run(ctx)
}
