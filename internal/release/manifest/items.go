package manifest

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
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
		v = entryOf(v, key)
		if v == nil {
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
			add(pair, key)
			if len(items) > SurfaceLimit {
				break
			}
		}
	default:
		err := fmt.Errorf("must be a list or a mapping, and is a %s", jinja.TypeName(v))
		return nil, report.Hint(err, "write a list as [first, second], and an empty one as []")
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
				return strings.Map(plainRune, text[:min(len(text), labelLimit)])
			}
		}
	}
	return strconv.Itoa(index + 1)
}

func plainRune(r rune) rune {
	if !madeOf(string(r), "._-@") {
		return '_'
	}
	return r
}
