package apt

import (
	_ "embed"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
)

// A package's script restarts its service as soon as the package is set up, which is before the release's
// files are in place. So the scripts get a systemctl that puts such a restart off. A service that does not
// run is still started, since the script of another package may need it.

//go:embed systemctl.sh
var systemctlStandIn []byte

func (h *Host) standInPath(name string) string { return filepath.Join(h.workPath("stand-ins"), name) }

// deferRestarts has the scripts of a change leave the waiting units running as they are.
func (h *Host) deferRestarts(c *Change) error {
	if err := durable.RemoveIfThere(h.standInPath("deferred")); err != nil {
		return err
	}
	if len(h.Waiting) == 0 || c.Last || !durable.Exists("/bin/systemctl") {
		return nil
	}
	waiting := strings.Join(h.Waiting, "\n") + "\n"
	if err := durable.WriteWithDirs(h.standInPath("waiting"), []byte(waiting), 0o644); err != nil {
		return err
	}
	if err := durable.WriteFile(h.standInPath("systemctl"), systemctlStandIn, 0o755); err != nil {
		return err
	}
	c.standIns = h.standInPath("")
	return nil
}

// Deferred returns the waiting units that the scripts of the last change would have restarted or reloaded.
func (h *Host) Deferred() ([]string, error) {
	text, err := readText(h.standInPath("deferred"))
	noted := strings.Fields(text)
	unasked := func(unit string) bool { return !slices.Contains(noted, unit) }
	return slices.DeleteFunc(slices.Clone(h.Waiting), unasked), err
}
