package feed

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"holdfast/internal/bundle"
	"holdfast/internal/feedstore"
	"holdfast/internal/report"
)

// Refresh renews the expiry of a channel or, for "", of all.
func (p Publisher) Refresh(ctx context.Context, channel string) (Outcome, error) {
	return p.edit(ctx, false, func(_ context.Context, d *draft) error {
		picked, err := d.pick(channel)
		for _, c := range picked {
			c.done = "refreshed"
		}
		return err
	})
}

// Revoke withdraws a release, in all its architectures, from a channel or, for
// "", from all. A name that none lists is taken for a typing mistake, unless unlisted is set.
func (p Publisher) Revoke(ctx context.Context, channel, name string, unlisted bool) (Outcome, error) {
	return p.edit(ctx, false, func(_ context.Context, d *draft) error {
		picked, err := d.pick(channel)
		for _, c := range picked {
			unlisted, c.done = c.revoke(name) || unlisted, "revoked "+name
		}
		if err == nil && !unlisted {
			return report.Hint(fmt.Errorf("%s lists no release %s", p.Store, name), "check the name; for a release that hosts got another way, or long ago, add --unlisted")
		}
		return err
	})
}

// Rollout sets the percentage of a version, in all its architectures and in place of any waves.
// If no channel is named, a percentage of 0 halts the version in all of them.
func (p Publisher) Rollout(ctx context.Context, name, version string, percent int) (Outcome, error) {
	return p.edit(ctx, false, func(_ context.Context, d *draft) error {
		var picked []*channel
		if name == "" && percent == 0 {
			picked = slices.DeleteFunc(slices.Clone(d.channels), func(c *channel) bool { return len(c.entries(version)) == 0 })
		}
		if len(picked) == 0 {
			c, err := d.holder(name, version)
			if err != nil {
				return err
			}
			picked = []*channel{c}
		}
		for _, c := range picked {
			if err := c.setRollout(version, percent); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *channel) setRollout(version string, percent int) error {
	for i, r := range c.Releases {
		if r.Version != version {
			continue
		}
		if c.Revokes(r) && percent > 0 {
			return report.Hint(fmt.Errorf("release %s is revoked in %s", version, c.Channel), "build it under a new version")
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
	picked = slices.DeleteFunc(slices.Clone(picked), func(c *channel) bool { return len(c.entries(version)) == 0 })
	if len(picked) > 1 {
		return nil, report.Hint(fmt.Errorf("both %s and %s list %s", picked[0].Channel, picked[1].Channel, version), "name one with --channel")
	} else if len(picked) == 0 {
		return nil, d.unlisted(name, version)
	}
	return picked[0], nil
}

func (d *draft) unlisted(channel, version string) error {
	place := d.Store.String()
	if channel != "" {
		place = "the channel " + channel
	}
	return report.Hint(fmt.Errorf("%s lists no release %s", place, version), "see what it lists with: holdfast release show --feed %s", report.Quote(d.Store.String()))
}

// Prune drops all but the newest entries of a channel or, for "", of all. Then it
// deletes the bundles and deltas that no index names. Any other file stays.
func (p Publisher) Prune(ctx context.Context, channel string, keep int) (Outcome, error) {
	return p.edit(ctx, false, func(ctx context.Context, d *draft) error {
		// Any index may name a file, so all of them must be sound.
		if _, err := d.pick(""); err != nil {
			return err
		}
		picked, err := d.pick(channel)
		if err != nil {
			return err
		}
		for _, c := range picked {
			dropped, inWaves := c.trim(keep)
			if len(dropped) > 0 {
				c.done = "dropped " + versionList(dropped)
			}
			if len(inWaves) > 0 {
				f := report.Infof("kept-waves", "%s keeps %s too, since a new host needs the last release that completed its waves", c.Channel, versionList(inWaves))
				d.findings = append(d.findings, f.Then("to drop what came before that release, first run: holdfast release rollout V 100 --channel %s", c.Channel))
			}
		}
		files, err := d.files(ctx)
		for _, c := range d.channels {
			for _, r := range c.Releases {
				for _, name := range r.files() {
					delete(files, name)
				}
			}
		}
		d.unnamed = slices.Sorted(maps.Keys(files))
		// Writing each index anew stops a writer that lost the lock from naming a file that is about to go.
		for _, c := range picked {
			if c.done == "" && len(d.unnamed) > 0 {
				c.done = "dropped nothing"
			}
		}
		return err
	})
}

func versionList(releases []Release) string {
	var names []string
	for _, r := range releases {
		names = append(names, r.Version)
	}
	return strings.Join(slices.Compact(names), ", ")
}

// files returns the size of each bundle, signature and delta in the store.
func (d *draft) files(ctx context.Context) (map[string]int64, error) {
	files := map[string]int64{}
	for dir, suffixes := range map[string][]string{bundlesDir: {bundleSuffix, bundleSuffix + bundle.SignatureSuffix}, deltasDir: {deltaSuffix}} {
		listed, err := d.Store.List(ctx, dir)
		if err != nil {
			return nil, err
		}
		for name, size := range listed {
			if sum, suffix, _ := strings.Cut(path.Base(name), "."); isHash(sum) && slices.Contains(suffixes, "."+suffix) {
				files[name] = size
			}
		}
	}
	return files, nil
}

// Rotate hands the feed from the publisher's key to another. If it is interrupted, running it again finishes it.
func (p Publisher) Rotate(ctx context.Context, to bundle.SecretKey) (Outcome, error) {
	from := p.Key
	p.Key, p.Trusted = to, p.Trusted.And(to)
	w, err := newWorkshop(p.Store)
	if err != nil {
		return Outcome{}, err
	}
	defer w.close()
	return p.edit(ctx, false, func(ctx context.Context, d *draft) error {
		chain, err := d.chain.Rotate(from, to)
		if err != nil {
			return err
		} else if _, err := d.pick(""); err != nil {
			return err
		}
		// A program that knows no rotations accepts a bundle only from a key that it has now.
		signatures := map[string][]byte{}
		for _, c := range d.channels {
			c.done = "handed from key " + from.ID() + " to key " + to.ID()
			for _, r := range c.Releases {
				if c.Revokes(r) || signatures[r.file()] != nil {
					continue
				} else if signatures[r.file()], err = w.sign(ctx, r, to); err != nil {
					// A damaged bundle must not keep a stolen key in force.
					d.warn("not-signed", "%s keeps its old signature: %s", r.Version, err)
				}
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		// The chain goes first, so that hosts can verify whatever the new key has signed.
		if chain.Len() > d.chain.Len() {
			if err := d.Store.Swap(ctx, bundle.ChainName, chain.File(), d.chainVersion); err != nil {
				return err
			}
		}
		d.chain = chain
		for name, signature := range signatures {
			if signature == nil {
				continue
			} else if err := d.Store.Put(ctx, name+bundle.SignatureSuffix, feedstore.Bytes(signature)); err != nil {
				return report.Hint(err, "run the same command again to finish the rotation")
			}
		}
		return nil
	})
}
