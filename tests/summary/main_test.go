package main

import (
	"strings"
	"testing"
)

func TestSummary(t *testing.T) {
	run := func(action, output, result string) string {
		return `{"Action":"start","Package":"p"}
{"Action":"output","Package":"p","Test":"TestA","Output":"    a_test.go:1: ` + output + `\n"}
{"Action":"` + action + `","Package":"p","Test":"TestA"}
{"Action":"` + result + `","Package":"p"}`
	}
	for _, c := range []struct {
		name, in     string
		strict, fail bool
		want         string
	}{
		{"pass", run("pass", "fine", "pass"), true, false, "ok   p"},
		{"failure", run("fail", "broken", "fail"), false, true, "broken"},
		{"time-out", run("pause", "stuck", "fail"), false, true, "stuck"},
		{"skip", run("skip", "needs root", "pass"), false, false, "skipped (needs root):\n  TestA"},
		{"skip in CI", run("skip", "needs root", "pass"), true, true, "TestA"},
		{"long form in CI", run("skip", "long form: set X=1", "pass"), true, false, "TestA"},
		{"nothing ran", "", false, true, ""},
		{"cut short", `{"Action":"start","Package":"p"}`, false, true, ""},
	} {
		var out strings.Builder
		if err := summarise(strings.NewReader(c.in), &out, c.strict); (err != nil) != c.fail || !strings.Contains(out.String(), c.want) {
			t.Errorf("%s: error %v, printed %q", c.name, err, out.String())
		}
	}
}
