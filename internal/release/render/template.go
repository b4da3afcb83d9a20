package render

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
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

// knows reports whether the name of t, in capitals, is a key.
func (o *Options) knows(t tag) bool {
	return o.Known != nil && o.Known(strings.ToUpper(string(t.name)))
}

// Template appends tpl to dst with its placeholders filled, each once: braces
// inside a value are text. If the template itself is sound but values are
// missing, the error is an *UnresolvedError.
func Template(dst []byte, name string, tpl []byte, o Options) ([]byte, error) {
	if len(tpl) > SizeLimit {
		return nil, &durable.LimitError{Name: name, Limit: SizeLimit}
	}
	if textfile.IsUTF16(tpl) && bytes.Contains(tpl, []byte("{\x00{")) {
		err := errorAt(name, 1, "the template is UTF-16, so its placeholders cannot be read")
		return nil, report.Hint(err, "save it as UTF-8")
	}
	var (
		faults   []error
		missing  []Placeholder
		reported map[string]bool
		json     jsonState
	)
	line := lines{data: tpl}
	done := 0
	limit := len(dst) + OutputLimit
	for t, ok := nextTag(tpl, 0); ok && len(faults) < faultLimit; t, ok = nextTag(tpl, t.end) {
		isKey := t.isKey()
		switch {
		case !isKey && !o.knows(t):
		// These are the braces of another program.
		case t.escaped:
			dst = append(dst, tpl[done:t.start+len("{{")]...)
			done = t.start + len("{{!")
		case !isKey:
			faults = append(faults, wrongCase(name, line.at(t.start), t))
		case t.piped && !slices.Contains([]string{"json", "shell", "compose"}, string(t.filter)):
			faults = append(faults, unknownFilter(name, line.at(t.start), t))
		default:
			key := t.key()
			value, found := o.Lookup(key)
			if found {
				dst = append(dst, tpl[done:t.start]...)
				done = t.end
				inString := o.Syntax == "json" && json.inString(tpl[:t.start])
				dst = appendValue(dst, value, t.filter, inString)
			} else if !o.KeepUnresolved && !reported[key] {
				if reported == nil {
					reported = map[string]bool{}
				}
				reported[key] = true
				missing = append(missing, Placeholder{key, line.at(t.start)})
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

const escapeHint = "if the braces are meant for another program, put ! after {{"

func wrongCase(name string, line int, t tag) error {
	err := errorAt(name, line, "the key %s is written in the wrong case", bytes.ToUpper(t.name))
	return report.Hint(err, "write it in capitals or, "+escapeHint)
}

func unknownFilter(name string, line int, t tag) error {
	err := errorAt(name, line, "unknown filter on %s", t.name)
	return report.Hint(err, "the filters are json, shell and compose; "+escapeHint)
}

// Spellings returns each way in which a template can write value.
func Spellings(value string) []string {
	inJSON := appendEscaped(nil, value)
	inShell := appendValue(nil, value, []byte("shell"), false)
	inShell = inShell[1 : len(inShell)-1] // without its quotes
	inCompose := appendValue(nil, value, []byte("compose"), true)
	return slices.Compact([]string{string(inJSON), value, string(inShell), string(inCompose)})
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
			dst = append(dst, '"')
			dst = appendEscaped(dst, value)
			return append(dst, '"')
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
		short := strings.IndexRune("\"\\\n\r\t", r)
		switch {
		case short >= 0:
			dst = append(dst, value[done:i]...)
			dst = append(dst, '\\', `"\nrt`[short])
		case isUnprintable(r):
			dst = append(dst, value[done:i]...)
			dst = fmt.Appendf(dst, `\u%04x`, r)
		default:
			continue
		}
		done = i + len(string(r))
	}
	return append(dst, value[done:]...)
}

// isUnprintable reports whether JSON or YAML refuses r in a string, or reads it as a line break.
func isUnprintable(r rune) bool {
	switch r {
	case '\u2028', '\u2029', '\ufeff', 0xfffe, 0xffff:
		return true
	}
	return r < ' ' || (0x7f <= r && r <= 0x9f)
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

func errorAt(name string, line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", name, line, fmt.Sprintf(format, args...))
}
