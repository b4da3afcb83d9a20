package feed

import (
	"cmp"
	"fmt"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
)

const (
	// KeptReleases is how many complete rollouts an index lists for each architecture.
	KeptReleases = 10
	// deltasKeptFor is how many later releases may be complete before an entry loses
	// its deltas. Hosts rarely take such an entry, and all of them download the index.
	deltasKeptFor = 2
)

// Offer says who may take a release.
type Offer struct {
	Rollout int
	Waves   *Waves
	Urgent  bool
}

// Unnamed lists the parts of an offer that are only defaults.
// For a version that the channel has, they stay as they are.
type Unnamed struct {
	// Reach is the percentage, or the whole plan of waves.
	Reach, Urgent            bool
	Bake, Tolerate, Deadline bool
	Only, Apart              bool
}

// keep returns the offer with its unnamed parts taken from was.
func (u Unnamed) keep(o, was Offer) Offer {
	if u.Urgent {
		o.Urgent = was.Urgent
	}
	if u.Reach {
		o.Rollout = was.Rollout
		o.Waves = was.Waves
		return o
	}
	if o.Waves == nil || was.Waves == nil {
		return o
	}
	plan := *o.Waves
	if u.Bake {
		plan.BakeSeconds = was.Waves.BakeSeconds
	}
	if u.Tolerate {
		plan.Tolerate = was.Waves.Tolerate
	}
	if u.Deadline {
		plan.DeadlineSeconds = was.Waves.DeadlineSeconds
	}
	if u.Only {
		plan.Only = was.Waves.Only
	}
	if u.Apart {
		plan.Apart = was.Waves.Apart
	}
	o.Waves = &plan
	return o
}

// only returns the selector of the hosts that may take the release, or "" if it goes by no label.
func (o Offer) only() string {
	if o.Waves == nil {
		return ""
	}
	return o.Waves.Only
}

// shareAim gives a release's aim to its version's other architectures. A server paces them all by one plan.
func (x *Index) shareAim(r Release) {
	for i, other := range x.Releases {
		if other.Version == r.Version && other.Waves != nil && r.Waves != nil {
			plan := *other.Waves
			plan.Only = r.Waves.Only
			plan.Apart = r.Waves.Apart
			x.Releases[i].Waves = &plan
		}
	}
}

// present returns who may take a bundle now. For a further architecture of a version, it goes by the last one.
func (x Index) present(r Release) (Offer, bool) {
	if i := x.position(r); i >= 0 {
		return x.Releases[i].Offer(), true
	}
	others := x.entries(r.Version)
	if len(others) == 0 {
		return Offer{}, false
	}
	return others[len(others)-1].Offer(), true
}

// Offer returns who may take the release.
func (r Release) Offer() Offer { return Offer{Rollout: r.Rollout, Waves: r.Waves, Urgent: r.Urgent} }

func (r Release) with(o Offer) Release {
	r.Rollout = o.Rollout
	r.Waves = o.Waves
	r.Urgent = o.Urgent
	if o.Waves != nil {
		r.Rollout = 0
	}
	return r
}

func (o Offer) String() string {
	text := fmt.Sprintf("%d%% of hosts", o.Rollout)
	if o.Waves != nil {
		text = o.Waves.String()
	}
	if o.Urgent {
		text += ", urgently"
	}
	return text
}

// clashes reports whether some host would find two different bundles under one version's name.
func (r Release) clashes(other Release) bool {
	return r.Version == other.Version && r.SHA256 != other.SHA256 && r.sharesHosts(other)
}

// sharesHosts reports whether the architectures of both releases suit some host.
func (r Release) sharesHosts(other Release) bool {
	return r.Arch == other.Arch || r.Arch == bundle.AnyArch || other.Arch == bundle.AnyArch
}

// revokedError refuses to offer a version that is revoked in a channel.
func revokedError(version, channel string) error {
	return report.Hint(fmt.Errorf("release %s is revoked in %s", version, channel), "build it under a new version")
}

// position returns where the index lists the very same bundle, or -1.
func (x Index) position(r Release) int {
	return slices.IndexFunc(x.Releases, func(o Release) bool { return o.SHA256 == r.SHA256 })
}

// add lists a release or, if it is listed, sets who may take it.
func (x *Index) add(r Release) error {
	if r.Tag != "" && slices.Contains(x.Revoked, r.Tag) {
		err := fmt.Errorf("version %s carries release %s, which is revoked in %s", r.Version, r.Tag, x.Channel)
		return report.Hint(err, `change the manifest's release_tag; "@RELEASE_TAG@" gives each version its own`)
	}
	if x.Revokes(r) {
		return revokedError(r.Version, x.Channel)
	}
	if i := x.position(r); i >= 0 {
		x.Releases[i] = x.Releases[i].with(r.Offer())
		return nil
	}
	// A late architecture joins its version, so that all hosts see one order.
	at := len(x.Releases)
	for i, old := range x.Releases {
		if old.clashes(r) {
			err := fmt.Errorf("version %s (%s) is already in %s, with other content", r.Version, old.Arch, x.Channel)
			return report.Hint(err, "build it under a new version")
		}
		if old.Version == r.Version {
			at = i + 1
		}
	}
	x.Releases = slices.Insert(x.Releases, at, r)
	x.dropOld(at)
	return nil
}

// dropOld takes the deltas from entries that few hosts still need, and drops
// the oldest entries. The one that was just added, at that position, stays whole.
func (x *Index) dropOld(added int) {
	// These count, by architecture, the later releases that are complete, and those that are complete or in waves.
	later := map[string]int{}
	laterToAll := map[string]int{}
	for i, old := range slices.Backward(x.Releases) {
		if i != added && laterToAll[old.Arch] >= deltasKeptFor {
			x.Releases[i].Deltas = nil
		}
		inWaves := old.Waves != nil && !x.Revokes(old)
		if x.complete(old) || inWaves {
			laterToAll[old.Arch]++
		}
		if i != added && later[old.Arch] >= KeptReleases {
			x.Releases = slices.Delete(x.Releases, i, i+1)
		} else if x.complete(old) {
			later[old.Arch]++
		}
	}
}

// trim keeps, for each architecture, the newest releases that are not revoked, and all that a new host may need.
// It returns the entries that it dropped, and those in waves that it kept only for such a host.
func (x *Index) trim(keep int) (dropped, inWaves []Release) {
	anyComplete := map[string]bool{}
	for _, r := range x.Releases {
		anyComplete[r.Arch] = anyComplete[r.Arch] || x.complete(r)
	}
	later := map[string]int{}
	covered := map[string]bool{}
	for i, r := range slices.Backward(x.Releases) {
		// Only the fleet server knows which releases completed their waves, so any of them may be the last that did.
		lastResort := r.Rollout > 0 && !anyComplete[r.Arch]
		forNewHosts := x.complete(r) || r.Waves != nil || lastResort
		needed := forNewHosts && !covered[r.Arch] && !x.Revokes(r)
		old := later[r.Arch] >= keep
		if old && !needed {
			x.Releases = slices.Delete(x.Releases, i, i+1)
			dropped = slices.Insert(dropped, 0, r)
			continue
		}
		if old && r.Waves != nil {
			inWaves = slices.Insert(inWaves, 0, r)
		}
		if !x.Revokes(r) {
			later[r.Arch]++
			covered[r.Arch] = covered[r.Arch] || x.complete(r)
		}
	}
	return dropped, inWaves
}

// revoke reports whether the index knew the name.
func (x *Index) revoke(name string) (known bool) {
	known = slices.Contains(x.Revoked, name)
	x.Revoked = append(x.Revoked, name)
	for _, r := range x.Releases {
		known = known || r.Version == name || r.Tag == name
		// Hosts know a carried release only by its tag, but one that other versions share must stay.
		shared := func(o Release) bool { return o.Version != name && cmp.Or(o.Tag, o.Version) == r.Tag }
		if r.Version == name && r.Tag != "" && !slices.ContainsFunc(x.Releases, shared) {
			x.Revoked = append(x.Revoked, r.Tag)
		}
	}
	slices.Sort(x.Revoked)
	x.Revoked = slices.Compact(x.Revoked)
	return known
}
