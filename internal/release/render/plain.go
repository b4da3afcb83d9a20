package render

import (
	"bytes"
	"regexp"
	"sync"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
)

// jinjaUse matches the first name in a tag that prints, tests or loops over it.
var jinjaUse = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:\{\{|\{%[-+]?\s*(?:if(?:\s+not)?|for\s[\w\s,]+?\sin)\s)-?\s*([a-z_]\w*)`)
})

// CheckPlain refuses a template that uses a variable of the manifest or an item,
// although its surface is not Jinja. Its braces would reach the host as they are.
func CheckPlain(m *manifest.Manifest, s *manifest.Surface, name string, tpl []byte) error {
	vars := m.Vars
	if s.Component != nil {
		vars = s.Component.Defaults
	}
	hasNames := len(vars) > 0 || s.ForEach != ""
	if !hasNames || !Builtin(s.Renderer) || !s.Complete() {
		return nil
	}
	for offset := 0; ; offset++ {
		skipped := bytes.IndexByte(tpl[offset:], '{')
		if skipped < 0 {
			return nil
		}
		offset += skipped
		if !mayStartJinja(tpl[offset:]) {
			continue
		}
		match := jinjaUse().FindSubmatch(tpl[offset:min(len(tpl), offset+tagLimit)])
		if match == nil {
			continue
		}
		used := string(match[1])
		isItem := used == "item" && s.ForEach != ""
		if isItem || vars[used].Value != nil {
			err := errorAt(name, lineAt(tpl, offset), "it uses %s, which only a Jinja template has", used)
			const hint = "give the surface syntax: jinja or, " +
				"if the braces are for another program, placeholder_completeness: false"
			return report.Hint(err, hint)
		}
	}
}

// mayStartJinja spares plain text and placeholders the slow pattern.
func mayStartJinja(text []byte) bool {
	if len(text) < 2 || text[0] != '{' || (text[1] != '{' && text[1] != '%') {
		return false
	}
	inside := bytes.TrimLeft(text[2:], " ")
	return len(inside) > 0 && (inside[0] < 'A' || inside[0] > 'Z')
}
