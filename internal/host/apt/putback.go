package apt

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/footprint"
)

// differencesNamed bounds the paths that one undo or rollback names one by one.
const differencesNamed = 20

func (h *Host) stillDiffers(format string, args ...any) {
	h.Note(report.Warnf(report.StillDiffers, format, args...))
}

// putBack is what an undo or a rollback does besides running dpkg. Without a footprint it is nil, and does nothing.
type putBack struct {
	*Host
	*footprint.Undo
	paths *shipments
	// staying is the claim of the packages that do not go back.
	staying claim
	// managed holds the paths that the release's own surfaces have just set.
	managed map[string]bool
}

// planPutBack decides what goes back with the moves. later names the packages that a further round removes.
func (h *Host) planPutBack(
	w *watched, undoing *footprint.Footprint, moves []Move, later []string, managed map[string]bool,
) (*putBack, error) {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return nil, err
	}
	var going, staying []string
	returns := map[string]bool{}
	needed := map[string]bool{}
	for name, first := range undoing.Versions {
		version := status.version(name)
		if i := indexOf(moves, name); i >= 0 {
			version = moves[i].New.Version
		}
		switch {
		case version == first:
			going = append(going, name)
		case !slices.Contains(later, name):
			staying = append(staying, name)
		}
		for _, path := range w.of[name] {
			returns[path] = returns[path] || (version == first && first != "")
			needed[path] = needed[path] || version != first
		}
	}
	p := &putBack{Host: h, paths: w.shipments, staying: w.claimOf(staying), managed: managed}
	ofGoing := w.claimOf(going)
	ofLater := w.claimOf(later)
	chosen := func(key string, existed bool) bool {
		switch {
		case managed[key], p.staying.has(key), ofLater.has(key):
			return false
		case ofGoing.has(key):
			return true
		}
		// There is no telling whose script changed it.
		// A package that stays may need it, and one that goes later may until then.
		return len(staying) == 0 && (len(later) == 0 || existed)
	}
	p.Undo = w.Undo(footprint.Choice{
		Chosen:  chosen,
		Returns: func(path string) bool { return returns[path] },
		Needed:  func(path string) bool { return needed[path] || w.others()[path] },
		Save:    p.save,
	})
	return p, nil
}

// covers reports whether the footprint has all that is being undone.
func (p *putBack) covers() bool { return p != nil && p.paths.covered }

// save keeps a copy of a file that is about to go, unless a package has the same bytes.
func (p *putBack) save(ctx context.Context, path string) error {
	if slices.Contains([]string{".dpkg-new", ".dpkg-tmp", distSuffix}, filepath.Ext(path)) || p.paths.pristine(path) {
		return nil
	}
	if err := leaveWithCluster(ctx, path); err != nil {
		return err
	}
	return p.Save(ctx, path)
}

// leaveWithCluster copies a PostgreSQL cluster's configuration file into its data directory, which stays.
// The next install adopts a cluster that has those files there, and makes no cluster at all beside one that lacks them.
func leaveWithCluster(ctx context.Context, path string) error {
	dir, name := filepath.Split(path)
	cluster, inEtc := strings.CutPrefix(dir, "/etc/postgresql/")
	data := filepath.Join("/var/lib/postgresql", cluster)
	isNeeded := slices.Contains([]string{"postgresql.conf", "pg_hba.conf", "pg_ident.conf"}, name)
	if !inEtc || !isNeeded {
		return nil
	}
	if !durable.Present(filepath.Join(data, "PG_VERSION")) || durable.Present(filepath.Join(data, name)) {
		return nil
	}
	return command(queryTimeout, "cp", "--archive", "--no-clobber", "--", path, data).Run(ctx)
}

// beforeDpkg stops the services that are to go, and puts back what would mislead dpkg.
func (p *putBack) beforeDpkg(ctx context.Context, status *database, moves []Move) error {
	if p == nil {
		return nil
	}
	p.StopNew(ctx)
	var added []string
	for _, m := range moves {
		for _, f := range status.packages[m.Name].conffiles() {
			if m.New.Version != "" && !slices.Contains(m.New.Conffiles, f.path) {
				added = append(added, f.path)
			}
		}
	}
	return p.BeforeUnpacking(ctx, added)
}

// beforeScripts puts back what the old versions' scripts and services will read.
func (p *putBack) beforeScripts(ctx context.Context) error {
	if p == nil {
		return nil
	}
	return keepingDpkgWhole(ctx, func() error { return p.BeforeConfiguring(ctx) })
}

// afterDpkg puts back the rest.
func (p *putBack) afterDpkg(ctx context.Context, status *database) error {
	if p == nil {
		return nil
	}
	return keepingDpkgWhole(ctx, func() error { return p.AtTheEnd(ctx, len(status.broken()) > 0) })
}

// finish brings the services back, looks at the host again, and reports what is not as it was.
func (p *putBack) finish(ctx context.Context, c *Change) error {
	if p == nil {
		return nil
	}
	for _, sentence := range p.StartOld(ctx) {
		p.stillDiffers("%s", sentence)
	}
	var emptying strings.Builder
	count := 0
	for _, d := range p.Differences(ctx) {
		if p.managed[d.Path] || p.staying.has(d.Path) {
			continue // the package that stays is named instead
		}
		if d.Emptying {
			if !holdsAny(d.Path, p.managed) {
				emptying.WriteString(d.Path + "\x00")
			}
			continue
		}
		count++
		if count <= differencesNamed {
			const format = "%s is not as it was before the packages changed: %s"
			differs := report.Warnf(report.StillDiffers, format, report.OneLine(d.Path), d.Why)
			p.Note(report.About(d.Path, differs))
		}
	}
	if count > differencesNamed {
		p.stillDiffers("%d more paths are not as they were before the packages changed", count-differencesNamed)
	}
	if emptying.Len() == 0 {
		return durable.RemoveIfThere(p.emptyingPath(c.ID))
	}
	return durable.WriteFile(p.emptyingPath(c.ID), []byte(emptying.String()), 0o600)
}

func holdsAny(dir string, paths map[string]bool) bool {
	for path := range paths {
		if layout.Within(path, dir) {
			return true
		}
	}
	return false
}

// emptyingPath returns the list of the directories that a change has yet to remove.
// Until the transaction ends, it keeps hidden files in those where it has changed something.
func (h *Host) emptyingPath(id string) string { return h.workPath(id + ".dirs") }

// removeEmptied removes the directories in those lists, and reports any that is not empty even now.
func (h *Host) removeEmptied() error {
	lists, _ := filepath.Glob(h.emptyingPath("*")) // the pattern is sound
	dirs := map[string]bool{}
	for _, list := range lists {
		text, err := readText(list)
		if err != nil {
			return err
		}
		for dir := range strings.SplitSeq(strings.TrimSuffix(text, "\x00"), "\x00") {
			dirs[dir] = true
		}
	}
	// By the time of a second try, a release may have brought those directories again.
	defer func() {
		for _, list := range lists {
			_ = durable.Remove(list) // Tidy reports it, when it removes the directory that holds them
		}
	}()
	for _, dir := range slices.Backward(slices.Sorted(maps.Keys(dirs))) {
		if durable.RemoveDir(dir) == nil {
			delete(dirs, dir)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if !dirs[filepath.Dir(dir)] {
			h.stillDiffers("%s came with the packages, and stays because it holds what something else has written",
				report.OneLine(dir))
		}
	}
	return nil
}

func kindOnDisk(path string) footprint.Kind {
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return footprint.File
	case info.IsDir():
		return footprint.Dir
	case info.Mode()&os.ModeSymlink != 0:
		return footprint.Link
	}
	return footprint.File
}

// Look says how the packages differ from their state before a change, or returns "". It changes nothing.
func (h *Host) Look(c *Change) string {
	if len(c.Moves) == 0 {
		return ""
	}
	status, err := readStatus(dpkgDir)
	if err != nil {
		return fmt.Sprintf("the packages cannot be compared: %v", err)
	}
	var differing []string
	for _, m := range slices.Concat(c.Moves, c.Shared) {
		r := status.packages[m.Name]
		if r.installed() != m.Old.Version {
			now := orNone(r.installed())
			was := orNone(m.Old.Version)
			differing = append(differing, fmt.Sprintf("%s is at %s and was at %s", m.Name, now, was))
		} else if r.broken() && !slices.Contains(c.Broken, m.Name) {
			differing = append(differing, m.Name+" is not set up")
		}
	}
	if len(differing) == 0 {
		return ""
	}
	return "the package " + strings.Join(differing[:min(len(differing), differencesNamed)], ", and ")
}

func orNone(version string) string {
	if version == "" {
		return "no version"
	}
	return version
}
