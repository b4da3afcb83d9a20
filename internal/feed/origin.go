package feed

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/release"
	"holdfast/internal/versions"
)

const (
	// originName is a file in the directory of each version that came from the feed.
	originName  = "from-feed"
	originLimit = 4 << 10
	// askedFor is how long after holdfast update a try may begin outside the window.
	askedFor = time.Hour
	// recordLimit is far above the size of any record of a converge.
	recordLimit = 1 << 30
)

// origin says that a version came from the feed, and so needs permission for its first change.
type origin struct {
	// Machine identifies the host that took it. If it is empty or another host's, the version came by hand.
	Machine string `json:"machine"`
	// Asked is when an operator last asked for the version with holdfast update.
	Asked time.Time `json:"asked,omitzero"`
	// Pin is the pin that the delivery dropped.
	Pin string `json:"pin,omitempty"`
}

func machine(host layout.Layout) string { return release.Hash([]byte(MachineID(host)))[:16] }

func (o origin) write(versionDir string) error {
	data, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(versionDir, originName), append(data, '\n'), 0o644)
}

// MarkTaken notes, in the directory of a version that is about to be added, that it comes from the feed.
// asked is set for holdfast update.
func MarkTaken(host layout.Layout, stagedDir string, asked bool) error {
	st := versions.On(host).Read()
	o := origin{Machine: machine(host), Pin: st.Pin}
	selected, _ := st.Select()
	if overtaken, isPending := pending(host, selected.Name); isPending {
		o.Pin = overtaken.Pin
	}
	if asked {
		o.Asked = time.Now()
	}
	return o.write(stagedDir)
}

// MarkByHand notes that a version which is about to be added does not come from the feed, unless
// MarkTaken has said that it does. Only one whose name the feed has delivered before needs the note.
func MarkByHand(host layout.Layout, stagedDir, name string) error {
	if !slices.Contains(readTaken(host), name) {
		return nil
	}
	return markByHand(stagedDir)
}

func markByHand(versionDir string) error {
	if durable.Exists(filepath.Join(versionDir, originName)) {
		return nil
	}
	return origin{}.write(versionDir)
}

// readOrigin reports whether a version came from the feed. One that has no such file did if it counts as taken.
func readOrigin(host layout.Layout, name string) (o origin, found bool) {
	data, err := durable.ReadFile(host.Versions(name, originName), originLimit)
	if errors.Is(err, fs.ErrNotExist) {
		taken := slices.Contains(readTaken(host), name) && durable.Exists(host.Versions(name))
		return origin{Machine: machine(host)}, taken
	}
	if err != nil || json.Unmarshal(data, &o) != nil {
		return origin{}, false
	}
	return o, o.Machine == machine(host)
}

// pending returns the origin of a version whose release has yet to make its first change.
// A rollback to a version is never pending, and neither is the trial of its program alone.
func pending(host layout.Layout, name string) (origin, bool) {
	o, fromFeed := readOrigin(host, name)
	if !fromFeed {
		return o, false
	}
	st := versions.On(host).Read()
	v, _ := st.Find(name)
	_, programFirst := st.Bridge(name)
	if v.Release() == "" || programFirst || st.ReleasePassed(v.Release()) {
		return o, false
	}
	installed := installedRelease(host)
	rollback := st.Pin == name || st.WentBackTo(name) || st.ReleaseNewer(installed, v)
	return o, !rollback && !durable.SameFile(installed, v.Release())
}

// Pending reports whether a version came from the feed, and needs permission for its first change.
func Pending(host layout.Layout, name string) bool {
	_, is := pending(host, name)
	return is
}

// Applied reports whether a version's release is the one in place.
func Applied(host layout.Layout, name string) bool {
	return durable.SameFile(installedRelease(host), host.Versions(name, versions.ReleaseName))
}

// installedRelease returns the directory of the release that is in place, or "". It goes by the engine's
// record, which is written and undone together with the change, so no kill can come between the two.
func installedRelease(host layout.Layout) string {
	var record struct {
		Release string `json:"release"`
	}
	data, err := durable.ReadKept(host.State("record.json"), recordLimit)
	if err != nil || json.Unmarshal(data, &record) != nil {
		return ""
	}
	return record.Release
}

// lockTaken guards the origins of all versions, and the list of those that were taken.
func lockTaken(ctx context.Context, host layout.Layout) (unlock func(), err error) {
	return lock(ctx, host, "taken.lock")
}

// SetAsked says whether an operator wants the selected version now, whatever the window.
// It does nothing unless that version is pending.
func SetAsked(ctx context.Context, host layout.Layout, asked bool) error {
	v, _ := versions.On(host).Read().Select()
	if !Pending(host, v.Name) {
		return nil
	}
	unlock, err := lockTaken(ctx, host)
	if err != nil {
		return err
	}
	defer unlock()
	o, here := readOrigin(host, v.Name)
	if !here {
		return nil // it has just been put off
	}
	o.Asked = time.Time{}
	if asked {
		o.Asked = time.Now()
	}
	return o.write(v.Dir)
}

// waivesWindow reports whether a try that began at that time is one that an operator asked for.
func (o origin) waivesWindow(began time.Time) bool {
	return !o.Asked.IsZero() && began.Sub(o.Asked).Abs() < askedFor
}

// markElsewhere keeps versions that came by hand from needing permission once they count as taken.
// One that has passed needs that too, since a retry takes its pass back.
func markElsewhere(host layout.Layout, names []string) error {
	st := versions.On(host).Read()
	for _, name := range names {
		v, here := st.Find(name)
		if !here {
			continue
		}
		if err := markByHand(v.Dir); err != nil {
			return err
		}
	}
	return nil
}
