package units

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/base/proc"
)

// systemd forgets an inactive unit that nothing wants, and a job's result once the job
// runs again. Its journal forgets neither. These are the ids of its messages there.
const (
	startedMessage   = "39f53479d3a045ac8e11786248231fbf"
	stoppingMessage  = "de5b426a63be47a7b6ac3eaac82e2f6f"
	reloadingMessage = "d34d037fff1847e6ae669a370e694725"
	succeededMessage = "7ad2d189f7e94e70a38c781354912448"
	failedMessage    = "d9b373ed55a64feb8242e02dbe79a49c"
)

// message is something that systemd has logged about a unit.
type message struct {
	ID     string `json:"MESSAGE_ID"`
	Unit   string `json:"UNIT"`
	Micros int64  `json:"__REALTIME_TIMESTAMP,string"`
}

func (m message) time() time.Time { return time.UnixMicro(m.Micros) }

// messages returns this boot's messages with any of the ids, oldest first. filters
// are further arguments of journalctl. A host without a journal has none.
func messages(ctx context.Context, filters []string, ids ...string) (found []message) {
	args := []string{"journalctl", "--boot", "--output=json", "--output-fields=MESSAGE_ID,UNIT", "_PID=1"}
	for _, id := range ids {
		args = append(args, "MESSAGE_ID="+id)
	}
	out, _ := proc.Command{Args: slices.Concat(args, filters)}.Output(ctx)
	for line := range bytes.Lines(out) {
		var m message
		if json.Unmarshal(line, &m) == nil {
			found = append(found, m)
		}
	}
	return found
}

// EndedUnasked returns when an inactive service exited, unless it was stopped.
func (u Status) EndedUnasked(ctx context.Context) time.Time {
	if u.Started.Unix() > 0 {
		// A stop leaves the active state first, and only then ends the process.
		if u.Exited.After(u.Left) {
			return time.Time{}
		}
		return u.Exited
	}
	last := messages(ctx, []string{"--lines=2", "UNIT=" + u.ID}, startedMessage, stoppingMessage, succeededMessage)
	if len(last) == 2 && last[0].ID == startedMessage && last[1].ID == succeededMessage {
		return last[1].time()
	}
	return time.Time{}
}

// LastRunFailed returns when a service's last run ended, if that run failed.
func (u Status) LastRunFailed(ctx context.Context) time.Time {
	last := messages(ctx, []string{"--lines=1", "UNIT=" + u.ID}, succeededMessage, failedMessage)
	if len(last) == 1 && last[0].ID == failedMessage {
		return last[0].time()
	}
	return time.Time{}
}

// Requests returns when systemd last began to stop, restart or reload each unit, if that was after since.
func Requests(ctx context.Context, since time.Time) map[string]time.Time {
	latest := map[string]time.Time{}
	filters := []string{fmt.Sprint("--since=@", since.Unix())}
	for _, m := range messages(ctx, filters, stoppingMessage, reloadingMessage) {
		if m.time().After(since) {
			latest[m.Unit] = m.time()
		}
	}
	return latest
}
