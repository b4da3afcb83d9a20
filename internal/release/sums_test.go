package release

import (
	"maps"
	"strings"
	"testing"
)

var sumA, sumB = Hash([]byte("a")), Hash([]byte("b"))

func TestParseSumsReadsTheFormsThatPeopleSave(t *testing.T) {
	for form, text := range map[string]string{
		"text":          sumA + "  dir/a b\n",
		"binary":        sumA + " *dir/a b\n",
		"one space":     sumA + " dir/a b",
		"tab":           sumA + "\tdir/a b\n",
		"BSD":           "SHA256 (dir/a b) = " + sumA + "\n",
		"OpenSSL":       "SHA2-256(dir/a b)= " + sumA + "\n",
		"from find":     sumA + "  ./dir/a b\n",
		"Windows":       "\ufeff" + strings.ToUpper(sumA) + "  dir/a b\r\n\r\n",
		"old Mac":       "# sums\r" + sumA + "  dir/a b\r",
		"commented":     "# sums\n\n  " + sumA + "  dir/a b  \n",
		"listed double": sumA + "  dir/a b\n" + sumA + " *./dir/a b\n",
	} {
		got, err := ParseSums("SUMS", []byte(text))
		if err != nil || !maps.Equal(got, map[string]string{"dir/a b": sumA}) {
			t.Errorf("%s: got %v, %v", form, got, err)
		}
	}
}

func TestParseSumsNamesTheLineAtFault(t *testing.T) {
	for text, want := range map[string]string{
		"\n" + sumA + "\n":               "SUMS:2: expected",
		sumA[:40] + "  a\n":              "SUMS:1: expected",
		sumA[:63] + "g  a\n":             "SUMS:1: expected",
		"MD5 (a) = " + sumA + "\n":       "SUMS:1: expected",
		"<html>Not Found</html>":         "SUMS:1: expected",
		sumA + "  a\n" + sumB + "  ./a":  `SUMS:2: "a" is listed again`,
		"\xff\xfec\x00a\x009\x007\x00\n": "UTF-16",
	} {
		if _, err := ParseSums("SUMS", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseSums(f *testing.F) {
	for _, seed := range []string{sumA + "  a\n", sumA + " **a\r\n", `\` + sumA + `  a\nb\\c`, "SHA256 ( a) b ) = " + sumB, "\ufeff# x\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		sums, err := ParseSums("SUMS", data)
		if err != nil {
			return
		}
		again, err := ParseSums("SUMS", formatSums(sums))
		if err != nil || !maps.Equal(sums, again) {
			t.Fatalf("%q was written and read back as %q, %v", sums, again, err)
		}
	})
}
