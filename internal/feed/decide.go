package feed

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"holdfast/internal/feed/bundle"
)

// hostState is all that a decision needs to know of a host.
type hostState struct {
	machineID string
	installed []installed
	selected  string
	pinned    string
	failed    []string
	// taken are the versions that the feed delivered before. They may have been deleted since.
	taken []string
	// failing is a version that fails its trial with no release to roll back to. It is among failed.
	failing, failingReason string
	// notAdmitted are the versions with waves that the fleet server has not let this host take.
	notAdmitted []string

	paused, held, onTrial, outsideWindow bool
	// moved is set if the host has followed another channel or feed before.
	moved bool
	// asked is set for holdfast update, which waits for neither the window nor a trial.
	asked bool
}

type installed struct {
	name, tag  string
	hasRelease bool
	dir        string
}

// decision is what a host should do about an index.
type decision struct {
	// rollBack are the versions on disk that carry a revoked release.
	rollBack []string
	take     *Release
	// waiting is a version that the host will take or roll back from, once why no longer holds.
	waiting string
	why     Delay
}

// Delay is why a host does not yet act on what the feed says.
type Delay string

// The delays.
const (
	Paused        Delay = "paused"
	Held          Delay = "held"
	OnTrial       Delay = "trial"
	OutsideWindow Delay = "window"
	// These two say why a newer release is not offered to this host at all.
	OutsideRollout Delay = "rollout"
	NotAdmitted    Delay = "waves"
	// These three are only for a version that the host has, and has not applied.
	Withdrawn    Delay = "revoked"
	OtherChannel Delay = "channel"
	Unlisted     Delay = "unlisted"
)

var explanations = map[Delay]string{
	Paused:         "holdfast is paused",
	Held:           "the host is held",
	OnTrial:        "another version is on trial",
	OutsideWindow:  "the window is closed",
	OutsideRollout: "its rollout does not include this host yet",
	NotAdmitted:    "it goes out in waves, and no fleet server has admitted this host yet",
	Withdrawn:      "its release was revoked",
	OtherChannel:   "the channel that the host follows now does not have it",
	Unlisted:       "the feed no longer lists it",
}

// Explain says what the delay is.
func (d Delay) Explain() string {
	if text, known := explanations[d]; known {
		return text
	}
	return string(d)
}

// Place returns where a host stands in a version's rollout, from 0 to 99. A rollout
// includes the host if its percentage is greater. For each version, other hosts go first.
func Place(machineID, version string) int {
	sum := sha256.Sum256([]byte(machineID + "\n" + version))
	return int(binary.BigEndian.Uint64(sum[:]) % 100)
}

func decide(x Index, h hostState) decision {
	var d decision
	hasRelease := false
	for _, v := range h.installed {
		if h.runnable(x, v) {
			hasRelease = true
		}
		alreadyLeft := slices.Contains(h.failed, v.name) && v.name != h.pinned
		if x.revokes(v.name, v.tag) && !alreadyLeft {
			d.rollBack = append(d.rollBack, v.name)
		}
	}
	offered, withheld := h.offered(x, hasRelease)
	switch {
	case len(offered) > 0:
		d.waiting = offered[0].Version
	case len(d.rollBack) > 0:
		d.waiting = d.rollBack[0]
	default:
		return withheld
	}
	// A host with no release that it can run, because it is new or all that it has is
	// revoked or has failed, has nothing to protect, and waits for no window.
	needNotWait := h.asked || !hasRelease
	nothingToWaitFor := !h.onTrial && !h.outsideWindow
	switch {
	case h.paused:
		return decision{waiting: d.waiting, why: Paused}
	case h.held:
		return decision{waiting: d.waiting, why: Held}
	case len(offered) == 0:
		return decision{rollBack: d.rollBack}
	case needNotWait || nothingToWaitFor:
		return decision{rollBack: d.rollBack, take: &offered[0]}
	case h.onTrial:
		d.why = OnTrial
		return d
	}
	// An urgent release does not wait because an ordinary one came after it.
	if i := slices.IndexFunc(offered, func(r Release) bool { return r.Urgent }); i >= 0 {
		return decision{rollBack: d.rollBack, take: &offered[i]}
	}
	d.why = OutsideWindow
	return d
}

// runnable reports whether a version has a release that the host may run.
func (h hostState) runnable(x Index, v installed) bool { return v.hasRelease && h.usable(x, v) }

// usable reports whether a version is neither revoked nor failed.
func (h hostState) usable(x Index, v installed) bool {
	return !x.revokes(v.name, v.tag) && !slices.Contains(h.failed, v.name)
}

// inRollout reports whether the index offers a release to this host, or leaves that to the fleet server.
func (h hostState) inRollout(r Release) bool {
	return r.Waves != nil || Place(h.machineID, r.Version) < r.Rollout
}

// offered lists, newest first, the releases that this host may take. The list ends at
// one that the host has, or has had, so that it never downgrades by accident.
// withheld names the newest release that the host may not take yet, and says why.
func (h hostState) offered(x Index, hasRelease bool) (offered []Release, withheld decision) {
	withhold := func(r Release, why Delay) {
		if withheld.waiting == "" {
			withheld = decision{waiting: r.Version, why: why}
		}
	}
	for _, r := range h.candidates(x) {
		if h.has(x, r.Version) {
			return offered, withheld
		}
		if slices.Contains(h.failed, r.Version) {
			continue
		}
		switch {
		case slices.Contains(h.taken, r.Version) && hasRelease:
			if h.asked && h.inRollout(r) && !slices.Contains(h.notAdmitted, r.Version) {
				offered = append(offered, r)
			}
			return offered, withheld
		case slices.Contains(h.notAdmitted, r.Version):
			withhold(r, NotAdmitted)
		case h.inRollout(r):
			offered = append(offered, r)
		default:
			withhold(r, OutsideRollout)
		}
	}
	return offered, withheld
}

// candidates lists, newest first, the releases that fit the host and are not revoked. A host that has brought
// its release from another channel has only the newest: any other may be far older than its own,
// and a fleet server could choose among them by refusing the rest.
func (h hostState) candidates(x Index) (list []Release) {
	for _, r := range slices.Backward(x.Releases) {
		if bundle.Fits(r.Arch) && !x.Revokes(r) {
			list = append(list, r)
		}
	}
	if h.moved && h.runsUnlisted(x) && len(list) > 1 {
		return list[:1]
	}
	return list
}

// runsUnlisted reports whether the host runs a release that the index does not have.
func (h hostState) runsUnlisted(x Index) bool {
	i := slices.IndexFunc(h.installed, func(v installed) bool { return v.name == h.selected })
	if i < 0 || !h.runnable(x, h.installed[i]) {
		return false
	}
	v := h.installed[i]
	return !slices.ContainsFunc(x.Releases, func(r Release) bool { return r.Version == v.name || r.Version == v.tag })
}

// gotElsewhere lists the feed's releases that the host has, and did not take from
// it. They are remembered, or they would look new once they are deleted.
func (h hostState) gotElsewhere(x Index) (names []string) {
	for _, r := range x.Releases {
		if h.has(x, r.Version) && !slices.Contains(h.taken, r.Version) && !slices.Contains(names, r.Version) {
			names = append(names, r.Version)
		}
	}
	return names
}

// has reports whether the host has a usable copy of a release. A package upgrade
// carries the release into a version of another name, and that counts too.
func (h hostState) has(x Index, version string) bool {
	return slices.ContainsFunc(h.installed, func(v installed) bool {
		return h.usable(x, v) && (v.name == version || v.tag == version)
	})
}
