package inputs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

const jinjaFile = ", syntax: jinja"

// table returns what holdfast values prints, with single spaces.
func (h *host) table() string {
	h.t.Helper()
	return strings.Join(strings.Fields(h.run(0, "", "values", "--from", ".")), " ")
}

func TestVariablesAreMadeFromOthersInEveryFile(t *testing.T) {
	t.Parallel()
	h := newHost(t, `
vars:
  name: shop
  ports: [80]
  home: "/srv/{{ name }}"
  all_ports: "{{ ports + [443] }}"
  listeners: "{{ all_ports | map('string') | list }}"
  label: "{{ name }}-{{ item }}"
  unused: "{{ nothing_defines_this }}"
surfaces:
  - {id: f, kind: render_from_state, syntax: jinja, template: t, for_each: listeners, out: "/etc/app/{{ label }}"}
`, map[string]string{"t": "{{ home }} {{ all_ports | sum }}", "sites/lisbon.yaml": "name: '{{ SITE }}{{ suffix | d }}'"})
	h.run(0, "", "lint", ".", "--strict")
	h.converge()
	h.wantApp(map[string]string{"shop-80": "/srv/shop 523", "shop-443": "/srv/shop 523"})

	h.write("etc/holdfast/state.env", "SITE=lisbon\n")
	h.write("etc/holdfast/vars.yaml", "suffix: '{{ ports | length }}'\nports: []\n")
	h.converge()
	h.wantApp(map[string]string{"lisbon0-443": "/srv/lisbon0 443"})
	wantIn(t, h.table(), "all_ports manifest [443]", "home manifest /srv/lisbon0", "label manifest {{ name }}-{{ item }}",
		"manifest.yaml:10: nothing_defines_this is undefined")
}

func TestValuesFactsAndSecretsAreNeverRendered(t *testing.T) {
	t.Parallel()
	h := newHost(t, `
vars:
  name: shop
  all: ["{{ A }}", "{{ value('TOKEN') }}", "{{ facts.os.id }}", "{{ JSON }}"]
  users: [{name: a, password: "{{ TOKEN }}"}]
surfaces:
  - {id: f, kind: render_from_state, syntax: jinja, template: t, out: /etc/f, secret_surface: true}
  - {id: u, kind: render_from_state, syntax: jinja, template: u, for_each: users, out: "/etc/{{ item.name }}", secret_surface: true}
`, map[string]string{"t": "{{ all | join(' ') }}", "u": "{{ item.password }}"})
	h.write("etc/holdfast/state.env", "A={{ name }}\nJSON={\"a\": true}\n")
	h.write("etc/holdfast/secrets/TOKEN", "hunter2{{ name }}")
	h.write("etc/os-release", "ID='{% name %}'\n")
	h.converge()
	h.want("etc/f", `{{ name }} hunter2{{ name }} {% name %} {"a": true}`)
	h.want("etc/a", "hunter2{{ name }}")
	wantIn(t, h.table(), "all manifest (hidden)", "users manifest (hidden)")
}

func TestASecretInAVariableStaysASecret(t *testing.T) {
	t.Parallel()
	const vars = "state_schema: {secret_keys: [TOKEN]}\nvars: {l: [{name: 'x{{ TOKEN }}'}], each: '{{ TOKEN | list }}'}\n"
	const secret = jinjaFile + ", secret_surface: true"
	for surfaces, says := range map[string]string{
		oneFile(jinjaFile):                   "TOKEN is a secret",
		oneFile(jinjaFile + ", for_each: l"): "TOKEN is a secret",
		oneFile(secret + ", for_each: each"): "takes its items from a secret",
		strings.Replace(oneFile(secret+", for_each: l"), "/etc/f", "'/etc/{{ item.name }}'", 1): "cannot be made from a secret",
	} {
		h := newHost(t, vars+surfaces, map[string]string{"t": "{{ l }}"})
		h.write("etc/holdfast/secrets/TOKEN", "hunter2")
		h.wantBlame("release", says)
		if printed := h.run(1, "", "plan", "--from", ".") + h.table(); strings.Contains(printed, "hunter2") {
			t.Errorf("the secret is shown:\n%s", printed)
		}
	}
}

func TestCirclesAndEndlessGrowthAreRefusedQuickly(t *testing.T) {
	testkit.Need(t, "time")
	t.Parallel()
	doubling := func(first, next string) string {
		text := "  v0: " + first + "\n"
		for i := 1; i < 70; i++ {
			text += fmt.Sprintf("  v%d: %s\n", i, strings.ReplaceAll(next, "PREV", fmt.Sprint("v", i-1)))
		}
		return text + "  a: '{{ v69 }}'\n"
	}
	for _, c := range []struct{ vars, says string }{
		{"  a: '{{ b }}'\n  b: {c: ['{{ a }}']}\n", "a -> b -> a"},
		{doubling("x", "'{{ PREV }}{{ PREV }}'"), "the limit of"},
		{doubling("[1]", "'{{ PREV + PREV }}'"), "the limit of"},
		{doubling("{}", "{a: '{{ PREV }}', b: '{{ PREV }}'}"), "the limit of"},
	} {
		files, surfaces := map[string]string{}, "surfaces:\n"
		for i := range 30 {
			files[fmt.Sprint("t", i)] = "{{ a }}"
			surfaces += fmt.Sprintf("  - {id: f%d, kind: render_from_state, syntax: jinja, template: t%[1]d, out: /etc/f%[1]d}\n", i)
		}
		h := newHost(t, "vars:\n"+c.vars+surfaces, files)
		for _, args := range [][]string{{"lint", "."}, {"converge", "--from", "."}} {
			cmd := h.command(args...)
			// A child's own peak would begin at that of this large process.
			peak := filepath.Join(t.TempDir(), "peak")
			cmd.Args = append([]string{"time", "-q", "-f", "%M", "-o", peak, cmd.Path}, cmd.Args[1:]...)
			cmd.Path = testkit.Must(exec.LookPath("time"))
			printed, _ := cmd.CombinedOutput()
			wantIn(t, string(printed), c.says, "manifest.yaml:")
			used := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			mebibytes := testkit.Must(strconv.Atoi(strings.TrimSpace(string(testkit.Must(os.ReadFile(peak)))))) >> 10
			t.Logf("%s: %v, %d MiB", args[0], used, mebibytes)
			if cmd.ProcessState.ExitCode() != 1 || used > 2*time.Second || mebibytes > 256 {
				t.Errorf("%s: %v after %v, with %d MiB", args[0], cmd.ProcessState, used, mebibytes)
			}
		}
	}
}

// A host may be running a release that was sealed when no variable was rendered.
func TestAReleaseOfTheFirstFormatKeepsTextThatCannotBeRendered(t *testing.T) {
	t.Parallel()
	h := newHost(t, oneFile(jinjaFile)+"vars: {alert: '{{ $labels.job }}', legend: '{{ instance }}', self: '{{ self_ }}', self_: '{{ self_ }}', v: 1.10}",
		map[string]string{"t": "{{ alert }} {{ legend }} {{ self_ }}", "sites/s/nginx": "server {}"})
	h.write("etc/holdfast/state.env", "SITE=s\n")
	h.run(1, "", "deliver", ".", "--version", "1")

	testkit.WriteTree(t, h.release, map[string]string{"REVISION": "unknown\n"})
	testkit.Shell(t, `cd "$1" && sha256sum manifest.yaml REVISION t >SHA256SUMS`, h.release)
	wantIn(t, h.run(0, "", "lint", "."), "quote it")
	wantIn(t, h.converge(), "keeps its braces")
	h.want("etc/f", "{{ $labels.job }} {{ instance }} {{ self_ }}")
}

func TestLintSaysToQuoteWhatYAMLRespells(t *testing.T) {
	t.Parallel()
	for written, printed := range map[string]string{
		"128.10": "128.1", "070": "56", "12:30:45": "45045", "+351912": "351912", "0x10": "16", "1_0": "10",
		"2024-01-02T03:04:05Z": "2024-01-02 03:04:05+00:00", "[{22:22: a}]": "1342",
	} {
		h := newHost(t, oneFile(jinjaFile)+"vars:\n  a: "+written, map[string]string{"t": "{{ a }}", "sites/s.yaml": "\n\n\n\na: " + written})
		wantIn(t, h.run(1, "", "lint", "."), "manifest.yaml:4: YAML changes", "s.yaml:5: YAML changes", "quote it", "or "+printed+" if")
	}
	unused := newHost(t, oneFile(jinjaFile)+"vars: {mode: 0644, b: '{{ mode }}'}", map[string]string{"t": ""})
	wantIn(t, unused.run(0, "", "lint", "."), "warning: ", "quote it")
	h := newHost(t, oneFile(jinjaFile), map[string]string{"t": "{{ pin }}"})
	h.write("etc/holdfast/vars.yaml", "pin: 07654321\n")
	if printed := h.converge(); !strings.Contains(printed, "vars.yaml:1: YAML changes") || strings.Contains(printed, "7654321") {
		t.Errorf("the host's own file gives:\n%s", printed)
	}
	newHost(t, oneFile(jinjaFile)+"vars: {a: ['070', 0, -1, 1.5, 1.0, 1.2.3, 2024-01-02, !!int 070, yes]}", map[string]string{"t": ""}).
		run(0, "", "lint", ".", "--strict")
}

func TestEveryFormOfASitesFileIsUsed(t *testing.T) {
	t.Parallel()
	for site, files := range map[string]map[string]string{
		"bare":        {"sites/bare": "db: own", "sites/bare.ENV": "P=own"},
		"json":        {"sites/json.json": `{"db": "own"}`, "sites/JSON.env": "P=own"},
		"eu.example":  {"sites/eu.example": "db: own", "sites/eu.example.env": "P=own"},
		"a-directory": {"sites/a-directory/a.yml": "db: first", "sites/a-directory/b/vars": "db: own", "sites/a-directory/x.env": "P=own", "sites/a-directory/.z.swp": "["},
	} {
		files["t"] = "{{ db }} {{ P }}"
		h := newHost(t, oneFile(jinjaFile)+"vars: {db: test}\nvalues: {P: {default: none}}", files)
		h.write("etc/holdfast/state.env", "SITE="+site)
		h.run(0, "", "deliver", ".", "--version", "1")
		h.run(0, "", "converge")
		h.want("etc/f", "own own")
	}
}

func TestASitesFileThatNoHostWouldUseIsRefused(t *testing.T) {
	t.Parallel()
	const declared = "vars: {db: test}\nvalues: {P: {default: none}}"
	for _, c := range []struct{ fields, file, text, says string }{
		{jinjaFile, "sites/s.env.txt", "P=1", "a suffix that holdfast does not read"},
		{jinjaFile, "sites/s", "P=1", "variables must be a mapping"},
		{jinjaFile, "sites/all.yml", "db: x", "only for hosts whose SITE is all"},
		{jinjaFile, "sites/s.yaml", "P: 1", "the variable P is never used"},
		{"", "sites/s.yaml", "P: 1", "is not read"},
	} {
		h := newHost(t, oneFile(c.fields)+declared, map[string]string{"t": "", c.file: c.text})
		wantIn(t, h.run(1, "", "deliver", ".", "--version", "1"), c.says)
	}
	h := newHost(t, oneFile(jinjaFile), map[string]string{"t": "", "sites/eu/lisbon.yaml": "db: x"})
	h.write("etc/holdfast/state.env", "SITE=lisbon")
	h.wantBlame("release", "move it to sites/lisbon.yaml")
}

func TestADeclaredSiteSelectsItsFiles(t *testing.T) {
	t.Parallel()
	for _, site := range []string{"{default: lisbon}", "{probe: echo $CITY, record: false}", "{probe: echo $CITY}"} {
		h := newHost(t, oneFile(jinjaFile)+"values: {SITE: "+site+", CITY: {probe: echo lisbon}, A: {probe: echo no}, P: {default: no}, Z: {probe: echo $P}}",
			map[string]string{"t": "{{ A }} {{ P }} {{ Z }} {{ db }}", "sites/lisbon.env": "A=a\nP=p\n", "sites/lisbon.yaml": "db: d"})
		h.converge()
		h.want("etc/f", "a p p d")
		wantIn(t, h.converge(), "nothing to change")
		if state := testkit.Must(os.ReadFile(h.root + "/etc/holdfast/state.env")); strings.Contains(string(state), "A=") {
			t.Errorf("a probe that the site replaces was recorded:\n%s", state)
		}
	}
}
