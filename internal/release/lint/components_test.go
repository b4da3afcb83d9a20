package lint

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
)

// lintTree lints the release r among some files, and returns the findings with their paths from there.
func lintTree(t *testing.T, files map[string]string) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	testkit.Check(t, err)
	testkit.WriteTree(t, dir, files)
	var text strings.Builder
	for _, f := range Release(filepath.Join(dir, "r")) {
		fmt.Fprintln(&text, f)
	}
	return strings.ReplaceAll(text.String(), dir+"/", "")
}

func TestComponents(t *testing.T) {
	const both = "- {id: a, from: ../a}\n- {id: b, from: b}"
	surface := func(fields string) string { return "vars: {v: one}\nsurfaces:\n- {id: s, " + fields + "}" }
	given := func(vars string) string { return "- {id: a, from: ../a, vars: {" + vars + "}}" }
	shipped := func(name, vars string) string { return "- {id: a, from: holdfast/" + name + ", vars: {" + vars + "}}" }
	file := "kind: render_from_state, template: t, "
	// Each row has the release's use, from its line 3, the manifests of ../a and b, and what lint must say.
	for _, c := range []struct{ use, a, b, want string }{
		{"- {id: a, from: ../a}", "use: [{id: b, from: ../r/b}]", "\nuse: [{id: a, from: ../../a}]", "error: r/b/manifest.yaml:2: a/b/a: components use each other in a circle"},
		{"- {id: b, from: b}", "", "use: [{id: b, from: .}]", "error: r/b/manifest.yaml:1: b/b: components use each other in a circle: b -> b"},
		{"- {id: b, from: b}", "", "use: [{id: r, from: ..}]", "error: r/b/manifest.yaml:1: b/r: components use each other in a circle"},
		{"- {id: a, from: ../a}", "use: [{id: r, from: ../r}]", "", "error: a/manifest.yaml:1: a/r: ../r is the release itself"},
		{"- {id: a, from: ../c}", "", "", "error: r/manifest.yaml:3: a: there is no c/manifest.yaml"},
		{"- {id: a, from: base}", "", "", "write holdfast/base"},
		{"- {id: a, from: holdfast/postgres}", "", "", `did you mean "postgresql"?`},
		{"- {id: a, from: 'https://example.org/a'}", "", "", "error: r/manifest.yaml:3: a: from takes no URL"},
		{"- {id: a, from: b}\n- {id: a, from: b}", "", "", `error: r/manifest.yaml:4: a: id "a" is already used at line 3`},
		{"- {id: a/b, from: b}", "", "", "error: r/manifest.yaml:3: a/b: \"a/b\" cannot be the id"},
		{"- {from: b}", "", "", "error: r/manifest.yaml:3: id is missing"},
		{"- {id: b, form: b}", "", "", `error: r/manifest.yaml:3: unknown field "form"`},
		{both, "\n\na: [", "", "a/manifest.yaml:4: not valid YAML"},
		{both, "", "\nrelease_tag: a", `error: r/b/manifest.yaml:2: unknown field "release_tag"`},
		{both, "", "\nsurfaces: {}", "error: r/b/manifest.yaml:2: surfaces must be a list"},
		{both, "manifest_version: 2", "", "error: a/manifest.yaml:1: manifest_version must be 1"},
		{both, "\ufeffvars: {v: one}\r\nsurfaces:\r\n- {id: s, kind: absent, out: '/{{ v }}'}\r\n", "", ""},

		{given("prot: 1"), "vars: {port: 2}", "", "error: r/manifest.yaml:3: a: ../a has no variable \"prot\"\n  did you mean \"port\"?"},
		{given(""), "vars:\n  port:", "", "error: r/manifest.yaml:3: a: ../a needs the variable port\n  it has no default at a/manifest.yaml:2"},
		{given("_own: 1"), "vars: {_own: 2}", "", "error: r/manifest.yaml:3: a: ../a keeps the variable _own to itself"},
		{given("v: '{{ nothing }}'"), surface("kind: absent, out: '/{{ v }}'"), "", "warning: a/manifest.yaml:3"},
		{both, surface("kind: absent, out: '/{{ vv }}'"), "", `error: a/manifest.yaml:3: as r/manifest.yaml:3 uses it: out: the component has no variable "vv"`},
		{both, surface("kind: absent, for_each: vv, out: '/{{ item }}'"), "", `error: a/manifest.yaml:3: a/s: the component has no variable "vv"`},
		{both, surface(file + "syntax: jinja, out: /a"), "", `error: a/t:1: the component has no variable "unknown"`},
		{both, surface("kind: render_from_state, template: plain, out: /a"), "", "error: a/plain:1: it uses v, which only a Jinja template has"},
		{given("v: a/b"), surface("kind: absent, out: '/etc/{{ v }}'"), "", "error: a/manifest.yaml:3: as r/manifest.yaml:3 uses it: it would put a slash"},
		{given("v: /etc/../a"), surface("kind: absent, out: '{{ v }}'"), "", `error: a/manifest.yaml:3: a/s: out must not hold ".."`},
		{given("v: ''"), surface("kind: absent, out: '{{ v }}/a'"), "", "it would leave out empty"},
		{given("v: /var/lib/holdfast"), surface("kind: absent, out: '{{ v }}/a'"), "", "inside holdfast's own files"},
		{given("v: [aa, 'b c']"), surface("kind: package, packages: '{{ v }}'"), "", `error: a/manifest.yaml:3: a/s: "b c"`},
		{given("v: []"), surface("kind: user, name: u, groups: '{{ v }}'"), "", ""},
		{given("v: ''"), surface("kind: directory, out: /a, owner: '{{ v }}'"), "", ""},
		{given("v: 0644"), surface("kind: directory, out: /a, mode: '{{ v }}'"), "", "does not start with 0"},
		{given("v: 0"), "vars: {v: 1}\nvar_checks: {v: {test: v > 0, must_be: positive}}", "", "error: r/manifest.yaml:3: a: v must be positive"},
		{both, "var_checks: {v: {test: v > 0, must_be: positive}}", "", `error: a/manifest.yaml:1: there is no variable "v" to check`},

		{both, surface("kind: absent, out: /a, prepare: 'echo {{ v }}'"), "", "error: a/manifest.yaml:3: a/s: prepare cannot have the variable v in its text"},
		{both, "vars: {v: 1}\nactions: {x: {run: '{{v}}'}}", "", "error: a/manifest.yaml:2: action x: run cannot have"},
		{both, "vars: {v: 1}\nhealth: {checks: [{id: c, command: '{{ v | quote }}'}]}", "", "error: a/manifest.yaml:2: a/c: command cannot have"},
		{both, "vars: {v: 1}\nvalues: {A: {probe: '{{ v }}'}}", "", "error: a/manifest.yaml:2: a variable cannot be used here"},
		{both, surface("kind: absent, out: /a, when: {command: 'test $HOLDFAST_VAR_v'}"), "", "error: a/manifest.yaml:3: a/s: a variable cannot be used here"},
		{both, surface("kind: absent, out: /a, prepare: 'echo $HOLDFAST_VAR_w'"), "", `error: a/manifest.yaml:3: a/s: the component has no variable "w"`},
		{given("v: '{{ S }}'"), "state_schema: {secret_keys: [S]}\n" + surface("kind: absent, out: /a, prepare: 'echo $HOLDFAST_VAR_v'"), "", "error: a/manifest.yaml:4: as r/manifest.yaml:3 uses it: the variable v is made from a secret"},
		{both, surface("kind: absent, out: /a, prepare: ./missing"), "", "warning: a/manifest.yaml:3: the command ./missing is not in the release"},

		{both, surface("kind: render_from_state, out: /a, template: nothing"), "", "error: a/manifest.yaml:3: template ../a/nothing is not in the release"},
		{both, "", surface("kind: render_from_state, out: /a, template: ../manifest.yaml"), "error: r/b/manifest.yaml:3: b/s: template \"../manifest.yaml\" leaves the component"},
		{given("v: b/t"), surface("kind: render_from_state, out: /a, template: '{{ v }}'"), "", ""},
		{given("v: t"), surface("kind: render_from_state, out: /a, template: '{{ v }}'"), "", "template t is not in the release"},
		{given("v: '{{ facts.arch }}'"), surface("kind: render_from_state, out: /a, template: '{{ v }}'"), "", "error: r/manifest.yaml:3: a: template names a file of the release"},

		{both, surface("kind: package, packages: [aa=1]"), surface("kind: package, packages: [aa]"), ""},
		{both, surface("kind: package, packages: [aa=1]"), surface("kind: package, packages: [aa=2]"), `error: r/b/manifest.yaml:3: b/s: "aa=2" contradicts what a/manifest.yaml:3 says`},
		{both, surface("kind: user, name: u, uid: 5, groups: [a]"), surface("kind: user, name: u, uid: 5, shell: /bin/sh, groups: [b]"), ""},
		{both, surface("kind: user, name: '{{ v }}', uid: 5"), surface("kind: user, name: one, uid: 6"), `error: r/b/manifest.yaml:3: b/s: user "one" is also declared by a/s at a/manifest.yaml:3, and the two differ in uid`},
		{both, surface("kind: user, name: u, uid: 5"), surface("kind: user, name: w, uid: 5"), "differ in name"},
		{both, surface("kind: absent, out: /a"), surface("kind: absent, out: /a/"), ""},
		{both, surface("kind: absent, out: /a"), surface("kind: link, out: /a, target: b"), "differ in kind"},
		{both, surface("kind: absent, out: /a"), surface("kind: absent, out: /a, recursive: true"), "differ in recursive"},
		{both, surface(file + "out: /a"), surface(file + "out: /a"), "differ in template"},
		{"- {id: a, from: b}\n- {id: b, from: b}", "", surface(file + "out: /a"), ""},
		{"- {id: a, from: b}\n- {id: b, from: b}", "", surface(file + "out: /a, syntax: jinja"), "differ in the variables of their template"},
		{both, "actions: {x: {verify: nginx -t, reload_unit: n}}", "actions: {x: {reload_unit: n.service, verify: nginx -t}}", ""},
		{both, "actions: {x: {reload_unit: n}}", "\nactions: {x: {reload_unit: m}}", `error: r/b/manifest.yaml:2: the action "x" is also declared at a/manifest.yaml:1, with another reload_unit`},
		{both, "values: {A: {default: a}}", "values: {A: {default: b}}", `error: r/b/manifest.yaml:1: the value "A" is also declared at a/manifest.yaml:1`},
		{both, "values: {A: {probe: cat t}}", "values: {A: {probe: cat t}}", "where it means another file"},
		{both, "compose_file: /a", "compose_file: /b", "error: r/b/manifest.yaml:1: compose_file differs from the one at a/manifest.yaml:1"},
		// A clash is the release's fault even if another surface depends on the host.
		{both, surface("kind: absent, out: '/{{ v }}'") + "\n- {id: t, kind: absent, out: '/a{{ facts.arch }}'}", surface("kind: link, out: /one, target: b"), "error: r/b/manifest.yaml:3"},

		{shipped("base", "hostname: a.b, timezone: Etc/GMT+1, locale: pt_PT.UTF-8, open_ports: [22, 8000-8100]"), "", "", ""},
		{shipped("base", "open_ports: ['22 accept; tcp dport 23']"), "", "", "error: r/manifest.yaml:3: a: open_ports must be"},
		{shipped("base", "open_ports: '22'"), "", "", "open_ports must be"},
		{shipped("base", "open_ports: [65536]"), "", "", "open_ports must be"},
		{shipped("base", "timezone: ../../etc/shadow"), "", "", "timezone must be"},
		{shipped("base", `hostname: "a\n"`), "", "", "hostname must be"},
		{shipped("ssh-access", "user: u, keys: ['ssh-ed25519 AAAAC3 me']") + "\n- {id: b, from: holdfast/ssh-access, vars: {user: w, keys: [], sudo: yes}}", "", "", ""},
		{shipped("ssh-access", "user: u, keys: 'ssh-ed25519 AAAAC3'"), "", "", "keys must be"},
		{shipped("ssh-access", "user: u, keys: [], sudo: maybe"), "", "", "sudo must be"},
		{shipped("ssh-access", "user: 'u ALL', keys: []"), "", "", "user must be"},
		{shipped("nginx-tls", "upstream: 1") + "\n- {id: b, from: holdfast/nginx-tls, vars: {upstream: 'https://b', server_name: b.example}}", "", "", ""},
		{shipped("nginx-tls", "upstream: '1; include /etc/shadow'"), "", "", "upstream must be"},
		{shipped("nginx-tls", ""), "", "", "needs the variable upstream"},
		{shipped("postgresql", "database: d"), "", "", ""},
		{shipped("postgresql", "database: d, schema: 2, readable_by: 3"), "", "", "error: holdfast/postgresql/manifest.yaml:44: a/data: readable_by must be"},
		{shipped("postgresql", "database: d") + "\n- {id: b, from: holdfast/postgresql, vars: {database: e}}", "", "", "error: holdfast/postgresql/manifest.yaml"},
		{shipped("ssh-access", "user: '{{ U }}', keys: ['{{ K }}']") + "\nstate_schema: {required_keys: [U, K]}", "", "", ""},
		{shipped("nginx-tls", "upstream: '{{ U }}', port: '{{ U }}'") + "\nstate_schema: {required_keys: [U]}", "", "", ""},
		{shipped("postgresql", "database: '{{ D }}', users: ['{{ facts.hostname }}']") + "\nvalues: {D: {probe: date}}", "", "", ""},
		{shipped("base", "hostname: '{{ '"), "", "", "r/manifest.yaml:3: this tag is never closed"},
		{shipped("postgresql", "database: 'd; DROP'"), "", "", "database must be"},
		{shipped("postgresql", "database: d, migrations: nothing/"), "", "", "source nothing/ is not in the release"},
	} {
		got := lintTree(t, map[string]string{
			"r/manifest.yaml": "manifest_version: 1\nuse:\n" + c.use,
			"a/manifest.yaml": c.a, "a/t": "{{ unknown }}", "a/plain": "{{ v }}",
			"r/b/manifest.yaml": c.b, "r/b/t": "text",
		})
		if !strings.Contains(got, c.want) || (c.want == "" && got != "") {
			t.Errorf("%s\n--- a\n%s\n--- b\n%s\n--- want\n%s\n--- got\n%s", c.use, c.a, c.b, c.want, got)
		}
	}
}

func TestComponentsThatNestWithoutEnd(t *testing.T) {
	for uses, want := range map[int]string{1: "nested deeper than the limit of 16", 10: "more than the limit of 1000 components"} {
		files := map[string]string{"r/manifest.yaml": "manifest_version: 1\nuse: [{id: a, from: ../0}]", "20/manifest.yaml": ""}
		for depth := range 20 {
			text := "use:\n"
			for i := range uses {
				text += fmt.Sprintf("- {id: u%d, from: ../%d}\n", i, depth+1)
			}
			files[fmt.Sprint(depth, "/manifest.yaml")] = text
		}
		if got := lintTree(t, files); !strings.Contains(got, want) {
			t.Errorf("with %d uses in each: %s", uses, report.Shorten(got, 1000))
		}
	}
}
