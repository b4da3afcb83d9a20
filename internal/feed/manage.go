package feed

import (
	"context"
	"fmt"

	"holdfast/internal/base/report"
)

// Refresh renews the expiry of a channel or, for "", of all.
func (p Publisher) Refresh(ctx context.Context, channel string) (Outcome, error) {
	return p.edit(ctx, false, func(_ context.Context, d *draft) error {
		picked, err := d.pick(channel)
		if err != nil {
			return err
		}
		for _, c := range picked {
			c.done = "refreshed"
		}
		return nil
	})
}

// Revoke withdraws a release, in all its architectures, from a channel or, for
// "", from all. A name that none lists is taken for a typing mistake, unless unlisted is set.
func (p Publisher) Revoke(ctx context.Context, channel, name string, unlisted bool) (Outcome, error) {
	return p.edit(ctx, false, func(_ context.Context, d *draft) error {
		picked, err := d.pick(channel)
		if err != nil {
			return err
		}
		known := false
		for _, c := range picked {
			if c.revoke(name) {
				known = true
			}
			c.done = "revoked " + name
		}
		if !known && !unlisted {
			const next = "check the name; for a release that hosts got another way, or long ago, add --unlisted"
			return report.Hint(fmt.Errorf("%s lists no release %s", p.Store, name), next)
		}
		return nil
	})
}

// Rollout sets the percentage of a version, in all its architectures and in place of any waves.
// If no channel is named, a percentage of 0 halts the version in all of them.
func (p Publisher) Rollout(ctx context.Context, name, version string, percent int) (Outcome, error) {
	return p.edit(ctx, false, func(_ context.Context, d *draft) error {
		var picked []*channel
		if name == "" && percent == 0 {
			picked = listing(d.channels, version)
		}
		if len(picked) == 0 {
			c, err := d.holder(name, version)
			if err != nil {
				return err
			}
			picked = []*channel{c}
		}
		for _, c := range picked {
			for _, r := range c.entries(version) {
				d.warnIfUnaimed(c, r, r.Offer().only(), Offer{Rollout: percent})
			}
			if err := c.setRollout(version, percent); err != nil {
				return err
			}
		}
		return nil
	})
}

// listing returns those of the channels that list a version.
func listing(channels []*channel, version string) (found []*channel) {
	for _, c := range channels {
		if len(c.entries(version)) > 0 {
			found = append(found, c)
		}
	}
	return found
}

func (c *channel) setRollout(version string, percent int) error {
	for i, r := range c.Releases {
		if r.Version != version {
			continue
		}
		if c.Revokes(r) && percent > 0 {
			return revokedError(version, c.Channel)
		}
		c.Releases[i] = r.with(Offer{Rollout: percent, Urgent: r.Urgent})
		c.done = fmt.Sprintf("%s goes to %s (it went to %s)", version, c.Releases[i].Offer(), r.Offer())
	}
	return nil
}

// holder returns the named channel if it lists the version. For "" it is the
// default channel if that lists it, and otherwise the only one that does.
func (d *draft) holder(name, version string) (*channel, error) {
	if c := d.find(DefaultChannel); name == "" && c != nil && len(c.entries(version)) > 0 {
		return c, nil
	}
	picked, err := d.pick(name)
	if err != nil {
		return nil, err
	}
	picked = listing(picked, version)
	if len(picked) > 1 {
		err := fmt.Errorf("both %s and %s list %s", picked[0].Channel, picked[1].Channel, version)
		return nil, report.Hint(err, "name one with --channel")
	}
	if len(picked) == 0 {
		return nil, d.unlisted(name, version)
	}
	return picked[0], nil
}

func (d *draft) unlisted(channel, version string) error {
	place := d.Store.String()
	if channel != "" {
		place = "the channel " + channel
	}
	err := fmt.Errorf("%s lists no release %s", place, version)
	return report.Hint(err, "see what it lists with: holdfast release show --feed %s", report.Quote(d.Store.String()))
}
