package manifest

import (
	"path"
	"strings"

	"holdfast/internal/base/yamlfile"
)

func (c *checker) surfaces(list place) {
	placeOf := func(i int) place {
		at := list.Index(i).About(c.Surfaces[i].ID)
		if !c.Surfaces[i].IsWired() {
			return at.Lenient()
		}
		return at
	}
	files := make(map[string]*Surface, len(c.Surfaces))
	// Wired surfaces go first, so that a clash with an unwired one is the latter's fault.
	for _, wired := range []bool{true, false} {
		for i, s := range c.Surfaces {
			if s.IsWired() != wired {
				continue
			}
			c.current = s
			c.surface(placeOf(i), s)
			c.agreeOnClaims(placeOf(i), s)
			if s.Out != "" && !s.HoldsFiles() && files[s.Out] == nil {
				files[s.Out] = s
			}
		}
	}
	for i, s := range c.Surfaces {
		c.nesting(placeOf(i), s, files)
	}
	c.dataOverlaps(placeOf)
}

func (c *checker) surface(at place, s *Surface) {
	if checkID(at, s.ID) {
		c.claim(at, "id", "id", s.ID, nil)
	}
	checkWhen(at, s.When)
	checkForEach(at, s)
	checkSyntax(at, s)
	c.forms(at, &s.Forms)
	if s.Gate && s.FailSoft {
		at.Key("fail_soft").Lenient().Errorf("a gate fails closed, so fail_soft has no effect on it")
	}
	for i, name := range s.Notify {
		if _, ok := c.Actions[name]; !ok {
			next := "define it under actions"
			if len(c.actionNames) > 0 {
				next = yamlfile.Suggest(name, c.actionNames)
			}
			at.Key("notify").Index(i).Errorf("no action is named %q\n%s", name, next)
		}
	}
	checkTemplate(at, s)
	if s.Kind == "" && kindAt(at) != nil {
		s.Kind = RenderFromState
	}
	kind := KindOf(s)
	if kind == nil {
		if s.Kind == "" {
			at.Key("kind").Errorf("kind is missing\n%s", yamlfile.Suggest("", kindNames()))
		} else {
			at.Key("kind").Errorf("unknown kind %q\n%s", s.Kind, yamlfile.Suggest(s.Kind, kindNames()))
		}
		return
	}
	kind.check(c, at, s)
	kind.refuseOtherFields(at, s)
	if kind.Out != NoOut && need(at, s, "out", s.Out) {
		c.out(at, s, kind)
	}
}

func checkSyntax(at place, s *Surface) {
	s.Syntax = strings.ToLower(s.Syntax)
	if s.Syntax == "" {
		return
	}
	switch {
	case s.Syntax != Jinja:
		at.Key("syntax").Errorf("unknown syntax %.64q\n"+
			"write syntax: jinja, or leave it out for a template with plain placeholders", s.Syntax)
	case !s.HasTemplate():
		at.Key("syntax").Errorf("syntax needs a template")
	case !s.Complete():
		at.Key("placeholder_completeness").Errorf("placeholder_completeness: false does not apply to Jinja\n" +
			"use the default filter, or put the text between raw and endraw tags")
	}
}

// needTemplate refuses the fields that say how to render when there is nothing to render.
func needTemplate(at place, s *Surface) {
	if !s.HasTemplate() && (s.Renderer != "" || s.Completeness != nil) {
		at.Key("template").Errorf("renderer and placeholder_completeness need a template")
	}
}

func need(at place, s *Surface, field, value string) bool {
	if value == "" {
		at.Key(field).Errorf("%s needs %s", s.Kind, field)
	}
	return value != ""
}

func (c *checker) out(at place, s *Surface, kind *Kind) {
	s.Out = hostPath(at, "out", s.Out)
	out := path.Clean(s.Out)
	if kind.Out == OutDirectory {
		s.Out = out
	}
	switch {
	case s.IsDirectory() && kind.Out != OutFiles:
		at.Key("out").Errorf("out ends in a slash, but %s writes one file", s.Kind)
	case IsReserved(out):
		at.Key("out").Errorf("out %s is inside holdfast's own files\n"+
			"of those, a release may manage only /etc/holdfast/keys/ and /etc/holdfast/config.yaml", out)
	case c.IsUnmanaged(out):
		at.Key("out").Errorf("out %s is listed as unmanaged", out)
	}
	if kind.Out == OutDirectory {
		c.claim(at, "out", s.Kind, out, s.When)
	} else if kind.Out != OutPart {
		c.claim(at, "out", "out", out, s.When)
	}
	account := func(field, name string) {
		if name != "" && (strings.ContainsAny(name, ":{\r\n") || name[0] == '-') {
			at.Key(field).Errorf("%s must be one name or number, and %q is not", field, name)
		}
	}
	account("owner", s.Owner)
	account("group", s.Group)
}
