package surface

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/render"
	"holdfast/internal/report"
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
	if errors.Is(err, durable.ErrNotRegular) && s.Template != "" {
		err = nil // the driver refuses what is there, unless it may be replaced
	}
	switch {
	case err != nil:
	case live.Exists:
		w.Data, err = durable.ReadFile(path, textLimit)
		w.Basis = release.Hash(w.Data)
		// What the file was made from is no secret, and errors would be unreadable without its words.
		template, _ := durable.ReadFile(in.Release.Dir+"/"+s.Template, textLimit)
		in.System.Hider.Public = append(in.System.Hider.Public, template, fmt.Append(nil, s.Out, " image ", s.Persisted().Images))
		err = cmp.Or(err, in.budget.Spend(len(template), len(w.Data), false, nil))
	case s.Template != "":
		w.Data, _, err = in.render(ctx, s)
	default:
		err = report.Hint(fmt.Errorf("%s does not exist, and the surface has no template to create it from", s.Out), "put the file there")
	}
	if err != nil || len(s.Persisted().Images) == 0 {
		return []driver.Want{w}, err
	}

	tags := map[string]string{}
	for repository, tag := range s.Persisted().Images {
		if tags[repository], err = in.Expand("images", tag, false); err != nil {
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
