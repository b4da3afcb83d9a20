package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
)

// Publication says where and how a release is offered.
type Publication struct {
	Channel string
	Offer
	Unnamed Unnamed
	// Deltas is from how many earlier releases a new entry gets a delta.
	Deltas int

	// debs are those of the bundle that is being published.
	debs lockedDebs
}

// Publish adds a bundle to a channel or, if it is there, sets who may take it.
func (p Publisher) Publish(ctx context.Context, b *bundle.Bundle, to Publication) (Outcome, error) {
	tag, err := b.Tag(ctx)
	if err != nil {
		return Outcome{}, err
	}
	r := Release{Version: b.Version, Arch: b.Arch, SHA256: b.SHA256, Size: b.Size}
	if tag != b.Version {
		r.Tag = tag
	}
	debs, err := debsOf(ctx, b)
	if err != nil {
		return Outcome{}, err
	}
	_, r.Debs = debs.list()
	to.debs = debs
	return p.offer(ctx, to, b, "published", func(*draft) ([]Release, error) { return []Release{r}, nil })
}

// Republish is Publish for a version that the feed has already, in that channel or in another.
func (p Publisher) Republish(ctx context.Context, version string, to Publication) (Outcome, error) {
	return p.offer(ctx, to, nil, "published", func(d *draft) (found []Release, err error) {
		if c := d.find(to.Channel); c != nil && len(c.entries(version)) > 0 {
			return c.entries(version), nil
		}
		all, err := d.pick("")
		if err != nil {
			return nil, err
		}
		for _, c := range all {
			for _, r := range c.entries(version) {
				if slices.ContainsFunc(found, r.clashes) {
					err := fmt.Errorf("the channels hold different bundles of version %s", version)
					const next = "choose one with: holdfast release promote %s --from CHANNEL --to %s"
					return nil, report.Hint(err, next, version, to.Channel)
				}
				if !slices.ContainsFunc(found, func(o Release) bool { return o.SHA256 == r.SHA256 }) {
					found = append(found, r)
				}
			}
		}
		if len(found) == 0 {
			return nil, d.unlisted("", version)
		}
		return found, nil
	})
}

// Promote offers what one channel has of a version in another.
func (p Publisher) Promote(ctx context.Context, version, from string, to Publication) (Outcome, error) {
	return p.offer(ctx, to, nil, "promoted", func(d *draft) ([]Release, error) {
		c, err := d.holder(from, version)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(c.entries(version), c.Revokes) {
			return nil, revokedError(version, from)
		}
		return c.entries(version), nil
	})
}

// finder returns the entries that a command is about to offer.
type finder func(*draft) ([]Release, error)

// offer lists the releases that find returns. b is their bundle, unless the feed has it.
//
// It takes the feed's lock twice. The first time it only finds out whether the feed would
// refuse the release, and which deltas it needs. It makes and uploads those without the lock,
// so that a large release never holds up a revocation. The second time it writes the index.
func (p Publisher) offer(
	ctx context.Context, to Publication, b *bundle.Bundle, verb string, find finder,
) (Outcome, error) {
	if err := checkChannel(to.Channel); err != nil {
		return Outcome{}, err
	}
	s, err := newStaging(p.Store)
	if err != nil {
		return Outcome{}, err
	}
	defer s.close()
	var before Index
	var releases []Release
	rehearse := func(ctx context.Context, d *draft) (err error) {
		if releases, err = find(d); err != nil {
			return err
		}
		c, err := d.destination(to.Channel)
		if err != nil {
			return err
		}
		before = c.Index
		before.Releases = slices.Clone(c.Releases)
		if b != nil {
			if err := s.addBundle(ctx, d, releases[0], b); err != nil {
				return err
			}
		}
		_, err = d.list(c, releases, to)
		return err
	}
	if _, err := p.edit(ctx, b != nil, rehearse); err != nil {
		return Outcome{}, err
	}
	storedDebs, err := s.addDebs(ctx, to.debs)
	if err != nil {
		return Outcome{}, err
	}
	deltas := map[string][]Delta{}
	for _, r := range releases {
		if before.position(r) < 0 {
			deltas[r.SHA256] = s.makeDeltas(ctx, before, r, to.Deltas)
		}
	}
	if err := s.upload(ctx, storedDebs); err != nil {
		return Outcome{}, err
	}
	return p.edit(ctx, false, func(ctx context.Context, d *draft) error {
		return d.publish(ctx, s, to, verb, find, deltas)
	})
}

// publish lists the releases in the draft, with the deltas that were made for them, by the hashes of their bundles.
func (d *draft) publish(
	ctx context.Context, s *staging, to Publication, verb string, find finder, deltas map[string][]Delta,
) error {
	releases, err := find(d)
	if err != nil {
		return err
	}
	for i, r := range releases {
		releases[i].Deltas = deltas[r.SHA256]
	}
	c, err := d.destination(to.Channel)
	if err != nil {
		return err
	}
	said, err := d.list(c, releases, to)
	if err != nil {
		return err
	}
	c.done = verb + " " + said
	c.listDebs(releases)
	d.findings = append(d.findings, s.findings...)
	return d.ensure(ctx, s, releases)
}

// destination returns the channel to publish in. A new one starts with what all the others have revoked.
func (d *draft) destination(name string) (*channel, error) {
	if c := d.find(name); c != nil {
		return c, c.err
	}
	c := &channel{Index: Index{Format: indexFormat, Channel: name}}
	var others []*channel
	for _, other := range d.channels {
		if other.err == nil {
			others = append(others, other)
		}
	}
	if len(d.channels) > 0 {
		d.warn("new-channel", "the channel %s is new; the feed has %s", name, strings.Join(d.names(), ", "))
		if len(others) == 0 {
			d.warn("other-key", "this key signed no other channel of the feed")
		}
	}
	for i, other := range others {
		if i == 0 {
			c.Revoked = slices.Clone(other.Revoked)
		}
		notRevokedThere := func(name string) bool { return !slices.Contains(other.Revoked, name) }
		c.Revoked = slices.DeleteFunc(c.Revoked, notRevokedThere)
	}
	d.channels = append(d.channels, c)
	return c, nil
}

// list adds releases to a channel, or sets who may take them, and says what it did.
func (d *draft) list(c *channel, releases []Release, to Publication) (string, error) {
	var said []string
	if w := to.Waves; w != nil && !slices.ContainsFunc(w.Sizes, Amount.Everyone) {
		d.warn("partial-waves", "no wave is 100%%, so hosts beyond the last wave will not get this release")
	}
	for _, r := range releases {
		offer := to.Offer
		was, known := c.present(r)
		if known {
			offer = to.Unnamed.keep(offer, was)
		}
		// A promotion brings the offer of the channel that it comes from.
		d.warnIfUnaimed(c, r, cmp.Or(was.only(), r.Offer().only()), offer)
		r = r.with(offer)
		if c.file.Data == nil && c.Revokes(r) {
			return "", revokedError(r.Version, "every channel")
		}
		text := fmt.Sprintf("%s (%s) to %s", r.Version, r.Arch, r.Offer())
		isNew := c.position(r) < 0
		if !isNew {
			text += fmt.Sprintf(" (it went to %s)", was)
		}
		if err := c.add(r); err != nil {
			return "", err
		}
		c.shareAim(r)
		if isNew {
			if err := d.checkOthers(c, r); err != nil {
				return "", err
			}
		}
		said = append(said, text)
	}
	return strings.Join(said, ", and "), nil
}

// warnIfUnaimed warns if a release that was only for some hosts gets an offer that goes by no label.
func (d *draft) warnIfUnaimed(c *channel, r Release, only string, now Offer) {
	if only != "" && now.only() == "" {
		const message = "%s (%s) was only for hosts with %s, and is not so in %s"
		d.warn("aim-dropped", message, r.Version, r.Arch, only, c.Channel)
	}
}

// checkOthers refuses a new entry that another channel contradicts. Hosts know a release by its
// name, so one that changed channels would take the other content for this.
func (d *draft) checkOthers(c *channel, r Release) error {
	for _, other := range d.channels {
		if other == c {
			continue
		}
		if slices.ContainsFunc(other.Releases, r.clashes) {
			err := fmt.Errorf("version %s is already in %s, with other content", r.Version, other.Channel)
			return report.Hint(err, "promote that one, or build this under a new version")
		}
		if other.Revokes(r) {
			return revokedError(r.Version, other.Channel)
		}
	}
	return nil
}

// ensure uploads again any file of the releases that a prune has deleted meanwhile.
// The caller holds the lock, so no further prune can come before the index is written.
func (d *draft) ensure(ctx context.Context, s *staging, releases []Release) error {
	have, err := d.files(ctx)
	if err != nil {
		return err
	}
	if err := s.upload(ctx, have); err != nil {
		return err
	}
	for _, r := range releases {
		debs, err := d.debsOf(ctx, r)
		if err != nil {
			return err
		}
		for _, name := range append(r.files(), debs...) {
			_, made := s.files[name]
			_, there := have[name]
			if !there && !made {
				err := fmt.Errorf("%s/%s, of release %s, is missing", d.Store, name, r.Version)
				return report.Hint(err, "publish that release's bundle file again")
			}
		}
	}
	return nil
}

// OpenBundle opens a bundle to be published. Besides the trusted keys, a key that
// the feed has retired may have signed it, if a trusted index lists those very bytes.
func (p Publisher) OpenBundle(ctx context.Context, path string) (*bundle.Bundle, error) {
	b, refusal := bundle.Open(ctx, path, p.Trusted)
	if !errors.Is(refusal, bundle.ErrUnknownKey) {
		return b, refusal
	}
	d, err := p.read(ctx)
	if err != nil {
		return nil, refusal
	}
	keys, err := p.Trusted.Follow(d.chain)
	if err == nil {
		b, err = bundle.Open(ctx, path, keys.WithRetired())
	}
	if err != nil {
		return nil, refusal
	}
	listsIt := func(c *channel) bool { return c.position(Release{SHA256: b.SHA256}) >= 0 }
	if !slices.ContainsFunc(d.channels, listsIt) {
		return nil, errors.Join(refusal, b.Close())
	}
	return b, nil
}
