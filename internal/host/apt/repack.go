package apt

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/base/durable"
)

// cacheOldVersions puts a .deb of each version that the moves replace or remove into the cache.
func (h *Host) cacheOldVersions(ctx context.Context, c *Change) error {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	var removed, replaced []Move
	for _, m := range slices.Concat(c.Moves, c.Shared) {
		if m.Old.Removed != "" && m.New.Version != "" {
			removed = append(removed, m)
		}
		if m.Old.Version != "" && !m.MarksOnly() {
			replaced = append(replaced, m)
		}
	}
	replaced = h.fetchOld(ctx, c, status, replaced)
	if len(replaced)+len(removed) == 0 {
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
	return sideBySide(replaced, func(_ int, m Move) error {
		installed := whole(status.packages[m.Name])
		if err := installed.pack(ctx, work, h.cached(m.Name, m.Old)); err != nil {
			const text = "no mirror gives %s %s, which a rollback would need, and it cannot be repacked: %w"
			return fmt.Errorf(text, m.Name, m.Old.Version, err)
		}
		return nil
	})
}

// fetchOld downloads the old versions that the cache cannot put back, and returns the moves for which it still cannot.
func (h *Host) fetchOld(ctx context.Context, c *Change, status *database, moves []Move) []Move {
	suffices := func(m Move, checked bool) bool {
		if c.Back { // a rollback does not wait for the proof
			return h.has(m.Name, m.Old)
		}
		return putsBack(ctx, h.cached(m.Name, m.Old), status.packages[m.Name], checked)
	}
	lacking, _ := leftOver(moves, func(m Move) (bool, error) { return suffices(m, false), nil })
	missing := map[string]State{}
	for _, m := range lacking {
		missing[m.Name] = m.Old
	}
	_ = h.download(ctx, missing) // whatever the mirror does not give is repacked
	lacking, _ = leftOver(lacking, func(m Move) (bool, error) {
		_, isMissing := missing[m.Name]
		return !isMissing && suffices(m, true), nil
	})
	return lacking
}

// leftOver is sideBySide for work that says whether it has dealt with an item. It returns the other items.
func leftOver[T any](items []T, work func(T) (bool, error)) (left []T, err error) {
	done := make([]bool, len(items))
	err = sideBySide(items, func(i int, item T) (err error) {
		done[i], err = work(item)
		return err
	})
	for i, item := range items {
		if !done[i] {
			left = append(left, item)
		}
	}
	return left, err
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
