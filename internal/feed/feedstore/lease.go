package feedstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"net/http"
	"time"

	"holdfast/internal/base/report"
)

// A bucket's lock is a file that its holder made with a conditional write, rewrites
// every few seconds, and deletes at the end. If it stays the same for long, its
// holder has died, and the next writer takes it over. Each writer measures that
// with its own clock, so the clocks need not agree.
const leaseName = ".lock"

type leaseTimes struct {
	// The holder renews the lock this often, and stops its work after giveUp without
	// success. Others wait until takeOver, so that its last requests have ended.
	renew, giveUp, takeOver time.Duration
}

var defaultLeaseTimes = leaseTimes{renew: 2 * time.Second, giveUp: 15 * time.Second, takeOver: 25 * time.Second}

// lease is one writer's hold on the lock.
type lease struct {
	*bucket
	holder  string
	version string
	// written is when the last successful write of the lock was begun.
	written time.Time
}

func (b *bucket) Lock(ctx context.Context, _ bool, work func(context.Context) error) error {
	l := &lease{bucket: b, holder: rand.Text()}
	if err := l.acquire(ctx); err != nil {
		return err
	}
	// The lock is given back even after an interrupt, or the next writer would wait.
	defer l.release(context.WithoutCancel(ctx))
	// No renewal runs beside the test, so it must end while the lock is still sure.
	testing, cancel := context.WithDeadline(ctx, l.written.Add(l.times.giveUp))
	defer cancel()
	if err := l.checkConditions(testing); err != nil {
		return err
	}
	working, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	done := make(chan struct{})
	kept := make(chan struct{})
	go func() {
		defer close(kept)
		l.keep(context.WithoutCancel(ctx), done, lost)
	}()
	err := work(working)
	close(done)
	<-kept
	if err != nil {
		return cmp.Or(context.Cause(working), err)
	}
	return nil
}

// write replaces the given version of the lock with new bytes, so that its ETag changes.
func (l *lease) write(ctx context.Context, version string) error {
	begun := time.Now()
	written, err := l.swap(ctx, leaseName, []byte(l.holder+" "+rand.Text()+"\n"), version)
	if errors.Is(err, ErrChanged) {
		// The write may have worked, and been repeated because its answer was lost.
		now, readErr := l.Read(ctx, leaseName, errorLimit)
		if readErr == nil && bytes.HasPrefix(now.Data, []byte(l.holder)) {
			written = now.Version
			err = nil
		}
	}
	if err == nil {
		l.version = written
		l.written = begun
	}
	return l.unsupported(err)
}

func (l *lease) acquire(ctx context.Context) error {
	deadline := time.Now().Add(lockWait)
	var seen string
	var since time.Time
	pause := 20 * time.Millisecond
	for time.Now().Before(deadline) {
		now, err := l.Read(ctx, leaseName, errorLimit)
		free := errors.Is(err, fs.ErrNotExist)
		if err != nil && !free {
			return err
		}
		if now.Version != seen || since.IsZero() {
			seen = now.Version
			since = time.Now()
		}
		if free || time.Since(since) > l.times.takeOver {
			if err := l.write(ctx, now.Version); !errors.Is(err, ErrChanged) {
				return err
			}
		}
		select {
		case <-time.After(pause/2 + mathrand.N(pause)):
		case <-ctx.Done():
			return ctx.Err()
		}
		pause = min(2*pause, 500*time.Millisecond)
	}
	return fmt.Errorf("%s/%s: other writers have held the lock for %s", l, leaseName, lockWait)
}

// checkConditions makes a write that the store must take, and then two that it must refuse.
// The first also settles how ETags are spelt, so the others test the spelling that is used.
func (l *lease) checkConditions(ctx context.Context) error {
	if l.version == "" {
		return l.noConditions("ignores")
	}
	if err := l.write(ctx, l.version); err != nil {
		return err
	}
	for _, version := range []string{"", `"00000000000000000000000000000000"`} {
		_, err := l.swap(ctx, leaseName, []byte(l.holder+"\n"), version)
		if err == nil {
			return l.noConditions("ignores")
		}
		if !errors.Is(err, ErrChanged) {
			return l.unsupported(err)
		}
	}
	return nil
}

func (l *lease) unsupported(err error) error {
	e, _ := errors.AsType[storeError](err)
	if e.status == http.StatusNotImplemented || e.Code == "NotImplemented" || errors.Is(err, errRightETagRefused) {
		return l.noConditions("does not support")
	}
	return err
}

func (l *lease) noConditions(how string) error {
	const message = "%s: the store %s conditional writes (If-Match and If-None-Match), " +
		"so two writers could lose each other's changes"
	const next = "nothing was changed; upgrade the store, or keep the feed in a directory and copy that to it"
	return report.Hint(fmt.Errorf(message, l, how), next)
}

// keep renews the lock until done, and calls lost as soon as it cannot be sure of it.
func (l *lease) keep(ctx context.Context, done <-chan struct{}, lost func(error)) {
	gone := report.Hint(fmt.Errorf("%s/%s: the lock could not be kept", l, leaseName), "run the command again")
	for {
		select {
		case <-done:
			return
		case <-time.After(l.times.renew):
		}
		ctx, cancel := context.WithDeadline(ctx, l.written.Add(l.times.giveUp))
		err := l.write(ctx, l.version)
		expired := ctx.Err() != nil
		cancel()
		if expired || errors.Is(err, ErrChanged) {
			l.written = time.Time{}
			lost(gone)
			return
		}
	}
}

// release deletes the lock, unless it may be another's by now. If that fails, the next writer takes it over.
func (l *lease) release(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, l.written.Add(l.times.giveUp))
	defer cancel()
	if ctx.Err() == nil {
		_ = l.Delete(ctx, leaseName)
	}
}
