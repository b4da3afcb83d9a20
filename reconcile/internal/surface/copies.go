package surface

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"holdfast/internal/base/filehash"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
)

// copying holds the files that one surface copies from the release to their checksums.
type copying struct {
	in   *Inputs
	sums checksums
	// A list may name a file from the top of the release, or from one of these directories.
	sourceDir, listDir string
}

// fill gives each want that has no override the content of its source. It reads each source together
// with its target, since two files are compared in far less time than the second one is hashed.
func (c copying) fill(ctx context.Context, wants []driver.Want) error {
	paths := make([]filehash.Pair[string], len(wants))
	for i := range wants {
		if w := &wants[i]; w.Override == "" {
			paths[i] = filehash.Pair[string]{Source: c.in.Release.Path(w.Source), Copy: c.livePath(w.Target)}
		}
	}
	for i, found := range filehash.Pairs(ctx, paths, release.FileLimit) {
		w := &wants[i]
		if w.Override != "" {
			continue
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if live := found.Copy; live.SHA256 != "" {
			w.Live = &txn.State{Exists: true, SHA256: live.SHA256, Mode: live.Mode, UID: live.UID, GID: live.GID}
		}
		if err := c.verify(ctx, w, paths[i].Source, found.Source); err != nil {
			return err
		}
	}
	return nil
}

// livePath returns where a target really is, or "" if a link is on the way. Only its driver may follow that.
func (c copying) livePath(target string) string {
	host := c.in.System.Host
	if c.in.places == nil {
		c.in.places = driver.NewPlaces(host)
	}
	if real, err := c.in.places.Resolve(target); err != nil || real != target {
		return ""
	}
	return host.Path(target)
}

// verify gives a want the file at path, once that has matched the list. found is the zero value if it is not read yet.
func (c copying) verify(ctx context.Context, w *driver.Want, path string, found filehash.File) (err error) {
	w.Open = opener(path)
	w.SourceMode = found.Mode
	w.SHA256 = found.SHA256
	if w.SHA256 == "" {
		if w.SHA256, err = hashSource(ctx, path); err != nil {
			return err
		}
	}
	listed := c.sums.find(w.Source, strings.TrimPrefix(w.Source, c.listDir), strings.TrimPrefix(w.Source, c.sourceDir))
	switch {
	case c.sums.byName == nil || listed == w.SHA256:
		return nil
	case listed == "":
		return releaseFaultf("%s is not listed in %s", w.Source, c.sums.name)
	case !found.Linked || !layout.Within(path, c.in.System.Host.Versions()):
		return releaseFaultf("%s does not match its checksum in %s", w.Source, c.sums.name)
	}
	// The file was whole when a delivery shared it, so the fault is the host's, and a rollback would not mend it.
	const format = "%s does not match its checksum in %s, here or in the other versions that share it"
	err = fmt.Errorf(format, path, c.sums.name)
	damaged := report.Hint(err, "deliver the release again under a new name, which writes the file anew")
	w.SHA256 = listed
	w.Damaged = damaged
	w.Open = func() (io.ReadCloser, error) { return nil, damaged }
	return nil
}

// hashSource reads a file of the release by itself, and says what is wrong with it.
func hashSource(ctx context.Context, path string) (string, error) {
	// A source that is not sealed may have a link here, which stays inside it.
	real, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", report.BlameRelease(err)
	}
	state, err := driver.ReadFile(ctx, real)
	if errors.Is(err, fs.ErrPermission) {
		return "", err
	}
	return state.SHA256, report.BlameRelease(err)
}
