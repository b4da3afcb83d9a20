package feed

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/bundle"
	"holdfast/internal/durable"
	"holdfast/internal/report"
	"holdfast/internal/versions"
)

const (
	// keptReleases is how many complete rollouts an index lists for each architecture.
	keptReleases    = 10
	publishLockWait = 10 * time.Minute
)

// Publisher changes a feed's directory.
type Publisher struct {
	Dir string
	Key bundle.SecretKey
	// Trusted must have signed what is already there: the directory may have been
	// fetched from a server, and signing it unread would bless whatever that served.
	Trusted bundle.Keys
	// Lifetime is how long each index that is written stays valid.
	Lifetime time.Duration
}

// Publish adds a bundle to a channel or, if it is there, sets its rollout and urgency.
func (p Publisher) Publish(ctx context.Context, channel string, b *bundle.Bundle, rollout int, urgent bool) (Index, error) {
	tag, err := b.Tag(ctx)
	if err != nil {
		return Index{}, err
	}
	r := Release{Version: b.Version, Arch: b.Arch, SHA256: b.SHA256, Size: b.Size, Rollout: rollout, Urgent: urgent}
	if tag != b.Version {
		r.Tag = tag
	}
	if err := durable.MkdirAll(filepath.Join(p.Dir, bundlesDir), 0o755); err != nil {
		return Index{}, err
	}
	written, err := p.edit(ctx, channel, true, func(all []Index) error {
		if err := all[0].add(r); err != nil {
			return err
		}
		// The bundle goes first, so that no index names a file that is not there.
		path := filepath.Join(p.Dir, bundlesDir, r.fileName())
		if err := b.Read(ctx, func(r io.Reader) error { return durable.Replace(path, r, 0o644) }); err != nil {
			return err
		}
		return durable.WriteFile(path+bundle.SignatureSuffix, b.Signature, 0o644)
	})
	if err != nil {
		return Index{}, err
	}
	return written[0], nil
}

// Refresh renews the expiry of a channel or, for "", of all.
func (p Publisher) Refresh(ctx context.Context, channel string) ([]Index, error) {
	return p.edit(ctx, channel, false, func([]Index) error { return nil })
}

// Revoke withdraws a release, in all its architectures, from a channel or, for
// "", from all. A name that none lists is taken for a slip, unless unlisted is set.
func (p Publisher) Revoke(ctx context.Context, channel, name string, unlisted bool) ([]Index, error) {
	return p.edit(ctx, channel, false, func(all []Index) error {
		for i := range all {
			unlisted = all[i].revoke(name) || unlisted
		}
		if !unlisted {
			return report.Hint(fmt.Errorf("%s lists no release %s", p.Dir, name), "check the name; for a release that hosts got another way, or long ago, add --unlisted")
		}
		return nil
	})
}

func (x *Index) add(r Release) error {
	if r.Tag != "" && slices.Contains(x.Revoked, r.Tag) {
		return report.Hint(fmt.Errorf("version %s carries release %s, which is revoked in %s", r.Version, r.Tag, x.Channel),
			`change the manifest's release_tag; "@RELEASE_TAG@" gives each version its own`)
	} else if x.revokes(r.Version, r.Tag) {
		return report.Hint(fmt.Errorf("release %s is revoked in %s", r.Version, x.Channel), "build it under a new version")
	}
	// A late architecture joins its version, so that all hosts see one order.
	at := len(x.Releases)
	for i, old := range x.Releases {
		switch {
		case old.Version != r.Version:
		case old.SHA256 == r.SHA256:
			x.Releases[i] = r
			return nil
		case old.Arch == r.Arch || old.Arch == bundle.AnyArch || r.Arch == bundle.AnyArch:
			return report.Hint(fmt.Errorf("version %s (%s) is already in %s, with other content", r.Version, old.Arch, x.Channel), "build it under a new version")
		default:
			at = i + 1
		}
	}
	x.Releases = slices.Insert(x.Releases, at, r)
	later := map[string]int{}
	for i, old := range slices.Backward(x.Releases) {
		if later[old.Arch] >= keptReleases && old != r {
			x.Releases = slices.Delete(x.Releases, i, i+1)
		} else if old.Rollout == 100 && !x.revokes(old.Version, old.Tag) {
			later[old.Arch]++
		}
	}
	return nil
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

// edit reads indexes, lets change alter them, and signs each anew.
func (p Publisher) edit(ctx context.Context, channel string, create bool, change func([]Index) error) ([]Index, error) {
	channels, err := p.channels(channel)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, publishLockWait)
	defer cancel()
	unlock, err := durable.Lock(ctx, p.Dir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	all := make([]Index, len(channels))
	for i, name := range channels {
		file, err := durable.ReadFile(p.path(name), indexLimit)
		if create && errors.Is(err, fs.ErrNotExist) {
			all[i] = Index{Format: indexFormat, Channel: name}
			continue
		} else if err != nil {
			return nil, err
		}
		if all[i], err = openIndex(p.Trusted, name, file); err != nil {
			return nil, fmt.Errorf("%s: %w", p.path(name), err)
		}
	}
	if err := change(all); err != nil {
		return nil, err
	}
	for i := range all {
		if err := p.write(&all[i]); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (p Publisher) write(x *Index) error {
	// A serial from the clock lets hosts follow a feed that was lost and made again.
	now := time.Now().UTC()
	x.Serial, x.Expires = max(x.Serial+1, now.Unix()), now.Add(p.Lifetime).Truncate(time.Second)
	x.Releases, x.Revoked = append([]Release{}, x.Releases...), append([]string{}, x.Revoked...)
	content, err := json.Marshal(x)
	if err = cmp.Or(err, x.check()); err != nil {
		return err
	}
	file := p.Key.SealIndex(append(content, '\n'))
	if len(file) > indexLimit {
		return &durable.LimitError{Name: p.path(x.Channel), Limit: indexLimit}
	}
	return durable.WriteFile(p.path(x.Channel), file, 0o644)
}

func (p Publisher) path(channel string) string { return filepath.Join(p.Dir, channel+indexSuffix) }

func (p Publisher) channels(only string) (names []string, err error) {
	entries, err := os.ReadDir(p.Dir)
	if only != "" {
		if !versions.ValidName(only) {
			return nil, fmt.Errorf("%q is not a channel's name", only)
		}
		return []string{only}, err
	}
	for _, e := range entries {
		if name, ok := strings.CutSuffix(e.Name(), indexSuffix); ok && versions.ValidName(name) {
			names = append(names, name)
		}
	}
	if err == nil && len(names) == 0 {
		err = report.Hint(fmt.Errorf("%s is not a feed: it holds no channel", p.Dir), "start one with: holdfast release publish")
	}
	return names, err
}
