package testkit

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Describe returns a line for dir and for everything in it, with all that a faithful
// copy keeps: type, mode, owner, time, bytes, links and extended attributes.
func Describe(t testing.TB, dir string, skip ...string) string {
	t.Helper()
	var lines strings.Builder
	first := map[uint64]string{}
	Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, _ := filepath.Rel(dir, path)
		if slices.Contains(skip, name) {
			return fs.SkipDir
		}
		var st unix.Stat_t
		Check(t, unix.Lstat(path, &st))
		fmt.Fprintf(&lines, "%q %o %d:%d %v device=%d", name, st.Mode, st.Uid, st.Gid, st.Mtim, st.Rdev)
		if other, ok := first[st.Ino]; ok {
			fmt.Fprintf(&lines, " = %q", other)
		} else {
			first[st.Ino] = name
		}
		if target, err := os.Readlink(path); err == nil {
			fmt.Fprintf(&lines, " -> %q", target)
		} else if entry.Type().IsRegular() {
			content, err := os.ReadFile(path)
			Check(t, err)
			fmt.Fprintf(&lines, " %d %.8x", len(content), sha256.Sum256(content))
		}
		buf := make([]byte, 4096)
		size, err := unix.Llistxattr(path, buf)
		Check(t, err)
		attributes := strings.FieldsFuncSeq(string(buf[:size]), func(r rune) bool { return r == 0 })
		for _, attribute := range slices.Sorted(attributes) {
			size, err := unix.Lgetxattr(path, attribute, buf)
			Check(t, err)
			fmt.Fprintf(&lines, " %s=%x", attribute, buf[:size])
		}
		lines.WriteString("\n")
		return nil
	}))
	return lines.String()
}
