package release

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

// treeName is the file that stands, in a sealed release, for the links of its directory. It has a line for each: the
// name and the target, both in Go's quotes. An empty directory has an empty one. Every program refuses to copy a
// file whose name starts like this, so one that does not know the file refuses the release, and shows the name.
const treeName = ".holdfast-links-and-empty-directories-need-a-newer-program"

// A Tree is what a directory of a release holds, by its paths in the release. A source and its release have the same.
type Tree struct {
	// Files and EmptyDirs are sorted.
	Files, EmptyDirs []string
	// Links maps each link to its target. Only a directory that a surface copies has links, or counts as empty.
	Links map[string]string
}

// Files returns the release paths of the regular files below dir, sorted, with
// links followed. A link that is kept as one is among them if it leads to such a file.
func (r *Release) Files(dir string) ([]string, error) {
	found, err := walk(r.Dir, r.Manifest, dir)
	return slices.Sorted(maps.Keys(found.files)), err
}

// AllFiles returns every file that sealing would take from a disk, sorted.
func (r *Release) AllFiles() ([]string, error) {
	found, err := walkAll(r.Dir, r.Manifest)
	return slices.Sorted(maps.Keys(found.files)), err
}

// Tree returns what a surface would copy from dir.
func (r *Release) Tree(dir string) (Tree, error) {
	found, err := walk(r.Dir, r.Manifest, dir)
	tree := Tree{Links: found.links, EmptyDirs: found.emptyDirs}
	for name := range found.files {
		if tree.HasRoomFor(name) {
			tree.Files = append(tree.Files, name)
		}
	}
	slices.Sort(tree.Files)
	slices.Sort(tree.EmptyDirs)
	return tree, err
}

// HasRoomFor reports whether a file may be at a path, which it may not at or below a link.
func (t Tree) HasRoomFor(name string) bool {
	if path.Base(name) == treeName {
		return false
	}
	for ; len(t.Links) > 0 && len(name) > 1; name = path.Dir(name) {
		if t.Links[name] != "" {
			return false
		}
	}
	return t.Links[name] == ""
}

// treeFiles returns the content of each file that a sealed release needs for its links and empty directories.
func (c content) treeFiles() map[string][]byte {
	files := map[string][]byte{}
	for _, dir := range c.emptyDirs {
		files[path.Join(dir, treeName)] = nil
	}
	for _, link := range slices.Sorted(maps.Keys(c.links)) {
		name := path.Join(path.Dir(link), treeName)
		files[name] = fmt.Appendf(files[name], "%q %q\n", path.Base(link), c.links[link])
	}
	return files
}

// parseLinks reads the file that treeName names, and returns the targets by the links' own names.
func parseLinks(file string, data []byte) (map[string]string, error) {
	links := map[string]string{}
	number := 0
	for line := range strings.Lines(string(data)) {
		number++
		quoted, _ := strconv.QuotedPrefix(line)
		name, _ := strconv.Unquote(quoted)
		target, _ := strconv.Unquote(strings.TrimSpace(line[len(quoted):]))
		isName := name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
		if !isName || target == "" || strings.Contains(target, "\x00") {
			return nil, fmt.Errorf("%s:%d: expected the name and the target of a link: %w", file, number, fs.ErrInvalid)
		}
		links[name] = target
	}
	return links, nil
}
