// Package architecture holds the product's source to the layout in ARCHITECTURE.md.
package architecture

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// rows lists the layers, top first. A package imports only from its own row or below.
var rows = [][]string{
	{"launcher"},
	{"supervisor", "fleet"},
	{"reconcile"},
	{"internal/feed"},
	{"internal/release", "internal/host", "internal/versions"},
	{"internal/base", "systemd"},
}

// forTheLauncher lists all that the launcher may be built from, so that it stays small.
var forTheLauncher = []string{
	"internal/versions", "internal/base/durable", "internal/base/proc", "internal/base/layout",
	"internal/base/report", "internal/base/signals", "internal/base/stored", "internal/base/textfile", "systemd",
}

func within(pkg, dir string) bool { return pkg == dir || strings.HasPrefix(pkg, dir+"/") }

func rowOf(pkg string) int {
	return slices.IndexFunc(rows, func(row []string) bool {
		return slices.ContainsFunc(row, func(dir string) bool { return within(pkg, dir) })
	})
}

// eachFile visits the product's Go files, whatever their build tags.
func eachFile(t *testing.T, visit func(name string, file *ast.File)) {
	t.Helper()
	seen := 0
	err := fs.WalkDir(os.DirFS(testkit.Source()), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "testdata" || slices.Contains([]string{".git", "bin", "dist", "examples", "tests", "internal/testkit"}, name)):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), testkit.Source(name), nil, parser.SkipObjectResolution)
		if err == nil {
			seen++
			visit(name, file)
		}
		return err
	})
	if err != nil || seen == 0 {
		t.Fatalf("read %d files: %v", seen, err)
	}
}

func TestImportsPointDown(t *testing.T) {
	eachFile(t, func(name string, file *ast.File) {
		pkg := path.Dir(name)
		if rowOf(pkg) < 0 {
			t.Errorf("%s is in no row", pkg)
		}
		for _, spec := range file.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "holdfast/")
			switch {
			case !ours:
			case rowOf(imported) < rowOf(pkg):
				t.Errorf("%s imports %s, which is not below it", name, imported)
			case (pkg == "launcher" || slices.Contains(forTheLauncher, pkg)) && !slices.Contains(forTheLauncher, imported):
				t.Errorf("%s imports %s, which the launcher must do without", name, imported)
			case within(imported, "internal/host") && within(pkg, "internal/release") && pkg != "internal/release/lint":
				t.Errorf("%s imports %s, but a release's formats know nothing of the host", name, imported)
			case within(pkg, "reconcile") && imported == "internal/versions":
				t.Errorf("%s imports %s, but the engine knows nothing of versions", name, imported)
			}
		}
	})
}

// What the families share is in the package driver. Only their list may import one.
func TestNoFamilyOfKindsImportsAnother(t *testing.T) {
	const list = "reconcile/internal/kinds"
	familyOf := func(pkg string) string {
		below, ok := strings.CutPrefix(pkg, list+"/")
		if !ok {
			return ""
		}
		family, _, _ := strings.Cut(below, "/")
		return family
	}
	listed := 0
	eachFile(t, func(name string, file *ast.File) {
		pkg := path.Dir(name)
		for _, spec := range file.Imports {
			family := familyOf(strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), "holdfast/"))
			if family == "" || family == familyOf(pkg) {
				continue
			}
			if pkg == list {
				listed++
			} else {
				t.Errorf("%s imports the family %s", name, family)
			}
		}
	})
	if listed == 0 {
		t.Errorf("%s imports no family, so this test sees nothing", list)
	}
}

// notOnADisk lists the uses that look like writes, each with what it is really on.
var notOnADisk = []string{
	"internal/host/kernel unix.O_WRONLY",      // /proc/sys
	"internal/host/kernel unix.O_TRUNC",       // the same
	"internal/base/proc os.MkdirAll",          // a confined command's own /run
	"internal/base/proc os.WriteFile",         // the same
	"internal/base/prompt os.O_RDWR",          // /dev/tty
	"supervisor/internal/control unix.Fchmod", // a socket that is not bound yet
}

// onlyIn reports each use of the names, given by package, outside one directory.
// A system call is also matched in its "at" forms.
func onlyIn(t *testing.T, dir string, names map[string]string) {
	inside := 0
	eachFile(t, func(name string, file *ast.File) {
		ast.Inspect(file, func(node ast.Node) bool {
			selector, ok := node.(*ast.SelectorExpr)
			if !ok {
				return true
			}
			pkg, ok := selector.X.(*ast.Ident)
			base := strings.TrimSuffix(strings.TrimSuffix(selector.Sel.Name, "at2"), "at")
			if !ok || !slices.ContainsFunc(strings.Fields(names[pkg.Name]), func(n string) bool { return n == base || n == selector.Sel.Name }) {
				return true
			}
			if within(path.Dir(name), dir) {
				inside++
			} else if !slices.Contains(notOnADisk, path.Dir(name)+" "+pkg.Name+"."+selector.Sel.Name) {
				t.Errorf("%s uses %s.%s, which belongs in %s", name, pkg.Name, selector.Sel.Name, dir)
			}
			return true
		})
	})
	if inside == 0 {
		t.Errorf("found none of the names in %s, so this test sees nothing", dir)
	}
}

func TestOnlyDurableChangesADisk(t *testing.T) {
	const flags = " O_WRONLY O_RDWR O_CREAT O_CREATE O_TRUNC O_APPEND O_TMPFILE"
	const calls = "Creat Mkdir Mknod Mkfifo Rename Unlink Rmdir Link Symlink Chmod Fchmod Chown Fchown Lchown Truncate Ftruncate " +
		"Setxattr Fsetxattr Lsetxattr Removexattr Utimes UtimesNano Fsync Fdatasync"
	onlyIn(t, "internal/base/durable", map[string]string{
		"os":       "Create CreateTemp WriteFile Mkdir MkdirAll MkdirTemp Rename Remove RemoveAll Link Symlink Chmod Chown Lchown Chtimes Truncate CopyFS" + flags,
		"unix":     calls + flags,
		"syscall":  calls + flags,
		"renameio": "WriteFile NewPendingFile TempFile Symlink",
	})
}

// Replacing the running program, as the launcher does, starts no command.
func TestOnlyProcRunsACommand(t *testing.T) {
	onlyIn(t, "internal/base/proc", map[string]string{
		"exec":    "Command CommandContext Cmd",
		"os":      "StartProcess",
		"syscall": "ForkExec StartProcess",
	})
}
