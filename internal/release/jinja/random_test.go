package jinja

import (
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
)

// A grammar lists, for each symbol, what it may become. The first list leads to an end soon.
type grammar map[string][][]string

func readGrammar(t testing.TB) grammar {
	t.Helper()
	g := grammar{}
	for _, line := range cases(t, "grammar.txt") {
		symbol, choices, _ := strings.Cut(line, " ")
		g[symbol] = append(g[symbol], strings.Split(choices, "¦"))
	}
	return g
}

func (g grammar) expand(random *rand.Rand, symbol string, depth int) string {
	lines := g[symbol]
	choices := lines[0]
	if len(lines) > 1 && random.IntN(depth+1) > 0 {
		choices = lines[1+random.IntN(len(lines)-1)]
		depth--
	}
	var out strings.Builder
	for rest := choices[random.IntN(len(choices))]; rest != ""; {
		text, after, found := strings.Cut(rest, "«")
		out.WriteString(text)
		if symbol, rest, _ = strings.Cut(after, "»"); found {
			out.WriteString(g.expand(random, symbol, depth))
		}
	}
	return out.String()
}

// JINJA_SEED picks other templates, and HOLDFAST_LONG=1 twenty times as many.
func TestRandomTemplatesMatchAnsible(t *testing.T) {
	t.Parallel()
	seed, _ := strconv.ParseUint(os.Getenv("JINJA_SEED"), 10, 64)
	g, r := readGrammar(t), readRole(t, "testdata/cases.txtar")
	for symbol, count := range map[string]int{"expression": 2000, "template": 300, "formats": 400, "regexes": 400, "yaml": 400} {
		t.Run(symbol, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 1))
			sources := make([]string, count*either(os.Getenv("HOLDFAST_LONG") != "", 20, 1))
			for i := range sources {
				sources[i] = g.expand(random, symbol, either(symbol == "template", 2, 3))
			}
			// Many are ill-typed on purpose. The test says little unless enough of them render.
			count := r.compare(t, sources)
			if count.same < len(sources)*2/5 || len(count.unsupported) > len(sources)/50 {
				t.Errorf("too few of %d render, or too many are not supported:\n%s", len(sources), strings.Join(count.unsupported, "\n"))
			}
		})
	}
}
