package versions

import (
	"slices"
	"time"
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

// Intended is what Select would return if no program were damaged. Its release
// is the host's, and a repair must keep it.
func (st State) Intended() (Version, bool) {
	st.Versions = st.all()
	return st.Select()
}

// WayBack returns the version that the launcher would go back to from name.
func (st State) WayBack(name string) (Version, bool) {
	for _, good := range []string{st.KnownGood, st.PreviousGood} {
		if v, ok := st.Find(good); ok && good != name && !st.HasFailed(good) {
			return v, true
		}
	}
	if st.KnownGood == name {
		return Version{}, false
	}
	return st.Find(st.KnownGood)
}

// Find returns the version of that name.
func (st State) Find(name string) (Version, bool) {
	return st.first(func(v Version) bool { return v.Name == name })
}

// HasFailed reports whether name is marked failed.
func (st State) HasFailed(name string) bool { return st.Failed[name] != "" }

// Paused reports whether the operator has asked for hands off.
func (st State) Paused() bool { return time.Now().Before(st.PausedUntil) }

// Held reports whether an operator's pin keeps new versions from running.
func (st State) Held() bool {
	_, pinned := st.Find(st.Pin)
	return pinned && st.Hold
}

// Starts returns how many starts of name have not yet worked. It passes
// StartLimit only when there is nothing to go back to.
func (st State) Starts(name string) int {
	if name != st.LastStarted {
		return 0
	}
	return st.Count
}

// WhyLeaving says why a version that has used up its starts does not work.
func (st State) WhyLeaving(name string) string {
	if st.leaving == name && st.reason != "" {
		return st.reason
	}
	return "it crashed, hung or was killed on three starts in a row"
}

func (st State) selects(name string) bool {
	v, ok := st.Select()
	return ok && v.Name == name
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

// all returns the versions, damaged ones too, newest first.
func (st State) all() []Version {
	return slices.SortedFunc(slices.Values(slices.Concat(st.Versions, st.Damaged)), newestFirst)
}

// retirable returns what a host that runs the known-good version no longer needs.
func (st State) retirable() []Version {
	var old []Version
	later := true
	for _, v := range st.all() {
		later = later && v.Name != st.KnownGood
		named := v.Name == st.KnownGood || v.Name == st.PreviousGood || v.Name == st.Pin
		if !named && (!later || st.HasFailed(v.Name)) {
			old = append(old, v)
		}
	}
	return old
}
