// Package feed publishes and follows feeds. A feed is static files:
//
//	CHANNEL.index                  a minisign signature's four lines, then the Index as JSON
//	bundles/SHA256.tar.gz          never changes, so it may be cached for ever
//	bundles/SHA256.tar.gz.minisig
//	deltas/SHA256.delta            a release, described by its difference from an earlier one
//	debs/SHA256.deb                a package that a release's lock names
//	debs/SHA256.list               the names of those files, for one release
//	keys.chain                     the rotations that lead to the key that signs today
//	channels                       the channels' names, for readers that cannot list a directory
//
// Whoever serves them is not trusted. The signature stops forgery, the channel's
// name stops one channel passing for another, the serial stops a replay, and the
// expiry bounds how long news can be withheld unnoticed.
//
// A host keeps, under /var/lib/holdfast/feed, the last index that it accepted from
// each feed and channel, any revocations that the feed has lost, the rotations that it has
// followed, the names of the versions that it took, and the download of at most one release.
//
// A version from the feed is pending until its release has made its first change. Gate asks for
// permission just before that, and puts the version off if there is none.
package feed

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/versions"
)

const (
	indexFormat  = 1
	indexLimit   = 1 << 20
	indexSuffix  = ".index"
	bundlesDir   = "bundles"
	deltasDir    = "deltas"
	bundleSuffix = ".tar.gz"
	deltaSuffix  = ".delta"
	channelsName = "channels"
	// DefaultChannel is the channel of hosts and commands that name none.
	DefaultChannel = "stable"
)

// Index says what one channel offers. Hosts ignore fields that they do not know.
type Index struct {
	Format  int       `json:"format"`
	Channel string    `json:"channel"`
	Serial  int64     `json:"serial"`
	Expires time.Time `json:"expires"`
	// Releases are in the order of publication, the newest last.
	Releases []Release `json:"releases"`
	// Revoked holds names of versions and tags of releases.
	Revoked []string `json:"revoked"`
	// RotatedTo is the id of the signing key, if it took over from another. It has
	// a host fetch the key chain even if the host trusts that key already.
	RotatedTo string `json:"rotated_to,omitempty"`
}

// Release is one version's bundle for one architecture.
type Release struct {
	Version string `json:"version"`
	// Tag is the release's own, if that is not the version's name.
	Tag     string `json:"tag,omitempty"`
	Arch    string `json:"arch"`
	SHA256  string `json:"sha256"`
	Size    int64  `json:"size"`
	Rollout int    `json:"rollout"`
	Urgent  bool   `json:"urgent,omitempty"`
	// Waves, if set, leaves it to a fleet server who takes the release. Rollout is
	// then 0, so that programs which know no waves wait.
	Waves  *Waves  `json:"waves,omitempty"`
	Deltas []Delta `json:"deltas,omitempty"`
	// Debs is the hash of the list of the packages that the feed holds for the release's locks.
	Debs string `json:"debs,omitempty"`
}

// Delta is a file from which a host that has the version From can make the release.
type Delta struct {
	From   string `json:"from"`
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
}

// These return names in a feed.
func (r Release) file() string { return bundlesDir + "/" + r.SHA256 + bundleSuffix }
func (d Delta) file() string   { return deltasDir + "/" + d.SHA256 + deltaSuffix }

// files lists all that an entry names.
func (r Release) files() []string {
	names := []string{r.file(), r.file() + bundle.SignatureSuffix}
	for _, d := range r.Deltas {
		names = append(names, d.file())
	}
	if r.Debs != "" {
		names = append(names, r.debList())
	}
	return names
}

// Revokes reports whether the release is revoked, by its name or by its tag.
func (x Index) Revokes(r Release) bool { return x.revokes(r.Version, r.Tag) }

// complete reports whether every host may take the release.
func (x Index) complete(r Release) bool { return r.Rollout == 100 && !x.Revokes(r) }

// entries returns a version's entries, one for each architecture.
func (x Index) entries(version string) []Release {
	return slices.DeleteFunc(slices.Clone(x.Releases), func(r Release) bool { return r.Version != version })
}

func (x Index) revokes(version, tag string) bool {
	return slices.Contains(x.Revoked, version) || slices.Contains(x.Revoked, tag)
}

// openIndex verifies a channel's index file, and parses it only then.
func openIndex(keys bundle.Keys, channel string, file []byte) (Index, error) {
	content, err := keys.OpenIndex(file)
	if err != nil {
		return Index{}, err
	}
	return parseChannel(channel, content)
}

func parseChannel(channel string, content []byte) (Index, error) {
	x, err := parseIndex(content)
	if err == nil && x.Channel != channel {
		return Index{}, fmt.Errorf("wrong channel: it is the index of %q, not of %q", x.Channel, channel)
	}
	return x, err
}

func parseIndex(content []byte) (Index, error) {
	var x Index
	err := json.Unmarshal(content, &x)
	if x.Format > indexFormat {
		err := fmt.Errorf("the index has format %d, and this program reads format %d", x.Format, indexFormat)
		return Index{}, report.Hint(err, "upgrade holdfast")
	}
	if err == nil {
		err = x.check()
	}
	if err != nil {
		return Index{}, fmt.Errorf("malformed index: %w", err)
	}
	return x, nil
}

// check matters most for what becomes a file's name.
func (x Index) check() error {
	if x.Format != indexFormat || !versions.ValidName(x.Channel) || x.Serial < 1 || x.Expires.IsZero() {
		return fmt.Errorf("it needs format %d, a channel, a serial and an expiry", indexFormat)
	}
	if slices.Contains(x.Revoked, "") {
		return fmt.Errorf("serial %d revokes an empty name", x.Serial)
	}
	for i, r := range x.Releases {
		if !r.valid() {
			const needs = "a version, an architecture, a hash, a size within the limit and a rollout from 0 to 100"
			return fmt.Errorf("release %d needs %s", i+1, needs)
		}
		if r.Debs != "" && !isHash(r.Debs) {
			return fmt.Errorf("the debs of release %d are not a hash", i+1)
		}
		if slices.ContainsFunc(r.Deltas, func(d Delta) bool { return !d.valid() }) {
			return fmt.Errorf("each delta of release %d needs a version, a hash and a size within the limit", i+1)
		}
	}
	return nil
}

func (r Release) valid() bool {
	percentage := r.Rollout >= 0 && r.Rollout <= 100
	return versions.ValidName(r.Version) && r.Arch != "" && validFile(r.SHA256, r.Size) && percentage
}

func (d Delta) valid() bool { return versions.ValidName(d.From) && validFile(d.SHA256, d.Size) }

func validFile(sum string, size int64) bool {
	return isHash(sum) && size > 0 && size <= bundle.SizeLimit
}

func isHash(text string) bool { return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == "" }
