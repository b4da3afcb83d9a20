package jinja

func addGlobals() {
	globals.addUnsupported("now lipsum")
	globals.add("range", "_ _? _?", func(m *machine, a bound) Value {
		n := [3]int64{0, 0, 1}
		for i, v := range a.values {
			if is[bigInt](v) {
				v = Int(spanLimit)
			}
			if v != nil {
				m.needInt(v)
				n[i], _ = asInt(v)
			}
		}
		if a.values[1] == nil {
			return m.span(0, n[0], 1)
		}
		return m.span(n[0], n[1], n[2])
	})
	globals.add("dict", "_? **", func(m *machine, a bound) Value { return m.fill(m.dict(), a.values[0], a.keywords) })
	globals.add("namespace", "_? **", func(m *machine, a bound) Value {
		return &namespace{*m.fill(m.dict(), a.values[0], a.keywords)}
	})
	globals.add("undef", "hint?", func(*machine, bound) Value { return &undefined{} })
	globals.add("joiner", "sep?", func(m *machine, a bound) Value {
		var next Value = str("")
		m.reserve(1, entryBytes)
		return &object{class: "Joiner", call: func(arguments) Value {
			v := next
			next = a.or(0, str(", "))
			return v
		}}
	})
	globals.add("cycler", "_ *", cycler)
}

// fill adds what Python's dict and update take. Either may be nil.
func (m *machine) fill(d *Dict, from Value, keywords *Dict) *Dict {
	if from != nil {
		m.update(d, from)
	}
	if keywords != nil {
		m.update(d, keywords)
	}
	return d
}

func cycler(m *machine, a bound) Value {
	items := m.tuple(append(a.values[:1:1], a.rest...)...)
	at := 0
	m.reserve(1, entryBytes)
	return &object{class: "Cycler", attr: func(name string) Value {
		switch name {
		case "current":
			return items.Items[at]
		case "items":
			return items
		case "pos":
			return Int(at)
		case "next":
			return &object{class: "function", call: func(arguments) Value {
				v := items.Items[at]
				at = (at + 1) % len(items.Items)
				return v
			}}
		case "reset":
			return &object{class: "function", call: func(arguments) Value {
				at = 0
				return None{}
			}}
		}
		return nil
	}}
}
