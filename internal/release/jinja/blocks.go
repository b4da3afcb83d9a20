package jinja

import "holdfast/internal/release/jinja/syntax"

// A block is one template's version of a block.
type block struct {
	*syntax.Block
	template *Template
}

func (m *machine) addBlocks(c *context, t *Template) {
	m.reserve(len(t.tree.Blocks), entryBytes)
	for name, b := range t.tree.Blocks {
		if c.blocks == nil {
			c.blocks = map[string][]block{}
		}
		c.blocks[name] = append(c.blocks[name], block{b, t})
	}
}

func (m *machine) placeBlock(f *frame, s *syntax.Block) {
	if f.top && f.parent != nil {
		return
	}
	c := f.context
	if s.Required && len(c.blocks[s.Name]) < 2 {
		m.fail("no template gives the required block %s", s.Name)
	}
	if s.Scoped {
		c = m.passOn(f)
		c.blocks = f.context.blocks
	}
	m.runBlock(c, c.blocks[s.Name])
}

// runBlock prints the first of a block's versions. The others are for super().
func (m *machine) runBlock(c *context, versions []block) {
	b := versions[0]
	f := m.frame(b.Scope, c, b.template)
	if len(versions) > 1 {
		f.store("super", m.blockValue(c, versions[1:]))
	}
	m.execute(f, b.Body)
}

func (m *machine) blockValue(c *context, versions []block) Value {
	if len(versions) == 0 {
		return nil
	}
	m.reserve(1, entryBytes)
	return &object{
		class: "BlockReference",
		call:  func(arguments) Value { return m.captured(func() { m.runBlock(c, versions) }) },
		attr: func(name string) Value {
			if name != "super" {
				return nil
			}
			return m.blockValue(c, versions[1:])
		},
	}
}

func (m *machine) self(c *context) Value {
	return &object{class: "TemplateReference", attr: func(name string) Value { return m.blockValue(c, c.blocks[name]) }}
}
