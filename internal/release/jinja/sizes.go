package jinja

import (
	"math"
	"strings"
)

// sizeLetters are those of the units, each 1,024 times the one before.
const sizeLetters = "BKMGTPEZY"

func fileSize(m *machine, a bound) Value {
	size := m.needAnyFloat(a.values[0])
	base := Int(1000)
	if a.flag(1) {
		base = 1024
	}
	if size == 1 {
		return str("1 Byte")
	}
	if size < float64(base) {
		return str(m.text(m.truncate(size)) + " Bytes")
	}
	for i := 1; ; i++ {
		unit := m.binary(base, "**", Int(i+1))
		if !m.holds(Float(size), "<", unit) && i < len(sizeLetters)-1 {
			continue
		}
		letter := sizeLetters[i : i+1]
		name := letter + "iB"
		if base == 1000 {
			name = strings.Replace(letter, "K", "k", 1) + "B"
		}
		return m.percent(str("%.1f "+name), Float(float64(base)*size/m.needFloat(unit)))
	}
}

func humanReadable(m *machine, a bound) Value {
	size := a.float(0)
	// The unit is the one that is asked for, or else the largest that the size reaches.
	suits := func(i int) bool {
		if a.given(2) {
			return strings.ToUpper(a.text(2)) == sizeLetters[i:i+1]
		}
		return m.holds(a.values[0], ">=", Float(math.Ldexp(1, 10*i)))
	}
	i := len(sizeLetters) - 1
	for i > 0 && !suits(i) {
		i--
	}
	name := "Bytes"
	if a.flag(1) {
		name = "bits"
	}
	if i > 0 {
		name = sizeLetters[i:i+1] + name[:1]
	}
	return m.percent(str("%.2f "+name), Float(math.Ldexp(size, -10*i)))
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
		word := "byte"
		letter := byte('B')
		if a.flag(2) {
			word = "bit"
			letter = 'b'
		}
		power = strings.Index(sizeLetters, strings.ToUpper(unit[:1]))
		endsWell := len(unit) == 1 || unit[1] == letter || strings.Contains(strings.ToLower(unit), word)
		if power < 0 || !endsWell {
			m.fail("the unit must be one of %s, which %c may follow", sizeLetters, letter)
		}
	}
	size := math.Ldexp(m.needAnyFloat(str(number)), 10*power)
	return m.truncate(math.RoundToEven(size))
}
