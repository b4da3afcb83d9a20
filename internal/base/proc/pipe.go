package proc

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// pipeSize is how much a pipe holds.
const pipeSize = 64 << 10

// pipe carries a command's output to a writer. The pipes of os/exec would drop
// what is still unread after a fixed time, which on a busy host may be all of it.
type pipe struct {
	r, w *os.File
	done chan error
}

func newPipe(to io.Writer) (*pipe, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p := &pipe{r, w, make(chan error, 1)}
	go func() {
		_, err := io.Copy(to, r)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			p.drain(to)
		}
		_ = r.Close() // a command that writes on gets SIGPIPE
		p.done <- err
	}()
	return p, nil
}

// drain passes on what the pipe holds now, without waiting for more.
func (p *pipe) drain(to io.Writer) {
	raw, err := p.r.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		buf := make([]byte, pipeSize)
		if n, _ := syscall.Read(int(fd), buf); n > 0 {
			_, _ = to.Write(buf[:n]) // the caller already learns that the output did not end
		}
	})
}

// finish is for after the command has exited. It waits until the output ends or
// ctx does. Either way, all that the command itself wrote has then been passed on.
func (p *pipe) finish(ctx context.Context) error {
	_ = p.w.Close()
	defer context.AfterFunc(ctx, func() { _ = p.r.SetReadDeadline(time.Now()) })()
	return <-p.done
}
