package versions

import (
	"slices"
	"time"

	"holdfast/internal/base/durable"
)

// Select returns the version to run: the pin, if it names a version; else the
// newest that has not failed; else known-good; else the newest. It returns
// false only if there is no version at all.
func (st State) Select() (Version, bool) {
	if v, ok := st.Find(st.Pin); ok {
		return v, true
	}
	if v, ok := st.newestSound(); ok {
		return v, true
	}
	if v, ok := st.Find(st.KnownGood); ok {
		return v, true
	}
	if len(st.Versions) > 0 {
		return st.Versions[0], true
	}
	return Version{}, false
}

// Intended is what Select would return if no program were damaged. A delivery
// that repairs the program must keep this version's release.
func (st State) Intended() (Version, bool) {
	st.Versions = st.All()
	return st.Select()
}

// TrialOver reports whether name has finished its trial, as known-good or as unproven.
func (st State) TrialOver(name string) bool {
	return name != "" && (name == st.KnownGood || name == st.Unproven)
}

// ReleasePassed reports whether the release in dir has ever finished a trial
// here. One that is gone counts, since only the end of a later trial deletes it.
func (st State) ReleasePassed(dir string) bool {
	v, here := st.owning(dir)
	return !here || slices.Contains([]string{st.KnownGood, st.PreviousGood, st.onceUnproven}, v.Name)
}

// ReleasesAfter returns the releases of the versions that arrived after name.
func (st State) ReleasesAfter(name string) (dirs []string) {
	self, here := st.Find(name)
	for _, v := range st.All() {
		if here && newestFirst(v, self) < 0 && v.Release() != "" {
			dirs = append(dirs, v.Release())
		}
	}
	return dirs
}

// ReleaseNewer reports whether the release in dir arrived after the version than.
func (st State) ReleaseNewer(dir string, than Version) bool {
	v, here := st.owning(dir)
	than, _ = st.Find(than.Name)
	return here && than.Name != "" && newestFirst(v, than) < 0
}

// owning returns the version, damaged or not, whose release is in dir.
func (st State) owning(dir string) (Version, bool) {
	st.Versions = st.All()
	return st.first(func(v Version) bool { return durable.SameFile(v.Release(), dir) })
}

// Find returns the version of that name.
func (st State) Find(name string) (Version, bool) {
	return st.first(func(v Version) bool { return v.Name == name })
}

// HasFailed reports whether name is marked failed.
func (st State) HasFailed(name string) bool { return st.Failed[name] != "" }

// UnlessFailed returns name, or "" if it has failed. A failed version is no longer good,
// even while a marker still says so.
func (st State) UnlessFailed(name string) string {
	if st.HasFailed(name) {
		return ""
	}
	return name
}

// Paused reports whether the operator has asked holdfast to change nothing.
func (st State) Paused() bool { return time.Now().Before(st.PausedUntil) }

// Held reports whether an operator's pin keeps new versions from running.
func (st State) Held() bool {
	_, pinned := st.Find(st.Pin)
	return pinned && st.Hold
}

// Starts returns how many starts of name have not yet worked. It passes
// StartLimit only during a pause, or when there is nothing to roll back to.
func (st State) Starts(name string) int {
	if name != st.LastStarted {
		return 0
	}
	return st.Count
}

// WhyFailing says why a version that has used up its starts does not work.
func (st State) WhyFailing(name string) string {
	if st.failing == name && st.reason != "" {
		return st.reason
	}
	return CrashedReason
}

func (st State) selects(name string) bool {
	v, ok := st.Select()
	return ok && v.Name == name
}

func (st State) isNewest(name string) bool {
	return len(st.Versions) > 0 && st.Versions[0].Name == name
}

func (st State) newestSound() (Version, bool) {
	return st.first(func(v Version) bool { return !st.HasFailed(v.Name) })
}

func (st State) first(match func(Version) bool) (Version, bool) {
	if i := slices.IndexFunc(st.Versions, match); i >= 0 {
		return st.Versions[i], true
	}
	return Version{}, false
}

// All returns the versions, damaged ones too, newest first.
func (st State) All() []Version {
	return slices.SortedFunc(slices.Values(slices.Concat(st.Versions, st.Damaged)), newestFirst)
}
