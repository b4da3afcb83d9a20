package apt

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// A kernel that runs, or that the host would fall back to, is not removed. The ledger lists its
// packages as spared, and the first converge that no longer has to spare one removes it.

// spares reports whether a package must stay for now.
func (h *Host) spares(name string) bool { return h.Spare != nil && h.Spare(name) }

// Spared returns the packages that are installed only because they may not be removed yet.
func (h *Host) Spared() []string {
	l, _, _ := h.readLedger() // a converge reports a ledger that cannot be read
	return l.Spared
}

// withoutSpared leaves out the wants that would remove a package which must stay.
func (r *Release) withoutSpared(wants []Want) []Want {
	return slices.DeleteFunc(wants, func(w Want) bool {
		stays := w.Absent && r.found.version(w.Name) != "" && r.spares(w.Name)
		if stays {
			r.unwanted = append(r.unwanted, w.Name)
		}
		return stays
	})
}

// sparedChanges reports whether the ledger's list of spared packages is out of date.
func (r *Release) sparedChanges() bool {
	isFree := func(name string) bool { return !r.spares(name) }
	isNew := func(name string) bool { return !slices.Contains(r.was.Spared, name) }
	return slices.ContainsFunc(r.was.Spared, isFree) || slices.ContainsFunc(r.unwanted, isNew)
}

// spare keeps the packages that must stay out of the last round, and notes those that would have gone.
func (p *planner) spare(g graph, candidates map[string]bool) {
	p.spared = slices.Clone(p.unwanted)
	for _, name := range g.unneeded(maps.Clone(candidates)) {
		if p.spares(name) {
			p.spared = append(p.spared, name)
		}
	}
	slices.Sort(p.spared)
	p.spared = slices.Compact(p.spared)
	maps.DeleteFunc(candidates, func(name string, _ bool) bool { return p.spares(name) })
}

// SparedFinding tells why packages are still there.
func SparedFinding(name string) report.Finding {
	return report.Infof("kernel-stays", "%s is removed once it neither runs nor is the kernel to fall back to", name)
}

// ControlFiles returns the text of a moved package's scripts, triggers and list of files, or as much as can be had.
// It covers both the installed version and the one that is to come.
func (h *Host) ControlFiles(ctx context.Context, m Move) (text string) {
	deb := h.cached(m.Name, m.New)
	if m.New.Version != m.Old.Version && durable.Present(deb) {
		archive, _ := command(queryTimeout, "dpkg-deb", "--ctrl-tarfile", deb).Output(ctx)
		text = string(archive)
	}
	if m.Old.Version == "" {
		return text
	}
	for _, name := range []string{baseName(m.Name), baseName(m.Name) + ":" + m.Old.Arch} {
		for _, file := range []string{"triggers", "postinst", "postrm", "list"} {
			content, _ := readText(filepath.Join(dpkgDir, "info", name+"."+file)) // most packages lack some
			text += content
		}
	}
	return text
}

// StillSpared returns the packages that an earlier converge has spared, and that must stay in this one too.
func (r *Release) StillSpared() []string {
	return slices.DeleteFunc(slices.Clone(r.was.Spared), func(name string) bool { return !r.spares(name) })
}
