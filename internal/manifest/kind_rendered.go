package manifest

// RenderFromState is the kind that keeps one file equal to a rendered template.
const RenderFromState = "render_from_state"

var renderedKind = Kind{
	Name: RenderFromState, Out: OutFile, check: (*checker).rendered,
	Fields: fileFields + templateFields + "sha_key",
	Wants:  func(s *Surface) []Want { return []Want{{Driver: "file", Target: s.Out}} },
}

func (c *checker) rendered(at place, s *Surface) {
	need(at, s, "template", s.Template)
	if s.SHAKey == "" {
		return
	}
	checkKey(at.Key("sha_key"), s.SHAKey)
	if _, hasValue := c.Values[s.SHAKey]; hasValue || s.SHAKey == TagKey {
		at.Key("sha_key").Errorf("sha_key %q is a key that already has a value", s.SHAKey)
	}
	c.claim(at, "sha_key", "sha_key", s.SHAKey, s.When)
}
