package render

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/report"
)

const (
	// SizeLimit bounds a template.
	SizeLimit = 16 << 20
	// OutputLimit bounds what a template and its values may grow to.
	OutputLimit = 64 << 20
	// faultLimit bounds the faults reported of one template.
	faultLimit = 100
)

// Options says how to fill a template.
type Options struct {
	// Lookup gives a key's value.
	Lookup func(key string) (string, bool)
	// Known says which keys are an error in the wrong case. It may be nil.
	Known func(key string) bool
	// Syntax is a built-in renderer. Under json, a value inside a string is escaped.
	Syntax string
	// KeepUnresolved leaves a placeholder that has no value as it stands.
	KeepUnresolved bool
}

// Template appends tpl to dst with its placeholders filled, each once: braces
// inside a value are text. If the template itself is sound but values are
// missing, the error is an *UnresolvedError.
func Template(dst []byte, name string, tpl []byte, o Options) ([]byte, error) {
	if len(tpl) > SizeLimit {
		return nil, &durable.LimitError{Name: name, Limit: SizeLimit}
	}
	if isUTF16(tpl) && bytes.Contains(tpl, []byte("{\x00{")) {
		return nil, report.Hint(errorAt(name, 1, "the template is UTF-16, so its placeholders cannot be read"), "save it as UTF-8")
	}
	var (
		faults   []error
		missing  []Placeholder
		reported map[string]bool
		json     jsonState
	)
	line, done, limit := lines{data: tpl}, 0, len(dst)+OutputLimit
	for t, ok := nextTag(tpl, 0); ok && len(faults) < faultLimit; t, ok = nextTag(tpl, t.end) {
		switch isKey := t.isKey(); {
		case !isKey && (o.Known == nil || !o.Known(strings.ToUpper(string(t.name)))):
			// Another program's braces.
		case t.escaped:
			dst, done = append(dst, tpl[done:t.start+2]...), t.start+3
		case !isKey:
			faults = append(faults, report.Hint(errorAt(name, line.at(t.start), "the key %s is written in the wrong case", bytes.ToUpper(t.name)),
				"write it in capitals or, if the braces are meant for another program, put ! after {{"))
		case t.piped && !slices.Contains([]string{"json", "shell", "compose"}, string(t.filter)):
			faults = append(faults, report.Hint(errorAt(name, line.at(t.start), "unknown filter on %s", t.name),
				"the filters are json, shell and compose; if the braces are meant for another program, put ! after {{"))
		default:
			key := t.key()
			value, found := o.Lookup(key)
			if found {
				dst, done = append(dst, tpl[done:t.start]...), t.end
				dst = appendValue(dst, value, t.filter, o.Syntax == "json" && json.inString(tpl[:t.start]))
			} else if !o.KeepUnresolved && !reported[key] {
				if reported == nil {
					reported = map[string]bool{}
				}
				reported[key], missing = true, append(missing, Placeholder{key, line.at(t.start)})
			}
		}
		if len(dst) > limit {
			return nil, &durable.LimitError{Name: name + ", rendered,", Limit: OutputLimit}
		}
	}
	if faults != nil {
		return nil, errors.Join(faults...)
	}
	if missing != nil {
		return nil, &UnresolvedError{name, missing}
	}
	return append(dst, tpl[done:]...), nil
}

// Spellings returns each way in which a template can write value.
func Spellings(value string) []string {
	quoted := appendValue(nil, value, []byte("shell"), false)
	return slices.Compact([]string{string(appendEscaped(nil, value)), value, string(quoted[1 : len(quoted)-1]), string(appendEscaped(nil, strings.ReplaceAll(value, "$", "$$")))})
}

func appendValue(dst []byte, value string, filter []byte, inJSONString bool) []byte {
	switch string(filter) {
	case "shell":
		// Not '\'', which sh reads alike, but systemd's EnvironmentFile does not.
		value = "'" + strings.ReplaceAll(value, "'", `'"'"'`) + "'"
	case "compose":
		value = strings.ReplaceAll(value, "$", "$$")
		fallthrough
	case "json":
		if !inJSONString {
			return append(appendEscaped(append(dst, '"'), value), '"')
		}
	}
	if inJSONString {
		return appendEscaped(dst, value)
	}
	return append(dst, value...)
}

// appendEscaped spells value for the inside of a string that JSON and YAML read alike.
func appendEscaped(dst []byte, value string) []byte {
	done := 0
	for i, r := range value {
		switch short := strings.IndexRune("\"\\\n\r\t", r); {
		case short >= 0:
			dst = append(append(dst, value[done:i]...), '\\', `"\nrt`[short])
		case r < ' ' || 0x7f <= r && r <= 0x9f || r == '\u2028' || r == '\u2029' || r == '\ufeff' || r == 0xfffe || r == 0xffff:
			dst = fmt.Appendf(append(dst, value[done:i]...), `\u%04x`, r)
		default:
			continue
		}
		done = i + len(string(r))
	}
	return append(dst, value[done:]...)
}

// jsonState follows a JSON template's own quotes.
type jsonState struct {
	offset int
	open   bool
}

// inString reports whether a string is open at the end of prefix, which only ever grows.
func (j *jsonState) inString(prefix []byte) bool {
	for ; j.offset < len(prefix); j.offset++ {
		if c := prefix[j.offset]; c == '"' {
			j.open = !j.open
		} else if c == '\\' && j.open {
			j.offset++
		}
	}
	return j.open
}

func isUTF16(data []byte) bool {
	return bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff"))
}

func errorAt(name string, line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", name, line, fmt.Sprintf(format, args...))
}
