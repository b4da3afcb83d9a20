package images

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/host/docker"
)

// tidy removes what only releases needed that have left the disk. needed holds the digests of the current release.
func (s *store) tidy(ctx context.Context, current string, needed map[string]bool) error {
	var errs []error
	s.Shipped = slices.DeleteFunc(s.Shipped, func(i *shipped) bool {
		maps.DeleteFunc(i.Archives, func(release, _ string) bool {
			return !durable.Exists(release) || (release == current && !needed[i.Digest])
		})
		if len(i.Archives) > 0 || needed[i.Digest] || !docker.Running() {
			return false
		}
		gone, err := i.remove(ctx)
		errs = append(errs, err)
		return gone
	})
	s.Saved = slices.DeleteFunc(s.Saved, func(v saved) bool { return !durable.Exists(v.Release) })
	if err := s.write(); err != nil {
		return err
	}
	return errors.Join(append(errs, s.removeUnlisted())...)
}

// remove takes away what holdfast has given Docker. An image that a container uses waits for a later converge.
func (i *shipped) remove(ctx context.Context) (gone bool, err error) {
	if used, err := docker.InUse(ctx, i.ID); err != nil || used {
		return false, err
	}
	found, err := docker.Inspect(ctx, i.ID)
	if err != nil || found.ID == "" {
		return err == nil, err
	}
	names := slices.DeleteFunc(slices.Clone(i.Tags), func(tag string) bool {
		return !slices.Contains(found.RepoTags, tag)
	})
	// With a tag of someone else's, the image stays.
	if len(found.RepoTags) == 0 && len(i.Tags) > 0 {
		names = []string{i.ID}
	}
	for _, name := range names {
		if err := docker.Remove(ctx, name); err != nil && !errors.Is(err, docker.ErrNeeded) {
			return false, err
		}
	}
	return true, nil
}

// removeUnlisted deletes the saved images that the index does not name, and what a killed converge has left.
func (s *store) removeUnlisted() (err error) {
	files, _ := os.ReadDir(s.host.State(dirName)) // there may be none
	for _, f := range files {
		listed := slices.ContainsFunc(s.Saved, func(v saved) bool { return fileName(v.ID) == f.Name() })
		if !listed && f.Name() != indexName {
			err = errors.Join(err, durable.Remove(s.host.State(dirName, f.Name())))
		}
	}
	return err
}
