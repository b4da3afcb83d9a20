package manifest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release/jinja"
)

// ErrGuessed marks what stand-ins cannot expand, since it is made from what only a host knows.
var ErrGuessed = errors.New("it depends on the host")

// Expander gives Expand what depends on a host. Its errors carry their blame.
type Expander interface {
	// Applies reports whether a surface is in use. One that is not is left unexpanded.
	Applies(*Surface) bool
	// List returns a variable for a surface.
	List(name string, s *Surface) (List, error)
	// Fill renders a part of a field, and reports whether the host had a say in the text.
	Fill(*jinja.Template, *Item, *Component) (text string, fromHost bool, err error)
	// Test reports whether a template of a component prints anything. It may use secrets.
	Test(*jinja.Template, *Component) (prints, fromHost bool, err error)
}

// expansion is the manifest that Expand is making.
type expansion struct {
	Expander
	// known holds, for each surface in places, what its fields do not say.
	places []place
	known  map[int]standing
	weight int
	// fromHost is set if the host has had a say in any field.
	fromHost bool
	// withoutHost has such fields keep their stand-ins.
	withoutHost bool
}

// standing is the Item or the Fault of a surface.
type standing struct {
	item  *Item
	fault error
}

// Expand returns the manifest with a surface for each item of each for_each, and with the components'
// variables filled in. A surface whose items or variables cannot be had stays as it is, with the reason
// as its Fault, so that when and fail_soft apply to that as to any other failure. The error is
// for surfaces that were made and are unsound, or clash.
func (m *Manifest) Expand(x Expander) (*Manifest, error) {
	if err := m.checkVariables(x); err != nil {
		return nil, err
	}
	if len(m.loops.surfaces)+len(m.loops.checks)+len(m.loops.actions) == 0 {
		return m, nil
	}
	e := &expansion{Expander: x, known: map[int]standing{}}
	expanded, findings, err := e.run(m)
	if err != nil {
		return nil, err
	}
	if report.Err(findings) == nil {
		return expanded, nil
	}
	onHost := e.fromHost
	if onHost { // the fault is still the release's if it is there on every host
		e = &expansion{Expander: x, known: map[int]standing{}, withoutHost: true}
		_, everywhere, _ := e.run(m)
		onHost = report.Err(everywhere) == nil
	}
	var errs []error
	for i := range findings {
		errs = append(errs, blame(onHost, report.Err(findings[i:i+1])))
	}
	return nil, errors.Join(errs...)
}

func (e *expansion) run(m *Manifest) (*Manifest, []report.Finding, error) {
	top := m.source.Afresh()
	list := top.Key("surfaces")
	written := list.Items()
	for i, at := range written {
		l := m.loops.surfaces[i]
		if l == nil {
			e.places = append(e.places, at)
		} else if err := e.add(l, len(written)-i-1); err != nil {
			e.known[len(e.places)] = standing{fault: err}
			e.places = append(e.places, l.withStandIns)
		}
	}
	top, err := e.fillOthers(m, top.With("surfaces", list.WithItems(e.places)))
	if err != nil {
		return nil, nil, err
	}
	expanded := &Manifest{Vars: m.Vars, Components: m.Components, source: m.source, finder: m.finder}
	findings := expanded.check(top, func(i int, s *Surface) {
		s.Item = e.known[i].item
		s.Fault = e.known[i].fault
	})
	return expanded, findings, nil
}

// fillOthers fills in the actions and the checks.
func (e *expansion) fillOthers(m *Manifest, top place) (_ place, err error) {
	if len(m.Components) == 0 {
		return top, nil
	}
	actions := top.Key("actions")
	for _, name := range slices.Sorted(maps.Keys(m.loops.actions)) {
		action, err := e.fillOther(m.loops.actions[name])
		if err != nil {
			return top, err
		}
		actions = actions.With(name, action)
	}
	checks := checksOf(top).Items()
	for _, i := range slices.Sorted(maps.Keys(m.loops.checks)) {
		l := m.loops.checks[i]
		checks[i] = l.withStandIns
		if !e.Applies(&Surface{When: m.Health.Checks[i].When}) {
			continue
		}
		checks[i], err = e.fillOther(l)
		if err != nil {
			return top, err
		}
	}
	return withChecks(top, top.WithItems(checks)).With("actions", actions), nil
}

func (e *expansion) fillOther(l *loop) (place, error) {
	filled, err := e.fillOnce(l)
	if errors.Is(err, ErrGuessed) {
		return l.withStandIns, nil
	}
	return filled, err
}

func (e *expansion) fillOnce(l *loop) (place, error) {
	f := newFilling(e.Expander, l)
	filled, err := f.mapping()
	if err != nil {
		return filled, err
	}
	return filled, e.noteHost(f.fromHost)
}

// noteHost takes in whether the host has had a say in a loop, and refuses the loop if it must not.
func (e *expansion) noteHost(fromHost bool) error {
	if fromHost && e.withoutHost {
		return ErrGuessed
	}
	e.fromHost = e.fromHost || fromHost
	return nil
}

func blame(onHost bool, err error) error {
	if onHost {
		return report.BlameHost(err)
	}
	return report.BlameRelease(err)
}

// add adds all the surfaces of one loop, or none. So many surfaces come later in the manifest.
func (e *expansion) add(l *loop, later int) error {
	if !l.surface.IsWired() || !e.Applies(l.surface) {
		return errNotExpanded
	}
	if l.hasItems {
		return e.addItems(l, later)
	}
	filled, err := e.fillOnce(l)
	if err == nil {
		e.places = append(e.places, filled)
	}
	return err
}

func (e *expansion) addItems(l *loop, later int) error {
	s := l.surface
	where := l.at.Key("for_each").Where()
	names := strings.Split(s.ForEach, ".")
	list, err := e.List(names[0], s)
	if err != nil {
		return fmt.Errorf("%s: for_each: %w", where, err)
	}
	f := &filling{Expander: e.Expander, loop: l, listFromHost: list.HostValues}
	f.fromHost = list.FromHost || list.HostValues
	items, err := list.items(names[1:])
	if err == nil {
		err = e.reserve(l, len(items), later)
	}
	if err != nil {
		return blame(f.fromHost, fmt.Errorf("%s: for_each: %s, from %s, %w", where, s.ForEach, list.Where, err))
	}
	made := make([]place, len(items))
	byOut := map[string]int{}
	for i, item := range items {
		f.item = item
		f.about = func(at place, err error) error {
			return fmt.Errorf("%s: item %d of %s, from %s: %w", at.Where(), i+1, s.ForEach, list.Where, err)
		}
		made[i], err = f.mapping()
		if err != nil {
			return err
		}
		out := made[i].Key("out")
		if first, taken := byOut[out.Text()]; taken && out.Present() && KindOf(s).Out != OutPart {
			err := f.about(out, fmt.Errorf("it gives the same out as item %d, %s", first+1, out.Text()))
			err = report.Hint(err, "make out differ for each item, as in /etc/app/{{ item.name }}.conf")
			return blame(f.fromHost, err)
		}
		byOut[out.Text()] = i
	}
	if err := e.noteHost(f.fromHost); err != nil {
		return err
	}
	for i, at := range made {
		item := items[i]
		item.of = s
		e.known[len(e.places)] = standing{item: item}
		id := at.Key("id").WithText(s.ID + "[" + item.label + "]")
		e.places = append(e.places, at.With("id", id))
	}
	return nil
}

// reserve holds the expanded manifest to the limits of one that is written out.
func (e *expansion) reserve(l *loop, count, later int) error {
	weight := l.at.Weight()
	if len(e.places)+count+later > SurfaceLimit {
		return fmt.Errorf("makes more surfaces than the limit of %d", SurfaceLimit)
	}
	if count > (yamlfile.ExpansionLimit-e.weight)/weight {
		return fmt.Errorf("makes the manifest larger than the limit of %s", durable.Size(yamlfile.ExpansionLimit))
	}
	e.weight += count * weight
	return nil
}
