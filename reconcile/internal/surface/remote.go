package surface

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
)

func fromURL(in *Inputs, s *manifest.Surface, sums checksums) ([]driver.Want, error) {
	asWritten := s.Synced().Source
	source, err := urlOf(in, s, "source", asWritten)
	if err != nil {
		return nil, err
	}
	names := []string{path.Base(source.Path)}
	isDir := strings.HasSuffix(asWritten, "/")
	if isDir {
		// A directory's files are those of the list.
		names = slices.Sorted(maps.Keys(sums.byName))
	}
	var wants []driver.Want
	for _, name := range names {
		d := download{
			url:   source,
			label: label(s, asWritten, source),
			name:  sums.find(name, strings.TrimPrefix(source.Path, "/")),
		}
		if isDir {
			d.url = source.JoinPath(url.PathEscape(name))
			d.url.RawPath = ""
			d.label += name
		}
		if !filepath.IsLocal(name) {
			return nil, releaseFaultf("%s lists %q, which is outside the directory", sums.name, name)
		}
		if d.name == "" {
			return nil, releaseFaultf("%s is not listed in %s", d.label, sums.name)
		}
		target := outFor(s, name)
		if in.Release.Manifest.IsUnmanaged(target) {
			continue
		}
		wants = append(wants, driver.Want{
			Target:    target,
			SHA256:    d.name,
			Open:      opener(cachePath(in.System.Host, d.name)),
			Downloads: []*driver.Step{d.into(in.System.Host)},
		})
	}
	return wants, nil
}

func urlOf(in *Inputs, s *manifest.Surface, field, text string) (*url.URL, error) {
	text, err := in.Expand(field, text, s.Secret)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid URL once its values are filled in", field)
	}
	return address, nil
}

// label names a URL without its credentials or its query, and a secret surface's without its values.
func label(s *manifest.Surface, asWritten string, address *url.URL) string {
	if !s.Secret || !strings.Contains(asWritten, "{{") {
		return address.Scheme + "://" + address.Host + address.Path
	}
	_, afterScheme, _ := strings.Cut(asWritten, "://")
	beforeQuery, _, _ := strings.Cut(afterScheme, "?")
	afterCredentials := beforeQuery[strings.LastIndex(beforeQuery, "@")+1:]
	return address.Scheme + "://" + afterCredentials
}

// downloadChecksums reads a list once for each release, so that it means the same on every converge, and offline.
func downloadChecksums(ctx context.Context, in *Inputs, s *manifest.Surface) (checksums, error) {
	asWritten := s.Synced().ChecksumSource
	address, err := urlOf(in, s, "checksum_source", asWritten)
	if err != nil {
		return checksums{}, err
	}
	list := &download{
		url:   address,
		label: label(s, asWritten, address),
		name:  "list-" + release.Hash([]byte(in.Release.Tag+" "+address.String())),
	}
	data, err := list.read(ctx, in.System.Host)
	if err != nil {
		return checksums{}, err
	}
	// A list that does not parse may be a mirror's error page, which is not the release's fault.
	byName, err := release.ParseSums(list.label, data)
	return checksums{name: list.label, byName: byName, download: list}, err
}
