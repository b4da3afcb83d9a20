package state

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestATextMayDifferOnlyWhereFreshHostsDo(t *testing.T) {
	file := func(text string) Item { return Item{Exists: true, Value: text, Text: text} }
	pem := func(body string) string { return "-----BEGIN KEY-----\n" + body + "\n-----END KEY-----\n" }
	for name, c := range map[string]struct {
		fresh, twin, got string
		varies           bool
		line             int
	}{
		"a secret":                {"key a\nport 1\n", "key b\nport 1\n", "key c\nport 1\n", true, 0},
		"a setting beside it":     {"key a\nport 1\n", "key b\nport 1\n", "key c\nport 2\n", false, 2},
		"a further line":          {"key a\n", "key b\n", "key c\ndebug\n", false, 2},
		"nothing varies":          {"port 1\n", "port 1\n", "port 2\n", false, 0},
		"keys of other lengths":   {pem("a\nb"), pem("a\nc"), pem("d\ne\nf"), true, 0},
		"a setting after the key": {pem("a") + "on", pem("b") + "on", pem("c") + "off", false, 4},
		"no fixed form":           {"a", "b c", "d e f", true, 0},
	} {
		varies, line := variesSo(file(c.fresh), file(c.twin), file(c.fresh), file(c.got))
		if varies != c.varies || line != c.line {
			t.Errorf("%s: got %v, line %d", name, varies, line)
		}
	}
}

func TestTheFirewallIsReadWithoutWhatChangesByItself(t *testing.T) {
	const ruleset = `table ip nat {
	chain DOCKER {
		tcp dport 8080 dnat to 172.18.0.2:8080
	}
	chain POSTROUTING {
		type nat hook postrouting priority srcnat; policy accept;
		oifname != "br-0123456789ab" ip saddr 172.18.0.0/16 masquerade
	}
}
table inet app {
	set banned {
		type ipv4_addr
		flags dynamic,timeout
		elements = { 192.0.2.1 }
	}
	set trusted {
		type ipv4_addr
		elements = { 192.0.2.1 }
	}
	chain input {
		type filter hook input priority filter; policy drop;
	}
}
`
	read := func(text string) map[Key]Item {
		items := map[Key]Item{}
		readFirewall(text, items)
		return items
	}
	before := read(ruleset)
	after := read(strings.ReplaceAll(ruleset, "192.0.2.1", "192.0.2.2"))
	var got []string
	for _, key := range slices.SortedFunc(maps.Keys(before), compareKeys) {
		if before[key] != after[key] {
			key.Name += ", changed"
		}
		got = append(got, key.Name)
	}
	want := []string{"chain input of table inet app", "set banned of table inet app", "set trusted of table inet app, changed"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestTheHostsOwnRulesForContainersAreCompared(t *testing.T) {
	for _, c := range []struct {
		table, chain, rule string
		counts             bool
	}{
		{"ip filter", "DOCKER-USER", "counter return", false},
		{"ip6 filter", "DOCKER-USER", "return", false},
		{"ip filter", "FORWARD", "counter jump DOCKER-USER", false},
		{"ip filter", "DOCKER-USER", "tcp dport 5432 counter drop", true},
		{"ip filter", "DOCKER-USER", `oifname "docker0" counter return`, true},
		{"inet app", "forward", `iifname "docker0" accept`, true},
	} {
		items := map[Key]Item{}
		readFirewall("table "+c.table+" {\n\tchain "+c.chain+" {\n\t\t"+c.rule+"\n\t}\n}\n", items)
		if counts := len(items) > 0; counts != c.counts {
			t.Errorf("%+v: got %v", c, items)
		}
	}
}
