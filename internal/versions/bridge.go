package versions

import (
	"context"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"strconv"

	"holdfast/internal/base/durable"
)

// A rollback is done by the known-good version's program, so that program must
// understand the release on trial. Where it does not, the new version gets a
// bridge: a version with the new program and the known-good release. The new
// version first runs its bridge's release, and when that has held, the bridge
// becomes known-good. The new version stays selected all along, so an older
// launcher and script need to know nothing of this.

const bridgeSuffix = "~program-first"

// BridgeName returns the name of a version's bridge.
func BridgeName(name string) string {
	if !ValidName(name + bridgeSuffix) {
		name = fmt.Sprintf("%.100s-%08x", name, crc32.ChecksumIEEE([]byte(name)))
	}
	return name + bridgeSuffix
}

// Bridge returns the bridge of name, if it has one that has yet to become known-good.
func (st State) Bridge(name string) (Version, bool) {
	back, some := st.WayBack(name)
	if !some || st.TrialOver(name) {
		return Version{}, false
	}
	bridge, here := st.Find(BridgeName(name))
	return bridge, here && !st.HasFailed(bridge.Name) && back.Name != bridge.Name
}

// AdmitBridge makes the staged directory, whose content is synced, the bridge of
// name. It arrives just before name, so that a revocation of name selects it.
func (s Store) AdmitBridge(ctx context.Context, staged, name string) error {
	setArrival := func(dir string, n int64) error {
		return durable.WriteFile(filepath.Join(dir, arrivalFile), []byte(strconv.FormatInt(n, 10)+"\n"), 0o644)
	}
	return s.locked(ctx, func(st State) error {
		v, _ := st.Select()
		if v.Name != name {
			return ErrNotSelected
		}
		if back, _ := st.WayBack(name); back.Name == BridgeName(name) {
			return nil // another process has made it meanwhile, and it has passed
		}
		// The newest moves first, so that a kill leaves the order as it was.
		for _, later := range st.All() {
			if later.Arrival >= max(v.Arrival, 1) {
				if err := setArrival(later.Dir, later.Arrival+1); err != nil {
					return err
				}
			}
		}
		if err := setArrival(staged, max(v.Arrival, 1)); err != nil {
			return err
		}
		if err := s.remove(failedFile(BridgeName(name))); err != nil {
			return err
		}
		return s.moveIn(staged, BridgeName(name))
	})
}

// PassBridge makes the bridge of name known-good. The start under way becomes
// the first of the trial that follows. Its errors are those of Pass.
func (s Store) PassBridge(ctx context.Context, name string) error {
	return s.locked(ctx, func(st State) error {
		bridge, pending := st.Bridge(name)
		if !pending || !st.selects(name) {
			return ErrNotSelected
		}
		if st.Starts(name) > 1 {
			if err := s.write(countFile, "1"); err != nil {
				return err
			}
		}
		return s.makeKnownGood(st, bridge.Name)
	})
}
