package versions

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
)

const (
	// reserveFile holds room for the markers of a rollback, which frees it on a full disk.
	reserveFile = "reserve"
	reserveSize = 64 << 10
	// probeFile has the prefix that watchers ignore.
	probeFile = ".holdfast-probe"
)

// Writable returns why markers cannot be written, or nil. It writes to find
// out, so a supervisor asks only when it is about to exit for another version. It needs more
// room than a launch does, or the supervisor could exit only to be started again.
func (s Store) Writable() error {
	for _, marker := range []string{countFile, startedFile} {
		// An immutable file cannot be replaced, however much room there is.
		if err := unix.Access(s.host.State(marker), unix.W_OK); errors.Is(err, unix.EPERM) {
			return &os.PathError{Op: "replace", Path: s.host.State(marker), Err: err}
		}
	}
	probe := s.host.State(probeFile)
	if err := durable.MkdirAll(s.host.State(), 0o755); err != nil {
		return err
	}
	if err := durable.Remove(probe); err != nil {
		return err
	}
	createErr := durable.Create(probe, filler(), durable.Perm(0o600))
	removeErr := durable.Remove(probe) // a write that failed may have left a part
	return errors.Join(createErr, removeErr)
}

// keepReserve puts the reserve back if a rollback has used it.
func (s Store) keepReserve() error {
	if info, err := os.Stat(s.host.State(reserveFile)); err == nil && info.Size() >= reserveSize {
		return nil
	}
	return durable.Replace(s.host.State(reserveFile), filler(), 0o600)
}

// writeUrgent is write for the markers of a rollback, which may use the reserve.
func (s Store) writeUrgent(marker, line string) error {
	err := s.write(marker, line)
	if durable.Full(err) && s.remove(reserveFile) == nil {
		return s.write(marker, line)
	}
	return err
}

// filler takes real room even on a filesystem that compresses.
func filler() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), reserveSize) }
