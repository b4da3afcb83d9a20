package manifest

import "strings"

// HasTemplate reports whether the surface has a text to render, in a file or in the manifest itself.
func (s *Surface) HasTemplate() bool { return s.Template != "" || s.Content != nil }

// TemplateName returns what messages call the surface's template. No two different texts have the same name.
func (s *Surface) TemplateName() string {
	if s.Content != nil {
		return s.contentName
	}
	return s.Template
}

// kindAt returns the kind of the surface that is written at a place, or nil.
func kindAt(at place) *Kind {
	name := at.Key("kind").Text()
	if name == "" && (at.Key("template").Present() || at.Key("content").Present()) {
		name = RenderFromState
	}
	return kindNamed(name)
}

func checkTemplate(at place, s *Surface) {
	if s.Content != nil {
		s.contentName = at.Key("content").Where() + ": content of " + DeclaredID(s.ID)
	}
	if s.Template == "" {
		return
	}
	if s.Content != nil {
		at.Key("content").Errorf("a surface has template or content, not both")
	}
	s.Template = releasePath(at, "template", s.Template)
	if strings.HasSuffix(s.Template, "/") {
		at.Key("template").Errorf("template must be a file\na directory is kept by sync_verified")
	}
}

func requireTemplate(at place, s *Surface) {
	if !s.HasTemplate() {
		at.Key("template").Errorf("%s needs template or content", s.Kind)
	}
}
