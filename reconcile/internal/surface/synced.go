package surface

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
)

func syncVerified(ctx context.Context, in *Inputs, s *manifest.Surface) (wants []driver.Want, err error) {
	sums, err := in.checksums(s, func() (checksums, error) { return readChecksums(ctx, in, s) })
	if err != nil {
		return nil, err
	}
	if manifest.IsURL(s.Synced().Source) {
		wants, err = fromURL(in, s, sums)
	} else {
		wants, err = fromRelease(ctx, in, s, sums)
	}
	for i := range wants {
		wants[i].Driver = cmp.Or(wants[i].Driver, driver.File)
		if sums.download != nil {
			wants[i].Downloads = append(wants[i].Downloads, sums.download.into(in.System.Host))
		}
		if s.Synced().WritableCopy && wants[i].Driver == driver.File {
			wants[i].Owner = driver.Service
		}
	}
	if s.Synced().Exclusive && err == nil {
		wants = append(dirsInPlaceOfFiles(in, s, wants), wants...)
		wants = append(wants, driver.Want{Driver: driver.ExclusiveTree, Target: driver.TreeTarget(s)})
	}
	return wants, err
}

// dirsInPlaceOfFiles wants a directory wherever the host has a file, and an exclusive tree has something below that.
func dirsInPlaceOfFiles(in *Inputs, s *manifest.Surface, wants []driver.Want) (dirs []driver.Want) {
	seen := map[string]bool{path.Clean(s.Out): true}
	for _, w := range wants {
		for dir := range driver.DirsAbove(w.Target) {
			if seen[dir] || !strings.HasPrefix(dir, s.Out) {
				break
			}
			seen[dir] = true
			if info, err := os.Lstat(in.System.Host.Path(dir)); err == nil && info.Mode().IsRegular() {
				dirs = append(dirs, driver.Want{Driver: driver.Directory, Target: dir})
			}
		}
	}
	return dirs
}

func fromRelease(ctx context.Context, in *Inputs, s *manifest.Surface, sums checksums) ([]driver.Want, error) {
	spec := s.Spec.(*manifest.SyncedSpec)
	info, err := os.Stat(in.Release.Path(spec.Source))
	if err == nil && info.IsDir() && !strings.HasSuffix(spec.Source, "/") {
		spec.Source += "/"
	}
	tree := release.Tree{Files: []string{spec.Source}}
	dir := path.Dir(spec.Source) + "/"
	if strings.HasSuffix(spec.Source, "/") {
		dir = spec.Source
		tree, err = treeOf(in, s, sums)
		if err != nil {
			return nil, report.BlameRelease(err)
		}
	}
	wants := make([]driver.Want, 0, len(tree.Files)+len(tree.Links)+len(tree.EmptyDirs)+1)
	for _, file := range tree.Files {
		w := driver.Want{Target: outFor(s, strings.TrimPrefix(file, dir)), Source: file}
		if in.Release.Manifest.IsUnmanaged(w.Target) {
			continue
		}
		if err := fillOverride(in, s, &w); err != nil {
			return nil, err
		}
		wants = append(wants, w)
	}
	copies := copying{in: in, sums: sums, sourceDir: dir, listDir: path.Dir(spec.ChecksumSource) + "/"}
	if err := copies.fill(ctx, wants); err != nil {
		return nil, err
	}
	others, err := linksAndEmptyDirs(in, s, tree)
	return append(wants, others...), err
}

// treeOf returns what a surface copies from a directory, with the files that overrides add.
func treeOf(in *Inputs, s *manifest.Surface, sums checksums) (release.Tree, error) {
	spec := s.Synced()
	tree, err := in.Release.Tree(spec.Source)
	if err != nil {
		return tree, err
	}
	files := append(tree.Files, in.Overrides.Extras(s)...)
	// The list also names files that have gone missing from the release.
	for name := range sums.byName {
		if !strings.HasPrefix(name, spec.Source) || spec.ChecksumSource != release.SumsName {
			continue
		}
		if _, present := slices.BinarySearch(tree.Files, name); !present {
			files = append(files, name)
		}
	}
	for link := range tree.Links {
		// An override that cannot be used is reported when the file is planned.
		if _, found, err := in.Overrides.Use(s, link); found || err != nil {
			delete(tree.Links, link)
			files = append(files, link)
		}
	}
	files = slices.DeleteFunc(files, func(file string) bool {
		return file == spec.ChecksumSource || !tree.HasRoomFor(file)
	})
	slices.Sort(files)
	tree.Files = slices.Compact(files)
	return tree, nil
}

// fillOverride gives a want the content of the override of its source, if there is one.
func fillOverride(in *Inputs, s *manifest.Surface, w *driver.Want) error {
	own, overridden, err := in.override(s, w.Source)
	if !overridden {
		return err
	}
	shipped, err := in.Release.ReadFile(w.Source, textLimit)
	in.System.Hider.Public = append(in.System.Hider.Public, shipped)
	w.Data = own
	w.Private = true
	w.Override = w.Source
	w.Extra = release.Absent(err)
	return nil
}

func linksAndEmptyDirs(in *Inputs, s *manifest.Surface, tree release.Tree) (wants []driver.Want, err error) {
	m := in.Release.Manifest
	for _, link := range slices.Sorted(maps.Keys(tree.Links)) {
		out := outFor(s, strings.TrimPrefix(link, s.Synced().Source))
		if m.IsUnmanaged(out) {
			continue
		}
		if err := m.CheckCopiedLink(link, out); err != nil {
			return nil, report.BlameRelease(driver.Final{Err: err})
		}
		wants = append(wants, driver.Want{Driver: manifest.Link, Target: out, Data: []byte(tree.Links[link])})
	}
	for _, dir := range tree.EmptyDirs {
		out := outFor(s, strings.TrimPrefix(dir+"/", s.Synced().Source))
		if !m.IsUnmanaged(out) && !m.ManagesInside(out, s) {
			wants = append(wants, driver.Want{Driver: driver.Directory, Target: out})
		}
	}
	return wants, nil
}

func readChecksums(ctx context.Context, in *Inputs, s *manifest.Surface) (checksums, error) {
	spec := s.Synced()
	if manifest.IsURL(spec.ChecksumSource) {
		return downloadChecksums(ctx, in, s)
	}
	sums := checksums{name: spec.ChecksumSource}
	data, err := durable.ReadKept(in.Release.Path(sums.name), release.ListLimit)
	notSealedYet := errors.Is(err, fs.ErrNotExist) && sums.name == release.SumsName
	if notSealedYet && !manifest.IsURL(spec.Source) {
		return sums, nil
	}
	if err != nil {
		return sums, report.BlameRelease(err)
	}
	sums.byName, err = release.ParseSums(sums.name, data)
	return sums, report.BlameRelease(err)
}
