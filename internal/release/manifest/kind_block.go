package manifest

import (
	"cmp"
	"path"
	"strings"
	"unicode"

	"holdfast/internal/base/layout"
)

// Block is the kind that owns the lines between two markers in a file of the host.
const Block = "block"

// BlockSpec holds the fields of a block surface. Once it is checked, neither is empty.
type BlockSpec struct {
	// Comment starts each marker's line.
	Comment string `yaml:"comment"`
	// At is "end" or "start": where a block goes that the file does not have yet.
	At string `yaml:"at"`
}

var blockKind = Kind{
	Name:   Block,
	Out:    OutPart,
	Fields: templateFields + "mode owner group validate secret_surface",
	Spec:   func() any { return &BlockSpec{} },
	check:  (*checker).block,
	Wants: func(s *Surface) []Want {
		return []Want{{Driver: Block, Target: Block + ":" + s.NameOnHost() + ":" + s.Out}}
	},
}

func (*checker) block(at place, s *Surface) {
	spec := s.Spec.(*BlockSpec)
	requireTemplate(at, s)
	id := s.ownID()
	if s.ID != "" && (!madeOf(id, "._-@+[]") || id[0] == '-') {
		at.Key("id").Errorf("a block's id is written into its markers, and %q cannot be\n"+
			"use letters, digits, '.', '_' and '-', and start with no '-'", s.ID)
	}
	spec.Comment = cmp.Or(strings.TrimSpace(spec.Comment), "#")
	if strings.ContainsFunc(spec.Comment, unicode.IsControl) || strings.ContainsFunc(spec.Comment, unicode.IsSpace) {
		at.Key("comment").Errorf("comment must be the characters that start a comment line, such as \"#\" or \"//\"")
	}
	spec.At = cmp.Or(strings.ToLower(strings.TrimSpace(spec.At)), "end")
	if spec.At != "end" && spec.At != "start" {
		at.Key("at").Errorf("at must be end or start, and %q is neither", spec.At)
	}
	if path.Clean(s.Out) == layout.EtcDir+"/config.yaml" {
		at.Key("out").Errorf("a block in config.yaml could cut the host off unchecked\n" +
			"manage the whole file with render_from_state")
	}
}
