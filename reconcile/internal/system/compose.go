package system

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"holdfast/internal/proc"
	"holdfast/internal/report"
)

// recreate replaces one service's container, and no other. If the service has
// left the compose file with an undo, or with its release, its container is stopped instead.
func (s *System) recreate(ctx context.Context, a Action) error {
	// Not through s.Run: Compose would let the values override the stack's own .env.
	command := func(args ...string) proc.Command { return proc.Command{Args: args, Dir: "/", Timeout: a.Timeout} }
	const label = "--filter=label=com.docker.compose."
	running, err := command("docker", "ps", "--quiet", label+"service="+a.Name, label+"project.config_files="+a.File).Output(ctx)
	if err != nil { // without an engine that answers, the fault is the host's
		return fmt.Errorf("cannot reach Docker: %w", s.hide(err))
	}
	programs := [][]string{{"docker", "compose"}, {"docker-compose"}}
	i := slices.IndexFunc(programs, func(program []string) bool { return command(append(program, "version")...).Run(ctx) == nil })
	if i < 0 {
		return errors.New("neither docker compose nor docker-compose is installed")
	}
	how := "--force-recreate"
	if a.Dir != "" { // only an earlier release asks, to stop what is gone or, in an undo, to start it again
		how = "--no-recreate"
	}
	err = command(append(programs[i], "-f", a.File, "up", "-d", "--no-deps", how, "--", a.Name)...).Run(ctx)
	if err != nil && (s.Undoing || a.Dir != "") && len(running) > 0 && serviceIsGone(a, err) {
		return s.hide(command(append([]string{"docker", "stop"}, strings.Fields(string(running))...)...).Run(ctx))
	}
	return report.BlameRelease(s.hide(err))
}

// serviceIsGone goes by Compose's own refusal, since its list of services leaves out those with a profile.
func serviceIsGone(a Action, refusal error) bool {
	_, err := os.Stat(a.File)
	return errors.Is(err, fs.ErrNotExist) || strings.HasSuffix(strings.ToLower(refusal.Error()), strings.ToLower("no such service: "+a.Name))
}
