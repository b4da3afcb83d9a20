package release

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/shipped"
)

// A component that is not inside the release has a place in it all the same, below copiesDir, and
// sealing copies it there. The place follows from the path that leads to it from the release:
//
//	holdfast/base      .components/holdfast/base
//	../../common/web   .components/up-2/common/web
//	/srv/common/web    .components/root/srv/common/web
//
// So a source and its release give each file the same name, and no manifest is rewritten.
const (
	copiesDir     = ".components/"
	shippedPrefix = "holdfast/"
)

// IsCopied reports whether a path in a release belongs to a component from outside it.
func IsCopied(name string) bool { return strings.HasPrefix(name, copiesDir) }

// Load parses the manifest of the release in dir, with its components. Messages spell the directory as dir does.
func Load(dir string, data []byte) (*manifest.Manifest, []report.Finding) {
	return manifest.Load(filepath.Join(dir, manifest.FileName), data, finder{dir})
}

// finder finds the components of the release in a directory.
type finder struct{ dir string }

func (f finder) Find(user *manifest.Component, from string) (at manifest.Location, data []byte, err error) {
	from = strings.TrimSpace(from)
	if manifest.IsURL(from) || strings.ContainsAny(from, "{\n") {
		err := errors.New("from takes no URL and no variable")
		return at, nil, report.Hint(err, "give the path of the component's directory, or holdfast/NAME")
	}
	root, err := realDir(f.dir)
	if err != nil {
		return at, nil, err
	}
	at.Origin, at.Dir = placeOf(user, from)
	if at.Dir == "." {
		return at, nil, errors.New("components use each other in a circle: from names the release itself")
	}
	at.Real = filepath.Join(root, at.Dir)
	at.File = filepath.Join(f.dir, at.Dir, manifest.FileName)
	if IsCopied(at.Dir) && !durable.Present(at.Real) {
		return f.findAway(at, root, user, from)
	}
	w := walker{source: f.dir, root: root}
	if durable.Present(at.Real) {
		at.Real, err = w.follow(at.Dir, at.Real)
	}
	if err != nil {
		return at, nil, report.Hint(err, "or give from the path that it points to")
	}
	data, err = readComponent(at, from)
	return at, data, err
}

// placeOf returns the path that leads to a component from the release's source, and its directory in the release.
func placeOf(user *manifest.Component, from string) (origin, dir string) {
	origin = path.Clean(from)
	if strings.HasPrefix(from, shippedPrefix) {
		return origin, copiesDir + shippedPrefix + path.Base(origin)
	}
	if user != nil && !path.IsAbs(from) {
		origin = path.Join(user.Origin, from)
	}
	if path.IsAbs(origin) {
		return origin, path.Join(copiesDir, "root", origin)
	}
	up := 0
	below := origin + "/"
	for strings.HasPrefix(below, "../") {
		below = strings.TrimPrefix(below, "../")
		up++
	}
	if up == 0 {
		return origin, origin
	}
	return origin, path.Join(copiesDir, "up-"+strconv.Itoa(up), below)
}

// findAway finds a component that has not been copied into the release.
func (f finder) findAway(
	at manifest.Location, root string, user *manifest.Component, from string,
) (_ manifest.Location, data []byte, err error) {
	if isSealed(f.dir) {
		err := fmt.Errorf("%s was not copied into the release when that was built", from)
		return at, nil, report.Hint(err, "build or deliver it from its source, with a holdfast that has components")
	}
	at.Away = true
	if name, ok := strings.CutPrefix(from, shippedPrefix); ok {
		at.Real = ""
		at.File = path.Join(at.Origin, manifest.FileName)
		data, err = readShipped(strings.TrimRight(name, "/"))
		return at, data, err
	}
	at.Real = from
	at.File = filepath.Join(at.Origin, manifest.FileName)
	if !path.IsAbs(at.Origin) {
		at.File = filepath.Join(f.dir, at.File)
	}
	if !path.IsAbs(from) {
		at.Real = filepath.Join(f.realOf(user, root), from)
	}
	if real, err := filepath.EvalSymlinks(at.Real); err == nil { // reading it reports the error
		at.Real = real
	}
	if layout.Within(root, at.Real) {
		err := fmt.Errorf("%s is the release itself or holds it, so they would use each other in a circle", from)
		return at, nil, report.Hint(err, "give the component a directory of its own")
	}
	data, err = readComponent(at, from)
	return at, data, err
}

func (finder) realOf(c *manifest.Component, root string) string {
	if c == nil {
		return root
	}
	return c.Real
}

func readShipped(name string) ([]byte, error) {
	names := shipped.Names()
	if !slices.Contains(names, name) {
		err := fmt.Errorf("holdfast ships no component named %.64q", name)
		err = report.Hint(err, "%s", yamlfile.Suggest(name, names))
		return nil, report.Hint(err, "for a directory of the release, start the path with ./")
	}
	return shipped.Manifest(name)
}

func readComponent(at manifest.Location, from string) ([]byte, error) {
	data, err := durable.ReadFile(filepath.Join(at.Real, manifest.FileName), manifest.SizeLimit)
	if !Absent(err) {
		return data, err
	}
	err = fmt.Errorf("there is no %s", at.File)
	if slices.Contains(shipped.Names(), from) {
		return nil, report.Hint(err, "for the component that holdfast ships, write %s%s", shippedPrefix, from)
	}
	if meant := meantComponent(at, from); meant != "" {
		err = report.Hint(err, "did you mean %s?", meant)
	}
	return nil, report.Hint(err, "from names a directory, by its path from the manifest that uses it")
}

// meantComponent mends a path that goes on to the manifest, or that starts one directory too high.
func meantComponent(at manifest.Location, from string) string {
	from = path.Clean(from)
	if path.Base(from) == manifest.FileName && durable.Exists(at.Real) {
		return path.Dir(from)
	}
	user, isBelow := strings.CutSuffix(at.Real, "/"+from)
	if isBelow && durable.Exists(filepath.Join(user, "..", from, manifest.FileName)) {
		return "../" + from
	}
	return ""
}

// Holds takes a word with no slash for a file's name only if there is such a file. A directory named
// after its service, such as nginx, is common.
func (f finder) Holds(c *manifest.Component, word string) bool {
	dir := f.realOf(c, f.dir)
	first, _, hasSlash := strings.Cut(strings.TrimPrefix(word, "./"), "/")
	if dir == "" || first == "" {
		return false
	}
	info, err := os.Stat(filepath.Join(dir, first))
	return err == nil && (hasSlash || !info.IsDir())
}

// awayAt returns the component that a path of the release belongs to, if that has not been copied in.
func awayAt(m *manifest.Manifest, name string) (found *manifest.Component) {
	if m == nil || !IsCopied(name) {
		return nil
	}
	for _, c := range m.Components {
		holdsIt := c.Away && c.Real != "" && layout.Within(path.Clean(name), c.Dir)
		if holdsIt && (found == nil || len(c.Dir) > len(found.Dir)) {
			found = c
		}
	}
	return found
}

// Path returns where a file of the release is. In a source, that may be outside its directory.
func (r *Release) Path(name string) string {
	if c := awayAt(r.Manifest, name); c != nil {
		return c.Real + name[len(c.Dir):]
	}
	return r.Dir + "/" + name
}

// FromDir returns the paths that lead from the release's directory to some of its files.
func (r *Release) FromDir(names []string) []string {
	paths := slices.Clone(names)
	for i, name := range names {
		if awayAt(r.Manifest, name) != nil {
			paths[i], _ = filepath.Rel(r.Dir, r.Path(name)) // both are absolute
		}
	}
	return paths
}

// AsInSource rewrites the paths of copied components in a text to those that their author knows.
// The text spells the release's directory as dir.
func AsInSource(text, dir string) string {
	if !strings.Contains(text, copiesDir) {
		return text
	}
	copied := regexp.MustCompile(`(` + regexp.QuoteMeta(dir+"/") + `)?\.components/(holdfast|root|up-\d{1,3})/`)
	return copied.ReplaceAllStringFunc(text, func(match string) string {
		before, where, _ := strings.Cut(match, copiesDir)
		switch where {
		case shippedPrefix:
			return where
		case "root/":
			return "/"
		}
		up, _ := strconv.Atoi(strings.Trim(where, "up-/"))
		return before + strings.Repeat("../", up)
	})
}

// walkAll finds all that a source holds, and all that its components from other directories do.
func walkAll(source string, m *manifest.Manifest) (content, error) {
	found, err := walk(source, m, ".")
	if err != nil || m == nil {
		return found, err
	}
	done := map[string]bool{}
	for _, c := range m.Components {
		if !c.Away || c.Real == "" || done[c.Dir] {
			continue
		}
		done[c.Dir] = true
		more, err := walk(source, m, c.Dir)
		if err != nil {
			return found, err
		}
		found.add(more)
	}
	return found, nil
}

// CopiedSums returns the hash of each file that the components from outside the release bring, or would bring.
// A file that cannot be read has none.
func (r *Release) CopiedSums() map[string]string {
	s := sealing{files: map[string]File{}, sums: map[string]string{}}
	s.copyShipped(r.Manifest)
	for _, c := range r.Manifest.Components {
		if !IsCopied(c.Dir) || c.Real == "" {
			continue
		}
		tree, _ := r.Tree(c.Dir)
		for _, name := range tree.Files {
			s.sums[name], _ = HashFile(r.Path(name))
		}
	}
	return s.sums
}

// copyShipped adds the components that the source takes from the program.
func (s sealing) copyShipped(m *manifest.Manifest) {
	for _, c := range m.Components {
		if c.Real == "" {
			data, _ := shipped.Manifest(path.Base(c.Dir)) // it has been read once
			s.generate(path.Join(c.Dir, manifest.FileName), data)
		}
	}
}
