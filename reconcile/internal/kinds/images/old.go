package images

import (
	"context"
	"fmt"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/host/docker"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// OldImages is the stored name of the driver that saves the images of services before they are
// recreated, and gives them back to Docker in an undo or a rollback. Its one step is not shown.
const OldImages = "old-images"

type oldImages struct {
	driver.Idle
	driver.View
}

// NewOldImages returns that driver.
func NewOldImages(v driver.View) driver.Driver { return oldImages{View: v} }

// wayBack is the step's Detail. Each of its fields names the release whose images come back, or is empty.
type wayBack struct {
	InUndo string `json:"in_undo,omitempty"`
	AtOnce string `json:"at_once,omitempty"`
}

func (o oldImages) Support(_ context.Context, d driver.Draft) (driver.Addition, error) {
	if !o.Sys.Live() || o.Release() == nil {
		return driver.Addition{}, nil
	}
	st := &driver.Step{Change: txn.Change{Driver: OldImages, Target: OldImages + ":all"}, Stage: order.BeforeFiles}
	if o.RollingBack() {
		s, err := openStore(o.Sys.Host)
		if err != nil || len(s.savedFor(o.Release().Dir)) == 0 {
			return driver.Addition{}, nil //nolint:nilerr // nothing refuses a rollback
		}
		st.Detail = driver.Detail(wayBack{AtOnce: o.Release().Dir})
		return driver.Addition{Steps: []*driver.Step{st}}, nil
	}
	actions, changed := o.composeActions(d)
	if len(actions) == 0 {
		return driver.Addition{}, nil
	}
	st.Detail = driver.Detail(wayBack{InUndo: o.from()})
	st.Fetch = func(ctx context.Context) (err error) {
		var all []*docker.Container
		if docker.Running() {
			all, err = o.Sys.Docker.Containers(ctx)
		}
		if err != nil {
			return report.BlameHost(fmt.Errorf("cannot save the images for a rollback: %w", err))
		}
		return o.saveAll(ctx, o.recreated(all, actions, changed))
	}
	return driver.Addition{Steps: []*driver.Step{st}}, nil
}

// composeActions returns the actions of a plan that may recreate or stop a service, and the paths that it changes.
func (o oldImages) composeActions(d driver.Draft) (actions []system.Action, changed map[string]bool) {
	add := func(a system.Action) {
		if !slices.Contains(actions, a) {
			actions = append(actions, a)
		}
	}
	changed = map[string]bool{}
	for _, draft := range []driver.Draft{o.Made(), d} {
		for st := range draft.Steps() {
			changed[txn.PathOf(st.Target)] = true
			for _, a := range st.Actions {
				if a.Op == system.OpCompose || a.RunsComposeUp() {
					add(a)
				}
			}
			// The earlier release's actions on a compose file stop the services that it no longer has.
			if known := o.Known(st.Target); known != nil && st.Op != "" {
				for _, a := range known.Actions {
					if a.Op == system.OpCompose && a.File == st.Target {
						add(a)
					}
				}
			}
		}
	}
	return actions, changed
}

// from returns the release that an undo goes back to. Before the first one, the new release stands in.
func (o oldImages) from() string {
	if installed := o.InstalledRelease(); installed != "" {
		return installed
	}
	return o.Release().Dir
}

// recreated returns the containers that the actions replace. A command that runs Compose
// may replace any container of the release's project, or of one whose files change.
func (o oldImages) recreated(
	all []*docker.Container, actions []system.Action, changed map[string]bool,
) (found []*docker.Container) {
	for _, a := range actions {
		if a.Op == system.OpCompose {
			found = append(found, docker.Recreated(all, a.File, a.Name)...)
			continue
		}
		for _, c := range all {
			isChanged := func(file string) bool { return changed[file] }
			if c.RunsFile(o.Release().Manifest.ComposeFile) || slices.ContainsFunc(c.ComposeFiles(), isChanged) {
				found = append(found, c)
			}
		}
	}
	return found
}

func (o oldImages) saveAll(ctx context.Context, containers []*docker.Container) error {
	o.Sys.Docker.Kept = nil // that was for the undo of an earlier converge
	s, err := openStore(o.Sys.Host)
	if err != nil {
		return err
	}
	// What was saved for this release at an earlier change no longer says what its tags stand for.
	earlier := slices.Clone(s.Saved)
	outdated := func(v saved) bool { return v.Release == o.from() && docker.IsTag(v.Reference) }
	s.Saved = slices.DeleteFunc(s.Saved, outdated)
	for _, c := range containers {
		if s.isShippedBy(o.from(), c.Image) {
			if err := retag(ctx, c); err != nil {
				return report.BlameHost(fmt.Errorf("cannot keep the tag of %s for a rollback: %w", c.Name, err))
			}
			continue
		}
		isSaved, err := s.save(ctx, c.Image)
		if err != nil {
			return report.BlameHost(fmt.Errorf("cannot save the image of %s for a rollback: %w", c.Name, err))
		}
		if isSaved {
			s.note(savedOf(c, o.from(), earlier), o.ReleasesRun())
		}
	}
	return s.write()
}

// retag gives a container's image back a tag that a prune has taken, since an undo recreates the service by it.
func retag(ctx context.Context, c *docker.Container) error {
	tag := docker.KeptKey(c.Config.Image)
	if !docker.IsTag(tag) {
		return nil
	}
	tagged, err := docker.Inspect(ctx, tag)
	if err != nil || tagged.ID != "" {
		return err
	}
	return docker.Tag(ctx, c.Image, tag)
}

// savedOf describes a container's image. A container that was made from a kept image names it only by its ID.
func savedOf(c *docker.Container, release string, earlier []saved) saved {
	v := saved{
		Release:   release,
		Service:   c.Label("project") + "/" + c.Label("service"),
		Reference: docker.KeptKey(c.Config.Image),
		ID:        c.Image,
	}
	for _, other := range earlier {
		if v.Reference == v.ID && other.ID == v.ID && other.Service == v.Service {
			v.Reference = other.Reference
		}
	}
	return v
}

// note adds a saved image. The other releases that have run need it too, unless the service has changed since they did.
func (s *store) note(v saved, releases []string) {
	same := func(other saved) bool { return other.Release == v.Release && other.Service == v.Service }
	s.Saved = append(slices.DeleteFunc(s.Saved, same), v)
	for _, v.Release = range releases {
		if !slices.ContainsFunc(s.Saved, same) {
			s.Saved = append(s.Saved, v)
		}
	}
}

// isShippedBy reports whether an archive of a release still has an image. A source's may have been written anew.
func (s *store) isShippedBy(release, id string) bool {
	i := s.find(id)
	if i == nil || i.Archives[release] == "" {
		return false
	}
	_, _, err := open(i.Archives[release], i.Digest)
	return err == nil
}

func (s *store) savedFor(release string) []saved {
	return slices.DeleteFunc(slices.Clone(s.Saved), func(v saved) bool { return v.Release != release })
}

func (o oldImages) Set(ctx context.Context, c *txn.Change) error {
	back, err := driver.DetailOf[wayBack](c)
	o.bringBack(ctx, back.AtOnce)
	return err
}

func (o oldImages) Restore(ctx context.Context, c *txn.Change) error {
	back, err := driver.DetailOf[wayBack](c)
	o.bringBack(ctx, back.InUndo)
	return err
}

// bringBack gives Docker the images that a release ran on, under their tags. A failure
// is only a warning, since the actions can still try to pull them.
func (o oldImages) bringBack(ctx context.Context, release string) {
	s, err := openStore(o.Sys.Host)
	if err != nil {
		o.Sys.Note(report.Warnf("image-lost", "the saved images cannot be found: %v", err))
		return
	}
	kept := map[string]string{}
	for _, v := range s.savedFor(release) {
		shippedNow := o.Release() != nil && o.RollingBack() && o.ClaimedBy(manifest.Image+":"+v.Reference) != ""
		if shippedNow {
			continue
		}
		id, err := s.bring(ctx, v.ID)
		if err == nil && docker.IsTag(v.Reference) {
			err = docker.Tag(ctx, id, v.Reference)
		}
		if err != nil {
			o.noteLost(ctx, v, err)
			continue
		}
		kept[v.Reference] = id
	}
	o.Sys.Docker.Kept = kept
}

// noteLost reports an image that has not come back. If its tag stands for another, no action is going to pull it.
func (o oldImages) noteLost(ctx context.Context, v saved, err error) {
	code := "image-lost"
	if other, _ := docker.Inspect(ctx, v.Reference); other.ID != "" && other.ID != v.ID {
		code = report.StillDiffers
	}
	o.Sys.Note(report.Warnf(code, "the image that %s ran on did not come back: %v", v.Service, err))
}
