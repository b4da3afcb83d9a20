// Package feed publishes and follows feeds. A feed is static files:
//
//	CHANNEL.index                  a minisign signature's four lines, then the Index as JSON
//	bundles/SHA256.tar.gz          never changes, so it may be cached for ever
//	bundles/SHA256.tar.gz.minisig
//
// Whoever serves them is not trusted. The signature stops forgery, the channel's
// name stops one channel passing for another, the serial stops a replay, and the
// expiry bounds how long news can be withheld unnoticed.
//
// A host keeps, under /var/lib/holdfast/feed, the last index that it accepted from
// each feed and channel, the names of the versions that it took, and at most one download.
package feed

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"holdfast/internal/bundle"
	"holdfast/internal/report"
	"holdfast/internal/versions"
)

const (
	indexFormat = 1
	indexLimit  = 1 << 20
	indexSuffix = ".index"
	bundlesDir  = "bundles"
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
}

func (r Release) fileName() string { return r.SHA256 + ".tar.gz" }

func (x Index) revokes(version, tag string) bool {
	return slices.Contains(x.Revoked, version) || slices.Contains(x.Revoked, tag)
}

// openIndex verifies a channel's index file, and parses it only then.
func openIndex(keys bundle.Keys, channel string, file []byte) (Index, error) {
	content, err := keys.OpenIndex(file)
	if err != nil {
		return Index{}, err
	}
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
		return Index{}, report.Hint(fmt.Errorf("the index has format %d, and this program reads format %d", x.Format, indexFormat), "upgrade holdfast")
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
		hashed := len(r.SHA256) == 64 && strings.Trim(r.SHA256, "0123456789abcdef") == ""
		if !versions.ValidName(r.Version) || r.Arch == "" || !hashed || r.Size < 1 || r.Size > bundle.SizeLimit || r.Rollout < 0 || r.Rollout > 100 {
			return fmt.Errorf("release %d needs a version, an architecture, a hash, a size within the limit and a rollout from 0 to 100", i+1)
		}
	}
	return nil
}
