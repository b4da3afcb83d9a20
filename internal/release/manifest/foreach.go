package manifest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/release/jinja"
)

// for_each works on the YAML, and so for every kind: it copies a surface's mapping,
// fills in the fields that use the item, and has the result decoded and checked as
// if someone had written it. The items depend on the host, so Parse makes one copy
// with stand-ins for them, and Expand later makes the real ones.

// itemFields may use item. No command may, since an item must stay text.
const itemFields = "out target name owner group groups uid gid home shell mode packages scope " +
	"restart_unit reload_unit enable_unit restart_unit_compose_service stop server also"

const (
	// patternLimit bounds a field that uses item, and slashLimit the slashes inside one of its tags.
	patternLimit = 4095
	slashLimit   = 8
)

// errNotExpanded is the Fault of a surface that still stands for all its items.
var errNotExpanded = errors.New("its for_each has not been expanded")

// loop is a surface that has for_each, as it is written.
type loop struct {
	at     place
	fields []field
	// withStandIns is the surface as Parse has checked it.
	withStandIns place
}

// field is a field that uses item. It has a pattern for each text, if it is a list.
type field struct {
	name     string
	at       place
	patterns []pattern
}

// pattern is a text, cut at the slashes that the manifest itself spells.
type pattern []part

// part is plain text, unless it has a template.
type part struct {
	text     string
	template *jinja.Template
}

func hasTag(text string) bool { return strings.Contains(text, "{{") || strings.Contains(text, "{%") }

// MentionsItem reports whether a text that is not Jinja looks as if it were meant to use item.
func MentionsItem(text string) bool {
	// Few texts have both words, and the others are spared the regular expression.
	if !strings.Contains(text, "{{") || !strings.Contains(text, "item") {
		return false
	}
	return regexp.MustCompile(`\{\{-?\s*item\b`).MatchString(text)
}

// findLoops returns the surfaces that have for_each, by their place in the list.
func findLoops(surfaces []place) map[int]*loop {
	loops := map[int]*loop{}
	for i, at := range surfaces[:min(len(surfaces), SurfaceLimit)] {
		if at.Key("for_each").Text() != "" {
			loops[i] = newLoop(at.About(at.Key("id").Text()))
		}
	}
	return loops
}

func newLoop(at place) *loop {
	l := &loop{at: at}
	seen := map[string]bool{}
	for name, value := range at.Entries() {
		if seen[name] || strings.HasPrefix(name, "x-") || name == "for_each" {
			continue
		}
		seen[name] = true
		if name == "content" { // it is a template, which gets the item when it is rendered
			continue
		}
		if !slices.Contains(strings.Fields(itemFields), name) {
			refuseItem(name, value)
			continue
		}
		texts := textsAt(value)
		if !slices.ContainsFunc(texts, func(p place) bool { return hasTag(p.Text()) }) {
			continue
		}
		f := field{name: name, at: value}
		for _, text := range texts {
			f.patterns = append(f.patterns, newPattern(name, text))
		}
		l.fields = append(l.fields, f)
	}
	return l
}

// textsAt returns the items of a list, or else the place itself.
func textsAt(at place) []place {
	if items := at.Items(); items != nil {
		return items
	}
	return []place{at}
}

func refuseItem(name string, at place) {
	if MentionsItem(at.Text()) {
		at.Errorf("%s cannot use item\nthese fields can: %s", name, strings.ReplaceAll(itemFields, " ", ", "))
	}
	for _, item := range at.Items() {
		refuseItem(name, item)
	}
	for _, entry := range at.Entries() {
		refuseItem(name, entry)
	}
}

func newPattern(name string, at place) (p pattern) {
	if len(at.Text()) > patternLimit {
		at.Errorf("%s is longer than the limit of %d bytes", name, patternLimit)
		return pattern{{}}
	}
	pieces := strings.Split(at.Text(), "/")
	for len(pieces) > 0 {
		next, used := firstPart(name, at, pieces)
		p = append(p, next)
		pieces = pieces[used:]
	}
	return p
}

// firstPart returns the part that the pieces between slashes begin with, and how many of them it takes.
func firstPart(name string, at place, pieces []string) (first part, used int) {
	first.text = pieces[0]
	used = 1
	if !hasTag(first.text) {
		return first, used
	}
	var err error
	first.template, err = jinja.Parse(name, []byte(first.text))
	// A slash inside a tag, as in replace('/', '_'), does not end the part.
	for first.template == nil && used < len(pieces) && used <= slashLimit {
		first.text += "/" + pieces[used]
		used++
		first.template, _ = jinja.Parse(name, []byte(first.text))
	}
	if first.template == nil {
		at.Errorf("%s: %v", name, errors.Unwrap(err))
	}
	return first, used
}

// fill returns a copy of the surface, in which text has given each part that has tags.
func (l *loop) fill(text func(field, part) (string, error)) (place, error) {
	surface := l.at
	for _, f := range l.fields {
		places := textsAt(f.at)
		for i, pattern := range f.patterns {
			filled := make([]string, len(pattern))
			for j, part := range pattern {
				if !hasTag(part.text) {
					filled[j] = part.text
					continue
				}

				var err error
				filled[j], err = text(f, part)
				if err != nil {
					return surface, err
				}
			}
			places[i] = places[i].WithText(strings.Join(filled, "/"))
		}
		if f.at.Items() == nil {
			surface = surface.With(f.name, places[0])
		} else {
			surface = surface.With(f.name, f.at.WithItems(places))
		}
	}
	return surface, nil
}

// standIns maps each word that stands for a part's tags to those tags.
type standIns map[string]string

const standInPattern = `item\d+x`

// text returns a part with one stand-in for all its tags. No two are the same, so none clashes with another.
func (s standIns) text(f field, p part) (string, error) {
	word := fmt.Sprintf("item%dx", len(s))
	start := strings.Index(strings.ReplaceAll(p.text, "{%", "{{"), "{{")
	end := strings.LastIndex(p.text, "}") + 1
	if p.template == nil || end <= start {
		start, end = 0, len(p.text)
	}
	s[word] = p.text[start:end]
	switch f.name {
	case "mode":
		return "0644", nil
	case "uid", "gid":
		return strconv.Itoa(1_000_000 + len(s)), nil
	}
	return p.text[:start] + word + p.text[end:], nil
}

// restore puts the tags back into a message about a stand-in.
func (s standIns) restore(message string) string {
	if len(s) == 0 || !strings.Contains(message, "item") {
		return message
	}
	return regexp.MustCompile(standInPattern).ReplaceAllStringFunc(message, func(word string) string {
		if tags, ok := s[word]; ok {
			return tags
		}
		return word
	})
}

// MayWrite reports whether a path of the host is the surface's out, or could be that of one of its items.
func (s *Surface) MayWrite(hostPath string) bool {
	if s.ForEach == "" || s.Item != nil {
		return s.Out == hostPath
	}
	anyItem := regexp.MustCompile(standInPattern).ReplaceAllLiteralString(regexp.QuoteMeta(s.Out), "[^/]*")
	matched, _ := regexp.MatchString("^"+anyItem+"$", hostPath)
	return matched
}

func checkForEach(at place, s *Surface) {
	if s.ForEach == "" {
		return
	}
	s.Fault = errNotExpanded
	if slices.ContainsFunc(strings.Split(s.ForEach, "."), func(name string) bool { return !madeOf(name, "_-") }) {
		at.Key("for_each").Errorf("for_each must be the name of a variable, with no braces or filters\n" +
			"write it as for_each: vhosts")
	}
	if s.SHAKey() != "" {
		at.Key("sha_key").Errorf("sha_key holds one file's hash, so it cannot go with for_each")
	}
}
