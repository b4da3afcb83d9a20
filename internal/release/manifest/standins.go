package manifest

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// standIns holds the words that stand for tags until Expand.
type standIns struct {
	// tags is by the word. words is the other way round, for the loop that is being filled.
	tags, words map[string]string
}

const standInPattern = `item\d+x`

// fill gives a loop its form with stand-ins. No two loops have the same ones, so none clashes with another.
func (s *standIns) fill(l *loop) place {
	if s.tags == nil {
		s.tags = map[string]string{}
	}
	s.words = map[string]string{}
	l.withStandIns, _ = l.fill(func(f field, p part) ([]string, error) { return []string{s.text(f, p)}, nil })
	return l.withStandIns
}

// text returns a part with one stand-in for all its tags.
func (s *standIns) text(f field, p part) string {
	start := strings.Index(strings.ReplaceAll(p.text, "{%", "{{"), "{{")
	end := strings.LastIndex(p.text, "}") + 1
	if p.template == nil || end <= start {
		start, end = 0, len(p.text)
	}
	tags := p.text[start:end]
	word := s.words[tags]
	if word == "" {
		word = fmt.Sprintf("item%dx", len(s.tags))
		s.words[tags] = word
		s.tags[word] = tags
	}
	switch f.name {
	case "mode":
		return "0644"
	case "uid", "gid":
		return strconv.Itoa(1_000_000 + len(s.tags))
	case "schema":
		return "1000000"
	case "readable_by", "keep":
		return "1"
	case "tcp":
		return word + ":1"
	case "http", "source", "checksum_source":
		return "https://" + word + p.text[end:]
	}
	if p.free && hasField(pathFields, f.name) {
		word = "/" + word
	}
	return p.text[:start] + word + p.text[end:]
}

// restore puts the tags back into a message about a stand-in.
func (s *standIns) restore(message string) string {
	if len(s.tags) == 0 || !strings.Contains(message, "item") {
		return message
	}
	return regexp.MustCompile(standInPattern).ReplaceAllStringFunc(message, func(word string) string {
		if tags, ok := s.tags[word]; ok {
			return tags
		}
		return word
	})
}

// MayWrite reports whether a path of the host is the surface's out, or could be once that is filled in.
func (s *Surface) MayWrite(hostPath string) bool {
	if s.Fault == nil {
		return s.Out == hostPath
	}
	anyItem := regexp.MustCompile(standInPattern).ReplaceAllLiteralString(regexp.QuoteMeta(s.Out), "[^/]*")
	matched, _ := regexp.MatchString("^"+anyItem+"$", hostPath)
	return matched
}
