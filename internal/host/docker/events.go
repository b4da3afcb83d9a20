package docker

import (
	"context"
	"strconv"
	"strings"
	"time"
)

// LastSignal returns when someone last had Docker signal a container, as a stop or a restart does,
// if that was after since. While a container shuts down, nothing else shows that it was asked to.
func (cl *Client) LastSignal(ctx context.Context, since time.Time) (last time.Time) {
	if !Running() {
		return last
	}
	out, _ := cl.Run(ctx, 0, "docker", "events", "--since", moment(since), "--until", moment(time.Now()),
		"--filter", "type=container", "--filter", "event=kill", "--format", "{{.TimeNano}}")
	for text := range strings.FieldsSeq(string(out)) {
		if nanos, err := strconv.ParseInt(text, 10, 64); err == nil {
			last = time.Unix(0, nanos)
		}
	}
	return last
}
