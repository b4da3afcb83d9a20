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
