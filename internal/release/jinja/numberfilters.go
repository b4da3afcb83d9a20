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
		if n := m.toInteger(a.values[0], a.or(2, Int(10))); n != nil {
			return n
		}
		if f, ok := m.toFloat(a.values[0]); ok && !math.IsNaN(f) {
			return m.truncate(f)
		}
		return a.or(1, Int(0))
	})
	filters.add("float", "_ default?", func(m *machine, a bound) Value {
		if f, ok := m.toFloat(a.values[0]); ok {
			return Float(f)
		}
		return a.or(1, Float(0))
	})
	intMethods.add("bit_length", "_", func(_ *machine, a bound) Value {
		n, _ := asBig(a.values[0])
		return Int(n.BitLen())
	})
	floatMethods.add("is_integer", "_", func(_ *machine, a bound) Value {
		return Bool(a.float(0)-math.Trunc(a.float(0)) == 0)
	})
	filters.add("round", "_ precision? method?", round)
	filters.add("pow", "_ y", func(m *machine, a bound) Value { return Float(m.power(a.float(0), a.float(1))) })
	filters.add("root", "_ base?", func(m *machine, a bound) Value {
		if !m.equal(a.or(1, Int(2)), Int(2)) {
			x := a.float(0)
			exponent := m.floatOp(1, "/", m.needAnyFloat(a.values[1]))
			return Float(m.power(x, exponent))
		}
		if a.float(0) < 0 {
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
		if s[i] != '_' {
			continue
		}
		atEdge := i == 0 || i == len(s)-1
		if atEdge || !isDigit(s[i-1]) || !isDigit(s[i+1]) {
			return ""
		}
	}
	return strings.ReplaceAll(s, "_", "")
}

// toInteger is Python's int. It returns nil for what that does not take. The base is only for text.
func (m *machine) toInteger(v, radix Value) Value {
	m.needDefined(v)
	if n, ok := asBig(v); ok {
		return m.integer(n)
	}
	if f, ok := v.(Float); ok && !math.IsNaN(float64(f)) {
		return m.truncate(float64(f))
	}
	s, _ := asText(v)
	base, ok := asInt(radix)
	if !ok || base < 0 || base == 1 || base > 36 {
		return nil
	}
	return m.parseInteger(s, int(base))
}

// parseInteger reads a text as Python's int does, or returns nil. With the base 0, a prefix gives the base.
func (m *machine) parseInteger(s string, base int) Value {
	s = strings.ToLower(m.numeral(s, func(c byte) bool { return c >= '0' && c != '_' }))
	digits := strings.TrimLeft(s, "+-")
	sign := s[:len(s)-len(digits)]
	if prefixed := prefixBase(digits); prefixed != 0 && (base == 0 || base == prefixed) {
		digits = digits[2:]
		base = prefixed
	}
	if digits == "" || digits[0] < '0' {
		return nil
	}
	if base == 0 {
		base = 10
		if digits[0] == '0' && strings.Trim(digits, "0") != "" { // it could be meant as octal
			return nil
		}
	}
	if len(digits) > 4000 {
		if strings.Trim(digits, "0123456789abcdef") != "" && base <= 16 {
			return nil
		}
		m.exceed("a number passes the limit of 4,000 digits")
	}
	m.spend(len(digits) / 4)
	n, ok := new(big.Int).SetString(sign+digits, base)
	if !ok {
		return nil
	}
	return m.integer(n)
}

// prefixBase returns the base that a number's 0b, 0o or 0x stands for, or 0.
func prefixBase(number string) int {
	switch {
	case strings.HasPrefix(number, "0b"):
		return 2
	case strings.HasPrefix(number, "0o"):
		return 8
	case strings.HasPrefix(number, "0x"):
		return 16
	}
	return 0
}

func (m *machine) needAnyInt(v Value) Value {
	n := m.toInteger(v, Int(10))
	if n == nil {
		panic(m.mismatch(v, "an integer"))
	}
	return n
}

// toFloat is Python's float. It reports whether that takes v.
func (m *machine) toFloat(v Value) (float64, bool) {
	m.needDefined(v)
	if isNumber(v) {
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
	f, ok := m.toFloat(v)
	if !ok {
		panic(m.mismatch(v, "a number"))
	}
	return f
}

func round(m *machine, a bound) Value {
	method := a.textOr(2, "common")
	switch {
	case method == "common" && is[None](a.values[1]):
		return m.needAnyInt(m.round(a.values[0], 0))
	case method == "common":
		return m.round(a.values[0], a.intOr(1, 0))
	case method != "ceil" && method != "floor":
		m.fail("the method must be common, ceil or floor")
	}
	a.float(0) // which fails for what is no number
	scale := m.binary(Int(10), "**", a.or(1, Int(0)))
	scaled := m.binary(a.values[0], "*", scale)
	if f, ok := scaled.(Float); ok {
		whole := math.Floor(float64(f))
		if method == "ceil" {
			whole = math.Ceil(float64(f))
		}
		scaled = m.truncate(whole)
	}
	return m.binary(scaled, "/", scale)
}

// log10 takes the steps of the C library, which does not always give the nearest float.
func (m *machine) log10(x float64) float64 {
	const perBitHigh, perBitLow = 3.01029995663611771306e-01, 3.69423907715893078616e-13
	fraction, bits := math.Frexp(x)
	if bits > 0 {
		fraction *= 2
		bits--
	}
	return float64(float64(bits)*perBitLow) + float64(math.Log10E*m.ln(fraction)) + float64(float64(bits)*perBitHigh)
}
