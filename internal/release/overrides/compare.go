package overrides

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/image"
	"holdfast/internal/release/manifest"
)

// difference is a path at which a source and the release disagree.
type difference struct {
	name string
	// hash is the source's, and is empty if err is set. For a file that it lacks, err is release.Absent.
	hash string
	err  error
}

// differences compares src with the release: at the release's files, at the
// further names given, and in the directories that surfaces sync. Elsewhere a
// checkout holds its host's data, which is none of holdfast's business.
func (s *Set) differences(src source, further []string) (found []difference, matches map[string]string, err error) {
	tree, err := s.rel.Tree(".")
	if err != nil {
		return nil, nil, err
	}
	names := slices.AppendSeq(tree.Files, maps.Keys(tree.Links))
	for _, surface := range s.index().dirs {
		files, unlisted := src.list(surface.Synced().Source)
		names = append(names, files...)
		found = append(found, unlisted...)
	}
	matches = map[string]string{}
	for _, name := range union(names, further) {
		target, _ := src.Readlink(name) // most names are no links
		sameLink := target != "" && target == tree.Links[name]
		if s.exempt(src, name) || sameLink {
			continue
		}
		shipped, err := s.shippedHash(name)
		if err != nil {
			return nil, nil, err
		}
		d := difference{name: name}
		d.hash, d.err = src.hash(name)
		isKnown := d.err == nil || release.Absent(d.err)
		same := isKnown && d.hash == shipped && tree.Links[name] == ""
		if !same && name == manifest.FileName {
			same = s.sameManifest(src)
		}
		if !same && d.err == nil && s.rel.Manifest.ShipsImages(name) { // sealing may have unpacked it
			same = image.Same(filepath.Join(src.Name(), name), s.rel.Path(name))
		}
		if !same {
			found = append(found, d)
		} else if d.err == nil {
			matches[name] = d.hash
		}
	}
	return found, matches, nil
}

// exempt picks out the files of a source that never count as its edits: those
// that holdfast or a service writes.
func (s *Set) exempt(src source, name string) bool {
	x := s.index()
	if release.Describes(name) || release.IsCopied(name) || !fs.ValidPath(name) || x.generated(name) {
		return true
	}
	if x.outs[s.host.HostPath(filepath.Join(src.Name(), name))] {
		return true
	}
	return slices.ContainsFunc(x.readers(name), func(s *manifest.Surface) bool { return s.Synced().WritableCopy })
}

func (s *Set) sameManifest(src source) bool {
	theirs, err := src.read(manifest.FileName)
	if err != nil {
		return false
	}
	ours, err := durable.ReadFile(filepath.Join(s.rel.Dir, manifest.FileName), manifest.SizeLimit)
	return err == nil && release.SameManifest(theirs, ours)
}

// Compare refuses a source that differs from the release in more than its
// overrides, since converging from it would not do what its files say.
func (s *Set) Compare(dir string) error {
	if sameDir(dir, s.rel.Dir) {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	found, _, err := s.differences(source{root}, nil)
	if err != nil {
		return err
	}
	return s.refusal(dir, append(found, s.copiesDiffer(dir)...))
}

// copiesDiffer compares the components that were copied into the release with those that a source would bring.
func (s *Set) copiesDiffer(dir string) (found []difference) {
	if len(s.rel.Manifest.Components) == 0 {
		return nil
	}
	src, err := release.Open(dir)
	if err != nil {
		return []difference{{name: manifest.FileName, err: err}}
	}
	theirs := src.CopiedSums()
	ours := s.rel.CopiedSums()
	for _, name := range union(slices.Collect(maps.Keys(theirs)), slices.Collect(maps.Keys(ours))) {
		if theirs[name] != ours[name] {
			found = append(found, difference{name: name, hash: theirs[name]})
		}
	}
	return found
}

func (s *Set) refusal(dir string, found []difference) error {
	var names []string
	for _, d := range found {
		if !s.isOverridden(dir, d.name) && s.matters(d.name) {
			names = append(names, d.name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	quoted := report.Quote(dir)
	checkOut := "or check out the revision that the release was made from"
	if revision := release.Revision(s.rel.Dir); revision != "" {
		checkOut = fmt.Sprintf("or check out the release's revision: git -C %s checkout %s", quoted, revision)
	}
	const next = "deliver this commit's release: holdfast deliver %s --version VERSION\n" +
		"%s\n" +
		"or keep your changes as overrides: holdfast overrides edit PATH"
	err := fmt.Errorf("%s differs from the selected release in %s", dir, release.List(names))
	return report.Hint(err, next, quoted, checkOut)
}

// isOverridden reports whether surfaces read an override in place of a file of the source in dir.
func (s *Set) isOverridden(dir, name string) bool {
	file, imported := s.imports[name]
	importedFromDir := imported && file.movedFrom == "" && sameDir(dir, s.checkout.dir)
	if !importedFromDir && !s.tree.mayHold(name) {
		return false
	}
	return len(s.index().readers(name)) > 0
}

// matters reports whether name is a file of the release, or would become one of a directory surface's.
func (s *Set) matters(name string) bool {
	if s.index().ships(name) {
		return true
	}
	return slices.ContainsFunc(s.index().dirs, func(s *manifest.Surface) bool { return within(s, name) })
}

func sameDir(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
