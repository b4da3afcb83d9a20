package footprint

import (
	"path/filepath"
	"slices"
	"testing"
)

func TestTheRulesIgnoreTheAccountFilesAndTheirBackups(t *testing.T) {
	for _, pattern := range slices.Concat(Debian.Ignored, Debian.Caches) {
		if _, err := filepath.Match(pattern, pattern); err != nil {
			t.Errorf("%s: %v", pattern, err)
		}
	}
	for path, ignored := range map[string]bool{
		"/etc/passwd": true, "/etc/passwd-": true, "/etc/group+": true, "/etc/shadow.lock": true, "/etc/subuid-": true,
		"/etc/groups.conf": false, "/etc/passwdqc.conf": false,
	} {
		if Debian.ignores(path) != ignored {
			t.Errorf("%s is ignored: %t", path, !ignored)
		}
	}
}
