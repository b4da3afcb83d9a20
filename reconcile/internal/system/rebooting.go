package system

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// rebootLimit is how often the host may go down during one command. Once may be a
// power cut or an operator's reboot. Twice in a row is the command's own doing.
const rebootLimit = 2

// runUnlessItReboots runs a run command, unless it is known to reboot the host. A converge
// that a reboot interrupts is undone and tried again, so such a command would loop.
//
// While the command runs, a file holds "BOOT N". N counts the boots in a row in which
// the command was started. The file is deleted when the command ends and the host is still up.
func (actor *Actor) runUnlessItReboots(ctx context.Context, text string, run func() error) error {
	s := actor.Sys
	if !s.Live() {
		return run()
	}
	before := s.Units.Manager(ctx, "SystemState")
	if before == "stopping" {
		return run()
	}
	sum := sha256.Sum256([]byte(actor.Env.dir + "\n" + text))
	path := s.Host.State(layout.CommandNotes, fmt.Sprintf("%x", sum[:8]))
	earlier, _ := durable.ReadFile(path, 1<<10) // usually there is none
	var boot string
	var boots int
	_, _ = fmt.Sscan(string(earlier), &boot, &boots)
	if boot != proc.BootID() {
		boots++
	}
	switch {
	case boots > rebootLimit && actor.undoing:
		return nil
	case boots > rebootLimit:
		err := errors.New("the host went down twice while this command ran, so it seems to reboot the host; " +
			"use an action with reboot: true for that")
		return report.BlameRelease(report.Hint(err, "if something else was the cause, run: holdfast retry"))
	}
	// The note only guards against a loop, so a full disk must not keep the command from running.
	if durable.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = durable.WriteFile(path, fmt.Appendln(nil, proc.BootID(), boots), 0o600)
	}
	err := run()
	if before != "" && s.Units.Manager(ctx, "SystemState") == "" {
		// systemd has gone. After a forced reboot this process follows in a moment, and the note must stay.
		proc.Pause(ctx, 2*time.Second)
	}
	switch {
	case s.ShuttingDown(ctx):
		return report.BlameHost(errors.New("the host began to shut down while this command ran"))
	case actor.undoing && len(earlier) > 0:
		// The command may reboot only on the new files, so this run does not clear it.
		_ = durable.WriteFile(path, earlier, 0o600)
	default:
		_ = durable.Delete(path)
	}
	return err
}
