package jinja

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"holdfast/internal/release/jinja/pyre"
)

// yamlForms matches what YAML 1.1 takes for a number or a time.
// Group 1 is an integer, 2 a float, and the others a time.
var yamlForms = sync.OnceValue(func() *pyre.Regexp {
	const (
		integer = `[-+]?(?:0b[01_]+|0x[\da-fA-F_]+|0[0-7_]*|[1-9][\d_]*+(?::[0-5]?\d)*)`
		float   = `[-+]?\d[\d_]*+(?:\.[\d_]*(?:[eE][-+]\d+)?|(?::[0-5]?\d)+\.[\d_]*)` +
			`|\.\d[\d_]*(?:[eE][-+]\d+)?|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)`
		day     = `(?=\d{4}-\d\d-\d\d\Z|.{11})(\d{4})-(\d\d?)-(\d\d?)`
		clock   = `(?:[Tt]|[ \t]+)(\d\d?):(\d\d):(\d\d)(?:\.(\d*))?`
		zone    = `[ \t]*(Z|[-+]\d\d?)(?:(?<!Z):(\d\d))?`
		pattern = `(?a)(` + integer + `)|(` + float + `)|` + day + `(?:` + clock + `(?:` + zone + `)?)?`
	)
	re, _ := pyre.Compile(pattern, 0, func(int) {})
	return re
})

// yamlForm returns the match of a text that is a number or a time if it has no quotes, or nil.
func (m *machine) yamlForm(s string) *pyre.Search {
	if s == "" || !strings.Contains("+-.0123456789", s[:1]) {
		return nil
	}
	form := m.search(yamlForms(), s)
	if form.AtStart(true) {
		return form
	}
	return nil
}

// yamlWord returns the boolean or the null that a text without quotes stands for, or nil.
func yamlWord(s string) Value {
	switch s {
	case "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		return Bool(true)
	case "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return Bool(false)
	case "", "~", "null", "Null", "NULL":
		return None{}
	}
	return nil
}

// plainScalar returns what a text without quotes stands for, or nil if that is the text.
func (m *machine) plainScalar(s string) Value {
	form := m.yamlForm(s)
	if form == nil {
		return yamlWord(s)
	}
	if _, isTime := form.Group(yearGroup); isTime {
		return m.timestamp(form)
	}
	_, isInt := form.Group(1)
	digits := strings.TrimLeft(strings.ToLower(s), "+-")
	digits = strings.ReplaceAll(digits, "_", "")
	return m.signed(m.yamlNumber(digits, isInt), s[0] == '-')
}

// yamlNumber reads a number in lower case, with no sign and no underscores.
func (m *machine) yamlNumber(digits string, isInt bool) Value {
	switch {
	case digits == ".inf":
		return Float(math.Inf(1))
	case digits == ".nan":
		return Float(math.NaN())
	case isInt && digits[0] == '0':
		base := Int(8)
		if strings.ContainsAny(digits, "bx") {
			base = 0 // the prefix gives it
		}
		n := m.toInteger(str(digits), base)
		if n == nil {
			m.fail("a number has no digits")
		}
		return n
	}
	// Colons part the digits of base 60.
	var n Value = Int(0)
	var scale Value = Int(1)
	m.reserve(strings.Count(digits, ":"), slotBytes)
	for _, part := range slices.Backward(strings.Split(digits, ":")) {
		var digit Value = Float(m.needAnyFloat(str(part)))
		if isInt {
			digit = m.needAnyInt(str(part))
		}
		n = m.binary(n, "+", m.binary(digit, "*", scale))
		scale = m.binary(scale, "*", Int(60))
	}
	return n
}

// The groups of yamlForms that hold a time.
const (
	yearGroup = 3 + iota
	monthGroup
	dayGroup
	hourGroup
	minuteGroup
	secondGroup
	fractionGroup
	zoneGroup
	zoneMinuteGroup
)

func (m *machine) timestamp(form *pyre.Search) *date {
	number := func(group int) int {
		digits, _ := form.Group(group)
		if group == fractionGroup {
			digits = (digits + "000000")[:6]
		}
		n, _ := strconv.Atoi(strings.TrimLeft(digits, "+-"))
		return n
	}
	year := number(yearGroup)
	month := number(monthGroup)
	day := number(dayGroup)
	hour := number(hourGroup)
	minute := number(minuteGroup)
	second := number(secondGroup)
	offset := 60*number(zoneGroup) + number(zoneMinuteGroup)

	t := time.Date(year, time.Month(month), day, hour, minute, second, 0, time.UTC)
	dayExists := year != 0 && int(t.Month()) == month && t.Day() == day
	timeExists := hour < 24 && minute < 60 && second < 60 && offset < 24*60
	if !dayExists || !timeExists {
		m.fail("there is no such date or time; put text that looks like one in quotes")
	}
	if _, hasTime := form.Group(hourGroup); !hasTime {
		return &date{"date", t.Format(time.DateOnly), fmt.Sprintf("datetime.date(%d, %d, %d)", year, month, day)}
	}

	iso := t.Format("2006-01-02T15:04:05")
	repr := fmt.Sprintf("datetime.datetime(%d, %d, %d, %d, %d", year, month, day, hour, minute)
	if microsecond := number(fractionGroup); microsecond > 0 {
		iso += fmt.Sprintf(".%06d", microsecond)
		repr += fmt.Sprintf(", %d, %d", second, microsecond)
	} else if second > 0 {
		repr += fmt.Sprintf(", %d", second)
	}
	if zone, zoned := form.Group(zoneGroup); zoned {
		zoneISO, zoneRepr := spellZone(zone[0], offset)
		iso += zoneISO
		repr += ", tzinfo=" + zoneRepr
	}
	return &date{"datetime", iso, repr + ")"}
}

// spellZone writes an offset in minutes as ISO 8601 does, and as Python's repr does.
func spellZone(sign byte, offset int) (iso, repr string) {
	if offset == 0 {
		return "+00:00", "datetime.timezone.utc"
	}
	iso = fmt.Sprintf("%c%02d:%02d", sign, offset/60, offset%60)
	delta := fmt.Sprintf("seconds=%d", 60*offset)
	if sign == '-' {
		delta = fmt.Sprintf("days=-1, seconds=%d", 60*(24*60-offset))
	}
	return iso, "datetime.timezone(datetime.timedelta(" + delta + "))"
}
