package inputs

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func (h *host) wantUntouched(before map[string]string) {
	h.t.Helper()
	after := testkit.ReadTree(h.t, h.root)
	maps.DeleteFunc(after, func(name, _ string) bool { return strings.HasSuffix(name, ".lock") && before[name] == "" })
	maps.DeleteFunc(before, func(name, _ string) bool { return strings.HasSuffix(name, ".lock") })
	if !maps.Equal(before, after) {
		h.t.Errorf("the host has changed:\n%v\n%v", before, after)
	}
}

func (h *host) wantApp(want map[string]string) {
	h.t.Helper()
	if got := testkit.ReadTree(h.t, h.root+"/etc/app"); !maps.Equal(got, want) {
		h.t.Fatalf("/etc/app holds %q, want %q", got, want)
	}
}

// eachOf is a manifest with one file in /etc/app for each item of the variable l.
func eachOf(name, fields string) string {
	return "surfaces: [{id: f, kind: render_from_state, syntax: jinja, template: t, for_each: l, out: \"/etc/app/" + name + "\"" + fields + "}]\n"
}

func TestItemsComeAndGoWithOneActionEachTime(t *testing.T) {
	t.Parallel()
	h := newHost(t, eachOf("{{ item.name | replace('/', '_') }}.conf", `, mode: "{{ item.mode | d('0644') }}", notify: [a], prepare: 'printf p >>$HOLDFAST_ROOT/log'`)+
		"actions: {a: {run: 'printf a >>$HOLDFAST_ROOT/log'}}\nvars: {l: [{name: shop, port: 1}, {name: a/b, port: 2, mode: '0600'}]}", map[string]string{"t": "{{ item.port }}"})
	wantIn(t, h.converge(), "f[shop]")
	h.wantApp(map[string]string{"shop.conf": "1", "a_b.conf": "2"})
	if info, _ := os.Stat(h.root + "/etc/app/a_b.conf"); info.Mode().Perm() != 0o600 {
		t.Errorf("the mode is %v", info.Mode())
	}
	h.want("log", "pa")
	wantIn(t, h.run(0, "", "render", "--from", ".", "f"), "shop.conf", "a_b.conf")
	wantIn(t, h.run(1, "", "overrides", "diff", "--from", ".", "/etc/app/shop.conf"), "no override", " t")

	h.write("etc/holdfast/vars.yaml", "l: [{name: a/b, port: 2, mode: '0600'}, {name: shop, port: 1}]")
	wantIn(t, h.converge(), "nothing to change")
	h.write("etc/holdfast/vars.yaml", "l: [{name: new, port: 3}, {name: shop, port: 1}]")
	h.converge()
	h.wantApp(map[string]string{"shop.conf": "1", "new.conf": "3"})
	h.want("log", "papa")
	h.write("etc/holdfast/vars.yaml", "l: [{name: shop, port: 1, mode: 0644}]")
	h.wantBlame("host", "in quotes")
	h.write("etc/holdfast/vars.yaml", "l: []")
	h.converge()
	h.wantApp(nil)
	h.want("log", "papaa")
}

func TestForEachOfAMappingAndOfOtherKinds(t *testing.T) {
	t.Parallel()
	h := newHost(t, `vars: {app: {ports: {web: 80, db: 5432}}}
x-each: &each {for_each: app.ports, out: "/etc/app/{{ item.key }}"}
surfaces:
  - {<<: *each, id: file, kind: render_from_state, syntax: jinja, template: t}
  - {<<: *each, id: copy, kind: sync_verified, source: d/, checksum_source: SHA256SUMS, out: "/etc/app/{{ item.key }}.d/"}
  - {<<: *each, id: link, kind: link, out: "/etc/app/{{ item.value }}", target: "../app/{{ item.key }}"}
  - {<<: *each, id: block, kind: block, syntax: jinja, template: t, out: /etc/app/all}
  - {<<: *each, id: dir, kind: directory, out: "/srv/{{ item.key }}"}
`, map[string]string{"t": "{{ item.key }}={{ item.value }}\n", "d/x": "x"})
	h.converge()
	block := func(key, value string) string {
		return fmt.Sprintf("# BEGIN holdfast block[%[1]s]\n%[1]s=%s\n# END holdfast block[%[1]s]\n", key, value)
	}
	h.wantApp(map[string]string{
		"web": "web=80\n", "web.d/x": "x", "80": "-> ../app/web", "db": "db=5432\n", "db.d/x": "x", "5432": "-> ../app/db", "all": block("web", "80") + block("db", "5432"),
	})
	h.write("etc/holdfast/vars.yaml", "app: {ports: {db: 5432}}")
	h.converge()
	h.wantApp(map[string]string{"db": "db=5432\n", "db.d/x": "x", "5432": "-> ../app/db", "all": block("db", "5432")})
	if dirs, _ := os.ReadDir(h.root + "/srv"); len(dirs) != 1 {
		t.Errorf("/srv holds %v", dirs)
	}
}

func TestAnyItemCanHaveABlockAndAnEmptyOneRemovesNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t, `vars: {lines: ["::1 a", "::1/a", "::1 a"], old: [x]}
surfaces:
  - {id: b, for_each: lines, kind: block, syntax: jinja, template: t, out: /etc/hosts}
  - {id: gone, for_each: old, kind: absent, recursive: true, out: "/etc/app/{{ item }}"}
`, map[string]string{"t": "{{ item }}\n"})
	h.write("etc/app/x/f", "x")
	h.write("etc/app/y", "y")
	h.converge()
	if hosts := testkit.ReadTree(t, h.root)["etc/hosts"]; strings.Count(hosts, "\n::1") != 3 {
		t.Errorf("/etc/hosts holds:\n%s", hosts)
	}
	h.write("etc/holdfast/vars.yaml", "old: ['']")
	h.wantBlame("host", "needs a name")
	h.wantApp(map[string]string{"y": "y"})
}

func TestABadListChangesNothingAndIsTheFaultOfWhoeverWroteIt(t *testing.T) {
	t.Parallel()
	for list, says := range map[string]string{
		"text":                               "must be a list or a mapping",
		"~":                                  "must be a list or a mapping",
		"[a, ../b]":                          "manifest.yaml:2: item 2 of l",
		`["a\nb"]`:                           "a newline",
		"['..']":                             `gives ".."`,
		"['']":                               `gives ""`,
		"[a, b, a]":                          "the same out as item 1",
		"['a b']":                            "is not the name of a unit",
		"[taken]":                            "already used",
		"[" + strings.Repeat("x", 256) + "]": "limit of 255",
		"[" + strings.Repeat("x,\n ", 50_001) + "]": "limit of 50000",
	} {
		manifest := strings.Replace(eachOf("{{ item }}/f", ", restart_unit: 'app@{{ item }}'"), "}]", "}, {id: g, kind: render_from_state, template: t, out: /etc/app/taken/f}]", 1)
		h := newHost(t, manifest+"vars: {l: "+list+"}", map[string]string{"t": ""})
		h.wantBlame("release", says)
		h.ship("manifest.yaml", "manifest_version: 1\n"+manifest)
		h.write("etc/holdfast/vars.yaml", "l: "+list)
		h.wantBlame("host", says)
		h.wantApp(nil)
	}
}

func TestASkippedListKeepsItsFiles(t *testing.T) {
	t.Parallel()
	for _, fields := range []string{", fail_soft: true", ", when: {value: ROLE, in: [web]}", ", when: {command: 'printf w >>$HOLDFAST_ROOT/log; test $ROLE = web'}"} {
		h := newHost(t, eachOf("{{ item }}", fields), map[string]string{"t": "x"})
		h.write("etc/holdfast/state.env", "ROLE=web")
		h.write("etc/holdfast/vars.yaml", "l: [a, b]")
		if h.converge(); strings.Contains(fields, "command") {
			h.want("log", "w")
		}
		h.write("etc/holdfast/state.env", "ROLE=db")
		for _, vars := range []string{"", "l: 5", "l: [a]"} {
			if h.write("etc/holdfast/vars.yaml", vars); vars != "l: [a]" || strings.Contains(fields, "when") {
				h.converge()
				h.wantApp(map[string]string{"a": "x", "b": "x"})
			}
		}
	}
}

func TestAnEndlessTemplateIsTriedForOneItemOnly(t *testing.T) {
	t.Parallel()
	h := newHost(t, eachOf("{{ item }}", "")+"vars: {l: [a, b, c]}", map[string]string{"t": "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"})
	if printed := h.run(1, "", "converge", "--from", "."); !strings.Contains(printed, "f[a]: t:1") || !strings.Contains(printed, "f[b]: not tried") || strings.Contains(printed, "f[c]") {
		t.Error(printed)
	}
}
