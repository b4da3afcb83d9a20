package manifest

import (
	"path"
	"strings"
)

// IsUnmanaged reports whether the manifest forbids reading or writing a clean
// path of the host: by the path or one above it, by its base name, or as the
// file of an unmanaged unit.
func (m *Manifest) IsUnmanaged(hostPath string) bool {
	if len(m.Unmanaged) == 0 {
		return false
	}
	name := path.Base(hostPath)
	isUnitFile := m.unmanagedUnits[name] && strings.Contains(hostPath, "/systemd/")
	if m.unmanagedFiles[name] || isUnitFile {
		return true
	}
	for dir := strings.TrimSuffix(hostPath, "/"); dir != ""; dir = parent(dir) {
		if m.unmanagedPaths[dir] {
			return true
		}
	}
	return m.unmanagedPaths[""] // the root
}

func (c *checker) unmanaged(list place) {
	c.unmanagedPaths = map[string]bool{}
	c.unmanagedFiles = map[string]bool{}
	c.unmanagedUnits = map[string]bool{}
	for i := range c.Unmanaged {
		u := &c.Unmanaged[i]
		at := list.Index(i)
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
			c.unmanagedFiles[name] = true
			if name == "" || strings.ContainsAny(name, "/*") {
				at.Key("files").Index(j).Errorf("files takes base names, with no / or *, and %q is not one\n"+
					"use path for a whole path", name)
			}
		}
		for j, name := range u.Units {
			u.Units[j] = unitName(at.Key("units").Index(j), name)
			c.unmanagedUnits[u.Units[j]] = true
		}
	}
}
