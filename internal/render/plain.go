package render

import (
	"bytes"
	"regexp"
	"sync"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
)

// jinjaUse matches the first name in a tag that prints, tests or loops over it.
var jinjaUse = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:\{\{|\{%[-+]?\s*(?:if(?:\s+not)?|for\s[\w\s,]+?\sin)\s)-?\s*([a-z_]\w*)`)
})

// CheckPlain refuses a template that uses a variable of the manifest or an item,
// although its surface is not Jinja. Its braces would reach the host as they are.
func CheckPlain(m *manifest.Manifest, s *manifest.Surface, name string, tpl []byte) error {
	hasNames := len(m.Vars) > 0 || s.ForEach != ""
	if !hasNames || !Builtin(s.Renderer) || !s.Complete() {
		return nil
	}
	for offset := 0; bytes.IndexByte(tpl[offset:], '{') >= 0; {
		at := jinjaUse().FindSubmatchIndex(tpl[offset:])
		if at == nil {
			break
		}
		used := string(tpl[offset+at[2] : offset+at[3]])
		if m.Vars[used].Value != nil || (used == "item" && s.ForEach != "") {
			err := errorAt(name, lineAt(tpl, offset+at[0]), "it uses %s, which only a Jinja template has", used)
			return report.Hint(err, "give the surface syntax: jinja or, if the braces are for another program, placeholder_completeness: false")
		}
		offset += at[1]
	}
	return nil
}
