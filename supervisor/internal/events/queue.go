package events

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// Subscribe says whether events are queued from now on. What is already queued
// stays, since a rollback may take on_event away only until the next release.
func Subscribe(host layout.Layout, on bool) error {
	return update(host, func(f *file) bool {
		changed := f.Queueing != on
		f.Queueing = on
		return changed
	})
}

// Send gives command each queued event in order, and stops at its first failure.
// An event leaves the queue only after the command has taken it, so after a kill
// the receiver may see an ID twice. With no command, the events stay queued.
func Send(ctx context.Context, host layout.Layout, command string) error {
	f, err := load(host)
	if err != nil || command == "" {
		return err
	}
	for _, id := range f.Queue {
		if f.heldBack(id) {
			break
		}
		if i := f.index(id); i >= 0 {
			if err := sendOne(ctx, host, command, withEvidence(host, f.Events[i])); err != nil {
				return err
			}
		}
		err := update(host, func(f *file) bool {
			f.Queue = slices.DeleteFunc(f.Queue, func(queued int64) bool { return queued == id })
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func sendOne(ctx context.Context, host layout.Layout, command string, event json.RawMessage) error {
	send := proc.Command{
		Args:  proc.Shell(command),
		Dir:   "/",
		Root:  host.Root,
		Stdin: bytes.NewReader(append(event, '\n')),
	}
	err := send.Run(ctx)
	if err == nil {
		return nil
	}
	if errors.Is(err, report.ErrUnconfined) {
		return fmt.Errorf("on_event: %w", err)
	}
	// What it printed may hold the receiver's address and token.
	if status := proc.ExitCode(err); status >= 0 {
		return fmt.Errorf("on_event exited with status %d", status)
	}
	return fmt.Errorf("on_event was killed, or did not end within %s", proc.DefaultTimeout)
}
