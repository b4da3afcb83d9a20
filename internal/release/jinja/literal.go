package jinja

import (
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"holdfast/internal/release/jinja/syntax"
)

// literalDepthLimit is the most brackets inside each other that Python parses.
const literalDepthLimit = 200

// A literalReader reads text as Python's ast.literal_eval does, with JSON's true, false and null
// besides. Each method returns nil for text that is no literal, which Ansible then leaves as text.
type literalReader struct {
	m     *machine
	rest  string
	depth int
	// unsupported names something in the text that Python has a type for, and this package has none.
	unsupported string
}

// A pythonOnly stands for a set, bytes or a complex number, until the reader knows if all the text is a literal.
type pythonOnly struct{ hashable bool }

func (pythonOnly) typeName() string { return "object" }

// literal returns the list, tuple or mapping that a text spells, or nil.
func (m *machine) literal(text string) Value {
	m.scan(text)
	if strings.Contains(text, "\x00") {
		return nil
	}
	if strings.Contains(text, "\r") {
		text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	}
	r := &literalReader{m: m, rest: text}
	v := r.tupleOrValue("")
	if v == nil || !r.atEnd() {
		return nil
	}
	if r.unsupported != "" {
		m.refuse("text that Ansible would turn into " + r.unsupported + " (pass it through the filter string)")
	}
	return v
}

// skip passes white space and comments. A newline is white space only inside brackets.
func (r *literalReader) skip() {
	for r.rest != "" {
		c := r.rest[0]
		switch {
		case c == ' ', c == '\t', c == '\f', c == '\n' && r.depth > 0:
			r.rest = r.rest[1:]
		case c == '#':
			comment, _, _ := strings.Cut(r.rest, "\n")
			r.rest = r.rest[len(comment):]
		case strings.HasPrefix(r.rest, "\\\n") && len(r.rest) > 2:
			r.rest = r.rest[2:]
		default:
			return
		}
	}
}

// atEnd reports whether only blank lines and comments follow. Python refuses a last line of bare indentation.
func (r *literalReader) atEnd() bool {
	r.skip()
	if r.rest != "" && r.rest[0] != '\n' {
		return false
	}
	for line := range strings.Lines(r.rest) {
		content := strings.TrimLeft(line, " \t\f")
		if content == "" {
			return strings.HasSuffix(line, "\f")
		}
		if content[0] != '\n' && content[0] != '#' {
			return false
		}
	}
	return true
}

func (r *literalReader) take(token string) (found bool) {
	r.skip()
	r.rest, found = strings.CutPrefix(r.rest, token)
	return found
}

// before reports whether the bracket comes next. The empty bracket is the end of the line.
func (r *literalReader) before(bracket string) bool {
	r.skip()
	if bracket == "" {
		return r.rest == "" || r.rest[0] == '\n'
	}
	return strings.HasPrefix(r.rest, bracket)
}

// items reads values with commas between them, up to a bracket.
func (r *literalReader) items(bracket string) (l *List, comma bool) {
	l = r.m.list(nil)
	for !r.before(bracket) {
		item := r.value()
		if item == nil {
			return nil, false
		}
		r.m.push(l, item)
		if !r.take(",") {
			break
		}
		comma = true
	}
	return l, comma
}

func (r *literalReader) tupleOrValue(bracket string) Value {
	l, comma := r.items(bracket)
	if l == nil {
		return nil
	}
	if len(l.Items) == 1 && !comma {
		return l.Items[0]
	}
	l.kind = tuple
	return l
}

func (r *literalReader) value() Value {
	r.m.spend(1)
	r.skip()
	if r.rest == "" {
		return nil
	}
	if i := strings.IndexByte("([{", r.rest[0]); i >= 0 {
		return r.bracketed(")]}"[i : i+1])
	}
	if r.take("...") {
		r.unsupported = "Python's Ellipsis"
		return pythonOnly{hashable: true}
	}
	if strings.IndexByte("+-.0123456789", r.rest[0]) >= 0 {
		return r.signedNumber()
	}
	if v := r.texts(); v != nil {
		return v
	}
	return r.word()
}

func (r *literalReader) bracketed(closing string) (v Value) {
	r.rest = r.rest[1:]
	r.depth++
	if r.depth > literalDepthLimit {
		return nil
	}
	switch closing {
	case ")":
		v = r.tupleOrValue(closing)
	case "}":
		v = r.mappingOrSet()
	default:
		if l, _ := r.items(closing); l != nil {
			v = l
		}
	}
	if v == nil || !r.take(closing) {
		return nil
	}
	r.depth--
	return v
}

func (r *literalReader) mappingOrSet() Value {
	d := r.m.dict()
	members := 0
	for !r.before("}") {
		key := r.value()
		if key == nil || !canBeKey(key) {
			return nil
		}
		if r.take(":") {
			value := r.value()
			if value == nil {
				return nil
			}
			if r.unsupported != "" {
				key = None{} // it may have no identity, and the mapping will be refused anyway
			}
			r.m.set(d, key, value)
		} else {
			members++
		}
		if !r.take(",") {
			break
		}
	}
	if members == 0 {
		return d
	}
	r.unsupported = "a Python set"
	if d.Len() > 0 {
		return nil
	}
	return pythonOnly{}
}

func canBeKey(v Value) bool {
	switch v := v.(type) {
	case *List:
		return v.kind == tuple && all(v.Items, canBeKey)
	case *Dict:
		return false
	case pythonOnly:
		return v.hashable
	}
	return true
}

func (r *literalReader) word() Value {
	name := r.rest[:len(r.rest)-len(strings.TrimLeft(r.rest, "TFNaeflnorstu"))]
	r.rest = r.rest[len(name):]
	switch name {
	case "True", "true":
		return Bool(true)
	case "False", "false":
		return Bool(false)
	case "None", "null":
		return None{}
	case "set":
		if r.take("(") && r.take(")") {
			r.unsupported = "a Python set"
			return pythonOnly{}
		}
	}
	return nil
}

// pythonNumber matches the start of a number. Group 1 is a whole one in another base than ten.
var pythonNumber = sync.OnceValue(func() *regexp.Regexp {
	const digits = `\d(?:_?\d)*`
	return regexp.MustCompile(`(?i)^(?:(0x(?:_?[\da-f])+|0o(?:_?[0-7])+|0b(?:_?[01])+)` +
		`|(?:` + digits + `(?:\.(?:` + digits + `)?)?|\.` + digits + `)(?:e[-+]?` + digits + `)?j?)`)
})

func (r *literalReader) signedNumber() Value {
	negative := r.take("-")
	if !negative {
		r.take("+")
	}
	brackets := 0
	for r.take("(") {
		brackets++
	}
	n := r.number()
	for range brackets {
		if !r.take(")") {
			return nil
		}
	}
	if !isNumber(n) {
		return n
	}
	if r.take("+") || r.take("-") {
		r.skip()
		imaginary := r.number()
		if !is[pythonOnly](imaginary) {
			return nil
		}
		return imaginary
	}
	return r.m.signed(n, negative)
}

func (r *literalReader) number() Value {
	const digitLimit = 4300 // Python's
	r.m.spend(2)
	match := pythonNumber().FindStringSubmatch(r.rest[:min(len(r.rest), digitLimit)])
	if match == nil {
		return nil
	}
	r.m.spend(len(match[0]) / 4)
	r.rest = r.rest[len(match[0]):]
	text := strings.ToLower(strings.ReplaceAll(match[0], "_", ""))
	if match[1] == "" { // it is in base ten
		switch {
		case strings.HasSuffix(text, "j"):
			r.unsupported = "a complex number"
			return pythonOnly{hashable: true}
		case strings.ContainsAny(text, ".e"):
			f, _ := strconv.ParseFloat(text, 64) // one that is too large is infinite
			return Float(f)
		case text[0] == '0' && strings.Trim(text, "0") != "":
			return nil
		}
	}
	n, _ := new(big.Int).SetString(text, 0)
	return r.m.integer(n)
}

// texts reads quoted texts that stand side by side, which Python joins.
func (r *literalReader) texts() Value {
	var joined *builder
	for {
		r.skip()
		quoted := strings.TrimLeft(r.rest, "rRuUbB")
		prefix := strings.ToLower(r.rest[:len(r.rest)-len(quoted)])
		text, rest, ok := r.cutQuoted(quoted)
		if !ok || !slices.Contains([]string{"", "r", "u", "b", "rb", "br"}, prefix) {
			break
		}
		if strings.Contains(prefix, "b") {
			r.unsupported = "bytes"
		}
		if !strings.Contains(prefix, "r") {
			text, ok = r.unescape(text)
			if !ok {
				break
			}
		}
		if joined == nil {
			joined = r.m.builder()
		}
		joined.write(text)
		r.rest = rest
	}
	if joined == nil {
		return nil
	}
	return str(joined.String())
}

// cutQuoted returns what stands between the quotes that s starts with, and what follows them.
func (r *literalReader) cutQuoted(s string) (text, rest string, ok bool) {
	if s == "" || !strings.Contains(`'"`, s[:1]) {
		return "", "", false
	}
	mark := s[:1]
	if triple := strings.Repeat(mark, 3); strings.HasPrefix(s, triple) {
		mark = triple
	}
	for i := len(mark); i < len(s); i++ {
		switch {
		case s[i] == '\\':
			i++
		case s[i] == '\n' && len(mark) == 1:
			return "", "", false
		case strings.HasPrefix(s[i:], mark):
			return s[len(mark):i], s[i+len(mark):], true
		}
	}
	return "", "", false
}

func (r *literalReader) unescape(quoted string) (string, bool) {
	text, err := syntax.PythonText(quoted)
	if err != nil && err.Unsupported {
		r.unsupported = "text with " + err.Message
		return "", true
	}
	return text, err == nil
}
