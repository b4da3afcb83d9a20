package versions

import (
	"context"
	"slices"
	"strings"
)

// WayBack returns the version that a rollback from name goes to. That is the last good version
// that can run on the host's data, or else the last unproven one that can. If none can, it is
// the last good one all the same, whose converge then waits for a person to restore the data.
// rollback.sh makes the same choice.
func (st State) WayBack(name string) (Version, bool) {
	good := st.soundAmong(name, st.KnownGood, st.PreviousGood)
	unproven := st.soundAmong(name, st.Unproven, st.previousUnproven)
	for _, v := range slices.Concat(good, unproven) {
		if st.CanServe(v) {
			return v, true
		}
	}
	if len(good) == 0 {
		return Version{}, false
	}
	return good[0], true
}

// soundAmong returns those of the named versions, other than except, that are here and have not failed.
func (st State) soundAmong(except string, names ...string) (sound []Version) {
	for _, name := range names {
		v, here := st.Find(name)
		if here && name != except && !st.HasFailed(name) {
			sound = append(sound, v)
		}
	}
	return sound
}

// CanServe reports whether a version has a release, and one that can run on the host's data.
func (st State) CanServe(v Version) bool {
	return v.Release() != "" && !slices.Contains(st.tooOld, v.Name)
}

// WentBackTo reports whether name arrived before a version that has finished its trial.
// Only a rollback selects such a version, and a rollback is not judged as a new release is.
func (st State) WentBackTo(name string) bool {
	self, here := st.Find(name)
	return here && slices.ContainsFunc(st.All(), func(v Version) bool {
		return st.TrialOver(v.Name) && newestFirst(v, self) < 0
	})
}

// SetTooOld records which versions cannot run on the host's data. The launcher and the
// script cannot find that out, since they read no release. It writes only if the list changes.
func (s Store) SetTooOld(ctx context.Context, names []string) error {
	return s.locked(ctx, func(st State) error {
		if slices.Equal(st.tooOld, names) {
			return nil
		}
		if len(names) == 0 {
			return s.remove(tooOldFile)
		}
		return s.writeUrgent(tooOldFile, strings.Join(names, " "))
	})
}

// Redirect mends a rollback that has selected name, which cannot run on the data, while the
// release of a failed version is still installed. It pins a version that can take that
// release's place, if there is one, and returns its name.
func (s Store) Redirect(ctx context.Context, name, installed string) (pinned string, err error) {
	err = s.locked(ctx, func(st State) error {
		selected, _ := st.Select()
		if selected.Name != name || st.CanServe(selected) || st.Hold || st.Paused() {
			return nil
		}
		left, _ := st.owning(installed)
		back, _ := st.WayBack(left.Name)
		if !st.HasFailed(left.Name) || !st.CanServe(back) {
			return nil
		}
		if err := s.writeUrgent(pinFile, back.Name); err != nil {
			return err
		}
		pinned = back.Name
		return nil
	})
	return pinned, err
}
