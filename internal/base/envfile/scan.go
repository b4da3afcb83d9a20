package envfile

import (
	"errors"
	"fmt"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

const (
	// blanks includes the no-break space, which comes with text pasted from a page.
	blanks = " \t\u00a0"
)

// entry is one assignment. Its value is spelled in the bytes from start to end.
type entry struct {
	key, value string
	start, end int
}

// scanner holds the text that is still to be read.
type scanner struct {
	rest string
	size int
}

func scan(name string, data []byte, found func(entry)) error {
	if len(data) > SizeLimit {
		return &durable.LimitError{Name: name, Limit: SizeLimit}
	}
	text := string(data)
	at := func(offset int, err error) error {
		return fmt.Errorf("%s:%d: %w", name, 1+strings.Count(unixLines(text[:offset]), "\n"), err)
	}
	if i := strings.IndexByte(text, 0); i >= 0 {
		return report.Hint(at(i, errors.New("a NUL byte: the file is UTF-16, or damaged")), "save it as UTF-8")
	}
	s := scanner{text, len(text)}
	for {
		s.skip(blanks + textfile.BOM + "\r\n")
		if s.rest == "" {
			return nil
		}
		start := s.offset()
		if s.rest[0] != '#' && s.rest[0] != ';' {
			e, err := s.assignment()
			if err != nil {
				return at(start, err)
			}
			if e.key != "" {
				found(e)
			}
		}
		s.rest = s.rest[len(s.line()):]
	}
}

func (s *scanner) offset() int { return s.size - len(s.rest) }

func (s *scanner) skip(chars string) { s.rest = strings.TrimLeft(s.rest, chars) }

func (s *scanner) line() string {
	if i := strings.IndexAny(s.rest, "\r\n"); i >= 0 {
		return s.rest[:i]
	}
	return s.rest
}

func (s *scanner) name() string {
	rest := strings.TrimLeftFunc(s.rest, isNameChar)
	name := s.rest[:len(s.rest)-len(rest)]
	s.rest = strings.TrimLeft(rest, blanks)
	return name
}

func (s *scanner) assignment() (e entry, err error) {
	e.key = s.name()
	if e.key == "export" && !strings.HasPrefix(s.rest, "=") {
		e.key = s.name()
		if !strings.Contains(s.line(), "=") {
			return entry{}, nil // exports a name that another line sets
		}
	}
	if e.key == "" || isDigit(rune(e.key[0])) || !strings.HasPrefix(s.rest, "=") {
		return e, report.Hint(errors.New("expected KEY=VALUE"),
			"a key is letters, digits and _; a comment starts with #; a value of several lines needs quotes")
	}
	s.rest = s.rest[1:]
	e.start = s.offset()
	line := s.line()
	word := strings.TrimLeft(line, blanks)
	if word == "" || !isQuote(word[0]) {
		line = strings.TrimRight(withoutComment(line), blanks)
		e.value = strings.TrimLeft(line, blanks)
		e.end = e.start + len(line)
		e.start = e.end - len(e.value)
		return e, nil
	}
	s.skip(blanks)
	e.start = s.offset()
	value, closed := s.quoted()
	e.value = value
	e.end = s.offset()
	switch {
	case !closed:
		err = fmt.Errorf("the quote that opens the value of %s is never closed", e.key)
	case strings.Trim(withoutComment(s.line()), blanks) != "":
		err = fmt.Errorf("the value of %s goes on after its closing quote", e.key)
	}
	return e, report.Hint(err, "put the whole value in one pair of quotes: %s='...'", e.key)
}

// quoted reads one word of sh, which may join several quoted parts.
func (s *scanner) quoted() (value string, closed bool) {
	var b strings.Builder
	var open byte
	for ; s.rest != ""; s.rest = s.rest[1:] {
		c := s.rest[0]
		switch {
		case open == 0 && s.atWordEnd():
			return unixLines(b.String()), true
		case open == 0 && isQuote(c):
			open = c
		case c == open:
			open = 0
		case open == '"' && strings.HasPrefix(s.rest, "\\\r\n"):
			s.rest = s.rest[2:]
		case open == '"' && strings.HasPrefix(s.rest, "\\\n"):
			s.rest = s.rest[1:]
		case c == '\\' && len(s.rest) > 1 && isEscapable(s.rest[1], open):
			s.rest = s.rest[1:]
			b.WriteByte(s.rest[0])
		default:
			b.WriteByte(c)
		}
	}
	return unixLines(b.String()), open == 0
}

// atWordEnd reports whether a blank, which may be two bytes long, or a line end comes next.
func (s *scanner) atWordEnd() bool {
	next := s.rest[:min(2, len(s.rest))]
	return strings.IndexAny(next, blanks+"\r\n") == 0
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

// isEscapable reports whether a backslash before c is dropped, inside the quote that is open or, for 0, outside any.
func isEscapable(c, open byte) bool {
	if open == '\'' {
		return false
	}
	if c == '\'' {
		return open == 0
	}
	return strings.IndexByte("\"\\$`", c) >= 0
}

func withoutComment(line string) string {
	for i := 1; i < len(line); i++ {
		if line[i] == '#' && len(strings.TrimRight(line[:i], blanks)) < i {
			return line[:i]
		}
	}
	return line
}

func unixLines(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
}

func isUpper(r rune) bool { return 'A' <= r && r <= 'Z' }

func isLower(r rune) bool { return 'a' <= r && r <= 'z' }

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func isNameChar(r rune) bool { return r == '_' || isDigit(r) || isUpper(r) || isLower(r) }
