package manifest

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release/jinja"
)

// Expander gives Expand what depends on a host. Its errors carry their blame.
type Expander interface {
	// Applies reports whether a surface is in use. One that is not is left unexpanded.
	Applies(*Surface) bool
	// List returns a variable for a surface.
	List(name string, s *Surface) (List, error)
	// Fill renders a part of a field, and reports whether the host had a say in the text.
	Fill(*jinja.Template, *Item) (text string, fromHost bool, err error)
}

// expansion is the list of surfaces that Expand is making.
type expansion struct {
	Expander
	places []place
	// items and faults are by the index in places.
	items    map[int]*Item
	faults   map[int]error
	weight   int
	fromHost bool
}

// Expand returns the manifest with a surface for each item of each for_each. A
// surface whose items cannot be had stays as it is, with the reason as its Fault,
// so that when and fail_soft apply to that as to any other failure. The error is
// for surfaces that were made and are unsound, or clash.
func (m *Manifest) Expand(x Expander) (*Manifest, error) {
	if len(m.loops) == 0 {
		return m, nil
	}
	top := m.source.Afresh()
	list := top.Key("surfaces")
	e := &expansion{Expander: x, items: map[int]*Item{}, faults: map[int]error{}}
	for i, at := range list.Items() {
		l := m.loops[i]
		if l == nil {
			e.places = append(e.places, at)
			continue
		}
		later := len(m.Surfaces) - i - 1
		if err := e.add(l, m.Surfaces[i], later); err != nil {
			e.faults[len(e.places)] = err
			e.places = append(e.places, l.withStandIns)
		}
	}
	expanded := &Manifest{Vars: m.Vars}
	findings := expanded.check(top.With("surfaces", list.WithItems(e.places)))
	if err := report.Err(findings); err != nil {
		return nil, blame(e.fromHost, err)
	}
	for i, s := range expanded.Surfaces {
		s.Item = e.items[i]
		s.Fault = e.faults[i]
	}
	return expanded, nil
}

func blame(onHost bool, err error) error {
	if onHost {
		return report.BlameHost(err)
	}
	return report.BlameRelease(err)
}

// add adds all the surfaces of one loop, or none. So many surfaces come later in the manifest.
func (e *expansion) add(l *loop, s *Surface, later int) error {
	if !s.IsWired() || !e.Applies(s) {
		return errNotExpanded
	}
	where := l.at.Key("for_each").Where()
	names := strings.Split(s.ForEach, ".")
	list, err := e.List(names[0], s)
	if err != nil {
		return fmt.Errorf("%s: for_each: %w", where, err)
	}
	fromHost := list.FromHost || list.HostValues
	items, err := list.items(names[1:])
	if err == nil {
		err = e.reserve(l, len(items), later)
	}
	if err != nil {
		return blame(fromHost, fmt.Errorf("%s: for_each: %s, from %s, %w", where, s.ForEach, list.Where, err))
	}
	made := make([]place, len(items))
	byOut := map[string]int{}
	for i, item := range items {
		about := func(at place, err error) error {
			return fmt.Errorf("%s: item %d of %s, from %s: %w", at.Where(), i+1, s.ForEach, list.Where, err)
		}
		made[i], err = l.fill(func(f field, p part) (string, error) {
			text, textFromHost, err := e.Fill(p.template, item)
			if err != nil {
				return "", about(f.at, err)
			}
			fromHost = fromHost || textFromHost
			if err := checkPart(f.name, text); err != nil {
				return "", about(f.at, blame(textFromHost || list.HostValues, err))
			}
			return text, nil
		})
		if err != nil {
			return err
		}
		out := made[i].Key("out")
		if first, taken := byOut[out.Text()]; taken && out.Present() && KindOf(s).Out != OutPart {
			err := about(out, fmt.Errorf("it gives the same out as item %d, %s", first+1, out.Text()))
			err = report.Hint(err, "make out differ for each item, as in /etc/app/{{ item.name }}.conf")
			return blame(fromHost, err)
		}
		byOut[out.Text()] = i
	}
	e.fromHost = e.fromHost || fromHost
	for i, at := range made {
		item := items[i]
		item.of = s
		e.items[len(e.places)] = item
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

// checkPart holds what an item gives to one name, so that a path stays in the directory that the manifest spells.
func checkPart(field, text string) error {
	const nameLimit = 255 // the kernel's
	switch {
	case strings.ContainsFunc(text, func(r rune) bool { return r == '/' || unicode.IsControl(r) }):
		err := fmt.Errorf("it would put a slash, a newline or another control character into %s", field)
		return report.Hint(err, "an item gives one name; write the directories in the manifest")
	case text == "" || text == "." || text == "..":
		return fmt.Errorf("it gives %q, where %s needs a name", text, field)
	case field == "mode" && text[0] != '0':
		err := errors.New("it gives a mode that does not start with 0")
		return report.Hint(err, `write the variable in quotes, as "0644"; without them, YAML makes it the number 420`)
	case len(text) > nameLimit:
		return fmt.Errorf("it gives %s a name that is longer than the limit of %d bytes", field, nameLimit)
	}
	return nil
}
