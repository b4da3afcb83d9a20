package jinja

import (
	"cmp"
	"strings"
)

func compareVersions(m *machine, a bound) Value {
	operator, ok := versionOperator(a.textOr(2, "eq"))
	if !ok {
		m.fail("the operator must be one of ==, !=, <, <=, >, >=, eq, ne, lt, le, gt and ge")
	}
	if a.given(3) && a.given(4) {
		m.fail("it takes strict or version_type, but not both")
	}
	if !a.flag(0) || !a.flag(1) {
		m.fail("a version cannot be empty")
	}
	kind := "loose"
	if a.flag(3) {
		kind = "strict"
	}
	if a.flag(4) {
		kind = a.text(4)
	}
	left := m.versionKey(a.printed(0), kind)
	right := m.versionKey(a.printed(1), kind)
	return Bool(satisfies(m.order(left, right), operator))
}

// versionOperator returns Python's operator for one of the spellings that the version test takes.
func versionOperator(spelling string) (string, bool) {
	switch spelling {
	case "==", "=", "eq":
		return "==", true
	case "!=", "<>", "ne":
		return "!=", true
	case "<", "lt":
		return "<", true
	case "<=", "le":
		return "<=", true
	case ">", "gt":
		return ">", true
	case ">=", "ge":
		return ">=", true
	}
	return "", false
}

// versionKey returns a list that is ordered as the version is.
func (m *machine) versionKey(s, kind string) *List {
	key := m.list(nil)
	part := func(s string) Value {
		n := m.toInteger(str(s), Int(10))
		if n == nil {
			return str(s)
		}
		return n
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
		stage := cmp.Or(g[3], "final")
		key.Items = []Value{part(g[0]), part(g[1]), part("0" + g[2]), str(stage), part(g[4])}
	case "semver", "semantic":
		const (
			number     = `(0|[1-9]\d*)`
			word       = `(?:0|[1-9]\d*|\d*[a-zA-Z-][\da-zA-Z-]*)`
			preRelease = `(?:-(` + word + `(?:\.` + word + `)*))?`
			build      = `(?:\+[\da-zA-Z-]+(?:\.[\da-zA-Z-]+)*)?`
		)
		g := groups(number + `\.` + number + `\.` + number + preRelease + build + `$`)
		key.Items = []Value{part(g[0]), part(g[1]), part(g[2]), Bool(g[3] == "")}
		for word := range strings.SplitSeq(g[3], ".") {
			isWord := word == "" || strings.Trim(word, "0123456789") != ""
			value := part(word)
			if isWord {
				value = str(word)
			}
			m.push(key, m.tuple(Bool(isWord), value))
		}
	case "pep440":
		m.refuse("the version_type pep440")
	default:
		m.fail("version_type must be loose, strict or semver")
	}
	return key
}
