package docker

import (
	"context"
	"fmt"
	"time"

	"holdfast/internal/base/proc"
)

// Logged returns the last lines that a container has printed since a moment, on either stream.
// Nothing in them is hidden yet.
func Logged(ctx context.Context, container string, since time.Time, lines int) (proc.Transcript, error) {
	args := []string{"docker", "logs", fmt.Sprint("--tail=", lines)}
	if since.Before(time.Now()) { // unless the clock has been set back
		args = append(args, "--since="+moment(since))
	}
	return proc.Command{Args: append(args, "--", container), Dir: "/"}.Transcribe(ctx)
}

// moment spells a time as Docker reads it.
func moment(t time.Time) string { return fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond()) }
