package image

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os/exec"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// zstdLimit is how long one file may take to unpack.
const zstdLimit = time.Hour

var errNoZstd = errors.New("it is compressed with zstd, and the program of that name is not installed")

func isGzip(head []byte) bool { return bytes.HasPrefix(head, []byte("\x1f\x8b\x08")) }
func isZstd(head []byte) bool { return bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")) }

// unpack returns the content of r, which may be compressed.
func unpack(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	head, _ := buffered.Peek(magicSize) // the next read has the same error
	switch {
	case isGzip(head):
		unpacked, err := gzip.NewReader(buffered)
		return unpacked, damaged(err)
	case isZstd(head):
		return unpackZstd(buffered)
	}
	return io.NopCloser(buffered), nil
}

// unpackZstd runs the program. Hosts get their archives plain, and a library would slow every start of theirs.
func unpackZstd(packed io.Reader) (io.ReadCloser, error) {
	if _, err := exec.LookPath("zstd"); err != nil {
		return nil, report.Hint(errNoZstd, "install the package zstd")
	}
	r, w := io.Pipe()
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		zstd := proc.Command{Args: []string{"zstd", "-dc"}, Stdin: packed, Stdout: w, Timeout: zstdLimit}
		w.CloseWithError(zstd.Run(ctx))
	}()
	return running{r, stop, done}, nil
}

// running is the output of a program.
type running struct {
	*io.PipeReader
	stop func()
	done <-chan struct{}
}

// Close returns once the program no longer reads its input.
func (r running) Close() error {
	err := r.PipeReader.Close()
	r.stop()
	<-r.done
	return err
}
