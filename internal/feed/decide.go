package feed

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"holdfast/internal/bundle"
)

// standing is all that a decision needs to know of a host.
type standing struct {
	machineID string
	installed []installed
	pinned    string
	failed    []string
	// taken are the versions that the feed delivered before. They may have been deleted since.
	taken []string
	// stuck is a version that fails its trial with no release to roll back to, for the reason stuckBy. It is among failed.
	stuck, stuckBy string
	// notAdmitted are the versions with waves that the fleet server has not let this host take.
	notAdmitted []string

	paused, held, onTrial, outsideWindow bool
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
	// Withdrawn is only for a version that the host has, and has not applied.
	Withdrawn Delay = "revoked"
)

// Explain says what the delay is.
func (d Delay) Explain() string {
	return cmp.Or(map[Delay]string{
		Paused:         "holdfast is paused",
		Held:           "the host is held",
		OnTrial:        "another version is on trial",
		OutsideWindow:  "the window is closed",
		OutsideRollout: "its rollout does not include this host yet",
		NotAdmitted:    "it goes out in waves, and no fleet server has admitted this host yet",
		Withdrawn:      "its release was revoked",
	}[d], string(d))
}

// Place returns where a host stands in a version's rollout, from 0 to 99. A rollout
// includes the host if its percentage is greater. For each version, other hosts go first.
func Place(machineID, version string) int {
	sum := sha256.Sum256([]byte(machineID + "\n" + version))
	return int(binary.BigEndian.Uint64(sum[:]) % 100)
}

func decide(x Index, h standing) decision {
	var d decision
	sound := false
	for _, v := range h.installed {
		sound = sound || h.sound(x, v)
		left := slices.Contains(h.failed, v.name) && v.name != h.pinned
		if x.revokes(v.name, v.tag) && !left {
			d.rollBack = append(d.rollBack, v.name)
		}
	}
	// A host with no release that it can run, because it is new or all that it has is
	// revoked or has failed, has nothing to protect, and waits for no window.
	stranded := !sound
	offered, withheld := h.offered(x, stranded)
	if len(offered) > 0 {
		d.waiting = offered[0].Version
	} else if len(d.rollBack) > 0 {
		d.waiting = d.rollBack[0]
	} else {
		return withheld
	}
	switch {
	case h.paused:
		return decision{waiting: d.waiting, why: Paused}
	case h.held:
		return decision{waiting: d.waiting, why: Held}
	case len(offered) == 0:
		return decision{rollBack: d.rollBack}
	case h.asked || stranded || !h.onTrial && !h.outsideWindow:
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

// sound reports whether a version has a release that the host may run.
func (h standing) sound(x Index, v installed) bool {
	return v.hasRelease && !x.revokes(v.name, v.tag) && !slices.Contains(h.failed, v.name)
}

// inRollout reports whether the index offers a release to this host, or leaves that to the fleet server.
func (h standing) inRollout(r Release) bool {
	return r.Waves != nil || Place(h.machineID, r.Version) < r.Rollout
}

// offered lists, newest first, the releases that this host may take. The list ends at
// one that the host has, or has had, so that it never downgrades by accident.
// withheld names the newest release that the host may not take yet, and says why.
func (h standing) offered(x Index, stranded bool) (offered []Release, withheld decision) {
	withhold := func(r Release, why Delay) {
		if withheld.waiting == "" {
			withheld = decision{waiting: r.Version, why: why}
		}
	}
	for _, r := range slices.Backward(x.Releases) {
		switch {
		case !bundle.Fits(r.Arch) || x.Revokes(r):
		case h.has(x, r.Version):
			return offered, withheld
		case slices.Contains(h.failed, r.Version):
		case slices.Contains(h.taken, r.Version) && !stranded:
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

// gotElsewhere lists the feed's releases that the host has, and did not take from
// it. They are remembered, or they would look new once they are deleted.
func (h standing) gotElsewhere(x Index) (names []string) {
	for _, r := range x.Releases {
		if h.has(x, r.Version) && !slices.Contains(h.taken, r.Version) && !slices.Contains(names, r.Version) {
			names = append(names, r.Version)
		}
	}
	return names
}

// has reports whether the host has a usable copy of a release. A package upgrade
// carries the release into a version of another name, and that counts too.
func (h standing) has(x Index, version string) bool {
	return slices.ContainsFunc(h.installed, func(v installed) bool {
		usable := !x.revokes(v.name, v.tag) && !slices.Contains(h.failed, v.name)
		return usable && (v.name == version || v.tag == version)
	})
}
