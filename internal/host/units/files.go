package units

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
)

const (
	linkDir = "/etc/systemd/system"
	initDir = "/etc/init.d"
)

// unitPrefixes lists the directories that hold a systemd/system.
var unitPrefixes = []string{"/etc", "/run", "/lib", "/usr/lib", "/usr/local/lib"}

// Stoppable matches the kinds of unit that an undo stops. A mount may be in use by others.
var Stoppable = []string{"*.service", "*.socket", "*.timer", "*.path", "*.target"}

// OfFile returns the unit that a path is the file or a drop-in of, or "".
func OfFile(path string) string {
	for _, prefix := range unitPrefixes {
		if rest, ok := strings.CutPrefix(path, prefix+"/systemd/system/"); ok {
			name, _, _ := strings.Cut(rest, "/")
			return strings.TrimSuffix(name, ".d")
		}
	}
	if filepath.Dir(path) == initDir {
		return strings.TrimSuffix(filepath.Base(path), ".sh") + ".service"
	}
	return ""
}

func instanceOf(unit string) string {
	_, instance, _ := strings.Cut(strings.TrimSuffix(unit, filepath.Ext(unit)), "@")
	return instance
}

// TemplateOf returns the template of an instance, and any other unit's own name.
func TemplateOf(unit string) string { return strings.Replace(unit, "@"+instanceOf(unit)+".", "@.", 1) }

// BootLinks returns every link that enables a unit or an init script, with its target.
func BootLinks() map[string]string {
	links := map[string]string{}
	for _, pattern := range []string{linkDir + "/*", linkDir + "/*/*", "/etc/rc?.d/*"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if target, err := os.Readlink(path); err == nil && target != os.DevNull {
				links[path] = target
			}
		}
	}
	return links
}

// RemoveLinks deletes links, and the .wants directories that they leave empty.
func RemoveLinks(paths []string) error {
	for _, path := range paths {
		if err := durable.Delete(path); err != nil {
			return err
		}
		if dir := filepath.Dir(path); filepath.Dir(dir) == linkDir {
			_ = durable.RemoveDir(dir) // it stays if it holds other links
		}
	}
	return nil
}

// IsLastTrace reports whether a path is the file of a unit that can run, and that has no other file and no link.
func IsLastTrace(path string) bool {
	unit := filepath.Base(path)
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	if OfFile(path) != unit || strings.Contains(unit, "@") || !stoppable(unit) {
		return false
	}
	others := []string{filepath.Join(initDir, strings.TrimSuffix(unit, ".service"))}
	for _, prefix := range unitPrefixes {
		others = append(others, prefix+"/systemd/system/"+unit)
	}
	for _, target := range BootLinks() {
		if filepath.Base(target) == unit {
			return false
		}
	}
	return !slices.ContainsFunc(others, func(other string) bool {
		return durable.Exists(other) && !durable.SameFile(other, path)
	})
}

func stoppable(unit string) bool { return slices.Contains(Stoppable, "*"+filepath.Ext(unit)) }

// NamedIn finds the units that shell commands start or ask about by name.
func NamedIn(commands []string) (units []string) {
	const (
		systemctlCall = `\bsystemctl\s[^;&|\n]*?\b(?:start|restart|reload|enable|is-active)\s([^;&|<>)\n]*)`
		serviceCall   = `\bservice\s+(\S+)\s+(?:start|restart|reload)`
	)
	calls := regexp.MustCompile(systemctlCall + "|" + serviceCall)
	plainUnit := regexp.MustCompile(`^[A-Za-z][\w@.:-]*$`)
	for _, call := range calls.FindAllStringSubmatch(strings.Join(commands, "\n"), -1) {
		for word := range strings.FieldsSeq(call[1] + call[2]) {
			word = strings.Trim(word, `"'`)
			if !plainUnit.MatchString(word) {
				continue
			}
			if !stoppable(word) {
				word += ".service"
			}
			units = append(units, word)
		}
	}
	return units
}

// Sorted returns each name once, and no empty one.
func Sorted(names []string) []string {
	sorted := slices.Compact(slices.Sorted(slices.Values(names)))
	return slices.DeleteFunc(sorted, func(name string) bool { return name == "" })
}
