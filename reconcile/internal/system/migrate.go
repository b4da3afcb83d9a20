package system

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"holdfast/internal/base/observer"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

const (
	migrateTimeout = 10 * time.Minute
	// strayPatience is how long a killed process gets to end.
	strayPatience = 30 * time.Second
)

// Migration is one run of a data surface's migrate.
type Migration struct {
	Command string
	// Dir is where the data really is. OldDir is where it was, if the migration is to move it.
	Dir, OldDir string
	// Hide lists the directories inside the data that the command must not see into.
	Hide     []string
	From, To int64
	Timeout  time.Duration
	Secret   bool
}

// mark is a variable that the command's processes inherit, by which they can be found.
func (m Migration) mark() string { return fmt.Sprintf("HOLDFAST_MIGRATION=%d:%s", m.To, m.Dir) }

// Migrate runs the command. Its failure is the release's.
func Migrate(ctx context.Context, s *System, env Env, m Migration) error {
	if m.Command == "" {
		return nil
	}
	c := proc.Command{Args: proc.Shell(m.Command), Timeout: cmp.Or(m.Timeout, migrateTimeout), Env: []string{
		"HOLDFAST_DATA=" + m.Dir,
		"HOLDFAST_OLD_DATA=" + m.OldDir,
		"HOLDFAST_FROM_SCHEMA=" + strconv.FormatInt(m.From, 10),
		"HOLDFAST_TO_SCHEMA=" + strconv.FormatInt(m.To, 10),
		m.mark(),
	}}
	// A migration that walks the whole directory, as find and chown -R do, would change the snapshot too.
	if s.Host.Rooted() {
		c.Hidden = m.Hide // a command under a root cannot mount for itself
	} else if len(m.Hide) > 0 {
		c.Args = append(hiding(ctx, s, m.Hide), c.Args...)
	}
	defer observer.Begin(ctx, observer.Migration, "the migration of "+m.Dir)()
	err := s.Run(ctx, env, c, m.Secret)
	if err == nil {
		s.FreeDaemons(ctx)
	}
	return report.BlameRelease(err)
}

// hiding returns the beginning of a command to which the directories look empty.
func hiding(ctx context.Context, s *System, dirs []string) []string {
	const script = `while [ "$1" != -- ]; do mount -t tmpfs -o mode=755 holdfast "$1" || exit; shift; done; ` +
		`shift; exec "$@"`
	unshare := []string{"unshare", "--mount", "--propagation", "slave"}
	args := slices.Concat(unshare, proc.Shell(script, dirs...), []string{"--"})
	try := proc.Command{Args: slices.Concat(args, []string{"true"})}
	if err := try.Run(ctx); err != nil {
		where := strings.Join(dirs, " and ")
		s.Note(report.Warnf("snapshot-visible", "the migration could see its own snapshot, in %s: %v", where, err))
		return nil
	}
	return args
}

// EndMigration kills what is left of a migration that failed or was interrupted, which could
// otherwise go on to change the restored data. Only the command's shell dies with holdfast.
func EndMigration(ctx context.Context, m Migration) error {
	report.Step(ctx, "ending the migration", strayPatience+time.Minute)
	deadline := time.Now().Add(strayPatience)
	for {
		left := killMarked(m.mark())
		if left == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("process %d of the migration does not end", left)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// killMarked kills the processes that have a variable. It returns one of them, or 0 if there was none.
func killMarked(variable string) (killed int) {
	mark := []byte("\x00" + variable + "\x00")
	all, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is sound
	for _, path := range all {
		// A process that has ended, or is another user's, has nothing to read.
		variables, _ := os.ReadFile(path)
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		marked := bytes.Contains(append([]byte{0}, variables...), mark)
		if !marked || pid <= 0 || pid == os.Getpid() {
			continue
		}
		if err := syscall.Kill(pid, syscall.SIGKILL); err == nil {
			killed = pid
		}
	}
	return killed
}
