// Command launcher is what the init system starts: it counts a start of the
// selected version and becomes that version's program. It changes only with the
// package, so it is small, and it never refuses to start something.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
)

// When no rollback is possible, the launcher waits before it starts a failing version
// again. The wait doubles, but stays well inside the unit's TimeoutStartSec.
const (
	firstPause = 250 * time.Millisecond
	lastPause  = 4 * time.Second
)

func main() {
	if len(os.Args) > 1 {
		logf("it takes no arguments, and is for the init system to start; see: holdfast --help")
		os.Exit(2)
	}
	host, err := layout.New("")
	if err == nil {
		err = launch(host)
	}
	logf("%s", report.Explain(err))
	os.Exit(1)
}

// launch returns only if nothing could be executed.
func launch(host layout.Layout) error {
	ctx := context.Background()
	l := versions.Launch{Store: versions.On(host), Log: logf}
	var unstartable []string
	for {
		v, starts, ok := l.Next(ctx)
		if !ok {
			// It manages nothing, but it can report, and take a version from a feed.
			logf("there is no version in %s, so the packaged program starts", host.Versions())
			return report.Hint(become(host.Program()), "reinstall the package, or deliver a version")
		}
		if starts > versions.StartLimit {
			pause := pauseBefore(starts)
			logPause(l, v.Name, pause)
			if selectionChanges(l, v.Name, pause) {
				continue
			}
		}
		err := become(v.Program())
		logf("%v", err)
		switch {
		case errors.Is(err, syscall.ETXTBSY):
			l.Uncount(ctx, v.Name)
			l.Skip = append(l.Skip, v.Name)
		case !report.ReleaseAtFault(report.BlameRelease(err)):
			l.Uncount(ctx, v.Name)
			time.Sleep(lastPause)
			return errors.New("that is the host's fault, so the start is not counted")
		case !slices.Contains(unstartable, v.Name):
			l.Unstartable(ctx, v.Name, errors.Unwrap(err))
			unstartable = append(unstartable, v.Name)
		case l.Writable() != nil:
			// Its failure cannot be recorded, and whatever starts instead will stay.
			l.Skip = append(l.Skip, v.Name)
		default:
			err := errors.New("no version can be started")
			return report.Hint(err, "reinstall the package, or deliver a version that works")
		}
	}
}

// pauseBefore returns how long to wait before a start that is past the limit.
func pauseBefore(starts int) time.Duration {
	doublings := min(starts-versions.StartLimit-1, 8) // more could overflow
	return min(firstPause<<doublings, lastPause)
}

func logPause(l versions.Launch, name string, pause time.Duration) {
	if l.Read().Paused() {
		const paused = "holdfast is paused, so there is no rollback, and %s starts again in %s; " +
			"end the pause with: holdfast resume"
		logf(paused, name, pause)
		return
	}
	logf("there is nothing to go back to, so %s starts again in %s; deliver a version that works", name, pause)
}

// become returns only if it fails. The program stays the service's main process.
func become(program string) error {
	err := syscall.Exec(program, []string{program, "run"}, os.Environ())
	return fmt.Errorf("cannot execute %s: %w", program, err)
}

// selectionChanges waits out the pause, and reports whether another version was selected before its end.
func selectionChanges(l versions.Launch, name string, pause time.Duration) bool {
	before, _ := l.Read().Select()
	end := time.Now().Add(pause)
	for time.Now().Before(end) {
		if v, _ := l.Read().Select(); v.Name != before.Name && v.Name != name {
			return true
		}
		time.Sleep(50 * time.Millisecond)
	}
	return false
}

func logf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "holdfast-launcher:", report.Printable(fmt.Sprintf(format, args...)))
}
