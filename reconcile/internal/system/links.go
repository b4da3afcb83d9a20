package system

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/proc"
	"holdfast/internal/report"
)

// systemd's own disable removes every link to a unit, the operator's too, and its
// enable removes none. So holdfast works out from a unit's [Install] section
// which links are the unit's own, and removes only those.

const (
	linkDir = "/etc/systemd/system"
	initDir = "/etc/init.d"
)

// unitPrefixes lists the directories that hold a systemd/system.
var unitPrefixes = []string{"/etc", "/run", "/lib", "/usr/lib", "/usr/local/lib"}

// IsLastTrace reports whether a path is the file of a unit that can run, and that has no other file and no link.
func IsLastTrace(path string) bool {
	unit := filepath.Base(path)
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || UnitOfFile(path) != unit || strings.Contains(unit, "@") || !slices.Contains(stoppable, "*"+filepath.Ext(unit)) {
		return false
	}
	others := []string{filepath.Join(initDir, strings.TrimSuffix(unit, ".service"))}
	for _, prefix := range unitPrefixes {
		others = append(others, prefix+"/systemd/system/"+unit)
	}
	for _, target := range bootLinks() {
		if filepath.Base(target) == unit {
			return false
		}
	}
	return !slices.ContainsFunc(others, func(other string) bool { return exists(other) && !durable.SameFile(other, path) })
}

// bootLinks returns every link that enables a unit or an init script, with its target.
func bootLinks() map[string]string {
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

// ownLinks returns the paths of the links that enabling a unit makes, and those
// of the units in its Also=, unless skip has them.
func (u *units) ownLinks(ctx context.Context, now unitStatus, skip map[string]bool) (links []string) {
	if now.script != "" {
		links, _ = filepath.Glob("/etc/rc?.d/[SK][0-9][0-9]" + filepath.Base(now.script))
		return links
	}
	seen := map[string]bool{now.id: true}
	for queue := []unitStatus{now}; len(queue) > 0; queue = queue[1:] {
		id, install := queue[0].id, installSection(queue[0])
		for key, suffix := range map[string]string{"WantedBy": ".wants", "RequiredBy": ".requires", "UpheldBy": ".upholds"} {
			for _, by := range install[key] {
				links = append(links, filepath.Join(linkDir, by+suffix, id))
			}
		}
		for _, alias := range install["Alias"] {
			links = append(links, filepath.Join(linkDir, strings.Replace(alias, "@.", "@"+instanceOf(id)+".", 1)))
		}
		for _, also := range install["Also"] {
			if other, err := u.status(ctx, also); err == nil && !seen[also] && !skip[also] {
				seen[also], queue = true, append(queue, other)
			}
		}
	}
	return sorted(links)
}

func instanceOf(unit string) string {
	_, instance, _ := strings.Cut(strings.TrimSuffix(unit, filepath.Ext(unit)), "@")
	return instance
}

// TemplateOf returns the template of an instance, and any other unit's own name.
func TemplateOf(unit string) string { return strings.Replace(unit, "@"+instanceOf(unit)+".", "@.", 1) }

// installSection reads [Install] from a unit's file and drop-ins, as systemd.syntax(7) describes them.
func installSection(now unitStatus) map[string][]string {
	name := strings.TrimSuffix(now.id, filepath.Ext(now.id))
	prefix, instance, _ := strings.Cut(name, "@")
	specifiers := strings.NewReplacer("%n", now.id, "%N", name, "%p", prefix, "%i", instance, "%j", prefix[strings.LastIndex(prefix, "-")+1:])
	install := map[string][]string{}
	for _, file := range now.files {
		data, _ := durable.ReadFile(file, proc.OutputLimit)
		section, line := "", ""
		for part := range strings.Lines(string(bytes.TrimPrefix(data, []byte("\ufeff")))) {
			if part = strings.TrimSpace(part); strings.HasPrefix(part, "#") || strings.HasPrefix(part, ";") {
				continue
			}
			part, continued := strings.CutSuffix(part, `\`)
			if line += " " + part; continued {
				continue
			}
			key, value, assigns := strings.Cut(line, "=")
			key, line = strings.TrimSpace(key), ""
			names := strings.FieldsFunc(specifiers.Replace(value), func(r rune) bool { return strings.ContainsRune(" \t\"'", r) })
			switch {
			case strings.HasPrefix(key, "["):
				section = key
			case section != "[Install]" || !assigns:
			case len(names) == 0:
				delete(install, key)
			default:
				install[key] = append(install[key], names...)
			}
		}
	}
	return install
}

// presentLinks returns those of a unit's own links that exist.
func (s *System) presentLinks(ctx context.Context, now unitStatus, skip map[string]bool) []string {
	return slices.DeleteFunc(s.units.ownLinks(ctx, now, skip), func(path string) bool {
		target, err := os.Readlink(path)
		return err != nil || target == os.DevNull
	})
}

// enabled reports whether any of the links starts the unit. An init script's K links stop it.
func enabled(now unitStatus, links []string) bool {
	return slices.ContainsFunc(links, func(path string) bool { return now.script == "" || filepath.Base(path)[0] == 'S' })
}

// enable makes the links that a unit asks for, and removes those of old that it no longer does.
func (s *System) enable(ctx context.Context, now unitStatus, old []string) error {
	if now.script != "" {
		return s.switchScript(ctx, "enable", now)
	}
	wanted := s.units.ownLinks(ctx, now, nil)
	stale := slices.DeleteFunc(slices.Clone(old), func(path string) bool { return slices.Contains(wanted, path) })
	if err := removeLinks(stale); err != nil {
		return err
	}
	if len(wanted) == 0 && now.loaded {
		s.Note(report.Warnf("unit-not-enabled", "%s has no [Install] section that enables it, so enable_unit does not make it start at boot", now.id).
			Then("give it one, such as WantedBy=multi-user.target"))
	}
	return s.units.call(ctx, 0, func(ctx context.Context) error {
		if len(wanted) > 0 || !now.loaded {
			_, made, err := s.units.conn.EnableUnitFilesContext(ctx, []string{now.id}, false, false)
			if err != nil || len(made)+len(stale) == 0 {
				return err
			}
		}
		return s.units.conn.ReloadContext(ctx)
	})
}

// disable removes a unit's own links.
func (s *System) disable(ctx context.Context, now unitStatus) error {
	links := s.presentLinks(ctx, now, s.Enabling)
	switch {
	case !enabled(now, links):
		return nil
	case now.script != "":
		return s.switchScript(ctx, "disable", now)
	}
	return cmp.Or(removeLinks(links), s.units.reload(ctx))
}

// switchScript goes through systemctl, which knows the distribution's tool for init scripts.
func (s *System) switchScript(ctx context.Context, verb string, now unitStatus) error {
	return report.BlameRelease(proc.Command{Args: []string{"systemctl", verb, "--", now.id}}.Run(ctx))
}

// restoreLinks takes back what enabling or disabling a unit did. all is bootLinks from before.
func (s *System) restoreLinks(ctx context.Context, now unitStatus, old []string, all map[string]string) error {
	changed := slices.DeleteFunc(sorted(slices.Concat(old, s.units.ownLinks(ctx, now, nil))), func(path string) bool {
		target, _ := os.Readlink(path)
		return target == all[path] || target == os.DevNull
	})
	if len(changed) == 0 {
		return nil
	}
	errs := []error{removeLinks(changed)}
	for _, path := range changed {
		if dir := filepath.Dir(path); all[path] != "" {
			errs = append(errs, durable.MkdirAll(dir, 0o755), durable.Symlink(all[path], path), durable.SyncDir(dir))
		}
	}
	return errors.Join(append(errs, s.units.reload(ctx))...)
}

func removeLinks(paths []string) error {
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
