package units

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// systemd's own disable removes every link to a unit, the operator's too, and its
// enable removes none. So holdfast works out from a unit's [Install] section
// which links are the unit's own, and removes only those.

// linkSuffixes gives the ending of the directory in which each setting of [Install] puts its link.
var linkSuffixes = map[string]string{"WantedBy": ".wants", "RequiredBy": ".requires", "UpheldBy": ".upholds"}

// OwnLinks returns the paths of the links that enabling a unit makes, and those
// of the units in its Also=, unless skip has them.
func (u *Client) OwnLinks(ctx context.Context, now Status, skip map[string]bool) (links []string) {
	if now.Script != "" {
		links, _ = filepath.Glob("/etc/rc?.d/[SK][0-9][0-9]" + filepath.Base(now.Script))
		return links
	}
	seen := map[string]bool{now.ID: true}
	for queue := []Status{now}; len(queue) > 0; queue = queue[1:] {
		id := queue[0].ID
		install := installSection(queue[0])
		for key, suffix := range linkSuffixes {
			for _, by := range install[key] {
				links = append(links, filepath.Join(linkDir, by+suffix, id))
			}
		}
		for _, alias := range install["Alias"] {
			name := strings.Replace(alias, "@.", "@"+instanceOf(id)+".", 1)
			links = append(links, filepath.Join(linkDir, name))
		}
		for _, also := range install["Also"] {
			if other, err := u.Status(ctx, also); err == nil && !seen[also] && !skip[also] {
				seen[also] = true
				queue = append(queue, other)
			}
		}
	}
	return Sorted(links)
}

// installSection reads [Install] from a unit's file and drop-ins, as systemd.syntax(7) describes them.
func installSection(now Status) map[string][]string {
	name := strings.TrimSuffix(now.ID, filepath.Ext(now.ID))
	prefix, instance, _ := strings.Cut(name, "@")
	lastPart := prefix[strings.LastIndex(prefix, "-")+1:]
	specifiers := strings.NewReplacer("%n", now.ID, "%N", name, "%p", prefix, "%i", instance, "%j", lastPart)
	separates := func(r rune) bool { return strings.ContainsRune(" \t\"'", r) }
	install := map[string][]string{}
	for _, file := range now.Files {
		section := ""
		for _, line := range joinedLines(file) {
			key, value, assigns := strings.Cut(line, "=")
			key = strings.TrimSpace(key)
			if strings.HasPrefix(key, "[") {
				section = key
				continue
			}
			if section != "[Install]" || !assigns {
				continue
			}
			names := strings.FieldsFunc(specifiers.Replace(value), separates)
			if len(names) == 0 {
				delete(install, key)
			} else {
				install[key] = append(install[key], names...)
			}
		}
	}
	return install
}

// joinedLines returns the lines of a unit's file without its comments, and with continued lines joined.
func joinedLines(file string) (lines []string) {
	data, _ := durable.ReadFile(file, proc.OutputLimit)
	line := ""
	for part := range strings.Lines(string(textfile.TrimBOM(data))) {
		part = strings.TrimSpace(part)
		if strings.HasPrefix(part, "#") || strings.HasPrefix(part, ";") {
			continue
		}
		part, continued := strings.CutSuffix(part, `\`)
		line += " " + part
		if !continued {
			lines = append(lines, line)
			line = ""
		}
	}
	return lines
}

// PresentLinks returns those of a unit's own links that exist.
func (u *Client) PresentLinks(ctx context.Context, now Status, skip map[string]bool) []string {
	return slices.DeleteFunc(u.OwnLinks(ctx, now, skip), func(path string) bool {
		target, err := os.Readlink(path)
		return err != nil || target == os.DevNull
	})
}

// Enabled reports whether any of the links starts the unit. An init script's K links stop it.
func Enabled(now Status, links []string) bool {
	return slices.ContainsFunc(links, func(path string) bool {
		return now.Script == "" || filepath.Base(path)[0] == 'S'
	})
}

// Enable makes the links that a unit asks for, and removes those of old that it no longer does.
func (u *Client) Enable(ctx context.Context, now Status, old []string) error {
	if now.Script != "" {
		return u.switchScript(ctx, "enable", now)
	}
	wanted := u.OwnLinks(ctx, now, nil)
	stale := slices.DeleteFunc(slices.Clone(old), func(path string) bool { return slices.Contains(wanted, path) })
	if err := RemoveLinks(stale); err != nil {
		return err
	}
	return u.call(ctx, 0, func(ctx context.Context) error {
		if len(wanted) > 0 || !now.Loaded {
			_, made, err := u.conn.EnableUnitFilesContext(ctx, []string{now.ID}, false, false)
			if err != nil || len(made)+len(stale) == 0 {
				return err
			}
		}
		return u.conn.ReloadContext(ctx)
	})
}

// Disable removes a unit's own links, but not those of the units in skip that its Also= names.
func (u *Client) Disable(ctx context.Context, now Status, skip map[string]bool) error {
	links := u.PresentLinks(ctx, now, skip)
	switch {
	case !Enabled(now, links):
		return nil
	case now.Script != "":
		return u.switchScript(ctx, "disable", now)
	}
	// systemd reads its files again even if only some of the links could be removed.
	removeErr := RemoveLinks(links)
	reloadErr := u.ReloadFiles(ctx)
	return cmp.Or(removeErr, reloadErr)
}

// switchScript goes through systemctl, which knows the distribution's tool for init scripts.
func (u *Client) switchScript(ctx context.Context, verb string, now Status) error {
	return report.BlameRelease(proc.Command{Args: []string{"systemctl", verb, "--", now.ID}}.Run(ctx))
}

// RestoreLinks takes back what enabling or disabling a unit did. all is BootLinks from before.
func (u *Client) RestoreLinks(ctx context.Context, now Status, old []string, all map[string]string) error {
	changed := slices.DeleteFunc(Sorted(slices.Concat(old, u.OwnLinks(ctx, now, nil))), func(path string) bool {
		target, _ := os.Readlink(path)
		return target == all[path] || target == os.DevNull
	})
	if len(changed) == 0 {
		return nil
	}
	errs := []error{RemoveLinks(changed)}
	for _, path := range changed {
		if all[path] == "" {
			continue
		}
		// As much as possible is put back, whatever fails.
		dir := filepath.Dir(path)
		errs = append(errs, durable.MkdirAll(dir, 0o755))
		errs = append(errs, durable.Symlink(all[path], path))
		errs = append(errs, durable.SyncDir(dir))
	}
	errs = append(errs, u.ReloadFiles(ctx))
	return errors.Join(errs...)
}
