package jinja

import (
	"slices"
	"strings"
)

func compareVersions(m *machine, a bound) Value {
	operator := a.textOr(2, "eq")
	if i := slices.Index(strings.Fields("= eq <> ne lt le gt ge"), operator); i >= 0 {
		operator = strings.Fields("== == != != < <= > >=")[i]
	}
	if !slices.Contains(strings.Fields("== != < <= > >="), operator) {
		m.fail("the operator must be one of ==, !=, <, <=, >, >=, eq, ne, lt, le, gt and ge")
	} else if a.given(3) && a.given(4) {
		m.fail("it takes strict or version_type, but not both")
	} else if !a.flag(0) || !a.flag(1) {
		m.fail("a version cannot be empty")
	}
	kind := either(a.flag(3), "strict", "loose")
	if a.flag(4) {
		kind = a.text(4)
	}
	return Bool(satisfies(m.order(m.versionKey(a.printed(0), kind), m.versionKey(a.printed(1), kind)), operator))
}

// versionKey returns a list that is ordered as the version is.
func (m *machine) versionKey(s, kind string) *List {
	key := m.list(nil)
	part := func(s string) Value {
		n := m.whole(str(s), Int(10))
		return either[Value](n == nil, str(s), n)
	}
	groups := func(pattern string) []string {
		search := m.search(m.pattern(pattern, 0), s)
		if !search.AtStart(false) {
			m.fail("a version is not of the version_type")
		}
		texts := make([]string, search.Groups)
		for i := range texts {
			texts[i], _ = search.Group(i + 1)
		}
		return texts
	}
	switch kind {
	case "loose":
		for _, chunk := range m.chunks(`\d+|[a-z]+|[^\da-z.]+`, s) {
			m.push(key, part(chunk))
		}
	case "strict":
		g := groups(`(?a)(\d+)\.(\d+)(?:\.(\d+))?(?:([ab])(\d+))?$`)
		key.Items = []Value{part(g[0]), part(g[1]), part("0" + g[2]), str(either(g[3] == "", "final", g[3])), part(g[4])}
	case "semver", "semantic":
		const number, word = `(0|[1-9]\d*)`, `(?:0|[1-9]\d*|\d*[a-zA-Z-][\da-zA-Z-]*)`
		g := groups(number + `\.` + number + `\.` + number + `(?:-(` + word + `(?:\.` + word + `)*))?(?:\+[\da-zA-Z-]+(?:\.[\da-zA-Z-]+)*)?$`)
		key.Items = []Value{part(g[0]), part(g[1]), part(g[2]), Bool(g[3] == "")}
		for word := range strings.SplitSeq(g[3], ".") {
			isWord := word == "" || strings.Trim(word, "0123456789") != ""
			m.push(key, m.tuple(Bool(isWord), either[Value](isWord, str(word), part(word))))
		}
	case "pep440":
		m.refuse("the version_type pep440")
	default:
		m.fail("version_type must be loose, strict or semver")
	}
	return key
}
