package yamlfile

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/report"
)

type item struct {
	Line int           `yaml:"-"`
	Name string        `yaml:"name"`
	On   bool          `yaml:"enabled"`
	Wait time.Duration `yaml:"timeout"`
}

type document struct {
	Count  int               `yaml:"count"`
	Items  []*item           `yaml:"items"`
	Labels map[string]string `yaml:"labels"`
}

func decode(text string) (d document, faults string) {
	top, err := Decode("f.yaml", []byte(text), &d, Options{Unknown: report.Error})
	if err == nil {
		err = report.Err(top.Findings())
	}
	if err != nil {
		return d, report.Explain(err)
	}
	return d, ""
}

func TestDecodeFollowsAnchorsAndKeepsTextAsTyped(t *testing.T) {
	got, faults := decode(`x-a: &a {name: a, enabled: Yes}
x-b: &b {name: b, timeout: 1m 30s}
items:
  - <<: [*a, *b]
  - {<<: *a, enabled: false, x-note: [free]}
labels: {v: 1.10, mode: 0644, n: no}
---
`)
	want := document{Items: []*item{{4, "a", true, 90 * time.Second}, {5, "a", false, 0}}, Labels: map[string]string{"v": "1.10", "mode": "0644", "n": "no"}}
	if faults != "" || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v %+v %+v\n%s", got, got.Items[0], got.Items[1], faults)
	}
}

func TestDecodeReportsEveryFaultAtOnce(t *testing.T) {
	_, got := decode(`count: many
items:
  - nmae: a
    enabled: maybe
    timeout: 30
  - name: {{NAME}}
    name: again
  - text
labels: {a: [1], b: , a: x}
`)
	for _, want := range []string{
		"f.yaml:1: count must be a whole number", `f.yaml:3: unknown field "nmae"`, `did you mean "name"?`,
		"f.yaml:4: enabled must be true or false", "f.yaml:5: timeout must be a duration with its unit",
		"f.yaml:6: name must be in quotes", `"{{NAME}}"`, "f.yaml:7: name is given twice", "f.yaml:8: an item of items must be a mapping",
		`f.yaml:9: "a" must be a single value`, `f.yaml:9: "b" must be given a value`, `f.yaml:9: "a" is given twice`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestDecodeNamesTheCauseAndQuotesNoValue(t *testing.T) {
	bomb := "x-0: &a0 [hunter2]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	for text, want := range map[string]string{
		bomb:                                    "expand past the limit of 128 MiB",
		"labels: &a {<<: *a}":                   "circular",
		"count: 1\nlabels:\n  a: {{A}}/hunter2": "needs quotes",
		"count: 1\nx-tag: @hunter2@":            "needs quotes",
		"labels:\n\ta: hunter2":                 "indent with spaces",
		"count: 1\nx-a: *hunter2":               "f.yaml:2: not valid YAML: an alias",
		"count: !!int hunter2":                  "f.yaml:1:",
		"count: 1\nx-a: hunter2\xe9\n":          "f.yaml:2: not valid YAML: not UTF-8",
		"count: 1\n---\ncount: 2":               "f.yaml:3: a second YAML document",
		"x-a: 'hunter2\ncount: 1\n":             "from line 1",
		"x-a: 1\nx-b:\u00a0hunter2\nx-c: 1":     "line 2 has a no-break space",
		"hunter2":                               "the file must be a mapping",
		"items: hunter2":                        "items must be a list",
		"items: [{timeout: 0s}]":                "longer than zero",
		"<<: hunter2":                           `unknown field "<<"`,
	} {
		if _, got := decode(text); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%.50q: got %q, want %q", text, got, want)
		}
	}
}
