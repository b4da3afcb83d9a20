package apt

import (
	"path"
	"time"

	"holdfast/internal/host/stale"
)

// ChangedModules says when a change that has been made replaced the modules of each interpreter.
// An interpreter reads such a file and closes it, so a process does not show which ones it runs.
func (c *Change) ChangedModules() map[string]time.Time {
	// Debian's policy for each language says how the packages of its modules are named.
	patterns := map[string][]string{
		"python": {"python3-*", "libpython3*"},
		"perl":   {"lib*-perl", "perl-modules-*"},
		"ruby":   {"ruby-*", "libruby*"},
		"node":   {"node-*"},
		"java":   {"lib*-java"},
	}
	changed := map[string]time.Time{}
	status, err := readStatus(dpkgDir)
	if err != nil {
		return nil // the next plan reports it
	}
	for _, m := range c.Moves {
		if m.Old.Version == "" || m.Old.Version == m.New.Version {
			continue
		}
		at := stale.ChangedAt(status.packages[m.Name].info("list"))
		for interpreter, names := range patterns {
			for _, pattern := range names {
				matches, _ := path.Match(pattern, baseName(m.Name)) // the patterns are sound
				if matches && at.After(changed[interpreter]) {
					changed[interpreter] = at
				}
			}
		}
	}
	return changed
}
