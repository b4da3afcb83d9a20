package manifest

// RenderFromState is the kind that keeps one file equal to a rendered template.
const RenderFromState = "render_from_state"

// RenderedSpec holds the fields of a render_from_state surface.
type RenderedSpec struct {
	// SHAKey is the key whose value is the hash of the rendered file.
	SHAKey string `yaml:"sha_key"`
}

// IsBuiltinRenderer reports whether a surface's renderer is one of holdfast's own, and not a command.
func IsBuiltinRenderer(renderer string) bool {
	switch renderer {
	case "", "text", "json", "yaml", "caddy":
		return true
	}
	return false
}

// SHAKey returns the key whose value is the hash of the surface's file, or "".
func (s *Surface) SHAKey() string { return specOf[RenderedSpec](s).SHAKey }

var renderedKind = Kind{
	Name:       RenderFromState,
	Out:        OutFile,
	Fields:     fileFields + templateFields,
	Spec:       func() any { return &RenderedSpec{} },
	knownToAll: true,
	check:      (*checker).rendered,
	Wants:      func(s *Surface) []Want { return []Want{{Driver: "file", Target: s.Out}} },
}

func (c *checker) rendered(at place, s *Surface) {
	requireTemplate(at, s)
	key := s.SHAKey()
	if key == "" {
		return
	}
	checkKey(at.Key("sha_key"), key)
	if _, hasValue := c.Values[key]; hasValue || key == TagKey {
		at.Key("sha_key").Errorf("sha_key %q is a key that already has a value", key)
	}
	c.claim(at, "sha_key", "sha_key", key, s.When)
}
