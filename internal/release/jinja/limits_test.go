package jinja

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/testkit"
)

// with returns env with one more variable.
func with(env Env, name string, v Value) Env {
	return Env{Load: env.Load, Lookup: func(asked string) (Value, error) {
		if asked == name {
			return v, nil
		}
		return env.Lookup(asked)
	}}
}

// endless returns templates that pass a limit, while they are parsed or rendered.
func endless(t testing.TB) ([]string, Env) {
	var names strings.Builder
	for i := range 60_000 {
		fmt.Fprintf(&names, "{%%set v%d=w%d%%}", i, i)
	}
	sources := append(cases(t, "endless.txt"),
		"{{ "+strings.Repeat("(", 1e6),
		"{{ 1"+strings.Repeat(" + 1", 1e5)+" }}",
		"{{ "+strings.Repeat("9", 1e6)+" }}",
		strings.Repeat("{% if t %}", 1e4),
		strings.Repeat("{{ n }}", 2e6),
		strings.Repeat("{% if t %}", 190)+names.String()+strings.Repeat("{% endif %}", 190),
		strings.Repeat("{% for p in ports %}", 190)+names.String()+strings.Repeat("{% endfor %}", 190),
		"{% for i in range(10 ** 9) %}{% set _ = []"+strings.Repeat(" * 1", 900)+" %}{% endfor %}",
	)
	return sources, with(readRole(t, "testdata/cases.txtar").env(t), "wide", Str(strings.Repeat("a b ", 1e6)))
}

func TestEndlessTemplatesAreRefused(t *testing.T) {
	t.Parallel()
	sources, env := endless(t)
	for i, source := range sources {
		if i >= 8 && !testkit.InShare(i, 12) {
			continue
		}
		_, err := render(source, env)
		at, ok := errors.AsType[*Error](err)
		if !ok || !errors.Is(err, ErrLimit) || !strings.HasPrefix(at.File, "templates/") || at.Line != 1 || !strings.Contains(err.Error(), "the limit of") {
			t.Errorf("%.200s\n\tgives %v", source, err)
		}
	}
}

// BenchmarkRefusal times each way of passing a limit. None may take 2 s.
func BenchmarkRefusal(b *testing.B) {
	sources, env := endless(b)
	for i, source := range sources {
		b.Run(fmt.Sprint(i), func(b *testing.B) {
			for b.Loop() {
				if _, err := render(source, env); !errors.Is(err, ErrLimit) {
					b.Fatalf("%.200s: %v", source, err)
				}
			}
		})
	}
}

func TestLargeHonestWorkFits(t *testing.T) {
	t.Parallel()
	hosts := NewList()
	for i := range 10_000 {
		host := &Dict{}
		host.Set(Str("name"), Str(fmt.Sprint("host-", i)))
		host.Set(Str("port"), Int(i))
		hosts.Items = append(hosts.Items, host)
	}
	env := with(Env{}, "hosts", hosts)
	for source, lines := range map[string]int{
		"{% for h in hosts | sort(attribute='name') %}server {{ h.name | regex_replace('-', '_') }}:{{ h.port | d(80) }};\n{% endfor %}": 10_000,
		"{{ hosts | to_nice_yaml }}": 20_000,
		"{{ hosts | to_nice_json }}": 40_001,
		"{{ hosts | map(attribute='name') | unique | difference(['host-1']) | join('\n') }}": 9_998,
	} {
		if out, err := render(source, env); err != nil || strings.Count(out, "\n") != lines {
			t.Errorf("%s gives %d lines, %v", source, strings.Count(out, "\n"), err)
		}
	}
}

func TestYAMLThatNeverEndsIsRefused(t *testing.T) {
	t.Parallel()
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 60; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	for text, want := range map[string]string{
		bomb:                      "passes the limit",
		"a: 1\nb: &b [*b]":        "vars.yml:2: an alias stands inside its own anchor",
		"a: 1\nb: !vault |\n  x":  "vars.yml:2: a value from Ansible's vault (!vault) is not supported",
		"a: 1\n\nb: 2024-02-30":   "vars.yml:3: there is no such date",
		"a: 1\nb: {{ template }}": "vars.yml:2: a dict cannot be a key",
	} {
		var node yaml.Node
		if err := yaml.Unmarshal([]byte(text), &node); err != nil {
			t.Fatal(err)
		}
		if _, err := Variables("vars.yml", &node); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %s", text, err, want)
		}
	}
}
