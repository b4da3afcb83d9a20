package jinja

import (
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

func addNumberFilters() {
	filters.add("abs", "_", func(m *machine, a bound) Value {
		if f, ok := a.values[0].(Float); ok {
			return Float(math.Abs(float64(f)))
		}
		n, ok := asBig(a.values[0])
		if !ok {
			panic(m.mismatch(a.values[0], "a number"))
		}
		return m.integer(new(big.Int).Abs(n))
	})
	filters.add("int", "_ default? base?", func(m *machine, a bound) Value {
		if n := m.whole(a.values[0], a.or(2, Int(10))); n != nil {
			return n
		} else if f, ok := m.float(a.values[0]); ok && !math.IsNaN(f) {
			return m.truncate(f)
		}
		return a.or(1, Int(0))
	})
	filters.add("float", "_ default?", func(m *machine, a bound) Value {
		if f, ok := m.float(a.values[0]); ok {
			return Float(f)
		}
		return a.or(1, Float(0))
	})
	intMethods.add("bit_length", "_", func(_ *machine, a bound) Value {
		n, _ := asBig(a.values[0])
		return Int(n.BitLen())
	})
	floatMethods.add("is_integer", "_", func(_ *machine, a bound) Value { return Bool(a.float(0)-math.Trunc(a.float(0)) == 0) })
	filters.add("round", "_ precision? method?", round)
	filters.add("pow", "_ y", func(m *machine, a bound) Value { return Float(m.power(a.float(0), a.float(1))) })
	filters.add("root", "_ base?", func(m *machine, a bound) Value {
		if !m.equal(a.or(1, Int(2)), Int(2)) {
			return Float(m.power(a.float(0), m.floatOp(1, "/", m.needAnyFloat(a.values[1]))))
		} else if a.float(0) < 0 {
			m.fail("a square root needs a number that is not negative")
		}
		return Float(math.Sqrt(a.float(0)))
	})
	filters.add("log", "_ base?", func(m *machine, a bound) Value {
		base := m.needFloat(a.or(1, Float(math.E)))
		if base == 10 {
			return Float(m.log10(a.float(0)))
		}
		return Float(m.floatOp(m.ln(a.float(0)), "/", m.ln(base)))
	})
	filters.add("filesizeformat", "_ binary?", fileSize)
	filters.add("human_readable", "_ isbits? unit?", humanReadable)
	filters.add("human_to_bytes", "_ default_unit? isbits?", humanToBytes)
}

// numeral returns a text without the white space around it and its underscores, or "" if one of those is misplaced.
func (m *machine) numeral(s string, isDigit func(byte) bool) string {
	m.scan(s)
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf && unicode.IsDigit(r) }) {
		m.refuse("a digit that is not ASCII")
	}
	s = strings.TrimSpace(s)
	for i := range len(s) {
		if s[i] == '_' && (i == 0 || i == len(s)-1 || !isDigit(s[i-1]) || !isDigit(s[i+1])) {
			return ""
		}
	}
	return strings.ReplaceAll(s, "_", "")
}

// whole is Python's int. It returns nil for what that does not take. The base is only for text.
func (m *machine) whole(v, radix Value) Value {
	m.defined(v)
	if n, ok := asBig(v); ok {
		return m.integer(n)
	} else if f, ok := v.(Float); ok && !math.IsNaN(float64(f)) {
		return m.truncate(float64(f))
	}
	s, _ := asText(v)
	base, ok := asInt(radix)
	if !ok || base < 0 || base == 1 || base > 36 {
		return nil
	}
	s = strings.ToLower(m.numeral(s, func(c byte) bool { return c >= '0' && c != '_' }))
	digits := strings.TrimLeft(s, "+-")
	sign := s[:len(s)-len(digits)]
	for i, prefix := range []string{"0b", "0o", "0x"} {
		if its := [...]int64{2, 8, 16}[i]; strings.HasPrefix(digits, prefix) && (base == 0 || base == its) {
			digits, base = digits[2:], its
			break
		}
	}
	if digits == "" || digits[0] < '0' || base == 0 && digits[0] == '0' && strings.Trim(digits, "0") != "" {
		return nil
	} else if len(digits) > 4000 {
		if strings.Trim(digits, "0123456789abcdef") != "" && base <= 16 {
			return nil
		}
		m.exceed("a number passes the limit of 4,000 digits")
	}
	m.spend(len(digits) / 4)
	n, ok := new(big.Int).SetString(sign+digits, int(either(base == 0, 10, base)))
	if !ok {
		return nil
	}
	return m.integer(n)
}

func (m *machine) needWhole(v Value) Value {
	n := m.whole(v, Int(10))
	if n == nil {
		panic(m.mismatch(v, "an integer"))
	}
	return n
}

// float is Python's float. It reports whether that takes v.
func (m *machine) float(v Value) (float64, bool) {
	if m.defined(v); isNumber(v) {
		return m.needFloat(v), true
	}
	s, _ := asText(v)
	s = strings.ToLower(m.numeral(s, func(c byte) bool { return c >= '0' && c <= '9' }))
	if s == "-nan" || s == "+nan" {
		return math.NaN(), true
	}
	m.spend(len(s) / 4)
	f, err := strconv.ParseFloat(s, 64)
	return f, (err == nil || math.IsInf(f, 0)) && !strings.Contains(s, "x")
}

func (m *machine) needAnyFloat(v Value) float64 {
	f, ok := m.float(v)
	if !ok {
		panic(m.mismatch(v, "a number"))
	}
	return f
}

func round(m *machine, a bound) Value {
	method := a.textOr(2, "common")
	switch {
	case method == "common" && is[None](a.values[1]):
		return m.needWhole(m.round(a.values[0], 0))
	case method == "common":
		return m.round(a.values[0], a.intOr(1, 0))
	case method != "ceil" && method != "floor":
		m.fail("the method must be common, ceil or floor")
	}
	a.float(0)
	scale := m.binary(Int(10), "**", a.or(1, Int(0)))
	scaled := m.binary(a.values[0], "*", scale)
	if f, ok := scaled.(Float); ok {
		scaled = m.truncate(either(method == "ceil", math.Ceil, math.Floor)(float64(f)))
	}
	return m.binary(scaled, "/", scale)
}

// log10 takes the steps of the C library, which does not always give the nearest float.
func (m *machine) log10(x float64) float64 {
	const perBitHigh, perBitLow = 3.01029995663611771306e-01, 3.69423907715893078616e-13
	fraction, bits := math.Frexp(x)
	if bits > 0 {
		fraction, bits = 2*fraction, bits-1
	}
	return float64(float64(bits)*perBitLow) + float64(math.Log10E*m.ln(fraction)) + float64(float64(bits)*perBitHigh)
}

// sizeLetters are those of the units, each 1,024 times the one before.
const sizeLetters = "BKMGTPEZY"

func fileSize(m *machine, a bound) Value {
	size, base := m.needAnyFloat(a.values[0]), either[Int](a.flag(1), 1024, 1000)
	if size == 1 {
		return str("1 Byte")
	} else if size < float64(base) {
		return str(m.text(m.truncate(size)) + " Bytes")
	}
	for i := 1; ; i++ {
		if unit := m.binary(base, "**", Int(i+1)); m.holds(Float(size), "<", unit) || i == len(sizeLetters)-1 {
			name := either(base == 1024, sizeLetters[i:i+1]+"iB", strings.Replace(sizeLetters[i:i+1], "K", "k", 1)+"B")
			return m.percent(str("%.1f "+name), Float(float64(base)*size/m.needFloat(unit)))
		}
	}
}

func humanReadable(m *machine, a bound) Value {
	size, i := a.float(0), len(sizeLetters)-1
	for i > 0 && (a.given(2) && strings.ToUpper(a.text(2)) != sizeLetters[i:i+1] || !a.given(2) && !m.holds(a.values[0], ">=", Float(math.Ldexp(1, 10*i)))) {
		i--
	}
	name := either(a.flag(1), "bits", "Bytes")
	return m.percent(str("%.2f "+either(i == 0, name, sizeLetters[i:i+1]+name[:1])), Float(math.Ldexp(size, -10*i)))
}

func humanToBytes(m *machine, a bound) Value {
	parts := m.search(m.pattern(`\s*(\d*\.?\d*)\s*([A-Za-z]*)`, 0), a.printed(0))
	parts.AtStart(false)
	number, _ := parts.Group(1)
	unit, _ := parts.Group(2)
	if unit == "" && a.given(1) {
		unit = a.separator(1)
	}
	power := 0
	if unit != "" {
		word, letter := either(a.flag(2), "bit", "byte"), either[byte](a.flag(2), 'b', 'B')
		power = strings.Index(sizeLetters, strings.ToUpper(unit[:1]))
		if power < 0 || len(unit) > 1 && unit[1] != letter && !strings.Contains(strings.ToLower(unit), word) {
			m.fail("the unit must be one of %s, which %c may follow", sizeLetters, letter)
		}
	}
	return m.truncate(math.RoundToEven(math.Ldexp(m.needAnyFloat(str(number)), 10*power)))
}
