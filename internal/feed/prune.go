package feed

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
)

// Prune drops all but the newest entries of a channel or, for "", of all. Then it
// deletes the bundles, deltas and packages that no index names. Any other file stays.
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
				const message = "%s keeps %s too, since a new host needs the last release that completed its waves"
				const next = "to drop what came before that release, first run: " +
					"holdfast release rollout V 100 --channel %s"
				f := report.Infof("kept-waves", message, c.Channel, versionList(inWaves))
				d.findings = append(d.findings, f.Then(next, c.Channel))
			}
		}
		files, err := d.files(ctx)
		if err != nil {
			return err
		}
		for _, c := range d.channels {
			for _, r := range c.Releases {
				for _, name := range r.files() {
					delete(files, name)
				}
			}
		}
		d.spareDebs(ctx, files)
		d.unnamed = slices.Sorted(maps.Keys(files))
		// Writing each index anew stops a writer that lost the lock from naming a file that is about to go.
		for _, c := range picked {
			if c.done == "" && len(d.unnamed) > 0 {
				c.done = "dropped nothing"
			}
		}
		return nil
	})
}

func versionList(releases []Release) string {
	var names []string
	for _, r := range releases {
		names = append(names, r.Version)
	}
	return strings.Join(slices.Compact(names), ", ")
}

// files returns the size of each bundle, signature, delta and package in the store.
func (d *draft) files(ctx context.Context) (map[string]int64, error) {
	files := map[string]int64{}
	suffixesIn := map[string][]string{
		bundlesDir: {bundleSuffix, bundleSuffix + bundle.SignatureSuffix},
		deltasDir:  {deltaSuffix},
		debsDir:    {debSuffix, listSuffix},
	}
	for dir, suffixes := range suffixesIn {
		listed, err := d.Store.List(ctx, dir)
		if err != nil {
			return nil, err
		}
		for name, size := range listed {
			sum, suffix, _ := strings.Cut(path.Base(name), ".")
			if isHash(sum) && slices.Contains(suffixes, "."+suffix) {
				files[name] = size
			}
		}
	}
	return files, nil
}
