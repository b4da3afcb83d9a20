package testkit

import (
	"net"
	"syscall"
	"testing"
)

// macOS cannot tie a program to its parent.
func endsWithTests() *syscall.SysProcAttr { return nil }

// Address returns a free address on loopback. macOS would not let a server share a port that stays bound.
func Address(t testing.TB) string {
	t.Helper()
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	Check(t, err)
	defer l.Close()
	return l.Addr().String()
}
