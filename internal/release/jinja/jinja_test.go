package jinja

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"holdfast/internal/testkit"
)

func TestErrorsSayWhatAndWhere(t *testing.T) {
	t.Parallel()
	env := readRole(t, "testdata/cases.txtar").env(t)
	for source, want := range map[string]string{
		"a\n\n{{ missing }}":                                "templates/t.j2:3: missing is undefined",
		"a\r\n{{ users[0].nope | upper }}":                  "templates/t.j2:2: users[0].nope is undefined",
		"#jinja2: trim_blocks: False\n{{ n +\n nope }}":     "templates/t.j2:3: nope is undefined",
		"{% include 'parts/broken.j2' %}":                   "templates/parts/broken.j2:2: conf.nope is undefined",
		"{% include 'parts/hello.j2' %}\n\n{{ n / 0 }}":     "templates/t.j2:3: division by zero",
		"\n{% include 'nope.j2' %}":                         `templates/t.j2:2: include: there is no template "nope.j2"`,
		"\n{% for p in ports %}\n":                          "templates/t.j2:2: this tag has no endfor",
		"\n{{ n | join }}":                                  "templates/t.j2:2: join: expected a list, a mapping or text, but got int",
		"\n{{ n | ipaddr }}":                                "templates/t.j2:2: the filter ipaddr is not in ansible-core, and is not supported",
		"{% macro m() %}\n{{ x }}{% endmacro %}\n{{ m() }}": "templates/t.j2:2: x is undefined",
		"a\n\xff": "templates/t.j2:2: not UTF-8 text",
	} {
		if _, err := render(source, env); err == nil || err.Error() != want {
			t.Errorf("%q gives %v, want %s", source, err, want)
		}
	}
	_, err := render("{{ missing.port }}", env)
	if undefined, ok := errors.AsType[*UndefinedError](err); !ok || undefined.Name != "missing" {
		t.Errorf("%v does not name the variable", err)
	}
}

func TestWhatIsNotSupportedIsNamed(t *testing.T) {
	t.Parallel()
	env := readRole(t, "testdata/cases.txtar").env(t)
	for _, line := range cases(t, "unsupported.txt") {
		source, want, _ := strings.Cut(line, "¦")
		if _, err := render(source, env); !errors.Is(err, errUnsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want a word of %s", source, err, want)
		}
	}
}

func TestNothingOutsideTheReleaseIsRead(t *testing.T) {
	t.Parallel()
	env := Env{Load: func(path string) ([]byte, error) {
		if !fs.ValidPath(path) {
			t.Errorf("asked for %q", path)
		}
		return nil, fs.ErrNotExist
	}}
	for _, tag := range []string{
		"{% include NAME %}", "{% include NAME ignore missing %}", "{% import NAME as x %}", "{% from NAME import x %}", "{% extends NAME %}",
		"{{ lookup('file', NAME) }}", "{{ lookup('template', NAME, errors='ignore') }}",
	} {
		for _, name := range []string{"'/etc/passwd'", "'../../../x'", "'a/../../../../x'", "('..' ~ '/../../x')"} {
			source := "\n" + strings.Replace(tag, "NAME", name, 1)
			if _, err := render(source, env); err == nil || !strings.HasPrefix(err.Error(), "templates/t.j2:2: ") || !strings.Contains(err.Error(), "inside the release") {
				t.Errorf("%q gives %v", source, err)
			}
		}
	}
}

// everyUse calls each filter, test and method, with x wherever it can stand.
func everyUse() []string {
	registered.Do(register)
	var uses []string
	for _, args := range []string{"()", "(x)", "(x, x)", "(1, x)", "('a', x, x)", "([x])", "(**{x: x})"} {
		for _, input := range []string{"x", "[x, 1]", "{x: x}"} {
			for glue, r := range map[string]registry{" | ": filters, " is ": tests, ".": textMethods, " .": listMethods, ". ": dictMethods} {
				for _, name := range slices.Sorted(maps.Keys(r)) {
					if name[0] >= '_' {
						uses = append(uses, "{{ ("+input+glue+name+args+") + none }}")
					}
				}
			}
		}
		for name := range globals {
			uses = append(uses, "{{ "+name+args+" }}")
		}
	}
	return append(uses, "{{ {}[x] }}", "{{ vars[x] }}", "{{ x[x] }}", "{{ x % x }}", "{% include x %}", "{% include 'locked/' ~ x %}", "{{ x() }}",
		"{{ lookup('file', x) }}", "{{ lookup('vars', x) }}", "{% set a, b = x %}", "{% macro m() %}{% endmacro %}{{ m(**{x: 1}) }}")
}

// Two secrets of one shape give the same error, so the error tells nothing of either, however it was encoded.
func TestNoErrorDependsOnAValue(t *testing.T) {
	t.Parallel()
	env := Env{Lookup: func(string) (Value, error) { return nil, nil }, Load: func(path string) ([]byte, error) {
		return nil, &fs.PathError{Op: "open", Path: path, Err: either(strings.Contains(path, "locked"), fs.ErrPermission, fs.ErrNotExist)}
	}}
	for _, source := range everyUse() {
		template, err := Parse("t.j2", []byte(source))
		if err != nil {
			t.Fatal(err)
		}
		for _, shape := range []string{"%s", "(%s: [\\q{%%z", "{%s} *%[1]s"} {
			_, first := template.Render(with(env, "x", Str(fmt.Sprintf(shape, "hunter"))))
			_, second := template.Render(with(env, "x", Str(fmt.Sprintf(shape, "winged"))))
			if fmt.Sprint(first) != fmt.Sprint(second) || errors.Is(first, errInternal) {
				t.Errorf("%s gives\n\t%v\n\t%v", source, first, second)
			}
		}
	}
}

func TestNoValueBreaksABuiltin(t *testing.T) {
	t.Parallel()
	env := readRole(t, "testdata/cases.txtar").env(t)
	uses := everyUse()
	for _, value := range []string{"none", "missing", "-1", "''", "[]", "{}", "day", "'/w==' | b64decode", "range", "1e999"} {
		for _, use := range uses {
			if _, err := render("{% set x = "+value+" %}"+use, env); errors.Is(err, errInternal) {
				t.Errorf("%s with %s: %v", use, value, err)
			}
		}
	}
}

func TestRendersShareValuesAndChangeNone(t *testing.T) {
	t.Parallel()
	env := readRole(t, "testdata/cases.txtar").env(t)
	template, err := Parse("t.j2", []byte("{{ deep.a.b.c.append(3) }}{{ deep.pop('e') | length }}{{ ports.sort() }}{{ deep }}{{ ports }}"))
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if out, err := template.Render(env); err != nil || string(out) != "2{'a': {'b': {'c': [1, 2, 3]}, 'd': 'x'}}[80, 80, 443, 8080]" {
				t.Errorf("got %s, %v", out, err)
			}
		})
	}
	group.Wait()
	if out, _ := render("{{ deep | length }}{{ deep.a.b.c }}{{ ports }}", env); out != "2[1, 2][443, 80, 8080, 80]" {
		t.Errorf("the variables became %s", out)
	}
}

func TestTheCallersValues(t *testing.T) {
	t.Parallel()
	var read []string
	facts := &Lazy{Keys: []string{"cpus", "arch", "gone"}, Get: func(key string) (Value, error) {
		read = append(read, key)
		return map[string]Value{"cpus": Int(2), "arch": Str("{{ 1 }}")}[key], nil
	}}
	env := with(with(Env{}, "facts", facts), "twice", Func(func(args []Value) (Value, error) {
		if text, ok := args[0].(Str); ok {
			return text + text, nil
		}
		return nil, fs.ErrInvalid
	}))
	if out, err := render("{{ facts.arch }} {{ twice('a' ~ 1) }}", env); err != nil || out != "{{ 1 }} a1a1" || !slices.Equal(read, []string{"arch"}) {
		t.Errorf("got %q, %v after reading %q", out, err, read)
	}
	if out, err := JSON(facts); err != nil || out != `{"cpus": 2, "arch": "{{ 1 }}"}` {
		t.Errorf("got %s, %v", out, err)
	}
	if _, err := render("{{ twice(1) }}", env); !errors.Is(err, fs.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

func TestCheckFindsFaultsWithoutValues(t *testing.T) {
	t.Parallel()
	source := "{{ a | map('nope') }}\n{% if b is exists %}{% include 'parts/unknown.j2' %}{% endif %}\n{% include 'gone' %}{% include 'parts/again.j2' %}{{ lookup('pipe', c) }}"
	var got []string
	for _, fault := range Check("templates/t.j2", []byte(source), Env{Load: readRole(t, "testdata/cases.txtar").load}) {
		got = append(got, fault.Error())
	}
	want := []string{
		"templates/t.j2:1: the filter nope is not in ansible-core, and is not supported",
		"templates/t.j2:2: the test exists is not supported",
		"templates/t.j2:3: the lookup pipe is not supported",
		`templates/t.j2:3: include: there is no template "gone"`,
		"templates/parts/unknown.j2:2: the filter nope is not in ansible-core, and is not supported",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

// Ansible is asked for its names, so that none of them can be called unknown.
func TestEveryBuiltinOfAnsibleIsKnown(t *testing.T) {
	t.Parallel()
	out, err := ansibleCommand(t, "/usr/bin/python3", "testdata/names.py").Output()
	if err != nil || strings.Count(string(out), "\n") < 200 {
		t.Fatalf("%v\n%s", err, out)
	}
	registered.Do(register)
	for line := range strings.Lines(string(out)) {
		if words := strings.Fields(line); either(words[0] == "test", tests, filters).find(words[1]) == nil {
			t.Errorf("unknown: %s", line)
		}
	}
}

func TestTheManualNamesEveryFilter(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(testkit.Source("docs", "templates.md"))
	if err != nil {
		t.Fatal(err)
	}
	registered.Do(register)
	for name := range filters {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/templates.md does not name %s", name)
		}
	}
}

func either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
