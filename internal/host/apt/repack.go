package apt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"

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
	var removed []Move
	for _, m := range moves {
		if m.Old.Removed != "" && m.New.Version != "" {
			removed = append(removed, m)
		}
		if m.Old.Version != "" && !m.MarksOnly() && !h.has(m.Name, m.Old) {
			wanted[m.Name] = m.Old
		}
	}
	_ = h.download(ctx, wanted) // whatever the mirror does not give is repacked
	if len(wanted)+len(removed) == 0 {
		return nil
	}
	work, err := h.scratch(durable.Perm(0o700)) // some of a package's files are only for root to see or run
	if err != nil {
		return err
	}
	if err := h.makeCache(); err != nil {
		return err
	}
	for _, m := range removed {
		left := remainsOf(status.packages[m.Name])
		if err := left.pack(ctx, work, h.cached(m.Name, m.Old.remains())); err != nil {
			return err
		}
	}
	return sideBySide(slices.Sorted(maps.Keys(wanted)), func(_ int, name string) error {
		installed := whole(status.packages[name])
		if err := installed.pack(ctx, work, h.cached(name, wanted[name])); err != nil {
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
	packed := tree + ".deb"
	// This compression is quick on a small host.
	build := command(downloadTimeout, "dpkg-deb", "--nocheck", "-Zgzip", "-z1", "--build", tree, packed)
	return packed, build.Run(ctx)
}
