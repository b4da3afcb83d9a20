// Package control serves HTTP and JSON on /run/holdfast/control.sock, so that an
// admin panel can drive holdfast. docs/openapi.yaml describes it.
//
// Whoever may use the socket may change the host, so only root and the running
// user may: the socket is private, and each peer's user is checked as well.
package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
)

const (
	socketName  = "control.sock"
	headerLimit = 16 << 10
	// clientWait bounds each wait for a client: for its request, and for it to take the answer.
	clientWait = 10 * time.Second
	// shutdownWait is how long answers under way get when the supervisor stops.
	shutdownWait = 500 * time.Millisecond
)

type trustedKey struct{}

// Serve answers requests until stop is called. The caller is the host's only
// supervisor, so a socket that is already there is a dead one's.
func (api API) Serve(ctx context.Context) (stop func(), err error) {
	path := api.Host.Run(socketName)
	listener, err := listen(ctx, api.Host.Run())
	if err != nil {
		return func() {}, fmt.Errorf("%s: %w", path, err)
	}
	server := &http.Server{
		Handler:        http.HandlerFunc(api.serve),
		MaxHeaderBytes: headerLimit,
		ReadTimeout:    clientWait,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, trustedKey{}, trusted(conn.(*net.UnixConn)))
		},
	}
	go func() { _ = server.Serve(listener) }() // it ends with Shutdown
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownWait)
		defer cancel()
		_ = server.Shutdown(ctx)
		_ = durable.Remove(path) // the next supervisor would
	}, nil
}

func listen(ctx context.Context, dirPath string) (net.Listener, error) {
	if err := durable.Remove(dirPath + "/" + socketName); err != nil {
		return nil, err
	}
	dir, err := os.Open(dirPath)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// The file takes the mode that the socket has when it is bound, so it is never open to others.
	private := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	// A socket's address holds 108 bytes, fewer than a root may need.
	listener, err := private.Listen(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
	if err != nil {
		return nil, err
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false) // that address ends with this function
	return listener, nil
}

func trusted(conn *net.UnixConn) (ok bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	err = raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		ok = err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
	})
	return err == nil && ok
}
