package overrides

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
)

// source is a release source that someone else may own. It is read through an
// os.Root, so that a link in it cannot have root copy out a file from elsewhere.
type source struct {
	*os.Root
}

func (src source) open(name string) (*os.File, error) {
	f, err := durable.OpenIn(src.Root, name)
	if err == nil {
		var info fs.FileInfo
		if info, err = f.Stat(); err == nil && info.Mode().IsRegular() {
			return f, nil
		} else if err == nil {
			err = durable.ErrNotRegular
		}
		_ = f.Close()
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return nil, &fs.PathError{Op: "read", Path: filepath.Join(src.Name(), name), Err: err}
}

func (src source) read(name string) ([]byte, error) {
	f, err := src.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(durable.Limit(f, f.Name(), SizeLimit))
}

func (src source) hash(name string) (string, error) {
	f, err := src.open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return release.HashReader(durable.Limit(f, f.Name(), release.FileLimit))
}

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
	matches = map[string]string{}
	for _, surface := range s.index().dirs {
		_ = fs.WalkDir(src.FS(), path.Clean(surface.Synced().Source), func(name string, e fs.DirEntry, err error) error {
			switch {
			case release.Absent(err):
			case err != nil:
				found = append(found, difference{name: name + "/", err: fmt.Errorf("%s: %w", src.Name(), err)})
			case e.IsDir() && e.Name() == ".git":
				return fs.SkipDir
			case !e.IsDir() && e.Name() != ".git":
				names = append(names, name)
			}
			return nil
		})
	}
	for _, name := range union(names, further) {
		target, _ := src.Readlink(name) // most names are no links
		if s.exempt(src, name) || (target != "" && target == tree.Links[name]) {
			continue
		}
		shipped, err := s.shippedHash(name)
		if err != nil {
			return nil, nil, err
		}
		d := difference{name: name}
		if d.hash, d.err = src.hash(name); d.err != nil {
			d.hash = ""
		}
		same := d.hash == shipped && (d.err == nil || release.Absent(d.err)) && tree.Links[name] == ""
		if !same && (name != manifest.FileName || !s.sameManifest(src)) {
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
	return release.Describes(name) || !fs.ValidPath(name) || x.generated(name) ||
		x.outs[s.host.HostPath(filepath.Join(src.Name(), name))] ||
		slices.ContainsFunc(x.readers(name), func(s *manifest.Surface) bool { return s.Synced().WritableCopy })
}

func (s *Set) sameManifest(src source) bool {
	theirs, err := src.read(manifest.FileName)
	ours, ourErr := durable.ReadFile(filepath.Join(s.rel.Dir, manifest.FileName), manifest.SizeLimit)
	return err == nil && ourErr == nil && release.SameManifest(theirs, ours)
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
	return s.refusal(dir, found)
}

func (s *Set) refusal(dir string, found []difference) error {
	var names []string
	for _, d := range found {
		_, imported := s.imports[d.name]
		covered := (imported && sameDir(dir, s.checkout.dir) || s.tree.mayHold(d.name)) && len(s.index().readers(d.name)) > 0
		if !covered && s.matters(d.name) {
			names = append(names, d.name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	ways := []string{fmt.Sprintf("deliver this commit's release: holdfast deliver %s --version VERSION", report.Quote(dir))}
	if revision := release.Revision(s.rel.Dir); revision != "" {
		ways = append(ways, fmt.Sprintf("or check out the release's revision: git -C %s checkout %s", report.Quote(dir), revision))
	} else {
		ways = append(ways, "or check out the revision that the release was made from")
	}
	ways = append(ways, "or keep your changes as overrides: holdfast overrides edit PATH")
	return report.Hint(fmt.Errorf("%s differs from the selected release in %s", dir, release.List(names)), "%s", strings.Join(ways, "\n"))
}

// matters reports whether name is a file of the release, or would become one of a directory surface's.
func (s *Set) matters(name string) bool {
	return s.index().ships(name) || slices.ContainsFunc(s.index().dirs, func(s *manifest.Surface) bool { return within(s, name) })
}

func sameDir(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
