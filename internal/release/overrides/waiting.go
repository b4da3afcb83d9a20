package overrides

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

// waitingGates refuses to converge a gate without a file that the waiting import would carry over for it.
func (s *Set) waitingGates() error {
	c := s.checkout
	if c.done || c.waiting == nil {
		return nil
	}
	isActiveGate := func(surface *manifest.Surface) bool { return surface.Gate && s.runs(surface) }
	var errs []error
	for _, d := range c.edits {
		surfaces := s.importingSurfaces(d.name)
		i := slices.IndexFunc(surfaces, isActiveGate)
		if i < 0 {
			continue
		}
		from := filepath.Join(c.dir, d.name)
		to := filepath.Join(s.tree.dir, d.name)
		const format = "the gate %s would go without %s, because the import is waiting: %s"
		err := fmt.Errorf(format, surfaces[i].ID, from, c.waiting.Error())
		const next = "make that file an override: install -D -m 600 %s %s"
		errs = append(errs, report.Hint(err, next, report.Quote(from), report.Quote(to)))
	}
	return errors.Join(errs...)
}

func (s *Set) checkoutFindings() []report.Finding {
	c := s.checkout
	if c.done && c.waiting != nil {
		return []report.Finding{report.FromError(report.Warning, "checkout-unreadable", c.waiting)}
	}
	var edits []string
	for _, d := range c.edits {
		edits = append(edits, d.name)
	}
	var findings []report.Finding
	if f, ok := c.importFinding(edits); ok {
		findings = append(findings, f)
	}
	if c.waiting == nil && len(edits) > 0 {
		f := report.Warnf("checkout-edit-unused", "edits in %s are not used: %s", c.dir, release.List(edits)).
			Then("put each in the next release, or in an override: holdfast overrides edit PATH")
		findings = append(findings, f)
	}
	if err := s.refusal(c.dir, c.differences); err != nil {
		err = fmt.Errorf("converge --from the checkout would be refused: %w", err)
		findings = append(findings, report.FromError(report.Info, "checkout-differs", err))
	}
	return findings
}

// importFinding says how far the import has got. There is nothing to say of an earlier one that took nothing.
func (c *checkout) importFinding(edits []string) (report.Finding, bool) {
	imported := release.List(c.record.Imported)
	switch {
	case c.waiting != nil:
		err := fmt.Errorf("the import from %s is waiting: %w", c.dir, c.waiting)
		f := report.FromError(report.Warning, "import-waiting", err)
		if len(edits) > 0 {
			f.Message += "; not used meanwhile: " + release.List(edits)
		}
		return f, true
	case len(c.record.Imported) > 0 && c.done:
		return report.Infof("import-done", "imported from %s as overrides: %s", c.record.Checkout, imported), true
	case len(c.record.Imported) > 0:
		f := report.Infof("import", "importing from %s as overrides: %s", c.dir, imported)
		return f.Then("from now on edit the overrides, not the checkout: holdfast overrides edit PATH"), true
	case !c.done:
		return report.Infof("import", "%s has no edits to import", c.dir), true
	}
	return report.Finding{}, false
}
