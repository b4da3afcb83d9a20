package lint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/filehash"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

// list is a checksum list. It is nil if it cannot be used, and that has been reported if it is a fault.
type list map[string]string

func (l *linter) synced(s *manifest.Surface) {
	spec := s.Synced()
	if l.justSealed && spec.ChecksumSource == release.SumsName && !manifest.IsURL(spec.Source) {
		for _, name := range l.copiedFiles(s, spec.Source) {
			l.copiedTo(s, name)
		}
		return
	}
	sums := l.list(s)
	if manifest.IsURL(spec.Source) {
		return
	}
	names := l.copiedFiles(s, spec.Source)
	hashed := make([]filehash.File, len(names))
	if sums != nil {
		paths := make([]string, len(names))
		for i, name := range names {
			paths[i] = l.Path(name)
		}
		hashed = filehash.All(context.Background(), paths, release.FileLimit)
	}
	for i, name := range names {
		l.copiedTo(s, name)
		if hashed[i].SHA256 == "" && durable.SizeOf(l.path(name)) > release.FileLimit {
			l.add(s, report.Error, "file", &durable.LimitError{Name: l.path(name), Limit: release.FileLimit})
			continue
		}
		if sums != nil && name != spec.ChecksumSource {
			l.add(s, report.Error, "checksum", l.verify(s, sums, name, hashed[i].SHA256))
		}
	}
}

// copiedFiles checks a source in the release and its links, and returns its files.
func (l *linter) copiedFiles(s *manifest.Surface, source string) []string {
	if !strings.HasSuffix(source, "/") {
		if !l.isFile(s, "source", source) {
			return nil
		}
		return []string{source}
	}
	all, ok := l.files(s, "source", source)
	if slices.Contains(all, path.Clean(source)) {
		err := l.errorAt(s.Line, "source %s is a file, not a directory", all[0])
		l.add(s, report.Error, "file", report.Hint(err, "for one file, give out its whole path, and no last slash"))
		return nil
	}
	if !ok {
		return nil
	}
	tree, _ := l.Tree(source) // the same walk has just worked
	l.copiedLinks(s, tree)
	return tree.Files
}

func (l *linter) copiedLinks(s *manifest.Surface, tree release.Tree) {
	for _, link := range slices.Sorted(maps.Keys(tree.Links)) {
		out := l.copiedTo(s, link)
		if err := l.Manifest.CheckCopiedLink(link, out); err != nil && !l.Manifest.IsUnmanaged(out) {
			l.add(s, report.Error, "file", l.errorAt(s.Line, "%w", err))
		}
	}
}

// copiedTo returns where a file or a link goes, and checks that it may go there.
func (l *linter) copiedTo(s *manifest.Surface, name string) string {
	out := path.Join(s.Out, strings.TrimPrefix(name, s.Synced().Source))
	if manifest.IsReserved(out) && !manifest.IsReserved(path.Clean(s.Out)) {
		err := l.errorAt(s.Line, "%s would be written to %s, inside holdfast's own files", name, out)
		l.add(s, report.Error, "file", err)
	}
	onEveryHost := s.IsWired() && s.When == nil
	if !s.IsDirectory() || !onEveryHost || l.Manifest.IsUnmanaged(out) {
		return out
	}
	if other := l.outs[out]; other != nil && s.Fault == nil {
		const format = "%s would be written to %s, as surface %q at %s is"
		where := l.Manifest.Mention(other.Line, s.Line)
		l.add(s, report.Error, "file", l.errorAt(s.Line, format, name, out, other.ID, where))
	}
	l.outs[out] = s
	return out
}

// verify holds a file to its list. got is its hash, or "" if that is not known yet.
func (l *linter) verify(s *manifest.Surface, sums list, name, got string) (err error) {
	const again = "if the file is right, write the list again with sha256sum"
	spec := s.Synced()
	// A list may name a file from the top of the release, from its own directory, or from the source's.
	besideList := strings.TrimPrefix(name, path.Dir(spec.ChecksumSource)+"/")
	belowSource := strings.TrimPrefix(name, path.Dir(spec.Source)+"/")
	want := cmp.Or(sums[name], sums[besideList], sums[belowSource])
	if want == "" {
		if spec.ChecksumSource == release.SumsName && sums[manifest.FileName] == "" {
			return nil // a source's list is for its downloads, and delivery adds the rest
		}
		return report.Hint(l.errorAt(s.Line, "%s does not list %s", spec.ChecksumSource, name), again)
	}
	if got == "" {
		if got, err = release.HashFile(l.path(name)); err != nil {
			return err
		}
	}
	if got != want {
		return report.Hint(fmt.Errorf("%s does not match its checksum in %s", l.path(name), spec.ChecksumSource), again)
	}
	return nil
}

func (l *linter) list(s *manifest.Surface) list {
	name := s.Synced().ChecksumSource
	if manifest.IsURL(name) || !filepath.IsLocal(name) {
		return nil
	}
	if sums := l.lists[name]; sums != nil {
		return sums
	}
	data, err := durable.ReadFile(l.path(name), release.ListLimit)
	if errors.Is(err, fs.ErrNotExist) {
		if name == release.SumsName && !manifest.IsURL(s.Synced().Source) {
			return nil // delivery writes it
		}
		err = l.errorAt(s.Line, "checksum_source %s is not in the release", name)
		err = report.Hint(err, "write it with: sha256sum FILE... > %s", report.Quote(name))
	}
	if err == nil {
		l.lists[name], err = release.ParseSums(l.path(name), data)
	}
	l.add(s, report.Error, "checksum", err)
	return l.lists[name]
}
