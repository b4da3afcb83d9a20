package txn

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"holdfast/reconcile/internal/system"
)

// The drivers. These names are stored in journals and records.
const (
	File      = "file"
	InPlace   = "in-place"
	Directory = "directory"
	Nftables  = "nftables"
	Sysctl    = "sysctl"
)

// State is what a driver finds at a target, or is to put there.
type State struct {
	Exists bool   `json:"exists"`
	SHA256 string `json:"sha256,omitempty"`
	Mode   uint32 `json:"mode,omitempty"`
	// UID and GID are -1 in a new state that leaves them to the kernel.
	UID int `json:"uid,omitempty"`
	GID int `json:"gid,omitempty"`
	// Text is a table's listing or a kernel setting.
	Text string `json:"text,omitempty"`
}

// Content opens the bytes of a new state.
type Content func() (io.ReadCloser, error)

// Bytes returns data as Content.
func Bytes(data []byte) Content {
	return func() (io.ReadCloser, error) { return memory{bytes.NewReader(data)}, nil }
}

// memory is not an io.NopCloser, so that staging can tell that it needs no second look.
type memory struct{ *bytes.Reader }

func (memory) Close() error { return nil }

// Change takes one target from an old state to a new one.
type Change struct {
	Driver string `json:"driver"`
	// Target is a path as the host sees it, a table or a kernel setting.
	Target string `json:"target"`
	Old    State  `json:"old"`
	New    State  `json:"new"`
	// Private marks a file that holds, or held, a secret or an override.
	Private bool `json:"private,omitempty"`
	// Late content is asked for only when the other changes are made, so its hash is not known.
	Late    bool    `json:"late,omitempty"`
	Content Content `json:"-"`
}

// A driver knows one kind of target. Every step but stage and set can be
// repeated, because recovery does not know how far an earlier run got.
type driver interface {
	read(ctx context.Context, target string) (State, error)
	// stage does all that can be done without touching the target.
	stage(ctx context.Context, c *Change) error
	// keep makes sure that restore will be possible.
	keep(ctx context.Context, c *Change) error
	set(ctx context.Context, c *Change) error
	restore(ctx context.Context, c *Change) error
	// clean removes what the other steps left, once the target has the given state for good.
	clean(c *Change, final State) error
}

// A group is a driver whose changes depend on each other. It gets all of them at once, at the turn of the first.
type group interface {
	setAll(ctx context.Context, changes []*Change) error
	restoreAll(ctx context.Context, changes []*Change) error
}

func driverFor(sys *system.System, name string) driver {
	switch name {
	case File:
		return file{sys}
	case InPlace:
		return inPlace{file{sys}}
	case Directory:
		return directory{sys: sys}
	case Nftables:
		return nftables{sys: sys}
	case Sysctl:
		return sysctl{sys: sys}
	}
	return nil
}

// Known reports whether this program has the driver, which a later one may have recorded.
func Known(driver string) bool { return driverFor(nil, driver) != nil }

// OnDisk reports whether the driver's targets are paths.
func OnDisk(driver string) bool { return driver == File || driver == InPlace || driver == Directory }

// Read returns a target's live state.
func Read(ctx context.Context, sys *system.System, driver, target string) (State, error) {
	return driverFor(sys, driver).read(ctx, target)
}

// Verified returns a reader that fails at its end unless r gave bytes with the given hash.
func Verified(r io.Reader, sum, name string) io.Reader {
	h := sha256.New()
	return io.MultiReader(io.TeeReader(r, h), atEnd(func() error {
		if hex.EncodeToString(h.Sum(nil)) != sum {
			return &MismatchError{name}
		}
		return io.EOF
	}))
}

type atEnd func() error

func (f atEnd) Read([]byte) (int, error) { return 0, f() }

// MismatchError says that bytes did not have the hash that was expected of them.
type MismatchError struct{ Name string }

func (e *MismatchError) Error() string { return fmt.Sprintf("%s does not match its checksum", e.Name) }

// idle is embedded by drivers that have nothing to do in some steps.
type idle struct{}

func (idle) stage(context.Context, *Change) error   { return nil }
func (idle) keep(context.Context, *Change) error    { return nil }
func (idle) set(context.Context, *Change) error     { return nil }
func (idle) restore(context.Context, *Change) error { return nil }
func (idle) clean(*Change, State) error             { return nil }
