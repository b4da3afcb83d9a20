package render

import (
	"encoding/json"
	"errors"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/base/textfile"
)

const awkward = "$27 & / # \"q\" 'q' \\ {{A}} é\t\x01\u0085\u2028\nsecond line"

func options(values map[string]string) Options {
	return Options{
		Lookup: func(key string) (string, bool) { v, ok := values[key]; return v, ok },
		Known:  func(key string) bool { _, ok := values[key]; return ok },
	}
}

var renders = map[string]string{
	"{{A}}{{ A }}{{\tB_2}}":                    "11",
	"\ufeffx {{A}} \r\n\xff\x00 ":              "\ufeffx 1 \r\n\xff\x00 ",
	"{{V}}":                                    awkward,
	"{{{A}}} {{{{A}}":                          "{1} {{1",
	"{{!A}} {{! NOPE | x }} {{!!A}} {{!a}}":    "{{A}} {{ NOPE | x }} {{!A}} {{a}}",
	"{{A|json}} {{ A | shell }} {{B_2|shell}}": `"1" '1' ''`,
}

const foreign = "{{ .Labels.job }} {{instance}} {{ $labels.instance }} {{ a.b }} {{!note}} {{ x | upper }} {{}} {{1A}} {{A B}} {{A\n}} {{A} {{A"

func TestTemplate(t *testing.T) {
	o := options(map[string]string{"A": "1", "B_2": "", "V": awkward})
	check := func(tpl, want string) {
		if got, err := Template([]byte("> "), "t", []byte(tpl), o); err != nil || string(got) != "> "+want {
			t.Errorf("%q: got %q, %v; want %q", tpl, got, err, want)
		}
	}
	for tpl, want := range renders {
		check(tpl, want)
	}
	check(foreign, foreign)
	o.KeepUnresolved = true
	check("{{ NOPE | json }} {{A}}", "{{ NOPE | json }} 1")
}

func TestTemplateRefuses(t *testing.T) {
	o := options(map[string]string{"DOMAIN": "hunter2", "BIG": strings.Repeat("x", 1<<20)})
	for tpl, want := range map[string]string{
		"\n{{ Domain }}\n{{DOMAIN | hunter2}}": "t:2: the key DOMAIN is written in the wrong case\nt:3: unknown filter on DOMAIN",
		"{{DOMAIN|}}":                          "t:1: unknown filter on DOMAIN",
		"\xff\xfe{\x00{\x00A\x00}\x00}\x00":    "t:1: the template is UTF-16, so its placeholders cannot be read",
		strings.Repeat("x", SizeLimit+1):       "t is larger than the limit of 16 MiB",
	} {
		if _, err := Template(nil, "t", []byte(tpl), o); err == nil || err.Error() != want {
			t.Errorf("%.40q: got %v, want %q", tpl, err, want)
		}
	}
	_, err := Template(nil, "t", []byte("{{A}} {{DOMAIN}}\r\n{{A}}\n{{B}}"), o)
	if e, ok := errors.AsType[*UnresolvedError](err); !ok || !reflect.DeepEqual(e.Missing, []Placeholder{{"A", 1}, {"B", 3}}) {
		t.Errorf("got %v", err)
	}
}

func TestShellFilterGivesOneWord(t *testing.T) {
	script, err := Template(nil, "t", []byte("printf '<%s>' {{V | shell}}"), options(map[string]string{"V": awkward}))
	if err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("sh", "-c", string(script)).Output(); err != nil || string(out) != "<"+awkward+">" {
		t.Errorf("got %q, %v", out, err)
	}
}

// A value reaches a JSON or YAML reader intact.
func FuzzQuoting(f *testing.F) {
	f.Add(awkward)
	f.Fuzz(func(t *testing.T, value string) {
		if !utf8.ValidString(value) {
			return
		}
		o := options(map[string]string{"V": value, "N": "[]"})
		o.Syntax = "json"
		data, err := Template(nil, "t", []byte(`{"a": ["\"{{V}}\\", {{V | json}}, "{{V|json}}"], "b": {{N}}}`), o)
		var fromJSON, fromYAML map[string][]string
		err = errors.Join(err, json.Unmarshal(data, &fromJSON), yaml.Load(data, &fromYAML))
		if want := []string{`"` + value + `\`, value, value}; err != nil || !reflect.DeepEqual(fromJSON["a"], want) || !reflect.DeepEqual(fromYAML["a"], want) {
			t.Fatalf("%q: got %q and %q, %v", data, fromJSON, fromYAML, err)
		}
	})
}

// Escaped text renders as itself, and a template with no value to fill in keeps its bytes.
func FuzzTemplate(f *testing.F) {
	for tpl := range renders {
		f.Add([]byte(tpl))
	}
	f.Add([]byte(foreign))
	f.Fuzz(func(t *testing.T, text []byte) {
		o := options(nil)
		if tpl, ok := Escape(text); ok && !textfile.IsUTF16(text) {
			if got, err := Template(nil, "t", tpl, o); err != nil || string(got) != string(text) || Placeholders(tpl) != nil {
				t.Fatalf("%q, escaped as %q, gave %q, %v", text, tpl, got, err)
			}
		}
		o.KeepUnresolved = true
		if got, err := Template(nil, "t", text, o); err == nil && !strings.Contains(string(text), "{{!") && string(got) != string(text) {
			t.Fatalf("%q became %q", text, got)
		}
	})
}

func BenchmarkTemplate(b *testing.B) {
	tpl := []byte(strings.Repeat("key = {{DOMAIN}}\n"+strings.Repeat("option = a fixed value that pads the file\n", 8), 6))
	o, dst := options(map[string]string{"DOMAIN": "edge.example.org"}), make([]byte, 0, 4096)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Template(dst, "t", tpl, o); err != nil {
			b.Fatal(err)
		}
	}
}
