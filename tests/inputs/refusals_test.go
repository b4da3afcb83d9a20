package inputs

import (
	"strings"
	"testing"
)

func TestJinjaInAPlainTemplateIsRefused(t *testing.T) {
	t.Parallel()
	const vars = "vars: {name: shop, ports: [80]}"
	for _, template := range []string{"\n{{ name }}", "\n{{name|upper}}", "\n{% for p in ports %}", "\n{%- if not name %}"} {
		h := newHost(t, oneFile("")+vars, map[string]string{"t": template})
		h.wantBlame("release", "t:2: it uses")
		wantIn(t, h.run(1, "", "deliver", ".", "--version", "1"), "syntax: jinja")
	}
	for fields, template := range map[string]string{"": "{{ instance }} {{ .name }} {{ names }}", ", placeholder_completeness: false": "{{ name }}"} {
		h := newHost(t, oneFile(fields)+vars, map[string]string{"t": template})
		h.converge()
		h.want("etc/f", template)
	}
}

func TestAScriptThatCannotRunIsNoAnswer(t *testing.T) {
	t.Parallel()
	for _, manifest := range []string{
		oneFile(", when: {command: ./script}"),
		"values: {A: {probe: ./script, default: x}}",
		"health: {checks: [{id: c, command: 'true', when: {command: ./gone}}]}",
	} {
		h := newHost(t, manifest, map[string]string{"t": "", "script": "echo yes"})
		wantIn(t, h.run(1, "", "deliver", ".", "--version", "1"), "error: ", "the command ./")
	}
}

func TestAProbeThatFindsNothingIsAskedAgain(t *testing.T) {
	t.Parallel()
	h := newHost(t, oneFile("")+"values: {A: {probe: cat found}}", map[string]string{"t": "{{A}}", "found": "\n"})
	h.converge()
	h.shape("echo 192.0.2.1 >found")
	h.converge()
	h.want("etc/f", "192.0.2.1")
}

func TestNoCommandRunsWithoutAValueThatItNames(t *testing.T) {
	t.Parallel()
	h := newHost(t, oneFile(`, prepare: 'test "${CA}"'`), map[string]string{"t": ""})
	h.write("etc/holdfast/state.env", "CA="+strings.Repeat("x", 200<<10))
	h.wantBlame("host", "a command uses CA")
}
