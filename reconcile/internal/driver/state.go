package driver

import (
	"context"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/layout"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/txn"
)

// The stored names of the drivers that change a path.
const (
	File    = "file"
	InPlace = "in-place"
	// Node is for a change in which a link or a directory takes part. The first released program leaves those alone.
	Node = "node"
	// Directory is for a declared directory. The released program would drop an entry named "directory" as a file.
	Directory = "declared-directory"
	// Parents is for a directory that holdfast makes only to hold files.
	Parents = "directory"
	// ExclusiveTree is for a copied directory that holds nothing else. Its entry only says that it has been so.
	ExclusiveTree = "exclusive-tree"
)

// TreeTarget returns the target of an exclusive copied directory. It names no path, so that a directory surface may
// have the same out.
func TreeTarget(s *manifest.Surface) string { return ExclusiveTree + ":" + strings.Trim(s.Out, "/") }

// ReadPath returns the state of the file, link or directory at a real path.
func ReadPath(ctx context.Context, path string) (txn.State, error) {
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return txn.State{}, nil
	}
	mode := uint32(st.Mode) //nolint:unconvert // 16 bits on macOS
	state := txn.State{Exists: true, Mode: mode, UID: int(st.Uid), GID: int(st.Gid)}
	if state.IsDir() {
		return state, nil
	}
	if !IsLink(state) {
		return ReadFile(ctx, path)
	}
	var err error
	state.Text, err = os.Readlink(path)
	return state, err
}

// LookAtPath says how a path differs from the state that it had, or returns "".
func LookAtPath(ctx context.Context, host layout.Layout, path string, was txn.State) string {
	now, err := ReadPath(ctx, host.Path(path))
	switch {
	case err != nil:
		return path + " cannot be read"
	case now == was:
		return ""
	case now.IsDir() && !was.Exists && mayHoldData(path):
		return ""
	case !was.Exists:
		return path + " is still there"
	case !now.Exists:
		return path + " is missing"
	case SameContent(now, was):
		return path + " has another mode or owner"
	}
	return path + " has other content"
}

// mayHoldData reports whether a path is where services keep their data, which stays on purpose.
func mayHoldData(path string) bool {
	return layout.Within(path, "/var") || layout.Within(path, "/srv")
}

// IsLink reports whether a state is that of a symbolic link.
func IsLink(s txn.State) bool { return s.Mode&unix.S_IFMT == unix.S_IFLNK }

// IsFile reports whether a state is that of a regular file.
func IsFile(s txn.State) bool { return s.Exists && s.Mode&unix.S_IFMT == 0 }

// NewDir is a directory as holdfast makes it when nothing else is asked for.
func NewDir() txn.State { return txn.State{Exists: true, Mode: unix.S_IFDIR | 0o755, UID: -1, GID: -1} }

// NewFile is the same for a file.
func NewFile(secret bool) txn.State {
	if secret {
		return txn.State{Exists: true, Mode: 0o600, UID: -1, GID: -1}
	}
	return txn.State{Exists: true, Mode: 0o644, UID: -1, GID: -1}
}
