package apt

import (
	"context"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
)

// retrieveTimeout is how long an undo or a rollback waits for a mirror.
const retrieveTimeout = 2 * time.Minute

// has reports whether the cache holds a whole .deb of a package.
func (h *Host) has(name string, s State) bool {
	_, err := Identify(h.cached(name, s))
	return err == nil
}

// isLost reports whether a move needs a .deb that is not in the cache.
func (h *Host) isLost(m Move) bool {
	return m.New.Version != "" && !durable.Present(h.cached(m.Name, m.New))
}

// retrieve looks for the .deb files that the cache should have and lacks: in the given releases and the
// versions on the disk, in apt's cache, and on the mirrors. It deletes those that it finds from wanted.
func (h *Host) retrieve(ctx context.Context, releases []string, wanted map[string]State) {
	maps.DeleteFunc(wanted, h.has)
	for name, s := range wanted {
		_ = durable.RemoveIfThere(h.cached(name, s)) // a damaged one, which no caller may take for whole
	}
	for _, dir := range append(slices.Clone(releases), h.Versions) {
		// What cannot be read is passed over.
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			if len(wanted) == 0 {
				return fs.SkipAll
			}
			if strings.HasSuffix(path, ".deb") {
				h.takeIfWanted(ctx, path, wanted)
			}
			return nil
		})
	}
	for name, s := range wanted {
		h.takeIfWanted(ctx, filepath.Join(aptCache, debName(name, s)), wanted)
	}
	if len(wanted) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, retrieveTimeout)
	defer cancel()
	_ = h.download(ctx, wanted) // wanted says what is still missing
	if len(wanted) > 0 {
		_ = refreshLists(ctx)
		_ = h.download(ctx, wanted)
	}
}

func (h *Host) takeIfWanted(ctx context.Context, file string, wanted map[string]State) {
	if _, err := Identify(file); err != nil {
		return
	}
	fields, err := control(ctx, file)
	if err != nil {
		return
	}
	for name, s := range wanted {
		if debName(name, s) != fields.debName() || isDamaged(ctx, file) {
			continue
		}
		if h.store(file, name, s) == nil {
			delete(wanted, name)
		}
	}
}

// replaceDamaged is for moves that dpkg could not make. It throws away each .deb of theirs that is damaged,
// and looks for it again. One that it does not find counts as lost from then on.
func (h *Host) replaceDamaged(ctx context.Context, c *Change, stuck []Move) (damaged bool) {
	wanted := map[string]State{}
	for _, m := range stuck {
		deb := h.cached(m.Name, m.New)
		if m.New.Version == "" || h.isLost(m) || !isDamaged(ctx, deb) {
			continue
		}
		if durable.Delete(deb) == nil {
			wanted[m.Name] = m.New
		}
	}
	damaged = len(wanted) > 0
	if damaged {
		h.retrieve(ctx, append([]string{c.Dir}, c.Releases...), wanted)
	}
	return damaged
}

// possible returns the moves of an undo that can be made. A package whose old version is nowhere
// to be had stays, and so do those that it is tied to, so that apt can still work on the host.
func (h *Host) possible(ctx context.Context, c *Change, status *database, moves []Move) []Move {
	wanted := map[string]State{}
	for _, m := range moves {
		r := status.packages[m.Name]
		if m.New.Version != "" && (!r.hasFilesOf(m.New.Version) || r.files() < m.New.Files) {
			wanted[m.Name] = m.New
		}
	}
	h.retrieve(ctx, c.Releases, wanted)
	isLost := func(m Move) bool {
		_, missing := wanted[m.Name]
		return missing && !status.packages[m.Name].hasFilesOf(m.New.Version)
	}
	if !slices.ContainsFunc(moves, isLost) {
		return moves
	}
	var staying []Move
	for _, group := range status.graph().related(moves) {
		if slices.ContainsFunc(group, isLost) {
			staying = append(staying, group...)
		}
	}
	for _, m := range staying {
		if isLost(m) {
			h.stillDiffers("%s %s is in no cache, in no version on the disk and on no mirror, so it is not put back",
				m.Name, m.New.Version)
		}
	}
	return slices.DeleteFunc(slices.Clone(moves), func(m Move) bool { return indexOf(staying, m.Name) >= 0 })
}

// unconfiguredPath returns the list of the packages that an undo or a rollback had to leave half installed.
func (h *Host) unconfiguredPath() string { return filepath.Join(h.Store, "unconfigured") }

// leftUnconfigured returns that list. Such a package keeps no later release out.
func (h *Host) leftUnconfigured() []string {
	text, _ := readText(h.unconfiguredPath()) // without it, the host is asked to mend them
	return strings.Fields(text)
}

// noteUnconfigured brings the list up to date. earlier names the packages that were half installed before the change.
func (h *Host) noteUnconfigured(status *database, earlier []string) error {
	listed := h.leftUnconfigured()
	names := slices.DeleteFunc(status.broken(), func(name string) bool {
		return slices.Contains(earlier, name) && !slices.Contains(listed, name)
	})
	if slices.Equal(names, listed) {
		return nil
	}
	if len(names) == 0 {
		return durable.Delete(h.unconfiguredPath())
	}
	return durable.WriteFile(h.unconfiguredPath(), []byte(strings.Join(names, "\n")+"\n"), 0o600)
}
