package testkit

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"
)

// Address returns an address on loopback for a server that the test starts, and may start again.
// The port stays bound until the test ends, so the kernel gives it to nobody else. A
// server that sets SO_REUSEADDR, as Go's do, can listen on it all the same.
func Address(t testing.TB) string {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	Check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	Check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	Check(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(fd)
	Check(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)
}
