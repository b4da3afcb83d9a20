package jinja

import (
	"math"
	"slices"
	"strings"

	"holdfast/internal/release/jinja/syntax"
)

func addTest(names string, holds func(m *machine, v Value) bool) {
	tests.add(names, "_", func(m *machine, a bound) Value { return Bool(holds(m, a.values[0])) })
}

func addTypeTests() {
	types := map[string]func(Value) bool{
		"defined":   func(v Value) bool { return !is[*undefined](v) },
		"undefined": is[*undefined],
		"none":      is[None],
		"boolean":   is[Bool],
		"true":      func(v Value) bool { return v == Bool(true) },
		"false":     func(v Value) bool { return v == Bool(false) },
		"integer":   func(v Value) bool { return is[Int](v) || is[bigInt](v) },
		"float":     is[Float],
		"number":    isNumber,
		"string":    isText,
		"mapping":   isMapping,
		"sequence":  func(v Value) bool { return isIndexable(v) || isMapping(v) || isLenient(v) },
		"escaped":   func(v Value) bool { return is[markup](v) || is[*module](v) || isStrictUndefined(v) },
		"callable":  isCallable,
	}
	for name, holds := range types {
		addTest(name, func(_ *machine, v Value) bool { return holds(v) })
	}
	addTest("iterable", func(m *machine, v Value) bool {
		m.needDefinedOrLenient(v)
		_, sized := m.size(v)
		return sized
	})
	addTest("nan isnan", func(m *machine, v Value) bool {
		m.needDefined(v)
		f, ok := v.(Float)
		return ok && math.IsNaN(float64(f))
	})
	addTest("vault_encrypted", func(m *machine, v Value) bool {
		m.needDefinedOrLenient(v)
		return false
	})
	addTest("filter", func(m *machine, v Value) bool { return m.findBuiltin(syntax.Filter, v) != nil })
	addTest("test", func(m *machine, v Value) bool { return m.findBuiltin(syntax.Test, v) != nil })
	tests.add("sameas", "_ other", func(m *machine, a bound) Value { return Bool(m.same(a.values[0], a.values[1])) })
}

func isMapping(v Value) bool { return is[*Dict](v) || is[allVars](v) }

func isCallable(v Value) bool {
	switch v := v.(type) {
	case *object:
		return v.call != nil
	case Func, *loop, *undefined:
		return true
	}
	return false
}

func isStrictUndefined(v Value) bool { return is[*undefined](v) && !isLenient(v) }

func isLenient(v Value) bool {
	u, ok := v.(*undefined)
	return ok && u.lenient
}

// same is Python's is.
func (m *machine) same(a, b Value) bool {
	if className(a) != className(b) {
		return false
	}
	switch x := a.(type) {
	case None, Bool, *undefined, *namespace:
		return a == b
	case *List:
		m.willChange(x.owned)
		return a == b
	case *Dict:
		m.willChange(x.owned)
		return a == b
	case Int:
		if x >= -5 && x <= 256 { // Python has one of each
			return a == b
		}
	}
	if m.equal(a, b) {
		m.refuse("sameas on equal texts or large numbers (use ==)")
	}
	return false
}

func addValueTests() {
	addOperator := func(operator, otherNames, params string) {
		tests.add(operator+" "+otherNames, params, func(m *machine, a bound) Value {
			return Bool(m.holds(a.values[0], operator, a.values[1]))
		})
	}
	addOperator("==", "eq equalto", "_ _")
	addOperator("!=", "ne", "_ _")
	addOperator("<", "lt lessthan", "_ _")
	addOperator("<=", "le", "_ _")
	addOperator(">", "gt greaterthan", "_ _")
	addOperator(">=", "ge", "_ _")
	addOperator("in", "", "_ seq")
	tests.add("contains", "_ value", func(m *machine, a bound) Value {
		return Bool(m.contains(a.values[0], a.values[1]))
	})
	addTest("odd", func(m *machine, v Value) bool { return m.equal(m.binary(v, "%", Int(2)), Int(1)) })
	addTest("even", func(m *machine, v Value) bool { return m.equal(m.binary(v, "%", Int(2)), Int(0)) })
	tests.add("divisibleby", "_ num", func(m *machine, a bound) Value {
		return Bool(m.equal(m.binary(a.values[0], "%", a.values[1]), Int(0)))
	})
	addTest("lower", func(m *machine, v Value) bool { return bool(m.allCased(m.text(v), isLower)) })
	addTest("upper", func(m *machine, v Value) bool { return bool(m.allCased(m.text(v), isUpper)) })
	addTest("any", func(m *machine, v Value) bool { return slices.ContainsFunc(m.items(v), m.truth) })
	addTest("all", func(m *machine, v Value) bool { return all(m.items(v), m.truth) })
	addTest("abs is_abs", func(m *machine, v Value) bool { return strings.HasPrefix(m.needText(v), "/") })
	tests.add("subset issubset", "_ b", func(m *machine, a bound) Value { return m.subset(a.values[0], a.values[1]) })
	tests.add("superset issuperset", "_ b", func(m *machine, a bound) Value {
		return m.subset(a.values[1], a.values[0])
	})
	tests.add("truthy", "_ convert_bool?", func(m *machine, a bound) Value { return m.truthy(a) })
	tests.add("falsy", "_ convert_bool?", func(m *machine, a bound) Value { return !m.truthy(a) })
	tests.add("version version_compare", "_ version operator? strict? version_type?", compareVersions)
	tests.addUnsupported("directory is_dir file is_file link is_link")
	tests.addUnsupported("exists link_exists same_file is_same_file mount is_mount")
}

func (m *machine) subset(a, b Value) Bool {
	set := m.keySet(b)
	return Bool(all(m.items(m.keySet(a)), func(item Value) bool { return m.contains(set, item) }))
}

func (m *machine) truthy(a bound) Bool {
	if s, ok := asText(a.values[0]); a.flag(1) && ok {
		switch strings.ToLower(strings.TrimFunc(s, syntax.IsSpace)) {
		case "n", "no", "off", "0", "false", "f":
			return false
		}
	}
	return Bool(a.flag(0))
}

// addResultTests adds the tests for the result of a task, which a variable may still hold.
func addResultTests() {
	field := func(m *machine, result Value, name string, absent Value) Value {
		v := m.needDict(result).named(name)
		if v == nil {
			return absent
		}
		return v
	}
	flags := map[string]string{"failed": "failed failure", "unreachable": "unreachable", "skipped": "skipped skip"}
	for key, names := range flags {
		tests.add(names, "_", func(m *machine, a bound) Value { return field(m, a.values[0], key, Bool(false)) })
	}
	for key, names := range map[string]string{"failed": "succeeded success successful", "unreachable": "reachable"} {
		addTest(names, func(m *machine, v Value) bool { return !m.truth(field(m, v, key, Bool(false))) })
	}
	for _, key := range []string{"started", "finished"} {
		addTest(key, func(m *machine, v Value) bool { return m.equal(field(m, v, key, Int(1)), Int(1)) })
	}
	tests.add("changed change", "_", func(m *machine, a bound) Value {
		if v := field(m, a.values[0], "changed", nil); v != nil {
			return v
		}
		results, ok := asList(field(m, a.values[0], "results", nil))
		if !ok || !is[*Dict](m.needItem(results, Int(0))) {
			return Bool(false)
		}
		changed := func(v Value) bool { return m.truth(field(m, v, "changed", Bool(false))) }
		return Bool(slices.ContainsFunc(m.items(results), changed))
	})
}
