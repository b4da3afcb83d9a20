package envfile

import (
	"maps"
	"os/exec"
	"strings"
	"testing"
)

var readings = map[string]string{
	"A=1":                          "1",
	"\ufeffA=1\r\n":                "1",
	"B=2\rA=1\r":                   "1",
	"  export\tA = 1  \n":          "1",
	"A=1\nexport A\n":              "1",
	"A=0\nA=1\n":                   "1",
	"# A=2\n; A=3\n\nA=1 # one\n":  "1",
	"A\u00a0=\u00a01\u00a0\n":      "1",
	"A=\nB=2":                      "",
	"A= # nothing\n":               "",
	"A=''\n":                       "",
	"A=#fff\n":                     "#fff",
	"A=a#b=c\n":                    "a#b=c",
	"A=two words\n":                "two words",
	"A=it's\nB=it's\n":             "it's",
	`A=$27&/$(id)\n`:               `$27&/$(id)\n`,
	`A='$B \ " # x' # comment`:     `$B \ " # x`,
	`A="\"\\\$ \n $B ' #"`:         `"\$ \n $B ' #`,
	`A='it'\''s'`:                  "it's",
	"A='one\r\n\r\nB=2 '\r\n":      "one\n\nB=2 ",
	"A=\"one \\\r\ntwo\"\r\n":      "one two",
	"A=\"grüße 世界\"\u00a0# note\n": "grüße 世界",
	"A=\xe9t\xe9\n":                "\xe9t\xe9",
}

func TestParseReadsWhatPeopleWrite(t *testing.T) {
	for text, want := range readings {
		values, err := Parse("state.env", []byte(text))
		if got, ok := values["A"]; err != nil || !ok || got != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestParseRefusesWithLineAndWithoutValue(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\r\nhunter2\r\n":              "state.env:2: expected KEY=VALUE",
		"A: hunter2":                      "state.env:1: expected KEY=VALUE",
		"1A=hunter2":                      "state.env:1: expected KEY=VALUE",
		"=hunter2":                        "state.env:1: expected KEY=VALUE",
		"A='1\n2'\nB=\"hunter2\n":         "state.env:3: the quote that opens the value of B is never closed",
		"A='x' hunter2":                   "state.env:1: the value of A goes on",
		"\xff\xfeA\x00=\x00":              "UTF-16",
		strings.Repeat("\n", SizeLimit+1): "limit of 16 MiB",
	} {
		_, err := Parse("state.env", []byte(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestSetKeepsEveryOtherByte(t *testing.T) {
	for _, c := range []struct{ before, value, after string }{
		{"", "1", "A=1\n"},
		{"B=2", "", "B=2\nA=''\n"},
		{"\ufeff# note\r\nB=2\r\n", "x\ny", "\ufeff# note\r\nB=2\r\nA='x\r\ny'\r\n"},
		{"A=0\nexport A = \"old\nold\"  # note\nAB=3", "new value", "A=0\nexport A = 'new value'  # note\nAB=3"},
		{"A= # note\n", "1", "A=1 # note\n"},
		{"A = \"1\"\n", "1", "A = \"1\"\n"},
	} {
		if got, err := Set("state.env", []byte(c.before), map[string]string{"A": c.value}); err != nil || string(got) != c.after {
			t.Errorf("%q: got %q, %v; want %q", c.before, got, err, c.after)
		}
	}
	for key, value := range map[string]string{"a": "1", "A=B": "1", "": "1", "A": "x\ry", "B": "\x00"} {
		if _, err := Set("state.env", nil, map[string]string{key: value}); err == nil {
			t.Errorf("%q=%q was accepted", key, value)
		}
	}
}

func TestShReadsWhatSetWrites(t *testing.T) {
	for _, value := range []string{"", "a b", "$27 & / # \\", "it's \"$(id)\" `id` \\", "one\\\ntwo'\n", "~"} {
		data, err := Set("state.env", nil, map[string]string{"A": value})
		if err != nil {
			t.Fatal(err)
		}
		if out, err := exec.Command("sh", "-c", string(data)+`printf %s "$A"`).Output(); err != nil || string(out) != value {
			t.Errorf("sh read %q as %q (%v), want %q", data, out, err, value)
		}
	}
}

// Setting one key gives it that value, and changes no other.
func FuzzSet(f *testing.F) {
	for text, value := range readings {
		f.Add([]byte(text), value+"'")
	}
	f.Add([]byte(`B=''\`), "x")
	f.Fuzz(func(t *testing.T, data []byte, value string) {
		want, err := Parse("f", data)
		if err != nil || strings.ContainsAny(value, "\r\x00") {
			return
		}
		want["A"] = value
		edited, err := Set("f", data, map[string]string{"A": value})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := Parse("f", edited); err != nil || !maps.Equal(got, want) {
			t.Fatalf("%q became %q: got %q, %v; want %q", data, edited, got, err, want)
		}
	})
}

func TestSetChangesSeveralKeysAtOnce(t *testing.T) {
	got, err := Set("state.env", []byte("C=1 # c\r\nA=1\r\nB='same'"), map[string]string{"A": "long value", "B": "same", "C": "", "E": "5", "D": "4"})
	if want := "C='' # c\r\nA='long value'\r\nB='same'\r\nD=4\r\nE=5\r\n"; err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
}
