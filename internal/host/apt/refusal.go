package apt

import (
	"context"
	"maps"
	"slices"

	"holdfast/internal/base/report"
)

// A package that a release has only dropped may refuse to go. That is no fault of
// the release, which does not ask for it to be absent: the package stays, and is reported.

// indispensable reports whether apt removes the package only if a person insists.
func (r dpkgEntry) indispensable() bool {
	isSet := func(field string) bool { return r.field(field) == "yes" }
	return r.field("Package") == "apt" || slices.ContainsFunc([]string{"Essential", "Protected", "Important"}, isSet)
}

func (h *Host) noteStaying(name, why string) {
	h.Note(report.Warnf("dropped-stays", "the package %s is no longer managed, and stays because %s", name, why).
		Then("remove it by hand if it is not needed"))
}

// spareIndispensable takes the packages that the system cannot do without out of the candidates for removal.
// A rollback does remove one that the host has run without.
func (p *planner) spareIndispensable(candidates map[string]bool) {
	for _, name := range slices.Sorted(maps.Keys(candidates)) {
		if !p.status.packages[name].indispensable() || indexOf(p.back, name) >= 0 {
			continue
		}
		delete(candidates, name)
		p.noteStaying(name, "it is marked as one that the system cannot do without")
	}
}

// keepRefusing finishes a removal of dropped packages in which a script has failed.
// Those that refuse stay, with all that they need.
func (h *Host) keepRefusing(ctx context.Context, c *Change, before *database, failure error) error {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return err
	}
	var left []string
	for _, m := range c.Moves {
		if r := status.packages[m.Name]; m.New.Version == "" && r.installed() != "" {
			left = append(left, r.exact())
		}
	}
	// apt stops at the first refusal, and dpkg goes on with the others.
	_ = c.dpkg(ctx, append([]string{"--abort-after=100000", "--remove", "--"}, left...)...)
	if status, err = readStatus(dpkgDir); err != nil {
		return err
	}
	var refusing []string
	for _, m := range c.Moves {
		if m.New.Version == "" && status.version(m.Name) != "" {
			refusing = append(refusing, m.Name)
		}
	}
	needed := before.graph().below(refusing...)
	moves := slices.Clone(c.Moves)
	for i, m := range moves {
		if !needed[m.Name] || m.New.Version != "" {
			continue
		}
		moves[i].New = m.Old
		if m.Old.Auto {
			continue // it stays only as a dependency, which apt knows
		}
		h.noteStaying(m.Name, "it could not be removed: "+report.OneLine(failure.Error()))
	}
	return h.force(ctx, c, moves, c.Broken, nil)
}
