package overrides

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
)

// waitingGates refuses to converge a gate without a file that the waiting import would carry over for it.
func (s *Set) waitingGates() error {
	c := s.checkout
	if c.done || c.waiting == nil {
		return nil
	}
	var errs []error
	for _, d := range c.edits {
		carriers := s.carriers(d.name)
		if i := slices.IndexFunc(carriers, func(surface *manifest.Surface) bool { return surface.Gate && s.runs(surface) }); i >= 0 {
			from, to := filepath.Join(c.dir, d.name), filepath.Join(s.tree.dir, d.name)
			err := fmt.Errorf("the gate %s would go without %s, because the import is waiting: %s", carriers[i].ID, from, c.waiting.Error())
			errs = append(errs, report.Hint(err, "make that file an override: install -D -m 600 %s %s", report.Quote(from), report.Quote(to)))
		}
	}
	return errors.Join(errs...)
}

func (s *Set) checkoutFindings() []report.Finding {
	c := s.checkout
	var edits []string
	for _, d := range c.edits {
		edits = append(edits, d.name)
	}
	var findings []report.Finding
	switch {
	case c.done && c.waiting != nil:
		return append(findings, report.FromError(report.Warning, "checkout-unreadable", c.waiting))
	case c.waiting != nil:
		f := report.FromError(report.Warning, "import-waiting", fmt.Errorf("the import from %s is waiting: %w", c.dir, c.waiting))
		if len(edits) > 0 {
			f.Message += "; not used meanwhile: " + release.List(edits)
		}
		findings, edits = append(findings, f), nil
	case len(c.record.Imported) > 0 && c.done:
		findings = append(findings, report.Infof("import-done", "imported from %s as overrides: %s", c.record.Checkout, release.List(c.record.Imported)))
	case len(c.record.Imported) > 0:
		findings = append(findings, report.Infof("import", "importing from %s as overrides: %s", c.dir, release.List(c.record.Imported)).
			Then("from now on edit the overrides, not the checkout: holdfast overrides edit PATH"))
	case !c.done:
		findings = append(findings, report.Infof("import", "%s has no edits to import", c.dir))
	}
	if len(edits) > 0 {
		findings = append(findings, report.Warnf("checkout-edit-unused", "edits in %s are not used: %s", c.dir, release.List(edits)).
			Then("put each in the next release, or in an override: holdfast overrides edit PATH"))
	}
	if err := s.refusal(c.dir, c.differences); err != nil {
		findings = append(findings, report.FromError(report.Info, "checkout-differs", fmt.Errorf("converge --from the checkout would be refused: %w", err)))
	}
	return findings
}
