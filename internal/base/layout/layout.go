// Package layout says where holdfast's files are, and is the only code that
// applies the root: with HOLDFAST_ROOT set, every path of the host is under it.
package layout

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// The environment variables that move the layout.
const (
	RootVar    = "HOLDFAST_ROOT"
	LibexecVar = "HOLDFAST_LIBEXEC"
)

// holdfast's own directories, as the host sees them.
const (
	EtcDir     = "/etc/holdfast"
	StateDir   = "/var/lib/holdfast"
	RunDir     = "/run/holdfast"
	LibexecDir = "/usr/lib/holdfast"
)

// CommandNotes is the directory, in StateDir, of the notes that show which run commands reboot the host.
const CommandNotes = "commands"

// Layout locates one host's files. The zero value is the real host.
type Layout struct {
	// Root is absolute and free of links, or empty for the real host.
	Root    string
	libexec string
}

// New returns the layout under root, which need not exist yet. An empty root
// means HOLDFAST_ROOT or, failing that, the real host.
func New(root string) (Layout, error) {
	l := Layout{libexec: os.Getenv(LibexecVar)}
	if l.libexec != "" && !filepath.IsAbs(l.libexec) {
		return l, fmt.Errorf("%s=%s is not an absolute path", LibexecVar, l.libexec)
	}
	if root == "" {
		root = os.Getenv(RootVar)
	}
	abs, err := filepath.Abs(cmp.Or(root, "/"))
	if err == nil {
		abs, err = Layout{}.Resolve(abs)
	}
	if err != nil {
		return l, fmt.Errorf("cannot use the root: %w", err)
	}
	l.Root = strings.TrimSuffix(abs, "/")
	return l, nil
}

// Rooted reports whether this is a directory standing in for a host, where
// units, signals, nftables and sysctl are out of bounds.
func (l Layout) Rooted() bool { return l.Root != "" }

// Path returns where an absolute path of the host really is.
func (l Layout) Path(hostPath string) string {
	if !filepath.IsAbs(hostPath) {
		hostPath = "/" + hostPath
	}
	// Not Join, which would clean it again: a converge comes here several times for each file.
	return cmp.Or(l.Root+strings.TrimSuffix(filepath.Clean(hostPath), "/"), "/")
}

// HostPath undoes Path.
func (l Layout) HostPath(path string) string {
	if !Within(path, l.Root) {
		return path
	}
	return cmp.Or(path[len(l.Root):], "/")
}

// Etc returns a path in the operator's directory.
func (l Layout) Etc(elem ...string) string { return l.join(EtcDir, elem) }

// State returns a path in the directory of markers, records and saved files.
func (l Layout) State(elem ...string) string { return l.join(StateDir, elem) }

// Run returns a path in the directory of locks and live status.
func (l Layout) Run(elem ...string) string { return l.join(RunDir, elem) }

// IsPackageSource reports whether a path of the host says where packages come from, or which keys apt trusts.
func IsPackageSource(path string) bool {
	return Within(path, "/etc/apt") || Within(path, "/usr/share/keyrings")
}

// ConvergeLock returns the file whose lock is held by whoever changes the host.
func (l Layout) ConvergeLock() string { return l.Run("converge.lock") }

// Libexec returns a path in the directory of the launcher and the script.
func (l Layout) Libexec(elem ...string) string { return l.join(cmp.Or(l.libexec, LibexecDir), elem) }

// Versions returns a path in the directory of versions.
func (l Layout) Versions(elem ...string) string {
	return filepath.Join(l.Libexec("versions"), filepath.Join(elem...))
}

// Program returns the path of the packaged program.
func (l Layout) Program() string { return l.Path("/usr/bin/holdfast") }

func (l Layout) join(dir string, elem []string) string {
	return filepath.Join(l.Root, dir, filepath.Join(elem...))
}

// Within reports whether the clean path is dir or lies below it.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && (rest == "" || rest[0] == '/')
}
