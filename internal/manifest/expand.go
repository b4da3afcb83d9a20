package manifest

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"holdfast/internal/durable"
	"holdfast/internal/jinja"
	"holdfast/internal/report"
	"holdfast/internal/yamlfile"
)

// labelLimit bounds the part of a surface's id that names its item.
const labelLimit = 100

// Item is what one of the surfaces that a for_each makes is about.
type Item struct {
	Value jinja.Value
	// Masked is set if the list is made from a secret. It is the item with a stand-in for each secret.
	Masked jinja.Value
	// FromHost is set if the list is the host's own, and so a fault in it is too.
	FromHost bool

	label string
	of    *Surface
}

// DeclaredID returns the id in the manifest that a surface's id, such as vhost[shop], comes from.
func DeclaredID(id string) string {
	if start := strings.LastIndexByte(id, '['); start > 0 && strings.HasSuffix(id, "]") {
		return id[:start]
	}
	return id
}

// Whole returns the surface as the manifest declares it, for what all the items of a for_each have in common.
func (s *Surface) Whole() *Surface {
	if s.Item == nil {
		return s
	}
	return s.Item.of
}

// A List is the variable that a for_each names, rendered.
type List struct {
	Var
	// Masked is nil unless the variable is made from a secret. It is then rendered again,
	// with stand-ins. Ids, paths and names are shown and stored, so they come from that.
	Masked jinja.Value
	// FromHost is set if a variable of the host's own went into it, and HostValues if a value or a fact did.
	FromHost, HostValues bool
}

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
		if l := m.loops[i]; l == nil {
			e.places = append(e.places, at)
		} else if err := e.add(l, m.Surfaces[i], len(m.Surfaces)-i-1); err != nil {
			e.faults[len(e.places)] = err
			e.places = append(e.places, l.withStandIns)
		}
	}
	expanded := &Manifest{Vars: m.Vars}
	if err := report.Err(expanded.check(top.With("surfaces", list.WithItems(e.places)))); err != nil {
		return nil, blame(e.fromHost, err)
	}
	for i, s := range expanded.Surfaces {
		s.Item, s.Fault = e.items[i], e.faults[i]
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
	v, err := e.List(names[0], s)
	if err != nil {
		return fmt.Errorf("%s: for_each: %w", where, err)
	}
	fromHost := v.FromHost || v.HostValues
	items, err := v.items(names[1:])
	if err == nil {
		err = e.reserve(l, len(items), later)
	}
	if err != nil {
		return blame(fromHost, fmt.Errorf("%s: for_each: %s, from %s, %w", where, s.ForEach, v.Where, err))
	}
	made, byOut := make([]place, len(items)), map[string]int{}
	for i, item := range items {
		about := func(at place, err error) error {
			return fmt.Errorf("%s: item %d of %s, from %s: %w", at.Where(), i+1, s.ForEach, v.Where, err)
		}
		made[i], err = l.fill(func(f field, p part) (string, error) {
			text, hostsText, err := e.Fill(p.template, item)
			if fromHost = fromHost || hostsText; err == nil {
				err = blame(hostsText || v.HostValues, checkPart(f.name, text))
			}
			if err != nil {
				return "", about(f.at, err)
			}
			return text, nil
		})
		if err != nil {
			return err
		}
		out := made[i].Key("out")
		if first, taken := byOut[out.Text()]; taken && out.Present() && KindOf(s).Out != OutPart {
			err := about(out, fmt.Errorf("it gives the same out as item %d, %s", first+1, out.Text()))
			return blame(fromHost, report.Hint(err, "make out differ for each item, as in /etc/app/{{ item.name }}.conf"))
		}
		byOut[out.Text()] = i
	}
	e.fromHost = e.fromHost || fromHost
	for i, at := range made {
		items[i].of, e.items[len(e.places)] = s, items[i]
		e.places = append(e.places, at.With("id", at.Key("id").WithText(s.ID+"["+items[i].label+"]")))
	}
	return nil
}

// reserve holds the expanded manifest to the limits of one that is written out.
func (e *expansion) reserve(l *loop, count, later int) error {
	weight := l.at.Weight()
	if len(e.places)+count+later > SurfaceLimit {
		return fmt.Errorf("makes more surfaces than the limit of %d", SurfaceLimit)
	} else if count > (yamlfile.ExpansionLimit-e.weight)/weight {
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
		return report.Hint(fmt.Errorf("it would put a slash, a newline or another control character into %s", field), "an item gives one name; write the directories in the manifest")
	case text == "" || text == "." || text == "..":
		return fmt.Errorf("it gives %q, where %s needs a name", text, field)
	case field == "mode" && text[0] != '0':
		return report.Hint(errors.New("it gives a mode that does not start with 0"), `write the variable in quotes, as "0644"; without them, YAML makes it the number 420`)
	case len(text) > nameLimit:
		return fmt.Errorf("it gives %s a name that is longer than the limit of %d bytes", field, nameLimit)
	}
	return nil
}

// items returns the items that are at a path of keys in the variable.
func (l List) items(path []string) ([]*Item, error) {
	items, err := itemsOf(l.Value, path, l.FromHost)
	if err != nil || l.Masked == nil {
		return items, err
	}
	masked, err := itemsOf(l.Masked, path, l.FromHost)
	if err != nil || len(masked) != len(items) {
		return nil, errors.New("takes its items from a secret, which may only fill in their fields")
	}
	for i, item := range items {
		item.Masked = masked[i].Value
		item.label = masked[i].label
	}
	return items, nil
}

// itemsOf returns the items of the list or mapping that is at a path of keys in v.
func itemsOf(v jinja.Value, path []string, fromHost bool) (items []*Item, err error) {
	for _, key := range path {
		if v = entryOf(v, key); v == nil {
			return nil, errors.New("is not defined")
		}
	}
	uses := map[string]int{}
	add := func(value, name jinja.Value) {
		base := labelOf(name, len(items))
		label := base
		for uses[label] > 0 {
			uses[base]++
			label = base + "+" + strconv.Itoa(uses[base])
		}
		uses[label] = 1
		items = append(items, &Item{Value: value, FromHost: fromHost, label: label})
	}
	switch v := v.(type) {
	case *jinja.List:
		for _, value := range v.Items[:min(len(v.Items), SurfaceLimit+1)] {
			add(value, value)
		}
	case *jinja.Dict:
		for key, value := range v.All() {
			pair := &jinja.Dict{}
			pair.Set(jinja.Str("key"), key)
			pair.Set(jinja.Str("value"), value)
			if add(pair, key); len(items) > SurfaceLimit {
				break
			}
		}
	default:
		return nil, report.Hint(fmt.Errorf("must be a list or a mapping, and is a %s", jinja.TypeName(v)), "write a list as [first, second], and an empty one as []")
	}
	return items, nil
}

// entryOf returns the value of a key, or nil if v is no mapping or lacks it.
func entryOf(v jinja.Value, key string) (entry jinja.Value) {
	if mapping, ok := v.(*jinja.Dict); ok {
		entry, _ = mapping.Get(jinja.Str(key))
	}
	return entry
}

// labelOf names an item by what stays the same when the list is reordered, or else by its number.
// The name is plain enough for the marker of a block.
func labelOf(item jinja.Value, index int) string {
	for _, v := range []jinja.Value{item, entryOf(item, "name"), entryOf(item, "id")} {
		switch v.(type) {
		case jinja.Str, jinja.Int:
			if text, _ := jinja.Text(v); text != "" {
				return strings.Map(func(r rune) rune {
					if !madeOf(string(r), "._-@") {
						return '_'
					}
					return r
				}, text[:min(len(text), labelLimit)])
			}
		}
	}
	return strconv.Itoa(index + 1)
}
