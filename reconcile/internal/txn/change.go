package txn

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/reconcile/internal/system"
)

// State is what a driver finds at a target, or is to put there.
type State struct {
	Exists bool   `json:"exists"`
	SHA256 string `json:"sha256,omitempty"`
	// Mode holds the permission bits and, for anything but a regular file, the bits of its type.
	Mode uint32 `json:"mode,omitempty"`
	// UID and GID are -1 in a new state that leaves them to the kernel.
	UID int `json:"uid,omitempty"`
	GID int `json:"gid,omitempty"`
	// Text is whatever else the driver needs, such as a table's listing. It is stored, so it is never a secret.
	Text string `json:"text,omitempty"`
}

// IsDir reports whether the state is that of a directory.
func (s State) IsDir() bool { return s.Mode&unix.S_IFMT == unix.S_IFDIR }

// PathOf returns the host's path in a target, or "" if it has none. A target is
// either a path, or a namespace and a name. The name may end in a colon and a path.
func PathOf(target string) string {
	if strings.HasPrefix(target, "/") {
		return target
	}
	if i := strings.Index(target, ":/"); i >= 0 {
		return target[i+1:]
	}
	return ""
}

// Content opens the bytes of a new state.
type Content func() (io.ReadCloser, error)

// Bytes returns data as Content.
func Bytes(data []byte) Content {
	return func() (io.ReadCloser, error) { return Memory{bytes.NewReader(data)}, nil }
}

// Memory is content that nobody can change while it is read, so its hash needs no second check.
type Memory struct{ *bytes.Reader }

// Close does nothing.
func (Memory) Close() error { return nil }

// Change takes one target from an old state to a new one.
type Change struct {
	// Driver is the stored name of By.
	Driver string `json:"driver"`
	Target string `json:"target"`
	Old    State  `json:"old"`
	New    State  `json:"new"`
	// Detail is for a driver whose undo needs more than the two states.
	Detail json.RawMessage `json:"detail,omitempty"`
	// Private marks a target that holds, or held, a secret or an override.
	Private bool `json:"private,omitempty"`
	// Late is set if the content is made only after the other changes, so its hash is not known in advance.
	Late bool `json:"late,omitempty"`
	// OnlyWhole has the change undone only once all that followed it is, as for one
	// that keeps services from starting on a mix.
	OnlyWhole bool `json:"only_whole,omitempty"`
	// Staged marks a change of a later round whose commit has not begun, so there is nothing to restore.
	Staged bool `json:"staged,omitempty"`
	// Round counts the rounds before the change's own.
	Round int `json:"round,omitempty"`

	By      Driver  `json:"-"`
	Content Content `json:"-"`
	// Alone has the change staged before any change that follows it. Others are staged in parallel.
	Alone bool `json:"-"`
	// index is the change's place in the journal.
	index int
}

// makesDirectory reports whether the change makes a directory where nothing was. Only Clean takes that away.
func (c *Change) makesDirectory() bool { return !c.Old.Exists && c.New.IsDir() }

// removalDepth returns how deep the path is that the change removes. Any other
// change counts as deeper than all of those.
func (c *Change) removalDepth() int {
	if !c.Old.Exists || c.New.Exists || !strings.HasPrefix(c.Target, "/") {
		return math.MaxInt
	}
	return strings.Count(c.Target, "/")
}

// Difference is something that an undo or a rollback has not put back. Its fields
// other than Message let a later converge look again.
type Difference struct {
	Message string `json:"message"`
	// Target is what differs, if it is something that a release may manage.
	Target string `json:"target,omitempty"`
	// Change is the change that was not undone.
	Change *Change `json:"change,omitempty"`
	// Unit is a unit that should be running.
	Unit string `json:"unit,omitempty"`
	// Action is an action that the host kept from working, and that is to be tried again.
	Action *system.Action `json:"action,omitempty"`
}

// Driver changes one sort of target. Restore, Look and Clean get only what the journal
// stores. They must be safe to repeat, and to call when Set never ran, because
// recovery does not know how far an earlier run got.
type Driver interface {
	// Stage does all that can be done without touching the target.
	Stage(ctx context.Context, c *Change) error
	// Keep makes sure that Restore will be possible.
	Keep(ctx context.Context, c *Change) error
	Set(ctx context.Context, c *Change) error
	Restore(ctx context.Context, c *Change) error
	// Look says, by the host itself, how the target differs from its old state, or returns "". It changes nothing.
	Look(ctx context.Context, c *Change) string
	// Clean removes what the other steps left, once the change stands or is undone.
	Clean(c *Change, stands bool) error
}

// Group is a driver whose changes depend on each other. It gets all of them in one call, when the first one is due.
type Group interface {
	SetAll(ctx context.Context, changes []*Change) error
	RestoreAll(ctx context.Context, changes []*Change) error
}
