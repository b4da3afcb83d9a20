package manifest

import "strings"

// claimKey is a thing that only one surface, or one check, may have on a host.
type claimKey struct{ what, name string }

// claim says who has it. Claims are looked up, never compared in pairs, so
// that checking stays linear in the number of surfaces.
type claim struct {
	line    int
	surface *Surface
	when    *When
	// cases holds the line of each condition that it is claimed under, once there are two.
	cases map[condition]int
}

// condition is one case in which a When holds.
type condition struct{ key, value, exists, command string }

func (w *When) conditions() []condition {
	if w.Value == "" {
		return []condition{{exists: w.Exists, command: w.Command}}
	}
	var cases []condition
	for _, value := range w.In {
		cases = append(cases, condition{key: w.Value, value: value})
	}
	return cases
}

// claim reports a second use of a name, unless the conditions keep the two apart.
func (c *checker) claim(at place, field, what, name string, when *When) {
	first := c.claims[claimKey{what, name}]
	if first == nil {
		c.claims[claimKey{what, name}] = &claim{line: at.Line(), surface: c.current, when: when}
		return
	}
	const twice = "%s %q is already used at %s"
	at = at.Key(field)
	if what == "id" {
		at.Errorf(twice, what, name, at.Mention(first.line))
		return
	}
	if mayAgree(first.surface, c.current) {
		c.shared = append(c.shared, claimKey{what, name})
		return
	}
	const apart = twice + "\ntwo may share it only if their when keeps them apart, as different values of one key do"
	if first.when == nil || when == nil {
		at.Errorf(apart, what, name, at.Mention(first.line))
		return
	}
	if first.cases == nil {
		first.cases = map[condition]int{}
		for _, cond := range first.when.conditions() {
			first.cases[cond] = first.line
		}
	}
	cases := when.conditions()
	for _, cond := range cases {
		if line, taken := first.cases[cond]; taken {
			at.Errorf(apart, what, name, at.Mention(line))
			return
		}
	}
	for _, cond := range cases {
		first.cases[cond] = at.Line()
	}
	if when.Value == "" || when.Value != first.when.Value {
		const overlap = twice + ", and both conditions may hold at once\nchoose between them by the value of one key"
		at.Lenient().Errorf(overlap, what, name, at.Mention(first.line))
	}
}

// nesting reports an out that lies below what another surface makes a file, and
// one that another surface uses as a different sort of thing.
func (c *checker) nesting(at place, s *Surface, files map[string]*Surface) {
	if other := files[s.Out]; other != nil && clashInSort(s, other) {
		const format = "out %q is already used by the %s surface %q at %s"
		at.Key("out").Errorf(format, s.Out, other.Kind, other.ID, at.Mention(other.Line))
	}
	for dir := parent(strings.TrimSuffix(s.Out, "/")); dir != ""; dir = parent(dir) {
		other := files[dir]
		if other == nil {
			continue
		}
		if !other.IsWired() {
			at = at.Lenient()
		}
		const format = "out is below %s, which surface %q at %s makes a file"
		at.Key("out").Errorf(format, dir, other.ID, at.Mention(other.Line))
		return
	}
}

// clashInSort reports whether two surfaces with one out disagree on what sort of thing it is.
// Two that both take it whole are left to the check of claims.
func clashInSort(a, b *Surface) bool {
	if a.When != nil && b.When != nil {
		return false
	}
	kindA, kindB := KindOf(a), KindOf(b)
	if kindA == nil || kindB == nil || kindA.Out == kindB.Out {
		return false
	}
	return kindA.Out.isShared() || kindB.Out.isShared()
}
