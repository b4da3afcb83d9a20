package jinja

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"strings"
)

// truth is Python's bool.
func (m *machine) truth(v Value) bool {
	switch v := v.(type) {
	case Bool:
		return bool(v)
	case Int:
		return v != 0
	case Float:
		return v != 0
	case None:
		return false
	case *undefined, allVars:
		m.needDefinedOrLenient(v)
		return false
	}
	if s, ok := asText(v); ok {
		return s != ""
	}
	n, sized := m.size(v)
	return !sized || n > 0
}

// unordered is the order of two numbers of which one is NaN.
const unordered = 2

func orderNumbers(a, b Value) int {
	if x, ok := asInt(a); ok {
		if y, ok := asInt(b); ok {
			return cmp.Compare(x, y)
		}
	}
	x := exactNumber(a)
	y := exactNumber(b)
	if x == nil || y == nil {
		return unordered
	}
	return x.Cmp(y)
}

// exactNumber returns nil for NaN.
func exactNumber(v Value) *big.Float {
	if n, ok := asBig(v); ok {
		return new(big.Float).SetInt(n)
	}
	f := float64(v.(Float))
	if math.IsNaN(f) {
		return nil
	}
	return big.NewFloat(f)
}

// equal is Python's ==.
func (m *machine) equal(a, b Value) bool {
	m.enter()
	defer m.leave()
	m.needDefinedOrLenient(a)
	if !is[*undefined](a) {
		m.needDefinedOrLenient(b)
	}
	if x, ok := asText(a); ok {
		y, ok := asText(b)
		m.spend(min(len(x), len(y)) / (8 * bytesPerStep))
		return ok && x == y
	}
	if isNumber(a) {
		return isNumber(b) && orderNumbers(a, b) == 0
	}
	switch a := a.(type) {
	case *List:
		b, ok := b.(*List)
		return ok && sameListType(a, b) && slices.EqualFunc(a.Items, b.Items, m.equal)
	case *Dict:
		b, ok := b.(*Dict)
		return ok && m.equalDicts(a, b)
	case span:
		return is[span](b) && slices.EqualFunc(m.items(a), m.items(b), m.equal)
	case view:
		b, ok := b.(view)
		return ok && m.equalViews(a, b)
	case *date:
		b, ok := b.(*date)
		return ok && m.orderDates(a, b) == 0
	case *undefined:
		u, ok := b.(*undefined)
		m.needDefinedOrLenient(b)
		return ok && u.lenient
	case Func:
		m.refuse("comparing functions")
	}
	return a == b
}

func (m *machine) equalDicts(a, b *Dict) bool {
	if a.Len() != b.Len() {
		return false
	}
	for _, e := range a.entries {
		m.scan(e.id.text)
		other := b.at(e.id)
		if other == nil || !m.equal(e.value, other) {
			return false
		}
	}
	return true
}

// equalViews compares keys and items as sets. In Python, two views of values are never equal.
func (m *machine) equalViews(a, b view) bool {
	if a.method == "values" || b.method == "values" || a.of.Len() != b.of.Len() {
		return false
	}
	return all(m.items(a), func(item Value) bool { return m.contains(b, item) })
}

func (m *machine) orderDates(a, b *date) int {
	if a.iso != b.iso && (a.class != "date" || b.class != "date") {
		m.refuse("comparing times")
	}
	return strings.Compare(a.iso, b.iso)
}

// order returns -1, 0, 1 or unordered, or fails for values that Python cannot order.
func (m *machine) order(a, b Value) int {
	m.enter()
	defer m.leave()
	if isNumber(a) && isNumber(b) {
		return orderNumbers(a, b)
	}
	if isText(a) && isText(b) {
		x := m.text(a)
		y := m.text(b)
		m.spend(min(len(x), len(y)) / (8 * bytesPerStep))
		return strings.Compare(x, y)
	}
	switch x := a.(type) {
	case *List:
		if y, ok := b.(*List); ok && sameListType(x, y) {
			return slices.CompareFunc(x.Items, y.Items, func(a, b Value) int {
				if m.equal(a, b) {
					return 0
				}
				return m.order(a, b)
			})
		}
	case *date:
		if y, ok := b.(*date); ok {
			return m.orderDates(x, y)
		}
	}
	panic(m.badOperands("<", a, b))
}

// holds applies one of the operators that compare.
func (m *machine) holds(a Value, operator string, b Value) bool {
	switch operator {
	case "==":
		return m.equal(a, b)
	case "!=":
		return !m.equal(a, b)
	case "in":
		return m.contains(b, a)
	case "not in":
		return !m.contains(b, a)
	}
	return satisfies(m.order(a, b), operator)
}

// satisfies reports whether an operator holds between two values of this order.
func satisfies(order int, operator string) bool {
	if order == unordered {
		return operator == "!="
	}
	switch operator {
	case "<":
		return order < 0
	case "<=":
		return order <= 0
	case ">":
		return order > 0
	case ">=":
		return order >= 0
	case "!=":
		return order != 0
	}
	return order == 0
}

// contains is Python's in.
func (m *machine) contains(container, item Value) bool {
	if s, ok := asText(container); ok {
		m.scan(s)
		return strings.Contains(s, m.needText(item))
	}
	switch c := container.(type) {
	case *Dict:
		return m.get(c, item) != nil
	case allVars:
		return m.item(c, item) != nil
	case *List:
		return m.indexOf(c.Items, item) >= 0
	case view:
		if c.method == "keys" {
			return m.contains(c.of, item)
		}
	case span:
		if n, ok := asInt(item); ok && n > -spanLimit && n < spanLimit {
			i := (n - c.start) / c.step
			return (n-c.start)%c.step == 0 && i >= 0 && i < c.length
		}
	}
	return m.indexOf(m.items(container), item) >= 0
}

func (m *machine) indexOf(items []Value, item Value) int {
	return slices.IndexFunc(items, func(other Value) bool { return m.equal(other, item) })
}

// sorted returns the items in the order of their keys. Those with equal keys keep their order.
func (m *machine) sorted(items []Value, key func(Value) Value, reverse bool) []Value {
	type keyed struct {
		key Value
		at  int
	}
	m.reserve(len(items), itemBytes)
	keys := make([]keyed, len(items))
	for i, item := range items {
		keys[i] = keyed{key(item), i}
	}
	slices.SortFunc(keys, func(a, b keyed) int {
		order := m.order(a.key, b.key)
		if order == unordered {
			m.refuse("sorting NaN")
		}
		if reverse {
			order = -order
		}
		return cmp.Or(order, a.at-b.at)
	})
	result := make([]Value, len(items))
	for i, k := range keys {
		result[i] = items[k.at]
	}
	return result
}

func itself(v Value) Value { return v }

// sortable reports whether keys are surely of one type that has an order.
func sortable(keys []Value) bool {
	return len(keys) < 2 || all(keys, isText) || all(keys, isNumber)
}

func all(items []Value, holds func(Value) bool) bool {
	return !slices.ContainsFunc(items, func(v Value) bool { return !holds(v) })
}
