package lint

import (
	"context"
	"errors"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
)

// expansionLimit bounds the surfaces that are made to check the lists of all the sites. Each host
// checks its own anyway.
const expansionLimit = 200_000

// items makes the surfaces of each for_each, for every site that has a list of its own, and tries their templates.
func (l *linter) items() {
	lists := map[string]bool{}
	for _, s := range l.Manifest.Surfaces {
		if name, _, _ := strings.Cut(s.ForEach, "."); name != "" {
			lists[name] = true
		}
	}
	changesAList := func(site manifest.Vars) bool {
		if len(l.Manifest.Components) > 0 {
			return true
		}
		for name := range lists {
			if site[name].Value != nil || jinja.IsTemplated(l.Manifest.Vars[name].Value) {
				return true
			}
		}
		return false
	}
	faulty := &faultyItems{lists: map[string]bool{}, templates: map[string]bool{}}
	made := l.itemsWith(l.standIns, faulty, true)
	for _, site := range l.siteVars {
		if made < expansionLimit && changesAList(site) {
			made += l.itemsWith(l.standIns.With(site), faulty, false)
		}
	}
}

// itemsWith expands the manifest with one site's variables, and counts the surfaces.
func (l *linter) itemsWith(set *values.Set, faulty *faultyItems, tryTemplates bool) (made int) {
	expanded, err := set.Expand(context.Background())
	if err != nil {
		if !faulty.expansion {
			l.add(nil, severityOf(err), l.expansionCode(), err)
		}
		faulty.expansion = true
		return len(l.Manifest.Surfaces)
	}
	for _, s := range expanded.Manifest.Surfaces {
		id := s.Whole().ID
		if faulty.lists[id] || !s.IsWired() || errors.Is(s.Fault, manifest.ErrGuessed) {
			continue
		}
		if s.Fault != nil {
			faulty.lists[id] = true
			l.add(s, severityOf(s.Fault), l.expansionCode(), s.Fault)
			continue
		}
		isJinjaItem := s.Item != nil && s.Syntax == manifest.Jinja
		if tryTemplates && isJinjaItem && !faulty.templates[id] {
			faulty.templates[id] = !l.try(s)
		}
	}
	return len(expanded.Manifest.Surfaces)
}

func (l *linter) expansionCode() string {
	if len(l.Manifest.Components) > 0 {
		return "variable"
	}
	return "for-each"
}

// severityOf returns Error for a fault of the release, and Warning for one that a host could mend.
func severityOf(err error) report.Severity {
	if report.ReleaseAtFault(err) {
		return report.Error
	}
	return report.Warning
}

// faultyItems is what has been reported. One finding about a surface is enough, however many items and sites share it.
type faultyItems struct {
	// expansion is set if the surfaces that were made are unsound, or clash.
	expansion bool
	// lists and templates are by the id in the manifest.
	lists, templates map[string]bool
}
