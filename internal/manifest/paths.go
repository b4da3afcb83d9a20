package manifest

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/layout"
)

// IsURL reports whether a source is downloaded, and not a path in the release.
func IsURL(s string) bool {
	scheme, _, ok := strings.Cut(s, "://")
	return ok && (strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https"))
}

// IsDirectory reports whether the surface keeps a directory's files, and not one file.
func (s *Surface) IsDirectory() bool { return strings.HasSuffix(s.Out, "/") }

// HoldsFiles reports whether other surfaces may have an out below this one's.
func (s *Surface) HoldsFiles() bool {
	kind := KindOf(s)
	return s.IsDirectory() || kind != nil && kind.Out == OutDirectory
}

// Accepts reports whether an operator may add a file to this directory surface.
// A pattern with no slash is matched against the base name.
func (s *Surface) Accepts(pathInDirectory string) bool {
	return slices.ContainsFunc(s.Synced().Accept, func(pattern string) bool {
		name := pathInDirectory
		if !strings.Contains(pattern, "/") {
			name = path.Base(name)
		}
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// IsUnmanaged reports whether the manifest forbids reading or writing a clean
// path of the host: by the path or one above it, by its base name, or as the
// file of an unmanaged unit.
func (m *Manifest) IsUnmanaged(hostPath string) bool {
	if len(m.Unmanaged) == 0 {
		return false
	}
	if name := path.Base(hostPath); m.unmanagedFiles[name] || m.unmanagedUnits[name] && strings.Contains(hostPath, "/systemd/") {
		return true
	}
	for dir := strings.TrimSuffix(hostPath, "/"); !m.unmanagedPaths[dir]; dir = parent(dir) {
		if dir == "" {
			return false
		}
	}
	return true
}

// IsReserved reports whether a clean path of the host is holdfast's own. The
// keys and config.yaml are not, so that a release can rotate a key or move a feed.
func IsReserved(hostPath string) bool {
	if !strings.Contains(hostPath, "holdfast") || layout.Within(hostPath, layout.EtcDir+"/keys") || hostPath == layout.EtcDir+"/config.yaml" {
		return false
	}
	own := []string{layout.EtcDir, layout.StateDir, layout.RunDir, layout.LibexecDir, "/var" + layout.RunDir, "/lib/holdfast", "/bin/holdfast", layout.Layout{}.Program()}
	return slices.ContainsFunc(own, func(dir string) bool { return layout.Within(hostPath, dir) }) ||
		strings.Contains(hostPath, "/.holdfast-")
}

// parent is path.Dir for a clean absolute path, with "" for the root.
func parent(p string) string { return p[:max(0, strings.LastIndexByte(p, '/'))] }

func (c *checker) unmanaged(list place) {
	c.unmanagedPaths, c.unmanagedFiles, c.unmanagedUnits = map[string]bool{}, map[string]bool{}, map[string]bool{}
	for i := range c.Unmanaged {
		u, at := &c.Unmanaged[i], list.Index(i)
		if u.Path == "" && len(u.Files)+len(u.Units) == 0 {
			at.Key("path").Errorf("an unmanaged entry needs path, files or units")
		}
		if u.Path != "" {
			u.Path = hostPath(at, "path", u.Path)
			c.unmanagedPaths[strings.TrimSuffix(u.Path, "/")] = true
		}
		if strings.Contains(u.Path, "*") {
			at.Key("path").Errorf("path takes no patterns\nname the directory, which covers everything below it")
		}
		for j, name := range u.Files {
			if c.unmanagedFiles[name] = true; name == "" || strings.ContainsAny(name, "/*") {
				at.Key("files").Index(j).Errorf("files takes base names, with no / or *, and %q is not one\nuse path for a whole path", name)
			}
		}
		for j, name := range u.Units {
			u.Units[j] = unitName(at.Key("units").Index(j), name)
			c.unmanagedUnits[u.Units[j]] = true
		}
	}
}

// hostPath checks a field that is a path on the host, and returns it clean but for a last slash.
func hostPath(at place, field, p string) string {
	switch {
	case !plainPath(at, field, p):
	case !path.IsAbs(p):
		at.Key(field).Errorf("%s must be an absolute path, and %q is not", field, p)
	case strings.Contains(p+"/", "/../"):
		at.Key(field).Errorf("%s must not hold \"..\"", field)
	}
	return clean(p)
}

// releasePath checks a field that is a path in the release, and returns it clean but for a last slash.
func releasePath(at place, field, p string) string {
	switch cleaned := path.Clean(p); {
	case !plainPath(at, field, p):
	case strings.Contains(p, "://"):
		at.Key(field).Errorf("%s is not a path in the release\nonly source and checksum_source take a URL, and only http:// or https://", field)
	case path.IsAbs(p) || strings.HasPrefix(cleaned+"/", "../"):
		at.Key(field).Errorf("%s %q leaves the release\ngive a path relative to the directory of %s", field, p, FileName)
	case cleaned == ".":
		at.Key(field).Errorf("%s must name a file or directory inside the release", field)
	}
	return clean(p)
}

func plainPath(at place, field, p string) bool {
	const pathLimit = 4095 // the kernel's
	switch {
	case len(p) > pathLimit:
		at.Key(field).Errorf("%s is longer than the limit of %d bytes", field, pathLimit)
	case strings.Contains(p, "{{"):
		at.Key(field).Errorf("%s is a path, and takes no placeholders\nuse when to choose between surfaces, or for_each to make one for each item of a list", field)
	case strings.ContainsFunc(p, unicode.IsControl) || strings.TrimSpace(p) != p:
		at.Key(field).Errorf("%s %q has a control character, or a space at one end", field, p)
	default:
		return true
	}
	return false
}

func clean(p string) string {
	cleaned := path.Clean(p)
	if strings.HasSuffix(p, "/") && cleaned != "/" {
		return cleaned + "/"
	}
	return cleaned
}
