package jinja

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzTemplate covers the lexer, the parser, the #jinja2: header and the evaluator.
func FuzzTemplate(f *testing.F) {
	r := readRole(f, "testdata/cases.txtar")
	env := r.env(f)
	for _, source := range append(cases(f, "renders.txt"), cases(f, "fails.txt")...) {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		out, err := render(source, env)
		if at, ok := errors.AsType[*Error](err); err != nil && (!ok || at.Line < 1 || at.File == "") || errors.Is(err, errInternal) {
			t.Fatal(err)
		}
		if again, other := render(source, env); again != out || (err == nil) != (other == nil) {
			t.Fatalf("%q, %v, and then %q, %v", out, err, again, other)
		}
		for _, fault := range Check("templates/t.j2", []byte(source), Env{Load: r.load}) {
			if errors.Is(fault, errInternal) {
				t.Fatal(fault)
			}
		}
	})
}

func renderWith(source, a, b string) (string, error) {
	return render(source, with(with(Env{Lookup: func(string) (Value, error) { return nil, nil }}, "a", Str(a)), "b", Str(b)))
}

// FuzzReaders covers each filter and method that parses its text.
func FuzzReaders(f *testing.F) {
	for _, seed := range []string{
		`{"a": [1.5e3, null]}`, "a: &x [0x1f, 1:30, 2024-01-02 03:04:05Z]\nb: {<<: {c: *x}}", "%(a)-5.2s %*d", "{0!r:*^+#09,.3f}{b[0]}",
		"https://u:p@[::1]:80/a?b#c", "1.0.0-rc.1+b", " -0x_f ", "1.5 GB", "YQ==", `\\host\share`, "<a>&amp;</a> (www.a.org)",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for use := range strings.SplitSeq("a | from_json; a | from_yaml_all; a % (1, 2.5); a % {'a': a}; a.format(1.5, 2, a, b=[a]); a | urlsplit; a | urldecode;"+
			"a is version(a); a is version(a, strict=true); a is version(a, version_type='semver'); a | int(base=0); a | float; a | human_to_bytes;"+
			"a | b64decode; a | win_dirname; a | striptags; a | urlize; a | wordwrap(3); [a] | pprint; [{}] | map(attribute=a)", ";") {
			if _, err := renderWith("{{ "+use+" }}", text, ""); errors.Is(err, errInternal) {
				t.Fatalf("%s: %v", use, err)
			}
		}
	})
}

// FuzzWriters holds that any text comes back from JSON and YAML as it went in.
func FuzzWriters(f *testing.F) {
	f.Add("yes", " a: b\n\n#c ")
	f.Add("1:30", strings.Repeat("long  words ", 20)+"\t😀")
	f.Fuzz(func(t *testing.T, a, b string) {
		if !utf8.ValidString(a) || !utf8.ValidString(b) || strings.ContainsAny(a+b, "\u2028\u2029\ufffd") || len(a+b) > 1e4 {
			t.Skip()
		}
		for _, trip := range []string{"to_json | from_json", "to_yaml | from_yaml", "to_nice_yaml(width=9) | from_yaml"} {
			if out, err := renderWith("{% set v = {a: [b, {b: a}]} %}{{ v | "+trip+" == v }}", a, b); out != "True" {
				t.Fatalf("%s: %s, %v", trip, out, err)
			}
		}
	})
}

// FuzzRegex covers patterns and replacements. Where Go's syntax means the same, both must find a match or neither.
func FuzzRegex(f *testing.F) {
	f.Add(`(a|b)*c[^a-c]+?`, "abcd")
	f.Add(`(?i)(?P<x>\w{1,2})(?<=a)(?!b)\1\b$`, `aa \g<x>\1\n`)
	f.Fuzz(func(t *testing.T, pattern, text string) {
		if _, err := renderWith("{{ b | regex_replace(a, b) }}", pattern, text); errors.Is(err, errInternal) {
			t.Fatal(err)
		}
		out, err := renderWith("{{ b is search(a) }}", pattern, text)
		if errors.Is(err, errInternal) {
			t.Fatal(err)
		} else if err != nil || strings.Trim(pattern, "abcd.|()*+?[]^-") != "" || strings.Contains(pattern, "(?") {
			return
		}
		if re, err := regexp.Compile(pattern); err == nil && re.MatchString(text) != (out == "True") {
			t.Fatalf("we give %s", out)
		}
	})
}
