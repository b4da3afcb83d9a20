// Package images holds the drivers of container images: one for the tags of the images that a release
// ships, and one that keeps the old images of the services that a converge recreates.
//
// Docker may lose any image that no running container uses, as to docker system prune. So whatever an undo
// or a rollback needs is also in a file: an archive of a release on the disk, or one that holdfast has saved.
// /var/lib/holdfast/images has the saved ones, and an index of both.
package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/host/docker"
	"holdfast/internal/release/image"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// tags points one tag at an image. The SHA256 of a state is the image's ID or, in a new one, its digest.
// An entry has the digest.
type tags struct {
	driver.Idle
	driver.View
	// archives maps the digest of each image that has been compared to its archive.
	archives map[string]string
	// needed holds the digests that the next record has.
	needed map[string]bool
}

// NewTags returns the driver of the images that a release ships.
func NewTags(v driver.View) driver.Driver { return &tags{View: v} }

// Describe names an image surface.
func Describe(w *driver.Want) string { return "the images in " + w.Surface.Archive() }

func tagOf(target string) string { return strings.TrimPrefix(target, manifest.Image+":") }

func stateOf(id string) txn.State { return txn.State{Exists: id != "", SHA256: id} }

func readTag(ctx context.Context, target string) (txn.State, error) {
	found, err := docker.Inspect(ctx, tagOf(target))
	return stateOf(found.ID), err
}

func (t *tags) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	digest := string(w.Data)
	if t.archives == nil {
		t.archives = map[string]string{}
	}
	t.archives[digest] = w.Source
	o := driver.Outcome{Entry: driver.NewEntry(w, known, txn.State{})}
	o.Entry.SHA256 = digest
	unchanged := known != nil && known.SHA256 == digest
	if unchanged && !docker.Running() {
		return o, nil // to ask would start a Docker that someone has stopped
	}
	live, err := readTag(ctx, w.Target)
	if err != nil && !t.Provisional() {
		return o, driver.Unavailable{Err: err}
	}
	s, err := openStore(t.Sys.Host)
	if err != nil {
		return o, err
	}
	inPlace := live.SHA256 == digest || live.SHA256 == s.idOf(digest)
	if unchanged && inPlace {
		return o, nil
	}
	if known == nil && live.Exists && !inPlace {
		o.Entry.Original = &record.Original{State: live}
	}

	// A tag that is in place still has a step if it is new to the record. Its service may be running on another.
	st := driver.NewStep(w.Driver, w.Target, live, stateOf(digest))
	st.Stage = order.AfterSystem // a validator may run it, and what the host still lacks after it is pulled
	st.Drift = unchanged
	st.Diff = func() string { return fmt.Sprintf("+the image %.19s, from %s\n", digest, w.Surface.Archive()) }
	if !t.Provisional() { // Docker may be yet to be installed
		st.Fetch = t.fetcher(tagOf(w.Target), digest, w.Source, !inPlace)
	}
	// A prune takes away all but one tag of an image that is in use.
	untagged := known != nil && !live.Exists && isUsed(ctx, s.idOf(known.SHA256))
	if untagged {
		st.Old = stateOf(s.idOf(known.SHA256)) // an undo recreates the service by that tag
	}
	if untagged && unchanged { // that is no reason to restart anything
		st.Op = ""
		t.Note(report.Infof("image-untagged", "%s has lost its tag, and gets it back", tagOf(w.Target)))
	}
	o.Steps = []*driver.Step{st}
	return o, nil
}

func isUsed(ctx context.Context, id string) bool {
	used, _ := docker.InUse(ctx, id) // the step's own requests report a Docker that does not answer
	return used
}

// fetcher returns the function that loads an image before anything changes. With ours, the tag is holdfast's.
func (t *tags) fetcher(tag, digest, archive string, ours bool) func(context.Context) error {
	return func(ctx context.Context) error {
		s, err := openStore(t.Sys.Host)
		if err != nil {
			return err
		}
		i := s.need(digest, t.Release().Dir, archive)
		if ours && !slices.Contains(i.Tags, tag) {
			i.Tags = append(i.Tags, tag)
		}
		if err := s.write(); err != nil {
			return err
		}
		_, err = s.bring(ctx, digest)
		if err == nil {
			return nil
		}
		if errors.Is(err, image.ErrUnsound) {
			err = report.BlameRelease(err)
		}
		return driver.Unavailable{Err: fmt.Errorf("cannot load %s: %w", tag, err)}
	}
}

// Drop leaves the tag for as long as a version on the disk has the image, unless the host had another under it.
func (t *tags) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	if e.Original == nil || !docker.Running() {
		return driver.Outcome{}, nil
	}
	s, err := openStore(t.Sys.Host)
	if err != nil {
		return driver.Outcome{}, err
	}
	live, err := readTag(ctx, e.Target)
	if err != nil {
		return t.Leave(e.Target, "Docker does not answer")
	}
	original, _ := docker.Inspect(ctx, e.Original.SHA256) // Docker has just answered
	canReturn := original.ID != "" || durable.Present(s.file(e.Original.SHA256))
	if live.SHA256 != s.idOf(e.SHA256) || !canReturn {
		return driver.Outcome{}, nil
	}
	st := driver.NewStep(e.Driver, e.Target, live, e.Original.State)
	st.Op = "restore"
	st.Stage = order.AfterSystem
	return driver.Outcome{Steps: []*driver.Step{st}}, nil
}

func (t *tags) Set(ctx context.Context, c *txn.Change) error { return t.point(ctx, c.Target, c.New) }

// Restore never fails, since a Docker that is down or gone must not keep the files from going back.
// Look reports the tag, and the next converge repairs it.
func (t *tags) Restore(ctx context.Context, c *txn.Change) error {
	if live, err := readTag(ctx, c.Target); err != nil || live == c.Old {
		return nil //nolint:nilerr // as above
	}
	if err := t.point(ctx, c.Target, c.Old); err != nil {
		t.Sys.Note(report.Warnf("undo-action", "the tag %s did not go back: %v", tagOf(c.Target), err))
	}
	return nil
}

func (t *tags) point(ctx context.Context, target string, to txn.State) error {
	if !to.Exists {
		return docker.Remove(ctx, tagOf(target))
	}
	s, err := openStore(t.Sys.Host)
	if err != nil {
		return err
	}
	id, err := s.bring(ctx, to.SHA256)
	if err != nil {
		return err
	}
	return docker.Tag(ctx, id, tagOf(target))
}

func (t *tags) Look(ctx context.Context, c *txn.Change) string {
	live, err := readTag(ctx, c.Target)
	switch {
	case live == c.Old:
		return ""
	case err != nil:
		return "Docker does not say what the tag " + tagOf(c.Target) + " stands for"
	}
	return "the tag " + tagOf(c.Target) + " does not stand for the image that it did"
}

// Support adds nothing. It notes which images the release needs, with those of the surfaces that are left alone.
func (t *tags) Support(_ context.Context, d driver.Draft) (driver.Addition, error) {
	t.needed = map[string]bool{}
	for e := range d.Entries() {
		if e.Driver == manifest.Image {
			t.needed[e.SHA256] = true
		}
	}
	return driver.Addition{}, nil
}

// Finish removes the images that no version on the disk needs.
func (t *tags) Finish(ctx context.Context) {
	if len(t.needed) == 0 && !durable.Present(t.Sys.Host.State(dirName)) {
		return
	}
	s, err := openStore(t.Sys.Host)
	if err == nil {
		for digest, archive := range t.archives {
			if t.needed[digest] {
				s.need(digest, t.Release().Dir, archive)
			}
		}
		err = s.tidy(ctx, t.Release().Dir, t.needed)
	}
	if err != nil {
		t.Sys.Note(report.Warnf("leftovers", "cannot remove the images that are no longer needed: %v", err))
	}
}
