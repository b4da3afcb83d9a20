package inputs

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func (h *host) converge() string {
	h.t.Helper()
	return h.run(0, "", "converge", "--from", ".")
}

func TestAVariableComesFromTheFirstFileThatHasIt(t *testing.T) {
	t.Parallel()
	h := newHost(t, oneFile(", syntax: jinja")+"vars: {a: {x: 1, y: 2}, b: {x: 1}, c: [z, yes, ~], PORT: shadowed}\nvalues: {PORT: {default: 80}}", map[string]string{
		"t":                 "{{ a }} {{ b }} {{ c }} {{ PORT }} {{ value('PO' ~ 'RT') }} {{ raw | d('') }}\n",
		"sites/Lisbon.yaml": "\ufeff---\r\n\r\na: {z: 3, b: 4}  \r\nb: site\r\n",
		"sites/porto.yml":   "b: porto\n",
		"sites/porto.env":   "PORT=82\n",
	})
	h.converge()
	h.want("etc/f", "{'x': 1, 'y': 2} {'x': 1} ['z', True, None] 80 80 \n")
	h.write("etc/holdfast/state.env", "SITE=lisbon\nPORT=81\n")
	h.write("etc/holdfast/vars.yaml", "\ufeff# mine\r\nb: host\r\n\r\nraw: !unsafe '{{ PORT }}'\r\n")
	h.converge()
	h.want("etc/f", "{'z': 3, 'b': 4} host ['z', True, None] 81 81 {{ PORT }}\n")
	wantIn(t, h.converge(), "nothing to change")

	table := strings.Join(strings.Fields(h.run(0, "", "values", "--from", ".")), " ")
	wantIn(t, table, `a site {"z": 3, "b": 4}`, "b host host", `c manifest ["z", true, null]`, "facts.cpus fact", "PORT state 81")

	// Another site gets nothing of what this host has set in place of the release's.
	h.write("etc/holdfast/overrides/t", "the operator's")
	before := testkit.ReadTree(t, h.root)
	if got := h.run(0, "", "render", "--from", ".", "--site", "porto"); got != "{'x': 1, 'y': 2} porto ['z', True, None] 82 82 {{ PORT }}\n" {
		t.Errorf("porto gets %q", got)
	}
	wantIn(t, h.run(0, "", "render", "--from", ".", "--site", "proto"), "no file in sites/ for proto")
	h.wantUntouched(before)
}

func TestFactsAreTheHostsAndCostNoProgramOrPacket(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "strace", "ip")
	h := newHost(t, oneFile(", syntax: jinja"), map[string]string{"t": "{{ facts | to_json }}"})
	h.write("etc/hostname", "edge1\n")
	h.write("etc/hosts", "127.0.0.1 localhost\n127.0.1.1 edge1.example.org edge1\n")
	h.write("etc/os-release", "ID=debian\nVERSION_ID=\"12\"\nVERSION_CODENAME=bookworm\n")
	traced := func() string {
		cmd, trace := h.command("converge", "--from", "."), t.TempDir()+"/trace"
		cmd.Path, _ = exec.LookPath("strace")
		cmd.Args = append([]string{"strace", "-f", "-qq", "-e", "execve,socket,openat", "-o", trace}, cmd.Args...)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		calls, _ := os.ReadFile(trace)
		return string(calls)
	}
	if calls := traced(); strings.Count(calls, "execve(") != 1 || strings.Contains(calls, "AF_INET") || !strings.Contains(calls, "meminfo") {
		t.Errorf("a program ran or a socket was opened:\n%s", calls)
	}
	want, _ := exec.CommandContext(t.Context(), "sh", "-c", `device=$(ip -4 route show default | sed -n '1s/.* dev \([^ ]*\).*/\1/p'); ipv4=
		[ -z "$device" ] || ipv4=$(ip -4 -o address show dev "$device" | sed -n '1s|.* inet \([0-9.]*\).*|"address": "\1", "interface": "'"$device"'"|p')
		printf '{"hostname": "edge1", "fqdn": "edge1.example.org", "arch": "%s", "deb_arch": "%s", "cpus": %d, "memory_mb": %d, ' "$(uname -m)" "$(dpkg --print-architecture)" "$(getconf _NPROCESSORS_ONLN)" "$(awk '/^MemTotal/ {print int($2/1024)}' /proc/meminfo)"
		printf '"os": {"id": "debian", "version_id": "12", "codename": "bookworm"}, "ipv4": {%s}}' "$ipv4"`).Output()
	h.want("etc/f", string(want))

	h.ship("t", "{{ facts.hostname }}")
	if calls := traced(); strings.Contains(calls, "meminfo") || strings.Contains(calls, "net/route") {
		t.Error("a fact that no template uses was read")
	}
}

func TestJinjaGoesWithRenderersValidatorsAndHashes(t *testing.T) {
	t.Parallel()
	h := newHost(t, `vars: {n: 2}
surfaces:
  - {id: a, kind: render_from_state, syntax: jinja, template: a, out: /etc/a, renderer: json, sha_key: SUM, validate: 'grep -q 4 "$HOLDFAST_CANDIDATE"'}
  - {id: b, kind: render_from_state, syntax: jinja, template: b, out: /etc/b, renderer: ./upper}
  - {id: c, kind: persist_rendered, syntax: jinja, template: b, out: /etc/c, secret_surface: true}
  - {id: d, kind: network_apply, syntax: jinja, template: b, applier: 'cp "$HOLDFAST_CANDIDATE" "$HOLDFAST_ROOT/etc/d"'}
`, map[string]string{"a": `{"n": {{ n * 2 }}}`, "b": "{{ 'x' * n }} {{ SUM | length }} {{ '{{x}}' }}", "upper": "#!/bin/sh\ntr a-z A-Z <\"$2\" >\"$4\"\n"})
	h.converge()
	h.want("etc/a", `{"n": 4}`)
	h.want("etc/b", "XX 64 {{X}}")
	h.want("etc/c", "xx 64 {{x}}")
	h.want("etc/d", "xx 64 {{x}}")
	h.ship("a", `{"n": {{ n }}}`)
	h.wantBlame("release", "validate refused")
	h.ship("a", `{"n": {{ [n, true, 4] }}}`)
	h.wantBlame("release", "JSON")
}

func TestAnIncludedFileCanBeOverriddenAndStaysPrivate(t *testing.T) {
	t.Parallel()
	h := newHost(t, oneFile(", syntax: jinja"), map[string]string{"t": "{% include 'parts/head' %}{% include 'parts/' ~ 'tail' %}", "parts/head": "head ", "parts/tail": "tail"})
	h.converge()
	h.want("etc/f", "head tail")
	h.write("etc/holdfast/overrides/parts/head", "zqxj ")
	h.write("etc/holdfast/overrides/parts/tail", "{{ 1 + 1 }}")
	if printed := h.run(0, "", "plan", "--from", ".") + h.run(0, "", "render", "--from", "."); strings.Contains(printed, "zqxj") {
		t.Errorf("the override shows:\n%s", printed)
	}
	h.converge()
	h.want("etc/f", "zqxj 2")
	if list := h.run(0, "", "overrides", "list", "--from", "."); strings.Count(list, "in-use") != 2 {
		t.Errorf("want both in use:\n%s", list)
	}
	for _, broken := range []string{"{{ zqxj }}", "{{ 1 | zqxj }}", "{% zqxj %}", "{% include 'zqxj' %}"} {
		h.write("etc/holdfast/overrides/parts/head", "\n"+broken)
		h.wantBlame("host", "the override of parts/head:2")
		if printed := h.run(1, "", "converge", "--from", "."); strings.Contains(printed, "zqxj") {
			t.Errorf("the override shows:\n%s", printed)
		}
	}
}

func TestAFailedTemplateNamesItsLineAndGetsTheRightBlame(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ template, hostVars, blame, says string }{
		{"\n{{ a.typo }}", "", "release", "t:2: a.typo is undefined"},
		{"{{ a.typo }}", "a: {}", "host", "t:1: a.typo is undefined"},
		{"{{ nowhere }}", "", "host", "t:1: nowhere is undefined"},
		{"{{ DOMAIN }}", "", "host", "t:1: no value for DOMAIN"},
		{"{{ item }}", "", "release", "for_each"},
		{"{{ inventory_hostname }}", "", "host", "facts.hostname"},
		{"{{ facts.os.codename }}", "", "host", "facts.os.codename is undefined"},
		{"{{ a }}", "\n\tb: [", "host", "vars.yaml:2"},
		{"{{ a }}", "- a", "host", "vars.yaml:1: variables must be a mapping"},
		{"{{ a }}", "a: 1\na: 2", "host", "vars.yaml:2: the variable \"a\" is given twice"},
		{"{% if %}", "", "release", "t:1"},
		{"{{ a | nope }}", "", "release", "nope"},
		{"{{ TOKEN }}", "", "release", "TOKEN is a secret"},
		{"{{ decrypt('a.age') }}", "", "release", "only a secret surface"},
		{"{% include '../outside' %}", "", "release", "t:1"},
		{"{% include 'link' %}", "", "release", "leaves the release"},
		{"{% include 't' %}", "", "release", "limit"},
	} {
		h := newHost(t, oneFile(", syntax: jinja")+"vars: {a: {b: 1}}\nstate_schema: {secret_keys: [TOKEN]}", map[string]string{"t": c.template})
		h.write("etc/holdfast/secrets/TOKEN", "x")
		h.write("etc/holdfast/vars.yaml", c.hostVars)
		h.write("etc/os-release", "ID=rolling\n")
		_ = os.Symlink(h.root+"/etc/holdfast/secrets/TOKEN", h.release+"/link")
		before := testkit.ReadTree(t, h.root)
		h.wantBlame(c.blame, c.says)
		h.wantUntouched(before)
	}
}

func TestLintOfJinjaAndLists(t *testing.T) {
	t.Parallel()
	const each = "surfaces: [{id: f, kind: render_from_state, syntax: jinja, template: t, for_each: l, out: '/etc/{{ item }}'}]\n"
	for _, c := range []struct{ manifest, template, site, severity, says string }{
		{each + "vars: {l: [a]}\nvalues: {N: {probe: x}}", "{{ item }} {{ 10 // N | int }} {{ facts.cpus * 2 }}", "l: {k: v}", "", ""},
		{each, "{{ item }}", "l: [a]", "", ""},
		{each, "{{ item }}", "", "warning", "there is no variable l"},
		{each, "\n{% if 0 %}{{ 1 | nope }}{% endif %}", "l: []", "error", "t:2"},
		{each, "{% include 'gone' %}", "l: []", "error", "gone"},
		{each + "vars: {l: [a]}", "", "l: [a, b/c]", "error", "item 2 of l, from sites/s.yaml:1"},
		{each + "vars: {l: [a]}", "", "l: [", "error", "s.yaml:"},
		{each + "vars: {l: [a]}", "{{ typo }}", "", "warning", "t:1: typo is undefined"},
		{each + "vars: {l: [a], u: '{{ .Job }}', v: !unsafe '{{ .Job }}'}", "", "", "warning", "manifest.yaml:3: the variable u: expected an expression"},
		{each + "vars: {l: [a]}\nstate_schema: {secret_keys: [K]}", "{{ K }}", "", "error", "K is a secret"},
		{oneFile(", syntax: jinja"), "{{ 1 / 0 }}", "", "error", "t:1"},
		{oneFile(", syntax: jinja, renderer: json"), "{{ {'a': 1} }}", "", "error", "JSON"},
		{oneFile(", for_each: l") + "vars: {l: [a]}", "{{ item }}", "", "error", "only a Jinja template"},
		{oneFile(", for_each: l, validate: 'test {{ item }}'"), "", "", "error", "validate cannot use item"},
		{strings.Replace(each, "/etc/", "", 1), "", "", "error", `out must be an absolute path, and "{{ item }}" is not`},
		{strings.Replace(each, "item", "item | nope", 1), "", "", "error", "manifest.yaml:2: f: out: the filter nope"},
		{"values: {K: {encrypted: gone.age}}", "", "", "error", "manifest.yaml:2: K: gone.age is not in the release"},
		{"values: {K: {encrypted: t}}", "plain", "", "error", "t is not in age's format"},
	} {
		h := newHost(t, c.manifest, map[string]string{"t": c.template, "sites/s.yaml": c.site})
		printed, _ := h.command("lint", ".", "--json").Output()
		var got struct {
			Findings []struct{ Severity, Message string }
		}
		if err := json.Unmarshal(printed, &got); err != nil {
			t.Fatal(err)
		}
		if c.says == "" && len(got.Findings) > 0 || c.says != "" && (len(got.Findings) == 0 || got.Findings[0].Severity != c.severity || !strings.Contains(fmt.Sprint(got.Findings[0]), c.says)) {
			t.Errorf("%s\n%s\nwant %s %q, got %+v", c.manifest, c.template, c.severity, c.says, got.Findings)
		}
	}
}
