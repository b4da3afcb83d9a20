package manifest

import (
	"maps"
	"slices"
)

// A Command is a text of the manifest that sh runs.
type Command struct {
	Text string
	Line int
	// Surface is nil for an action, a probe or a health check.
	Surface *Surface
	// Component is the one in whose directory it runs, or nil.
	Component *Component
	// Decides is set if a failure of the command is taken for an answer, and so stops nothing.
	Decides bool
}

// Commands returns every command of the manifest.
func (m *Manifest) Commands() (all []Command) {
	add := func(c Command, texts ...string) {
		for _, text := range texts {
			if text != "" {
				c.Component = m.ComponentAt(c.Line)
				c.Text = c.Component.AsWritten(text)
				all = append(all, c)
			}
		}
	}
	for _, s := range m.Surfaces {
		add(Command{Line: s.Line, Surface: s}, s.Prepare, s.Validate, s.Renderer, s.Network().Applier)
		add(Command{Line: s.Line, Surface: s}, s.Persisted().Generate)
		if spec, ok := s.Spec.(*DataSpec); ok {
			add(Command{Line: s.Line, Surface: s}, spec.Migrate)
		}
		if s.When != nil {
			add(Command{Line: s.Line, Surface: s, Decides: true}, s.When.Command)
		}
	}
	for _, name := range m.ActionOrder {
		a := m.Actions[name]
		add(Command{Line: a.Line}, a.Verify, a.Run, a.Fallback)
	}
	for _, key := range slices.Sorted(maps.Keys(m.Values)) {
		v := m.Values[key]
		add(Command{Line: v.Line, Decides: v.Default != nil}, v.Probe)
		add(Command{Line: v.Line}, v.Generate)
	}
	for _, c := range m.Health.Checks {
		add(Command{Line: c.Line}, c.Command)
		if c.When != nil {
			add(Command{Line: c.Line, Decides: true}, c.When.Command)
		}
	}
	return all
}
