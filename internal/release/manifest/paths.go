package manifest

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/base/layout"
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
	return s.IsDirectory() || (kind != nil && kind.Out == OutDirectory)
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

// IsReserved reports whether a clean path of the host is holdfast's own. The
// keys and config.yaml are not, so that a release can rotate a key or move a feed.
func IsReserved(hostPath string) bool {
	if !strings.Contains(hostPath, "holdfast") {
		return false
	}
	if layout.Within(hostPath, layout.EtcDir+"/keys") || hostPath == layout.EtcDir+"/config.yaml" {
		return false
	}
	holdsIt := func(own string) bool { return layout.Within(hostPath, own) }
	// Most hosts link /var/run to /run, and /bin to /usr/bin.
	throughLink := holdsIt("/var"+layout.RunDir) || holdsIt("/bin/holdfast")
	isStaged := strings.Contains(hostPath, "/.holdfast-")
	return slices.ContainsFunc(ownPaths, holdsIt) || throughLink || isStaged
}

// ownPaths are holdfast's own files and directories.
var ownPaths = []string{
	layout.EtcDir,
	layout.StateDir,
	layout.RunDir,
	layout.LibexecDir,
	"/lib/holdfast",
	layout.Layout{}.Program(),
}

// parent is path.Dir for a clean absolute path, with "" for the root.
func parent(p string) string { return p[:max(0, strings.LastIndexByte(p, '/'))] }

// hostPath checks a field that is a path on the host, and returns it clean but for a last slash.
func hostPath(at place, field, p string) string {
	if !plainPath(at, field, p) {
		return clean(p)
	}
	if !path.IsAbs(p) {
		at.Key(field).Errorf("%s must be an absolute path, and %q is not", field, p)
	} else if strings.Contains(p+"/", "/../") {
		at.Key(field).Errorf("%s must not hold \"..\"", field)
	}
	return clean(p)
}

// releasePath checks a field that is a path in the release, and returns it clean but for a last slash.
func releasePath(at place, field, p string) string {
	if !plainPath(at, field, p) {
		return clean(p)
	}
	cleaned := path.Clean(p)
	switch {
	case strings.Contains(p, "://"):
		at.Key(field).Errorf("%s is not a path in the release\n"+
			"only source and checksum_source take a URL, and only http:// or https://", field)
	case path.IsAbs(p) || strings.HasPrefix(cleaned+"/", "../"):
		at.Key(field).Errorf("%s %q leaves the release\n"+
			"give a path relative to the directory of %s", field, p, FileName)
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
		at.Key(field).Errorf("%s is a path, and takes no placeholders\n"+
			"use when to choose between surfaces, or for_each to make one for each item of a list\n"+
			"if this is a component, lint a release that uses it", field)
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

// HoldsOwnFiles reports whether any of holdfast's own files lie below a clean path of the host.
func HoldsOwnFiles(dir string) bool {
	overlaps := func(own string) bool { return layout.Within(own, dir) || layout.Within(dir, own) }
	return slices.ContainsFunc(ownPaths, overlaps)
}
