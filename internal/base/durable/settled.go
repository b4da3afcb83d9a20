package durable

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"holdfast/internal/base/report"
)

const (
	// writerWait is how long after a file's last change its writer is waited for.
	// It is well inside the time that systemd gives the supervisor to start.
	writerWait = 8 * time.Second
	// writerGrace is the shortest wait, which is all that a file gets that has long been open.
	writerGrace = time.Second
)

// ReadSettled is ReadFile for a file that a person or another program writes in
// place. It waits while the file is open for writing, and so never returns half of it.
func ReadSettled(ctx context.Context, path string, limit int64) ([]byte, error) {
	f, err := Open(path, limit)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadOpened(ctx, f, limit)
}

// ReadOpened is ReadSettled for a file that the caller has opened for reading.
func ReadOpened(ctx context.Context, f *os.File, limit int64) ([]byte, error) {
	fd := f.Fd()
	began := time.Now()
	for beingWritten(fd) {
		info, err := f.Stat()
		if err != nil {
			return nil, err
		}
		waited := time.Since(began)
		longOpen := waited > writerGrace && time.Since(info.ModTime()) > writerWait
		if waited > writerWait || longOpen {
			return nil, report.Hint(fmt.Errorf("%s is open for writing, so it may not be complete", f.Name()),
				"it is read once its writer closes it; to see who that is, run: fuser -v %s", report.Quote(f.Name()))
		}
		report.Step(ctx, "waiting for a file's writer", time.Minute)
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for the writer of %s: %w", f.Name(), context.Cause(ctx))
		}
	}
	// A child between fork and exec shares the descriptor, so closing would not end the lease.
	defer endLease(fd)
	return io.ReadAll(Limit(f, f.Name(), limit))
}
