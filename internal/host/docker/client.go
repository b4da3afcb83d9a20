// Package docker is the client of Docker and of both versions of Compose. It finds how a
// project was started from its containers' labels. It knows nothing of releases or plans.
package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// Client runs the docker command, and Compose.
type Client struct {
	// Hide takes what is private out of a text, and Note takes warnings.
	Hide func(string) string
	Note func(...report.Finding)
	// Kept has the IDs of the images that an undo or a rollback has brought back, by the KeptKey of their references.
	// No registry is asked for those.
	Kept map[string]string
	// GoingBack keeps each tag that Docker has as it is. The registry's may stand for the image that has just failed.
	GoingBack bool
	// composers lists the installed versions of Compose, the plugin first.
	composers [][]string
}

// Run runs a command without the release's values, which Compose would let override the stack's own .env.
func (cl *Client) Run(ctx context.Context, timeout time.Duration, args ...string) ([]byte, error) {
	out, err := proc.Command{Args: args, Dir: "/", Timeout: timeout}.Output(ctx)
	return out, proc.HideOutput(err, cl.Hide)
}

// Containers lists every container, running or not. A failure is the host's.
func (cl *Client) Containers(ctx context.Context) (all []*Container, err error) {
	out, err := cl.Run(ctx, 0, "docker", "ps", "--all", "--quiet")
	if ids := strings.Fields(string(out)); err == nil && len(ids) > 0 {
		// If one has just been removed, this fails and still prints the others.
		out, err = cl.Run(ctx, 0, append([]string{"docker", "container", "inspect"}, ids...)...)
		if json.Unmarshal(out, &all) == nil {
			err = nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach Docker: %w", err)
	}
	for _, c := range all {
		c.Name = strings.TrimPrefix(c.Name, "/")
	}
	return slices.DeleteFunc(all, func(c *Container) bool { return c.Label("oneoff") == "True" }), nil
}

// Running reports whether Docker runs. Asking an idle Docker socket would start it.
func Running() bool { return durable.Exists("/run/docker.pid") }

// Present lists the containers if Docker runs.
func (cl *Client) Present(ctx context.Context) []*Container {
	if !Running() {
		return nil
	}
	all, _ := cl.Containers(ctx) // the release may not need Docker at all
	return all
}
