package render

import (
	"reflect"
	"strings"
	"testing"

	"holdfast/internal/base/textfile"
)

// judged holds an error to want, where "" means none. No error may quote the content.
func judged(t *testing.T, text string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
		t.Errorf("%q: got %v, want %q", text, err, want)
	}
}

var syntaxes = []struct{ syntax, text, want string }{
	{"text", "{ \"", ""},
	{"json", "{\"a\": [1]}\r\n", ""},
	{"json", "{\n\"a\": hunter2\n}", "f:2: not valid JSON"},
	{"json", "", "f:1: not valid JSON"},
	{"json", "\ufeff{}", "byte-order mark"},
	{"yaml", "\ufeffa: !custom 1\r\n---\nb: {1: a, '1': b}\n", ""},
	{"yaml", "a: 1\nb: hunter2: 2\n", "f:2: not valid YAML"},
	{"yaml", "a:\n  hunter2: 1\n  hunter2: 2\n", "f:3: not valid YAML: the key is already given at line 2"},
	{"caddy", "\ufeff{\r\n}\r\n:80 { # } \"\r\n respond \"a \\\" }\" `\" }` {path} a#b {$X}\r\n}", ""},
	{"caddy", "a {\n respond <<END\n  } \"\n  END 200\n}\n", ""},
	{"caddy", "a {\n hunter2 {\n}\n", "f:1: not a valid Caddyfile: this { is never closed"},
	{"caddy", "hunter2{\n}\n", "f:2: not a valid Caddyfile: this } closes nothing"},
	{"caddy", "a\nrespond \"hunter2\n", "f:2: not a valid Caddyfile: a quote"},
	{"caddy", "respond <<END\nhunter2\n", "heredoc is never closed"},
}

func TestCheckSyntax(t *testing.T) {
	for _, c := range syntaxes {
		judged(t, c.text, CheckSyntax(c.syntax, "f", []byte(c.text)), c.want)
	}
}

const table = "table inet app {\n chain c { log prefix \"} include\"; } # }\n}\n"

var rulesets = map[string]string{
	"#!/usr/sbin/nft -f\ndefine ports = { 1,\n 2 }\n" + table:                "",
	"table inet app; delete table inet app\nadd rule inet \\\n app c accept": "",
	"add ct helper inet app h { type \"ftp\" protocol tcp; }":                "",
	table + "flush ruleset":                                "f:4: this statement reaches outside the table inet app",
	table + "define a = 1; flush \\\n ruleset":             "f:4: this statement reaches outside",
	table + "table inet hunter2 { }":                       "f:4: this statement reaches outside",
	table + "add rule ip app c drop":                       "outside",
	table + "inet filter input drop":                       "outside",
	table + "delete table inet handle 1":                   "outside",
	"table app {}":                                         "outside",
	"table inet app {\n include \"hunter2\"\n}":            "f:2: include",
	"table inet app { chain c {\n}":                        "f:1: a { of this statement is never closed",
	table + "}":                                            "f:4: this } closes nothing",
	table + "\"hunter2":                                    "f:4: a quote is never closed",
	"# nothing\n":                                          "do not declare the table",
	textfile.BOM + strings.ReplaceAll(table, "\n", "\r\n"): "",
}

func TestCheckNftables(t *testing.T) {
	for rules, want := range rulesets {
		judged(t, rules, CheckNftables("f", "inet app", []byte(rules)), want)
	}
}

const settings = "\ufeff# a\r\n; b\r\n\r\n net.ipv4.a=0\r\nnet/ipv4/conf/eth0.100/b = 1 \t 2 # why\r\nnet.ipv4.a = 1"

func TestSysctl(t *testing.T) {
	got, err := Sysctl("f", "net.ipv4", []byte(settings))
	if want := []Setting{{"net.ipv4.a", "1"}, {"net.ipv4.conf.eth0/100.b", "1 2"}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for text, want := range map[string]string{
		"\nkernel.a = hunter2": "f:2: the key is outside the scope net.ipv4", "net.ipv4x.a = 1": "outside the scope",
		"net.ipv4.//.a = 1": "expected key = value", "net/ipv4/../a = 1": "expected key = value", "= 1": "expected key = value",
		"net.ipv4.*.a = 1": "expected key = value", "-net.ipv4.a = 1": "expected key = value", "hunter2": "expected key = value",
	} {
		_, err := Sysctl("f", "net.ipv4", []byte(text))
		judged(t, text, err, want)
	}
}

// No text makes a check panic, hides a flush that follows it, or yields a setting outside its scope.
func FuzzChecks(f *testing.F) {
	for _, c := range syntaxes {
		f.Add(c.text)
	}
	for rules := range rulesets {
		f.Add(rules)
	}
	f.Add(settings)
	f.Fuzz(func(t *testing.T, text string) {
		for _, syntax := range []string{"json", "yaml", "caddy"} {
			_ = CheckSyntax(syntax, "f", []byte(text))
		}
		if CheckNftables("f", "inet app", []byte(text+"\n\nflush ruleset\n")) == nil {
			t.Fatalf("%q hides a flush", text)
		}
		found, _ := Sysctl("f", "net", []byte(text))
		for _, s := range found {
			if p := s.Path() + "/"; !strings.HasPrefix(p, "net/") || strings.Contains(p, "/../") {
				t.Fatalf("%q sets %s", text, p)
			}
		}
	})
}
