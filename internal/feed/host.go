package feed

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/feed/fetch"
	"holdfast/internal/release"
	"holdfast/internal/versions"
)

const (
	takenKept      = 200
	takenLimit     = 64 << 10
	machineIDLimit = 4 << 10
)

func (c *Client) readHostState(p *pollState) (hostState, error) {
	window, err := config.ParseWindow(p.cfg.Window)
	if err != nil {
		return hostState{}, err
	}
	st := versions.On(c.Host).Read()
	selected, _ := st.Select()
	h := hostState{
		machineID:     MachineID(c.Host),
		selected:      selected.Name,
		moved:         followedAnother(c.Host, p.cfg),
		pinned:        st.Pin,
		failed:        slices.Collect(maps.Keys(st.Failed)),
		taken:         readTaken(c.Host),
		paused:        st.Paused(),
		held:          st.Held(),
		asked:         c.Asked,
		notAdmitted:   p.notAdmitted,
		onTrial:       c.OnTrial != nil && c.OnTrial(),
		outsideWindow: !window.OpenOn(c.Host),
	}
	if c.Failing != nil {
		name, reason := c.Failing()
		if back, _ := st.WayBack(name); name != "" && back.Release() == "" {
			h.failing = name
			h.failingReason = reason
			h.failed = append(h.failed, name)
		}
	}
	for _, v := range st.Versions {
		h.installed = append(h.installed, installed{
			name:       v.Name,
			tag:        release.Tag(filepath.Join(v.Dir, versions.ReleaseName)),
			hasRelease: v.Release() != "",
			dir:        v.Dir,
		})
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
	return keptIndex(host, *cfg.Feed).revokes(version, release.Tag(host.Versions(version, versions.ReleaseName)))
}

// keptIndex returns the last index that the host accepted, with the revocations that the feed has lost.
// It may be empty.
func keptIndex(host layout.Layout, cfg config.Feed) Index {
	u, err := fetch.ParseURL(cfg.URL)
	if err != nil {
		return Index{}
	}
	path := keptPath(host, u, cfg.Channel)
	kept, _ := durable.ReadFile(path, indexLimit)
	x, _ := unverifiedIndex(cfg.Channel, kept) // it was verified before it was kept
	x.Revoked = append(x.Revoked, readLost(path)...)
	return x
}

// followedAnother reports whether the host has kept an index of another feed or channel than the one in cfg.
func followedAnother(host layout.Layout, cfg config.Feed) bool {
	u, err := fetch.ParseURL(cfg.URL)
	if err != nil {
		return false
	}
	dir, own := filepath.Split(keptPath(host, u, cfg.Channel))
	entries, _ := os.ReadDir(dir) // a new host has no such directory
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		return strings.HasSuffix(e.Name(), indexSuffix) && e.Name() != own
	})
}

func readTaken(host layout.Layout) []string {
	text, _ := durable.ReadFile(host.State("feed", "taken"), takenLimit) // a file that cannot be read counts as empty
	return strings.Fields(string(text))
}

func writeTaken(host layout.Layout, names []string) error {
	latest := names[max(0, len(names)-takenKept):]
	return durable.WriteWithDirs(host.State("feed", "taken"), []byte(strings.Join(latest, "\n")+"\n"), 0o644)
}

// remember adds versions that the host has to those that were taken, and writes nothing if there are none.
func (c *Client) remember(ctx context.Context, p *pollState, x Index, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	// A delivery ends the supervisor, and with it ctx.
	unlock, err := lockTaken(context.WithoutCancel(ctx), c.Host)
	if err != nil {
		return err
	}
	defer unlock()
	h, err := c.readHostState(p)
	if err != nil {
		return err
	}
	for _, name := range names {
		// One that has been put off meanwhile must be offered again.
		if h.has(x, name) || slices.Contains(h.failed, name) {
			h.taken = slices.DeleteFunc(h.taken, func(old string) bool { return old == name })
			h.taken = append(h.taken, name)
		}
	}
	return writeTaken(c.Host, h.taken)
}
