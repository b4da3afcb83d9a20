package jinja

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
)

func linesOf(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }

func TestVariablesMatchAnsible(t *testing.T) {
	t.Parallel()
	r := readRole(t, "testdata/variables.txtar")
	renders, fails := linesOf(r.files["renders.txt"]), linesOf(r.files["fails.txt"])
	count := r.compare(t, append(renders, fails...))
	if count.same != len(renders) || count.bothFailed != len(fails) {
		t.Errorf("%d of %d render, and %d of %d fail: %q", count.same, len(renders), count.bothFailed, len(fails), count.unsupported)
	}
}

// Each random template is the text of a variable. JINJA_SEED and HOLDFAST_LONG apply.
func TestRandomVariablesMatchAnsible(t *testing.T) {
	t.Parallel()
	seed, _ := strconv.ParseUint(os.Getenv("JINJA_SEED"), 10, 64)
	random := rand.New(rand.NewPCG(seed, 2))
	g, r := readGrammar(t), readRole(t, "testdata/cases.txtar")
	var sources []string
	var vars strings.Builder
	for i := range either(os.Getenv("HOLDFAST_LONG") != "", 12_000, 600) {
		symbol := []string{"expression", "python", "expression", "python", "template", "regexes"}[i%6]
		text := g.expand(random, symbol, 2)
		if symbol == "python" {
			text = "{% raw %}" + text + "{% endraw %}"
		}
		quoted, _ := json.Marshal(text)
		fmt.Fprintf(&vars, "made%d: %s\n", i, quoted)
		sources = append(sources, fmt.Sprintf("{{ [made%d] }}{#%s#}", i, strings.ReplaceAll(text, "#}", "")))
	}
	r.vars += vars.String()
	count := r.compare(t, sources)
	if count.same < len(sources)/2 || len(count.unsupported) > len(sources)/25 {
		t.Errorf("too few of %d render, or too many are not supported:\n%s", len(sources), strings.Join(count.unsupported, "\n"))
	}
}

func TestEndlessVariablesAreRefused(t *testing.T) {
	t.Parallel()
	chain := func(count int, first, next string) string {
		text := "v0: " + first + "\n"
		for i := 1; i <= count; i++ {
			text += fmt.Sprintf("v%d: %s\n", i, strings.ReplaceAll(next, "PREV", fmt.Sprint("v", i-1)))
		}
		return text + fmt.Sprintf("last: '{{ v%d }}'\n", count)
	}
	for name, c := range map[string]struct {
		vars string
		want error
	}{
		"itself":      {"last: '{{ last | default(1) }}'", ErrCircle},
		"a long way":  {chain(200, "'{{ last }}'", "[a, '{{ PREV }}']"), ErrCircle},
		"a lookup":    {`last: "{{ lookup('template', 'again.j2') }}"`, ErrCircle},
		"new names":   {`last: "{{ lookup('template', 'again.j2', template_vars={'a': 1}) }}"`, ErrLimit},
		"text":        {chain(60, "x", "'{{ PREV }}{{ PREV }}'"), ErrLimit},
		"lists":       {chain(60, "[1]", "['{{ PREV }}', '{{ PREV }}']"), ErrLimit},
		"a long line": {chain(5000, "x", "'{{ PREV }}'"), ErrLimit},
	} {
		r := role{vars: c.vars, files: map[string]string{"templates/again.j2": "{{ last }}"}}
		_, err := render("{{ last }}", r.env(t))
		if !errors.Is(err, c.want) || !strings.HasPrefix(err.Error(), "templates/t.j2:1: in the variable ") || len(err.Error()) > 300 {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestTheCallersTextIsNeverRendered(t *testing.T) {
	t.Parallel()
	r := role{files: map[string]string{"templates/part.j2": "{{ given }}"}, vars: `
name: shop
direct: "{{ VALUE }}"
nested: {list: ["{{ direct | trim }}"]}
in_list: "{{ [VALUE] }}"
looked_up: "{{ lookup('vars', 'direct') }}"
as_term: "{{ lookup('list', direct ~ '') }}"
as_extra: "{{ lookup('template', 'part.j2', template_vars={'given': direct ~ ''}) }}"
`}
	for _, text := range []string{"{{ name }}", "{{ 7 }}", "{% if %}", "{# a #}"} {
		env := with(r.env(t), "VALUE", Verbatim(text))
		for _, use := range []string{"direct", "nested.list[0]", "in_list[0]", "looked_up", "as_term", "as_extra"} {
			if got, err := render("{{ "+use+" }}", env); err != nil || got != text {
				t.Errorf("%s gives %q, %v; want %q", use, got, err, text)
			}
		}
	}
	const object = `{"on": true}`
	if got, err := render("{{ direct }}", with(r.env(t), "VALUE", Verbatim(object))); err != nil || got != object {
		t.Errorf("a value that reads as a mapping gives %q, %v", got, err)
	}
}
