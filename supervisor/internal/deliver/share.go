package deliver

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"

	"holdfast/internal/base/durable"
)

// shareFrom is the size from which a file is worth sharing.
const shareFrom = 64 << 10

// shareUnchanged has the staged files share their blocks with the selected version's,
// where they are the same and the filesystem can. A failure costs only room.
func (s *stage) shareUnchanged(ctx context.Context) {
	old, ok := s.state.Select()
	if !ok {
		return
	}
	_ = fs.WalkDir(os.DirFS(s.dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			durable.Share(filepath.Join(s.dir, name), filepath.Join(old.Dir, name), shareFrom)
		}
		return ctx.Err()
	})
}
