// Package render turns templates and values into bytes, and judges the result.
// It touches no file, and its errors never quote content or a value, since
// either may be secret.
package render

import (
	"bytes"
	"strings"
	"unique"
)

// Placeholder is one use of a key in a template.
type Placeholder struct {
	Key  string
	Line int
}

// tag is a name in double braces: {{NAME}}, {{ NAME | filter }} or {{!NAME}}.
// The name may be in any case.
type tag struct {
	start, end   int
	name, filter []byte
	// escaped means that one or more ! follow the braces. Rendering drops one.
	escaped bool
	// piped means that a | follows the name.
	piped bool
}

// tagLimit bounds the search for a tag's closing braces.
const tagLimit = 512

// nextTag finds the first tag at or after from.
func nextTag(tpl []byte, from int) (tag, bool) {
	for {
		i := bytes.Index(tpl[from:], []byte("{{"))
		if i < 0 {
			return tag{}, false
		}
		t := tag{start: from + i}
		from = t.start + 1
		inside := tpl[t.start+2:]
		rest := bytes.TrimLeft(inside, "!")
		t.escaped = len(rest) < len(inside)
		rest = bytes.TrimLeft(rest, " \t")
		n := nameLength(rest)
		if n == 0 {
			continue
		}
		t.name = rest[:n]
		rest = bytes.TrimLeft(rest[n:], " \t")
		t.piped = len(rest) > 0 && rest[0] == '|'
		if t.piped {
			n = max(1, bytes.IndexAny(rest[:min(len(rest), tagLimit)], "{}\n"))
			t.filter = bytes.TrimSpace(rest[1:n])
			rest = rest[n:]
		}
		if bytes.HasPrefix(rest, []byte("}}")) {
			t.end = len(tpl) - len(rest) + 2
			return t, true
		}
	}
}

// nameLength measures the name that text starts with: a letter, and then letters, digits and underscores.
func nameLength(text []byte) int {
	if len(text) == 0 || !isLetter(text[0]) {
		return 0
	}
	for n, c := range text {
		isDigit := '0' <= c && c <= '9'
		if !isLetter(c) && !isDigit && c != '_' {
			return n
		}
	}
	return len(text)
}

func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

// isKey reports whether the name is spelled as a key is, in capitals.
func (t tag) isKey() bool {
	for _, c := range t.name {
		if c >= 'a' {
			return false
		}
	}
	return true
}

// key returns the name as a string that a caller may keep. Interning it spares an allocation for each use.
func (t tag) key() string { return unique.Make(string(t.name)).Value() }

// lines gives the line numbers of offsets that only grow.
type lines struct {
	data           []byte
	offset, breaks int
}

func (l *lines) at(offset int) int {
	l.breaks += bytes.Count(l.data[l.offset:offset], []byte("\n"))
	l.offset = offset
	return l.breaks + 1
}

func lineAt(data []byte, offset int) int { return bytes.Count(data[:offset], []byte("\n")) + 1 }

// Placeholders returns every use of a key in tpl, in order. Escaped ones are not uses.
func Placeholders(tpl []byte) []Placeholder {
	var found []Placeholder
	line := lines{data: tpl}
	for t, ok := nextTag(tpl, 0); ok; t, ok = nextTag(tpl, t.end) {
		if t.isKey() && !t.escaped {
			found = append(found, Placeholder{t.key(), line.at(t.start)})
		}
	}
	return found
}

// Escape returns a template that renders as text on any host. There is none if
// text has a {{name}} in lower case, which some host's key could make an error.
func Escape(text []byte) (tpl []byte, ok bool) {
	done := 0
	for t, found := nextTag(text, 0); found; t, found = nextTag(text, t.end) {
		if !t.isKey() {
			return nil, false
		}
		tpl = append(tpl, text[done:t.start]...)
		tpl = append(tpl, "{{!"...)
		done = t.start + 2
	}
	return append(tpl, text[done:]...), true
}

// UnresolvedError lists the keys of a template that have no value, each at its first use.
type UnresolvedError struct {
	Name    string
	Missing []Placeholder
}

func (e *UnresolvedError) Error() string {
	faults := make([]string, len(e.Missing))
	for i, p := range e.Missing {
		faults[i] = errorAt(e.Name, p.Line, "no value for %s", p.Key).Error()
	}
	return strings.Join(faults, "\n")
}
