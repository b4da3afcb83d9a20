package feed

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/fetch"
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/versions"
)

const (
	takenKept      = 200
	takenLimit     = 64 << 10
	machineIDLimit = 4 << 10
)

func (c *Client) standing(v *visit) (standing, error) {
	window, err := config.ParseWindow(v.cfg.Window)
	if err != nil {
		return standing{}, err
	}
	st := versions.On(c.Host).Read()
	taken, _ := durable.ReadFile(c.Host.State("feed", "taken"), takenLimit) // a file that cannot be read counts as empty
	h := standing{
		machineID: MachineID(c.Host), pinned: st.Pin,
		failed: slices.Collect(maps.Keys(st.Failed)), taken: strings.Fields(string(taken)),
		paused: st.Paused(), held: st.Held(), asked: c.Asked, notAdmitted: v.notAdmitted,
		onTrial: c.OnTrial != nil && c.OnTrial(), outsideWindow: !window.Open(time.Now()),
	}
	if c.Failing != nil {
		name, reason := c.Failing()
		if back, _ := st.WayBack(name); name != "" && back.Release() == "" {
			h.stuck, h.stuckBy, h.failed = name, reason, append(h.failed, name)
		}
	}
	for _, v := range st.Versions {
		h.installed = append(h.installed, installed{v.Name, release.Tag(filepath.Join(v.Dir, versions.ReleaseName)), v.Release() != "", v.Dir})
	}
	return h, nil
}

// MachineID returns systemd's id for the host, else that of D-Bus, else the host name.
func MachineID(host layout.Layout) string {
	for _, path := range []string{"/etc/machine-id", "/var/lib/dbus/machine-id"} {
		data, _ := durable.ReadFile(host.Path(path), machineIDLimit)
		if id := strings.TrimSpace(string(data)); id != "" && id != "uninitialized" {
			return id
		}
	}
	name, _ := os.Hostname()
	return name
}

// Revoked reports whether the last index that the host accepted revokes a version, or the
// release that it carries. The markers do not say so of a version that had failed before.
func Revoked(host layout.Layout, version string) bool {
	cfg, _ := config.Load(host)
	if cfg.Feed == nil {
		return false
	}
	u, err := fetch.ParseURL(cfg.Feed.URL)
	if err != nil {
		return false
	}
	path := keptPath(host, u, cfg.Feed.Channel)
	kept, _ := durable.ReadFile(path, indexLimit)
	x, _ := unverifiedIndex(cfg.Feed.Channel, kept) // it was verified before it was kept
	x.Revoked = append(x.Revoked, readLost(path)...)
	return x.revokes(version, release.Tag(host.Versions(version, versions.ReleaseName)))
}

// remember adds versions to those that were taken, and writes nothing if there are none.
func (c *Client) remember(taken []string, more ...string) error {
	if len(more) == 0 {
		return nil
	}
	taken = append(slices.DeleteFunc(taken, func(name string) bool { return slices.Contains(more, name) }), more...)
	return durable.WriteWithDirs(c.Host.State("feed", "taken"), []byte(strings.Join(taken[max(0, len(taken)-takenKept):], "\n")+"\n"), 0o644)
}
