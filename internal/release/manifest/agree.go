package manifest

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"holdfast/internal/base/yamlfile"
)

// Two manifests may declare one account, path or table. If they agree, the later surface becomes a part of the earlier.

// mayAgree reports whether a second claim on one thing is for agree to judge.
func mayAgree(first, second *Surface) bool {
	if first == nil || second == nil || first.Component == second.Component {
		return false
	}
	return first.IsWired() && second.IsWired() && reflect.DeepEqual(first.When, second.When)
}

// agreeOnClaims judges the claims that a surface, now that it is checked, has in common with others.
func (c *checker) agreeOnClaims(at place, s *Surface) {
	judged := map[*Surface]bool{}
	for _, claimed := range c.shared {
		if first := c.claims[claimed].surface; !judged[first] {
			judged[first] = true
			c.agree(at, first, s, claimed)
		}
	}
	c.shared = nil
}

// agree makes s a part of the surface that has claimed its target first, or reports what the two differ in.
func (c *checker) agree(at place, first, s *Surface, claimed claimKey) {
	if first.Fault != nil || s.Fault != nil { // stand-ins say nothing, and Expand checks again
		return
	}
	field := c.disagreement(first, s)
	if field != "" {
		at.Key(field).Errorf("%s %q is also declared by %s at %s, and the two differ in %s\n"+
			"make them agree, or declare it in only one place",
			claimed.what, claimed.name, first.ID, at.Mention(first.Line), field)
		return
	}
	kept := fieldsOf(first)
	for name, value := range fieldsOf(s) {
		if isOptional(name) && kept[name].IsZero() {
			kept[name].Set(value)
		}
	}
	if user, ok := first.Spec.(*UserSpec); ok {
		user.Groups = union(user.Groups, s.Spec.(*UserSpec).Groups)
	}
	first.Notify = union(first.Notify, s.Notify)
	first.Timeout = max(first.Timeout, s.Timeout)
	if s.Forms != (Forms{}) && s.Forms != first.Forms {
		c.addAction(s.ID, Action{Line: s.Line, Forms: s.Forms, Timeout: s.Timeout})
		first.Notify = append(first.Notify, s.ID)
	}
	s.partOf = first
}

// addAction declares an action that no manifest has under actions.
func (c *checker) addAction(name string, a Action) {
	if c.Actions == nil {
		c.Actions = map[string]Action{}
	}
	c.Actions[name] = a
	c.ActionOrder = append(c.ActionOrder, name)
}

// isOptional holds for the fields that are enforced only if they are given, so that leaving one out agrees with any.
func isOptional(field string) bool {
	return slices.Contains([]string{"uid", "gid", "group", "home", "shell", "system", "owner", "mode"}, field)
}

// isAdditive holds for the fields in which two surfaces cannot disagree, since both can have their way.
func isAdditive(field string) bool {
	isForm := strings.HasPrefix(field, "restart_") || strings.HasSuffix(field, "_unit")
	return isForm || slices.Contains([]string{"id", "for_each", "wired", "notify", "timeout", "groups"}, field)
}

// disagreement returns a field in which two surfaces differ, or "".
func (c *checker) disagreement(a, b *Surface) string {
	if a.Kind != b.Kind {
		return "kind"
	}
	ofA, ofB := fieldsOf(a), fieldsOf(b)
	for _, name := range slices.Sorted(maps.Keys(ofA)) {
		x, y := ofA[name], ofB[name]
		switch {
		case isAdditive(name):
		case isOptional(name) && (x.IsZero() || y.IsZero()):
		case isCommandField(name):
			if !c.sameCommand(a, b, x.String(), y.String()) {
				return name
			}
		case !reflect.DeepEqual(x.Interface(), y.Interface()):
			return name
		}
	}
	// Each of the two would render the template with variables of its own.
	if a.Syntax == Jinja {
		return "the variables of their template"
	}
	return ""
}

// sameCommand reports whether the commands of two surfaces do the same, although each runs beside its own manifest.
func (c *checker) sameCommand(a, b *Surface, ofA, ofB string) bool {
	if ofA == ofB {
		return true
	}
	written := a.Component.AsWritten(ofA)
	namesFile := runsFile(c.finder, a.Component, written) || runsFile(c.finder, b.Component, written)
	return written == b.Component.AsWritten(ofB) && !namesFile
}

// fieldsOf returns the fields of a surface and of its spec, by the names that they have in a manifest.
func fieldsOf(s *Surface) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for _, pointer := range []any{s, s.Spec} {
		value := reflect.ValueOf(pointer).Elem()
		for _, f := range reflect.VisibleFields(value.Type()) {
			if name := yamlfile.FieldName(f); name != "" {
				fields[name] = value.FieldByIndex(f.Index)
			}
		}
	}
	return fields
}

func union(first, second []string) []string {
	for _, name := range second {
		if !slices.Contains(first, name) {
			first = append(first, name)
		}
	}
	return first
}
