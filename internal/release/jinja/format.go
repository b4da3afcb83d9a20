package jinja

import (
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"holdfast/internal/release/jinja/syntax"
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
	m.refuseMarkup(format)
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
	b := m.builder()
	rest := m.text(format)
	m.scan(rest)
	for {
		text, spec, found := strings.Cut(rest, "%")
		b.write(text)
		if !found {
			break
		}
		m.spend(4)
		rest, found = strings.CutPrefix(spec, "%")
		if found {
			b.write("%")
			continue
		}
		if strings.HasPrefix(spec, "(") {
			if key, after, found := strings.Cut(spec[1:], ")"); found {
				v := m.needDict(values).named(key)
				if v == nil {
					m.fail("the format names a key that the mapping lacks")
				}
				queue = []Value{v}
				spec = after
			}
		}
		var l layout
		l, rest = m.percentLayout(spec, next)
		b.write(m.percentValue(l, next()))
	}
	if len(queue) > 0 && !mayGoUnused(values) {
		m.fail("the format leaves some values unused")
	}
	return str(b.String())
}

// mayGoUnused reports whether a format may ignore v. Python allows that for all that can be indexed,
// other than text and a tuple.
func mayGoUnused(v Value) bool {
	_, isList := asList(v)
	return isList || is[*Dict](v) || is[span](v) || is[*undefined](v)
}

func (m *machine) percentLayout(spec string, next func() Value) (layout, string) {
	rest := strings.TrimLeft(spec, "-+ #0")
	flags := spec[:len(spec)-len(rest)]
	has := func(flag string) bool { return strings.Contains(flags, flag) }
	number := func() (n int) {
		if after, found := strings.CutPrefix(rest, "*"); found {
			rest = after
			return m.needInt(next())
		}
		n, rest = cutNumber(rest)
		return max(n, 0)
	}
	l := layout{fill: " ", align: '>', alternate: has("#"), precision: -1}
	if has("+") {
		l.sign = "+"
	} else if has(" ") {
		l.sign = " "
	}
	l.width = number()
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
	l.verb = rest[0]
	if has("-") || l.width < 0 {
		l.align = '<'
		l.width = max(l.width, -l.width)
	} else if has("0") && !strings.Contains("srac", rest[:1]) {
		l.align = '='
		l.fill = "0"
	}
	return l, rest[1:]
}

func (m *machine) percentValue(l layout, v Value) string {
	switch l.verb {
	case 's', 'r', 'a':
		return m.formatText(l, m.convert(v, l.verb))
	case 'c':
		if s, ok := asText(v); ok && m.length(v) == 1 {
			return m.pad("", s, l.fill, l.align, l.width)
		}
	case 'd', 'i', 'u':
		l.verb = 'd'
		if is[Float](v) {
			v = m.truncate(m.needFloat(v))
		}
	case 'e', 'E', 'f', 'F', 'g', 'G':
		return m.formatFloat(l, m.needFloat(v))
	}
	n, ok := asBig(v)
	if !ok {
		panic(m.mismatch(v, "a number for the format"))
	}
	return m.formatInt(l, n)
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

func (m *machine) formatText(l layout, s string) string {
	m.scan(s)
	if l.precision >= 0 {
		s = m.substring(s, 0, l.precision)
	}
	return m.pad("", s, l.fill, l.align, l.width)
}

func (m *machine) formatInt(l layout, n *big.Int) string {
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
	sign := l.sign
	if n.Sign() < 0 {
		sign = "-"
	}
	groupSize := 3
	if base != 10 {
		groupSize = 4
		if l.alternate {
			sign += "0" + string(l.verb)
		}
	}
	digits := m.pad("", new(big.Int).Abs(n).Text(base), "0", '>', l.precision)
	if l.verb == 'X' {
		digits = strings.ToUpper(digits)
	}
	return m.formatNumber(l, sign, digits, "", groupSize)
}

func (m *machine) formatFloat(l layout, f float64) string {
	if l.precision > 1000 {
		m.exceed("a precision passes the limit of 1,000 digits")
	}
	size := math.Abs(f)
	m.spend(10 + l.precision)
	if size > 1e20 || size < 1e-20 {
		m.spend(200)
	}
	if l.verb == '%' {
		size *= 100
	}
	text := l.floatDigits(size)
	whole := len(text) - len(strings.TrimLeft(text, "0123456789"))
	if l.alternate && whole > 0 && !strings.Contains(text, ".") {
		text = text[:whole] + "." + text[whole:]
	}
	if l.verb == '%' {
		text += "%"
	} else if l.verb >= 'A' && l.verb <= 'Z' {
		text = strings.ToUpper(text)
	}
	sign := l.sign
	if math.Signbit(f) && !math.IsNaN(f) {
		sign = "-"
	}
	return m.formatNumber(l, sign, text[:whole], text[whole:], 3)
}

// floatDigits spells a number that is not negative by the layout's verb and precision.
func (l layout) floatDigits(f float64) string {
	shortest := l.verb == 0 && l.precision < 0
	if shortest || math.IsInf(f, 0) || math.IsNaN(f) {
		return floatText(f)
	}
	precision := l.precision
	if precision < 0 {
		precision = 6
	}
	switch l.verb {
	case 'f', 'F', '%':
		return strconv.FormatFloat(f, 'f', precision, 64)
	case 'e', 'E':
		return strconv.FormatFloat(f, 'e', precision, 64)
	}
	return general(f, max(precision, 1), l.verb == 0, l.alternate)
}

// general is the format g. With keepPoint it is the format that has no letter.
func general(f float64, digits int, keepPoint, keepZeros bool) string {
	mantissa, exponent, _ := strings.Cut(strconv.FormatFloat(f, 'e', digits-1, 64), "e")
	power, _ := strconv.Atoi(exponent)
	exponent = "e" + exponent
	powerLimit := digits
	if keepPoint {
		powerLimit--
	}
	if power >= -4 && power < powerLimit {
		mantissa = strconv.FormatFloat(f, 'f', digits-1-power, 64)
		exponent = ""
	}
	if strings.Contains(mantissa, ".") && !keepZeros {
		mantissa = strings.TrimSuffix(strings.TrimRight(mantissa, "0"), ".")
	}
	if keepPoint && exponent == "" && !strings.Contains(mantissa, ".") {
		return mantissa + ".0"
	}
	return mantissa + exponent
}

func (m *machine) formatNumber(l layout, sign, digits, tail string, groupSize int) string {
	padsWithZeros := l.fill == "0" && l.align == '='
	if l.group != "" && padsWithZeros && digits != "" {
		room := l.width - len(sign) - len(tail)
		digits = m.pad("", digits, "0", '>', room-(room-1)/(groupSize+1)) // the zeros are grouped too
	}
	for i := len(digits) - groupSize; i > 0 && l.group != ""; i -= groupSize {
		m.scan(digits)
		digits = digits[:i] + l.group + digits[i:]
	}
	return m.pad(sign, digits+tail, l.fill, l.align, l.width)
}
