package surface

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
	"holdfast/reconcile/internal/driver"
)

func persistRendered(ctx context.Context, in *Inputs, s *manifest.Surface) ([]driver.Want, error) {
	w := driver.Want{Driver: driver.File, Target: s.Out, Owner: driver.Host}
	dir, err := in.System.Host.Resolve(filepath.Dir(s.Out))
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, filepath.Base(s.Out))
	live, err := driver.ReadFile(ctx, path)
	generated := s.Persisted().Generate != ""
	if errors.Is(err, durable.ErrNotRegular) && (s.HasTemplate() || generated) {
		err = nil // the driver refuses what is there, unless it may be replaced
	}
	if err != nil {
		return []driver.Want{w}, err
	}
	switch {
	case live.Exists:
		w.Data, err = readPersisted(in, s, path)
		w.Basis = release.Hash(w.Data)
	case generated:
		w.Data, w.Consumes, err = readGenerated(in, s)
	case s.HasTemplate():
		w.Data, _, err = in.render(ctx, s)
	default:
		err = fmt.Errorf("%s does not exist, and the surface has no template to create it from", s.Out)
		err = report.Hint(err, "put the file there")
	}
	images := s.Persisted().Images
	if err != nil || len(images) == 0 {
		return []driver.Want{w}, err
	}

	tags := map[string]string{}
	for repository, tag := range images {
		tags[repository], err = in.Expand("images", tag, false)
		if err != nil {
			return nil, err
		}
	}
	patched, findings, err := render.PatchImages(s.Out, w.Data, tags)
	if !live.Exists {
		err = report.BlameRelease(err)
	}
	in.System.Note(findings...)
	w.Data = patched
	return []driver.Want{w}, err
}

// readPersisted returns the host's own file, which counts towards what a plan may hold in memory.
func readPersisted(in *Inputs, s *manifest.Surface, path string) ([]byte, error) {
	data, readErr := durable.ReadFile(path, textLimit)
	// What the file was made from is no secret, and errors would be unreadable without its words.
	template, _ := durable.ReadFile(in.Release.Path(s.Template), textLimit)
	if s.Content != nil {
		template = []byte(*s.Content)
	}
	fromManifest := fmt.Append(nil, s.Out, " image ", s.Persisted().Images)
	in.System.Hider.Public = append(in.System.Hider.Public, template, fromManifest)
	budgetErr := in.budget.Spend(len(template), len(data), false, nil)
	return data, cmp.Or(readErr, budgetErr)
}
