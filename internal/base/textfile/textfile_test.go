package textfile

import "testing"

func TestMarksAreFoundOnlyWholeAndAtTheStart(t *testing.T) {
	for _, c := range []struct {
		text, withoutBOM, trimmed string
		utf16                     bool
	}{
		{"", "", "", false},
		{BOM, "", "", false},
		{BOM + " a\r\n", " a\r\n", "a", false},
		{"a" + BOM, "a" + BOM, "a" + BOM, false},
		{"\xef\xbb", "\xef\xbb", "\xef\xbb", false},
		{"\xff\xfea", "\xff\xfea", "\xff\xfea", true},
		{"\xfe\xffa", "\xfe\xffa", "\xfe\xffa", true},
	} {
		if got := TrimBOM(c.text); got != c.withoutBOM || string(TrimBOM([]byte(c.text))) != got {
			t.Errorf("TrimBOM(%q) = %q, and %q as bytes", c.text, got, TrimBOM([]byte(c.text)))
		}
		if got := Trim(c.text); got != c.trimmed {
			t.Errorf("Trim(%q) = %q", c.text, got)
		}
		if got := IsUTF16(c.text); got != c.utf16 {
			t.Errorf("IsUTF16(%q) = %t", c.text, got)
		}
	}
}
