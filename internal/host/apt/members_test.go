package apt

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"holdfast/internal/base/durable"
	"holdfast/internal/testkit"
)

// handwritten is a control file with all the freedom that dpkg allows.
const handwritten = "package: Odd-One\nVERSION:\t1.0-1\narchitecture: all\nMaintainer: t <t@example.org>\n" +
	"pre-depends: Libc6(>=0:2.36) | other,\n\tthird (<< 2:1.0 )\n" +
	"provides: virtual\nREPLACES: old-one (1.0), two (>1), three (<2)\n" +
	"Description: odd\n Replaces: nothing\n"

func TestADebReadsAsDpkgReadsItWithAnyCompression(t *testing.T) {
	testkit.Need(t, "dpkg-deb")
	dir := t.TempDir()
	testkit.Shell(t, `cd "$1"; umask 022; mkdir -p tree/DEBIAN tree/usr/share; printf %s "$2" >tree/DEBIAN/control
		echo text >tree/usr/share/file; ln -s file tree/usr/share/link`, dir, handwritten)
	for _, compression := range []string{"none", "gzip", "xz"} {
		deb := filepath.Join(dir, compression+".deb")
		testkit.Shell(t, `dpkg-deb -Z"$1" --build "$2/tree" "$3" >/dev/null`, compression, dir, deb)
		ask := []string{"--field", deb, "Package", "Version", "Architecture", "Pre-Depends", "Provides", "Replaces"}
		want := stanza(testkit.Must(exec.Command("dpkg-deb", ask...).Output()))
		got := testkit.Must(control(t.Context(), deb))
		for _, name := range []string{"Package", "Version", "Architecture"} {
			if got.field(name) != want.field(name) {
				t.Errorf("%s: %s is %q, and dpkg says %q", compression, name, got.field(name), want.field(name))
			}
		}
		names := []string{"Pre-Depends", "Provides", "Replaces"}
		if groups := got.relations(names...); len(groups) != 6 || !reflect.DeepEqual(groups, want.relations(names...)) {
			t.Errorf("%s: the relations are %v, and dpkg says %v", compression, groups, want.relations(names...))
		}

		var paths []string
		testkit.Check(t, eachMember(t.Context(), deb, dataPart, func(path string, _ *tar.Header, content io.Reader) {
			paths = append(paths, path+":"+string(testkit.Must(io.ReadAll(content))))
		}))
		if !slices.Equal(paths, []string{"/usr:", "/usr/share:", "/usr/share/file:text\n", "/usr/share/link:"}) {
			t.Errorf("%s: it holds %q", compression, paths)
		}

		testkit.Check(t, os.Truncate(deb, durable.SizeOf(deb)-100))
		if eachMember(t.Context(), deb, dataPart, func(string, *tar.Header, io.Reader) {}) == nil {
			t.Errorf("%s: a file that is cut short reads as whole", compression)
		}
	}
}

func TestOnlyTheListedBytesComeIntoTheCache(t *testing.T) {
	h := &Host{Store: t.TempDir()}
	state := State{Version: "1", Arch: "all"}
	file := filepath.Join(t.TempDir(), "one.deb")
	sum := fmt.Sprintf("SHA256:%x", sha256.Sum256([]byte("listed")))
	refuses := func(what, sum string) {
		t.Helper()
		err := h.storeChecked(t.Context(), file, sum, "one", state)
		kept, _ := os.ReadDir(filepath.Dir(h.cached("one", state)))
		if !errors.Is(err, errOtherBytes) || len(kept) > 0 {
			t.Errorf("%s gives %v, and the cache has %v", what, err, kept)
		}
	}
	refuses("a missing file", sum)
	testkit.Check(t, os.WriteFile(file, []byte("other"), 0o600))
	refuses("a file with other bytes", sum)
	testkit.Check(t, os.WriteFile(file, []byte("listed"), 0o600))
	refuses("a weak checksum", "MD5Sum:"+sum[7:39])

	testkit.Check(t, h.storeChecked(t.Context(), file, sum, "one", state))
	if !hasSum(t.Context(), h.cached("one", state), sum) {
		t.Error("the cache lacks the package")
	}
}
