package surface

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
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
	return wants, err
}

// outFor returns where a file goes, given its path below the source. A file
// source with a directory for its out keeps its own name.
func outFor(s *manifest.Surface, name string) string {
	if strings.HasSuffix(s.Synced().Source, "/") || strings.HasSuffix(s.Out, "/") {
		return path.Join(s.Out, name)
	}
	return s.Out
}

func fromRelease(ctx context.Context, in *Inputs, s *manifest.Surface, sums checksums) (wants []driver.Want, err error) {
	if info, err := os.Stat(filepath.Join(in.Release.Dir, s.Synced().Source)); err == nil && info.IsDir() && !strings.HasSuffix(s.Synced().Source, "/") {
		s.Spec.(*manifest.SyncedSpec).Source += "/"
	}
	tree, dir := release.Tree{Files: []string{s.Synced().Source}}, path.Dir(s.Synced().Source)+"/"
	if strings.HasSuffix(s.Synced().Source, "/") {
		dir = s.Synced().Source
		if tree, err = treeOf(in, s, sums); err != nil {
			return nil, report.BlameRelease(err)
		}
	}
	for _, file := range tree.Files {
		below := strings.TrimPrefix(file, dir)
		w := driver.Want{Target: outFor(s, below), Source: file}
		if in.Release.Manifest.IsUnmanaged(w.Target) {
			continue
		}
		if err := fillCopy(ctx, in, s, &w, sums, below); err != nil {
			return nil, err
		}
		wants = append(wants, w)
	}
	others, err := linksAndEmptyDirs(in, s, tree)
	return append(wants, others...), err
}

// treeOf returns what a surface copies from a directory, with the files that overrides add.
func treeOf(in *Inputs, s *manifest.Surface, sums checksums) (release.Tree, error) {
	tree, err := in.Release.Tree(s.Synced().Source)
	if err != nil {
		return tree, err
	}
	files := append(tree.Files, in.Overrides.Extras(s)...)
	// The list also names files that have gone missing from the release.
	for name := range sums.byName {
		if strings.HasPrefix(name, s.Synced().Source) && s.Synced().ChecksumSource == release.SumsName {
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
	files = slices.DeleteFunc(files, func(file string) bool { return file == s.Synced().ChecksumSource || !tree.HasRoomFor(file) })
	slices.Sort(files)
	tree.Files = slices.Compact(files)
	return tree, nil
}

// fillCopy gives a want the content of its source, or of the override of that.
func fillCopy(ctx context.Context, in *Inputs, s *manifest.Surface, w *driver.Want, sums checksums, below string) (err error) {
	source := filepath.Join(in.Release.Dir, w.Source)
	if w.Data, w.Private, err = in.override(s, w.Source); err != nil {
		return err
	}
	if w.Private {
		shipped, err := in.Release.ReadFile(w.Source, textLimit)
		in.System.Hider.Public = append(in.System.Hider.Public, shipped)
		w.Override, w.Extra = w.Source, release.Absent(err)
		return nil
	}
	listed := sums.find(w.Source, strings.TrimPrefix(w.Source, path.Dir(s.Synced().ChecksumSource)+"/"), below)
	w.Open = opener(source)
	w.SHA256, err = verify(ctx, source, w.Source, listed, sums)
	return err
}

func linksAndEmptyDirs(in *Inputs, s *manifest.Surface, tree release.Tree) (wants []driver.Want, err error) {
	m := in.Release.Manifest
	for _, link := range slices.Sorted(maps.Keys(tree.Links)) {
		out := outFor(s, strings.TrimPrefix(link, s.Synced().Source))
		if m.IsUnmanaged(out) {
			continue
		}
		if err := m.CheckCopiedLink(link, out); err != nil {
			return nil, report.BlameRelease(driver.Firm{Err: err})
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

// verify returns the hash of a file of the release, once it has matched the list.
func verify(ctx context.Context, source, name, listed string, sums checksums) (string, error) {
	// A source that is not sealed may have a link here, which stays inside it.
	real, err := filepath.EvalSymlinks(source)
	if err != nil {
		return "", report.BlameRelease(err)
	}
	state, err := driver.ReadFile(ctx, real)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return "", err
	case err != nil || sums.byName == nil:
		return state.SHA256, report.BlameRelease(err)
	case listed == "":
		return "", releaseFaultf("%s is not listed in %s", name, sums.name)
	case listed != state.SHA256:
		return "", releaseFaultf("%s does not match its checksum in %s", name, sums.name)
	}
	return listed, nil
}

func opener(path string) txn.Content {
	return func() (io.ReadCloser, error) { return durable.Open(path, release.FileLimit) }
}

func fromURL(in *Inputs, s *manifest.Surface, sums checksums) ([]driver.Want, error) {
	source, err := urlOf(in, s, "source", s.Synced().Source)
	if err != nil {
		return nil, err
	}
	// A directory's files are those of the list.
	names, isDir := []string{path.Base(source.Path)}, strings.HasSuffix(s.Synced().Source, "/")
	if isDir {
		names = slices.Sorted(maps.Keys(sums.byName))
	}
	var wants []driver.Want
	for _, name := range names {
		d := download{url: source, label: label(s, s.Synced().Source, source), name: sums.find(name, strings.TrimPrefix(source.Path, "/"))}
		if isDir {
			d.url, d.label = source.JoinPath(url.PathEscape(name)), d.label+name
			d.url.RawPath = ""
		}
		if !filepath.IsLocal(name) {
			return nil, releaseFaultf("%s lists %q, which is outside the directory", sums.name, name)
		} else if d.name == "" {
			return nil, releaseFaultf("%s is not listed in %s", d.label, sums.name)
		}
		if target := outFor(s, name); !in.Release.Manifest.IsUnmanaged(target) {
			wants = append(wants, driver.Want{Target: target, SHA256: d.name, Open: opener(cachePath(in.System.Host, d.name)), Downloads: []*driver.Step{d.into(in.System.Host)}})
		}
	}
	return wants, nil
}

func urlOf(in *Inputs, s *manifest.Surface, field, text string) (*url.URL, error) {
	text, err := in.Expand(field, text, s.Secret)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid URL once its values are filled in", field)
	}
	return address, nil
}

// label names a URL without its credentials or its query, and a secret surface's without its values.
func label(s *manifest.Surface, asWritten string, address *url.URL) string {
	if !s.Secret || !strings.Contains(asWritten, "{{") {
		return address.Scheme + "://" + address.Host + address.Path
	}
	rest, _, _ := strings.Cut(asWritten[strings.Index(asWritten, "://")+len("://"):], "?")
	return address.Scheme + "://" + rest[strings.LastIndex(rest, "@")+1:]
}

func readChecksums(ctx context.Context, in *Inputs, s *manifest.Surface) (sums checksums, err error) {
	var data []byte
	sums.name = s.Synced().ChecksumSource
	if manifest.IsURL(s.Synced().ChecksumSource) {
		address, err := urlOf(in, s, "checksum_source", s.Synced().ChecksumSource)
		if err != nil {
			return sums, err
		}
		// A release reads a list once, so that it means the same on every converge, and offline.
		sums.name = label(s, s.Synced().ChecksumSource, address)
		list := download{url: address, label: sums.name, name: "list-" + release.Hash([]byte(in.Release.Tag+" "+address.String()))}
		if data, err = list.read(ctx, in.System.Host); err != nil {
			return sums, err
		}
		sums.download = &list
	} else if data, err = durable.ReadFile(filepath.Join(in.Release.Dir, sums.name), release.ListLimit); err != nil {
		if errors.Is(err, fs.ErrNotExist) && sums.name == release.SumsName && !manifest.IsURL(s.Synced().Source) {
			return sums, nil
		}
		return sums, report.BlameRelease(err)
	}
	// A mirror's error page is not the release's fault.
	if sums.byName, err = release.ParseSums(sums.name, data); sums.download == nil {
		err = report.BlameRelease(err)
	}
	return sums, err
}
