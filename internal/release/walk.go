package release

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
)

// content is what a walk has found, by its paths in the source.
type content struct {
	// files holds the real path of each regular file.
	files     map[string]string
	links     map[string]string
	emptyDirs []string
}

// add takes in what another walk has found.
func (c *content) add(more content) {
	maps.Copy(c.files, more.files)
	maps.Copy(c.links, more.links)
	c.emptyDirs = append(c.emptyDirs, more.emptyDirs...)
}

type walker struct {
	content
	// source is the directory as messages spell it, and root is its real path.
	source, root string
	// top is the path that root has in the release, if it is the directory of a component from outside.
	top string
	// copies returns the surfaces that copy from the release, by their sources.
	copies func() map[string]*manifest.Surface
	seen   int
}

// walk finds what is at and below dir. It leaves out .git. In a directory that a surface copies, most links
// are kept as they are. Any other link is followed, and must stay in the source. The manifest may be nil.
func walk(source string, m *manifest.Manifest, dir string) (content, error) {
	w, err := newWalker(source, m, dir)
	if err != nil {
		return w.content, err
	}
	name := path.Clean(dir)
	real := w.real(name)
	if _, err := os.Lstat(real); err != nil {
		return w.content, err
	}
	real, err = w.follow(name, real)
	if err != nil {
		return w.content, err
	}
	err = w.visit(name, real, nil)
	return w.content, err
}

// newWalker returns a walker for the source or, if a path belongs to a component from outside, for that.
func newWalker(source string, m *manifest.Manifest, name string) (w *walker, err error) {
	w = &walker{source: source, content: content{files: map[string]string{}, links: map[string]string{}}}
	w.copies = sync.OnceValue(func() map[string]*manifest.Surface { return copiesOf(m) })
	if c := awayAt(m, name); c != nil {
		w.source = filepath.Dir(c.File)
		w.root = c.Real
		w.top = c.Dir
		return w, nil
	}
	w.root, err = realDir(source)
	return w, err
}

// real returns where a path of the release is, and shown spells it for a message.
func (w *walker) real(name string) string  { return filepath.Join(w.root, w.below(name)) }
func (w *walker) shown(name string) string { return filepath.Join(w.source, w.below(name)) }

func (w *walker) below(name string) string {
	if w.top == "" {
		return name
	}
	below, _ := filepath.Rel(w.top, name) // both are relative
	return below
}

func realDir(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func copiesOf(m *manifest.Manifest) map[string]*manifest.Surface {
	copies := map[string]*manifest.Surface{}
	if m == nil {
		return copies
	}
	for _, s := range slices.Backward(m.Surfaces) {
		if spec, ok := s.Spec.(*manifest.SyncedSpec); ok && !manifest.IsURL(spec.Source) {
			copies[spec.Source] = s
		}
	}
	return copies
}

// follow returns the real path behind any links, and refuses one that is not in the source.
func (w *walker) follow(name, real string) (string, error) {
	real, err := filepath.EvalSymlinks(real)
	if err != nil {
		return "", fmt.Errorf("%s is a broken link: %w", w.shown(name), err)
	}
	if !layout.Within(real, w.root) || slices.Contains(strings.Split(real[len(w.root):], "/"), ".git") {
		err := fmt.Errorf("%s is a link that leaves the release", w.shown(name))
		return "", report.Hint(err, "replace it with a copy of what it points to")
	}
	return real, nil
}

// visit takes in one entry. parents holds the real paths of the directories above it.
func (w *walker) visit(name, real string, parents []string) error {
	w.seen++
	if w.seen > entryLimit {
		return fmt.Errorf("%s holds more than the limit of %d files", w.source, entryLimit)
	}
	info, err := os.Lstat(real)
	switch {
	case err != nil:
		return err
	case info.Mode().IsRegular():
		w.files[name] = real
		return nil
	case info.Mode()&fs.ModeSymlink != 0:
		return w.visitLink(name, real, parents)
	case !info.IsDir():
		err := fmt.Errorf("%s is %w", w.shown(name), durable.ErrNotRegular)
		return report.Hint(err, "a release holds only files, directories and links: remove it")
	case slices.Contains(parents, real):
		err := fmt.Errorf("%s is a link to a directory that holds it", w.shown(name))
		return report.Hint(err, "remove the link")
	}
	return w.visitDir(name, real, append(parents, real))
}

func (w *walker) visitDir(name, real string, parents []string) error {
	entries, err := os.ReadDir(real)
	if err != nil {
		return err
	}
	held := 0
	for _, e := range entries {
		if e.Name() == ".git" {
			continue
		}
		child := path.Join(name, e.Name())
		if err := w.visitEntry(e, child, real, parents); err != nil {
			return err
		}
		if e.Name() != treeName {
			held++
			continue
		}
		listed, err := w.readLinks(child)
		if err != nil {
			return err
		}
		held += listed
	}
	if held == 0 && w.onHost(name) != "" {
		w.emptyDirs = append(w.emptyDirs, name)
	}
	return nil
}

// visitEntry is visit for an entry of the directory at dir. A regular file costs no system call.
func (w *walker) visitEntry(e fs.DirEntry, name, dir string, parents []string) error {
	real := dir + "/" + e.Name()
	if !e.Type().IsRegular() || w.seen >= entryLimit {
		return w.visit(name, filepath.Clean(real), parents)
	}
	w.seen++
	w.files[name] = real
	return nil
}

// readLinks takes in the links that a sealed release lists in a file, and counts them.
func (w *walker) readLinks(file string) (int, error) {
	data, err := durable.ReadFile(w.files[file], ListLimit)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", w.shown(file), err)
	}
	links, err := parseLinks(w.shown(file), data)
	for name, target := range links {
		link := path.Join(path.Dir(file), name)
		if info, err := os.Lstat(w.real(link)); err == nil && info.IsDir() {
			return 0, fmt.Errorf("%s is both a link and a directory", w.shown(link))
		}
		w.links[link] = target
	}
	w.seen += len(links)
	return len(links), err
}

func (w *walker) visitLink(name, real string, parents []string) error {
	target, err := os.Readlink(real)
	if err != nil {
		return err
	}
	behind, err := w.follow(name, real)
	if !w.keeps(name, real, target, behind) {
		if err != nil {
			return err
		}
		return w.visit(name, behind, parents)
	}
	w.links[name] = target
	// The release's own templates and commands can still use a file by the link's name.
	if info, err := os.Lstat(behind); err == nil && info.Mode().IsRegular() {
		w.files[name] = behind
	}
	return nil
}

// keeps reports whether a link reaches the host as a link. behind is its real path in the source, if it has one.
// A link to something of the release that the host would not find at that place is a way to share it, and is followed.
func (w *walker) keeps(name, real, target, behind string) bool {
	dir := w.onHost(path.Dir(name))
	if dir == "" {
		return false
	}
	if path.IsAbs(target) {
		return behind == ""
	}
	pointsAt := path.Join(path.Dir(name), target)
	arrives := w.arrivesAt(pointsAt, name, path.Join(dir, target))
	if behind == "" {
		_, err := os.Stat(real)
		// What only this machine has beside the release must not be taken for the host's.
		return arrives || err != nil
	}
	// If the link's own directory was reached through a link, its target may mean something else here.
	same, _ := filepath.EvalSymlinks(w.real(pointsAt))
	return arrives && (same == behind || w.real(name) == real)
}

// arrivesAt reports whether what a link points at is copied together with the link, or else to a given
// path of the host.
func (w *walker) arrivesAt(pointsAt, link, hostPath string) bool {
	for dir := path.Dir(link); dir != "."; dir = path.Dir(dir) {
		if w.copies()[dir+"/"] != nil && layout.Within(pointsAt, dir) {
			return true
		}
	}
	return w.onHost(pointsAt) == hostPath
}

// onHost returns where a path of the release is copied to, or "".
func (w *walker) onHost(name string) string {
	if s := w.copies()[name]; s != nil {
		return s.Out
	}
	for dir := name; dir != "." && dir != "/"; dir = path.Dir(dir) {
		if s := w.copies()[dir+"/"]; s != nil {
			return path.Join("/", s.Out, name[len(dir):])
		}
	}
	return ""
}
