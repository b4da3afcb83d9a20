package blocks

import (
	"strings"
	"testing"
)

const block = "# BEGIN holdfast a\nours\n# END holdfast a\n"

func TestABlockComesAndGoesWithoutATrace(t *testing.T) {
	for _, c := range []struct {
		host, want string
		atStart    bool
	}{
		{"", block, false},
		{"x\n", "x\n" + block, false},
		{"x", "x\n" + block, false},
		{"x\r\n\r\n", "x\r\n\r\n" + block, false},
		{"x", block + "x", true},
		{"\ufeffx\n", "\ufeff" + block + "x\n", true},
		{"// BEGIN holdfast b\n// END holdfast b\nx\n", "// BEGIN holdfast b\n// END holdfast b\n" + block + "x\n", true},
	} {
		f, err := Parse(c.host)
		if err != nil {
			t.Fatal(err)
		}
		midLine := f.EndsInMidLine()
		if f.Set("a", block, map[string]Place{"a": {AtStart: c.atStart}}); f.String() != c.want {
			t.Errorf("%q became %q, want %q", c.host, f, c.want)
		}
		if f, err = Parse(f.String()); err != nil {
			t.Fatal(err)
		}
		if f.Remove("a", midLine); f.String() != c.host {
			t.Errorf("%q came back as %q", c.host, f)
		}
	}
}

func TestMarkersAreReadAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{
		strings.ReplaceAll(block, "\n", "\r\n"), "\ufeff" + block, strings.TrimSuffix(block, "\n"),
		"  #  begin Holdfast a \nours\n\t#END holdfast a\n",
	} {
		if f, err := Parse(text); err != nil || Body(f.Block("a")) != "ours\n" || f.String() != text {
			t.Errorf("%q: %v", text, err)
		}
	}
	for _, line := range []string{"echo we BEGIN holdfast a\n", "#APPEND holdfast a\n", "BEGIN holdfast a\n"} {
		if f, err := Parse(line); err != nil || f.Block("a") != "" {
			t.Errorf("%q was taken for a marker: %v", line, err)
		}
	}
}

func TestDamagedMarkersAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"x\n# BEGIN holdfast a\n":                    "begins at line 2, has no END",
		"# END holdfast a\n":                         "line 1 ends the block a, which has no BEGIN",
		block + block:                                "line 4 begins the block a a second time",
		"# BEGIN holdfast a\n# END holdfast b\n":     "no END before the marker at line 2",
		"# BEGIN holdfast b\n" + block + "# END b\n": "no END before the marker at line 2",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	if _, err := Make("a", "#", "x\n# END holdfast a\ny"); err == nil {
		t.Error("a marker inside a block was let through")
	}
}

func FuzzParse(f *testing.F) {
	f.Add("x\n"+block, "body")
	f.Fuzz(func(t *testing.T, text, body string) {
		file, err := Parse(text)
		made, refused := Make("new", "#", body)
		if err != nil || refused != nil {
			return
		} else if file.String() != text {
			t.Fatalf("read as %q", file)
		}
		file.Set("new", made, map[string]Place{"new": {AtStart: len(body)%2 == 0}})
		if again, err := Parse(file.String()); err != nil || again.Block("new") != made {
			t.Fatalf("%q does not read back: %v", file, err)
		}
	})
}
