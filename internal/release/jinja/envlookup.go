package jinja

import (
	"fmt"
	"strings"

	"holdfast/internal/release/jinja/syntax"
)

// lookUpEnv is the env lookup. Ansible gives empty text for a name that its own machine's environment
// lacks. That environment is unknown here, so a name may be missing only if the template provides for it.
func lookUpEnv(m *machine, a bound) Value {
	optional := a.values[0] != nil || m.lookupHasDefault
	return m.each(a.rest, func(term Value) Value {
		words := strings.Fields(m.needText(term))
		if len(words) == 0 {
			m.fail("the name is empty")
		}
		if m.env.Getenv == nil {
			m.refuse("the lookup env")
		}
		m.spend(500)
		v, err := m.env.Getenv(words[0], optional)
		if err != nil {
			// Wrapped, it leaves no variable undefined, which a later default would hide.
			m.raise(fmt.Errorf("%w", err))
		}
		if v != nil {
			return m.fromCaller(v, nil)
		}
		fallback := a.or(0, str(""))
		m.needDefined(fallback)
		return fallback
	})
}

// noteDefault remembers the expression to which a default filter is about to be applied.
func (m *machine) noteDefault(e *syntax.Expr) {
	if e.Kind == syntax.Filter && e.Args[0].Kind == syntax.Call {
		if filter := filters.find(e.Text); filter != nil && (filter.name == "default" || filter.name == "d") {
			m.defaulted = e.Args[0]
		}
	}
}
