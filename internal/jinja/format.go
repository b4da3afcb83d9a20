package jinja

import (
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"holdfast/internal/jinja/syntax"
)

// A layout says how % or format is to write one value.
type layout struct {
	fill      string
	align     byte
	sign      string // what a positive number starts with
	alternate bool
	width     int
	group     string
	precision int // -1 if there is none
	verb      byte
}

// cutNumber reads the digits that s starts with, and returns -1 if there are none.
func cutNumber(s string) (int, string) {
	rest := strings.TrimLeft(s, "0123456789")
	if len(rest) == len(s) {
		return -1, s
	}
	n, _ := strconv.ParseInt(s[:len(s)-len(rest)], 10, 30) // one that is too large is the largest
	return int(n), rest
}

// percent is Python's format % values.
func (m *machine) percent(format, values Value) Value {
	m.plain(format)
	queue := []Value{values}
	if l, ok := values.(*List); ok && l.kind != plainList {
		queue = l.Items
	}
	next := func() Value {
		if len(queue) == 0 {
			m.fail("the format needs more values")
		}
		v := queue[0]
		queue = queue[1:]
		return v
	}
	b, rest := m.builder(), m.text(format)
	for m.scan(rest); ; {
		text, spec, found := strings.Cut(rest, "%")
		if b.write(text); !found {
			break
		}
		m.spend(4)
		if rest, found = strings.CutPrefix(spec, "%"); found {
			b.write("%")
			continue
		}
		if key, after, found := strings.Cut(spec[:either(strings.HasPrefix(spec, "("), len(spec), 0)], ")"); found {
			if queue, spec = []Value{m.needDict(values).named(key[1:])}, after; queue[0] == nil {
				m.fail("the format names a key that the mapping lacks")
			}
		}
		var l layout
		l, rest = m.percentLayout(spec, next)
		b.write(m.percentValue(l, next()))
	}
	// Python lets anything that can be indexed go unused, other than text and a tuple.
	if _, isList := asList(values); len(queue) > 0 && !isList && !is[*Dict](values) && !is[span](values) && !is[*undefined](values) {
		m.fail("the format leaves some values unused")
	}
	return str(b.String())
}

func (m *machine) percentLayout(spec string, next func() Value) (layout, string) {
	rest := strings.TrimLeft(spec, "-+ #0")
	has := func(flag string) bool {
		return strings.Contains(spec[:len(spec)-len(strings.TrimLeft(spec, "-+ #0"))], flag)
	}
	number := func() (n int) {
		if after, found := strings.CutPrefix(rest, "*"); found {
			rest = after
			return m.needInt(next())
		}
		n, rest = cutNumber(rest)
		return max(n, 0)
	}
	l := layout{fill: " ", align: '>', sign: either(has("+"), "+", either(has(" "), " ", "")), alternate: has("#"), width: number(), precision: -1}
	if strings.HasPrefix(rest, ".") {
		rest = rest[1:]
		l.precision = max(number(), 0)
	}
	if rest != "" && strings.Contains("hlL", rest[:1]) {
		rest = rest[1:]
	}
	if rest == "" || !strings.Contains("sracdiuoxXeEfFgG", rest[:1]) {
		m.fail("the format has a %% that is incomplete or of no known kind")
	}
	if l.verb = rest[0]; has("-") || l.width < 0 {
		l.align, l.width = '<', max(l.width, -l.width)
	} else if has("0") && !strings.Contains("srac", rest[:1]) {
		l.align, l.fill = '=', "0"
	}
	return l, rest[1:]
}

func (m *machine) percentValue(l layout, v Value) string {
	switch l.verb {
	case 's', 'r', 'a':
		return m.layText(l, m.convert(v, l.verb))
	case 'c':
		if s, ok := asText(v); ok && m.length(v) == 1 {
			return m.pad("", s, l.fill, l.align, l.width)
		}
	case 'd', 'i', 'u':
		if l.verb = 'd'; is[Float](v) {
			v = m.truncate(m.needFloat(v))
		}
	case 'e', 'E', 'f', 'F', 'g', 'G':
		return m.layFloat(l, m.needFloat(v))
	}
	n, ok := asBig(v)
	if !ok {
		panic(m.mismatch(v, "a number for the format"))
	}
	return m.layInt(l, n)
}

// convert applies str, repr or ascii, by its first letter.
func (m *machine) convert(v Value, how byte) string {
	if how == 's' {
		return m.text(v)
	}
	b := m.builder()
	b.escaped(m.repr(v), func(r rune) string {
		if how == 'a' && r >= utf8.RuneSelf {
			return syntax.Escape(r)
		}
		return ""
	})
	return b.String()
}

func (m *machine) layText(l layout, s string) string {
	if m.scan(s); l.precision >= 0 {
		s = m.substring(s, 0, l.precision)
	}
	return m.pad("", s, l.fill, l.align, l.width)
}

func (m *machine) layInt(l layout, n *big.Int) string {
	m.spend(n.BitLen() / 8)
	base := 10
	switch l.verb {
	case 'c':
		if !n.IsInt64() || n.BitLen() > 21 || !utf8.ValidRune(rune(n.Int64())) {
			m.fail("no character has this number")
		}
		return m.pad("", string(rune(n.Int64())), l.fill, l.align, l.width)
	case 'b':
		base = 2
	case 'o':
		base = 8
	case 'x', 'X':
		base = 16
	}
	sign := either(n.Sign() < 0, "-", l.sign) + either(l.alternate && base != 10, "0"+string(l.verb), "")
	digits := m.pad("", new(big.Int).Abs(n).Text(base), "0", '>', l.precision)
	return m.layNumber(l, sign, either(l.verb == 'X', strings.ToUpper(digits), digits), "", either(base == 10, 3, 4))
}

func (m *machine) layFloat(l layout, f float64) string {
	if l.precision > 1000 {
		m.exceed("a precision passes the limit of 1,000 digits")
	}
	m.spend(10 + l.precision + either(math.Abs(f) > 1e20 || math.Abs(f) < 1e-20, 200, 0))
	size, precision := math.Abs(f)*either(l.verb == '%', 100.0, 1), either(l.precision < 0, 6, l.precision)
	var text string
	switch verb := l.verb | 0x20; {
	case math.IsInf(size, 0) || math.IsNaN(f) || l.verb == 0 && l.precision < 0:
		text = floatText(size)
	case verb == 'f' || verb == '%':
		text = strconv.FormatFloat(size, 'f', precision, 64)
	case verb == 'e':
		text = strconv.FormatFloat(size, 'e', precision, 64)
	default:
		text = general(size, max(precision, 1), l.verb == 0, l.alternate)
	}
	if whole := len(text) - len(strings.TrimLeft(text, "0123456789")); l.alternate && whole > 0 && !strings.Contains(text, ".") {
		text = text[:whole] + "." + text[whole:]
	}
	if l.verb == '%' {
		text += "%"
	} else if l.verb >= 'A' && l.verb <= 'Z' {
		text = strings.ToUpper(text)
	}
	tail := strings.TrimLeft(text, "0123456789")
	return m.layNumber(l, either(math.Signbit(f) && !math.IsNaN(f), "-", l.sign), text[:len(text)-len(tail)], tail, 3)
}

// general is the format g. With keepPoint it is the format that has no letter.
func general(f float64, digits int, keepPoint, keepZeros bool) string {
	mantissa, exponent, _ := strings.Cut(strconv.FormatFloat(f, 'e', digits-1, 64), "e")
	power, _ := strconv.Atoi(exponent)
	if exponent = "e" + exponent; power >= -4 && power < digits-either(keepPoint, 1, 0) {
		mantissa, exponent = strconv.FormatFloat(f, 'f', digits-1-power, 64), ""
	}
	if strings.Contains(mantissa, ".") && !keepZeros {
		mantissa = strings.TrimSuffix(strings.TrimRight(mantissa, "0"), ".")
	}
	return mantissa + exponent + either(keepPoint && exponent == "" && !strings.Contains(mantissa, "."), ".0", "")
}

func (m *machine) layNumber(l layout, sign, digits, tail string, groupSize int) string {
	if room := l.width - len(sign) - len(tail); l.group != "" && l.fill == "0" && l.align == '=' && digits != "" {
		digits = m.pad("", digits, "0", '>', room-(room-1)/(groupSize+1)) // the zeros are grouped too
	}
	for i := len(digits) - groupSize; i > 0 && l.group != ""; i -= groupSize {
		m.scan(digits)
		digits = digits[:i] + l.group + digits[i:]
	}
	return m.pad(sign, digits+tail, l.fill, l.align, l.width)
}

// A formatter is one call of the format method.
type formatter struct {
	m              *machine
	args           bound
	next           int
	manual, inTurn bool // a field has a number; a field has none
}

func (f *formatter) format(rest string, depth int) string {
	m, b := f.m, f.m.builder()
	for {
		i := strings.IndexAny(rest, "{}")
		if m.spend(4); i < 0 {
			b.write(rest)
			return b.String()
		}
		b.write(rest[:i])
		if rest = rest[i:]; len(rest) > 1 && rest[1] == rest[0] {
			b.write(rest[:1])
			rest = rest[2:]
			continue
		}
		open := 0
		end := strings.IndexFunc(rest, func(r rune) bool {
			open += either(r == '{', 1, either(r == '}', -1, 0))
			return open <= 0
		})
		if end <= 0 || depth > 1 {
			m.fail("the format's braces do not match")
		}
		field, spec, _ := strings.Cut(rest[1:end], ":")
		field, conversion, converts := strings.Cut(field, "!")
		v := f.field(field)
		if converts && (len(conversion) != 1 || !strings.Contains("sra", conversion)) {
			m.fail("the format has a conversion other than !s, !r and !a")
		} else if converts {
			v = str(m.convert(v, conversion[0]))
		}
		b.write(m.formatValue(v, f.format(spec, depth+1)))
		rest = rest[end+1:]
	}
}

func (f *formatter) field(path string) Value {
	m := f.m
	end := strings.IndexAny(path+".", ".[")
	name, path := path[:end], path[end:]
	var v Value
	i, rest := cutNumber(name)
	if name == "" {
		i, f.inTurn = f.next, true
		f.next++
	}
	if f.manual = f.manual || name != "" && rest == ""; f.manual && f.inTurn {
		m.fail("the format numbers only some of its fields")
	} else if rest == "" && i < len(f.args.rest) {
		v = f.args.rest[i]
	} else if rest != "" && f.args.keywords != nil {
		v = f.args.keywords.named(name)
	}
	for v != nil && path != "" {
		key, after, found := strings.Cut(path[1:], "]")
		if m.spend(1); path[0] != '[' || !found {
			m.refuse("an attribute in a format's field")
		} else if i, rest := cutNumber(key); i >= 0 && rest == "" {
			v = m.item(v, Int(i))
		} else {
			v = m.item(v, str(key))
		}
		path = after
	}
	if v == nil {
		m.fail("the format has a field with no value")
	}
	return v
}

// formatValue is Python's format function.
func (m *machine) formatValue(v Value, spec string) string {
	if spec == "" {
		return m.text(v)
	} else if is[*date](v) {
		m.refuse("formatting a date")
	}
	l := m.specLayout(spec, isNumber(v))
	verbIn := func(verbs string) bool { return l.verb == 0 || strings.IndexByte(verbs, l.verb) >= 0 }
	n, isInt := asBig(v)
	switch {
	case isText(v) && verbIn("s") && l.align != '=' && !l.alternate && l.group == "" && l.sign == "":
		return m.layText(l, m.text(v))
	case isInt && verbIn("bcdnoxX") && l.precision < 0 && (l.group == "" || verbIn(either(l.group == ",", "d", "bdoxX"))):
		return m.layInt(l, n)
	case isNumber(v) && verbIn("eEfFgGn%") && (l.verb != 'n' || !isInt && l.group == "") && (l.verb != 0 || !isInt):
		return m.layFloat(l, m.needFloat(v))
	}
	m.defined(v)
	panic(m.failure("the format does not suit a %s", v.typeName()))
}

func (m *machine) specLayout(spec string, number bool) layout {
	take := func(set string) string {
		n := either(spec != "" && strings.IndexByte(set, spec[0]) >= 0, 1, 0)
		taken := spec[:n]
		spec = spec[n:]
		return taken
	}
	l := layout{precision: -1}
	if _, size := utf8.DecodeRuneInString(spec); size < len(spec) && strings.IndexByte("<>=^", spec[size]) >= 0 {
		l.fill, spec = spec[:size], spec[size:]
	}
	align := take("<>=^")
	if l.sign = take("+- "); number && l.sign == "-" {
		l.sign = ""
	}
	l.alternate = take("#") != ""
	if l.fill == "" {
		l.fill = either(take("0") != "", "0", " ")
	}
	l.align = (align + either(number, either(l.fill == "0", "=", ">"), "<"))[0]
	l.width, spec = cutNumber(spec)
	l.group = take(",_")
	hasPoint := take(".") != ""
	if hasPoint {
		l.precision, spec = cutNumber(spec)
	}
	if len(spec) > 1 || hasPoint && l.precision < 0 {
		m.fail("the format has a field that is not valid")
	} else if spec != "" {
		l.verb = spec[0]
	}
	return l
}
