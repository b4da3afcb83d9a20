package lockfile

import (
	"bytes"
	"strings"
	"testing"

	"holdfast/internal/base/report"
)

var bookworm = Platform{"bookworm", "amd64"}

func sample() string {
	hash := func(digit string) string { return strings.Repeat(digit, 64) }
	l := Lock{Platform: bookworm, Sources: []string{"deb file:/r bookworm main"}, Installed: []string{"lib:i386"}}
	l.Packages = []Package{
		{"app", "1:2.0-1", "amd64", hash("a"), 10, "file:/r/app.deb", "Depends: lib (>= 1)\nMulti-Arch: foreign\n"},
		{"lib:i386", "1", "i386", hash("b"), 20, "file:/r/lib.deb", ""},
	}
	l.Older = []Package{{"app", "1.0", "all", hash("c"), 30, "file:/r/old.deb", ""}}
	return string(l.Encode())
}

func TestALockAsPeopleSaveItIsTheSameLock(t *testing.T) {
	for _, text := range []string{
		sample(),
		"\ufeff" + strings.ReplaceAll(sample(), "\n", "\r\n"),
		strings.ReplaceAll(sample(), "\n", " \t\n\n# a note\n "),
		strings.ReplaceAll(sample(), " amd64 ", "\t amd64\t"),
		strings.TrimSpace(strings.ReplaceAll(sample(), "aaaa", "AAAA")),
	} {
		l, err := Parse("x", bookworm, []byte(text))
		if err != nil || string(l.Encode()) != sample() {
			t.Errorf("%v:\n%s", err, text)
		}
	}
}

func TestADamagedOrContradictoryLockIsTheReleasesFault(t *testing.T) {
	for _, c := range []struct{ old, new, says string }{
		{"holdfast-lock 1", "holdfast-lock 2", `x:1: the lock has format "2"`},
		{"holdfast-lock 1", "{", "x:1: it is not a lock"},
		{"holdfast-lock 1", "\xff\xfeh\x00", "UTF-16"},
		{"for bookworm", "for trixie", "x:3: the lock is for trixie/amd64, and its file is named for bookworm/amd64"},
		{"for bookworm/amd64", "", "does not say which suite"},
		{"older app", "package app", "x:12: this contradicts line 8, which locks app too"},
		{strings.Repeat("c", 64), strings.Repeat("a", 64), "the same hash to another package"},
		{"1:2.0-1 amd64", "1:2.0-1 arm64", `app is built for "arm64"`},
		{"1:2.0-1", "../x", "exact version"},
		{"package app", "package holdfast", "holdfast's own package"},
		{"aaaa ", "aaa ", "not 64 hexadecimal digits"},
		{" 10 ", " -1 ", "the size of app"},
		{" file:/r/app.deb", "", "a package needs"},
		{"Multi-Arch", "Filename", `"Filename" is not a field`},
		{"older", "<<<<<<< HEAD\nolder", `begins with "<<<<<<<"`},
		{"installed lib:i386", "installed lib=1", "only a name"},
		{"\nend\n", "\nend\nend\n", "something follows"},
	} {
		_, err := Parse("x", bookworm, []byte(strings.Replace(sample(), c.old, c.new, 1)))
		if !report.ReleaseAtFault(err) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%q for %q: %v", c.new, c.old, err)
		}
	}
	for size := range len(sample()) - 1 {
		if _, err := Parse("x", bookworm, []byte(sample()[:size])); !report.ReleaseAtFault(err) {
			t.Fatalf("cut to %d bytes: %v", size, err)
		}
	}
}

func FuzzWhatIsReadCanBeWrittenAndReadAgain(f *testing.F) {
	f.Add([]byte(sample()))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := Parse("x", bookworm, data)
		if err != nil {
			return
		}
		second, err := Parse("x", bookworm, first.Encode())
		if err != nil || !bytes.Equal(first.Encode(), second.Encode()) {
			t.Errorf("%v:\n%s", err, first.Encode())
		}
	})
}
