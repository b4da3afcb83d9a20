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
	"syscall"
	"time"

	"holdfast/internal/proc"
	"holdfast/internal/report"
)

const (
	migrateTimeout = 10 * time.Minute
	// strayPatience is how long a killed process gets to end.
	strayPatience = 30 * time.Second
)

// Migration is one run of a data surface's migrate.
type Migration struct {
	Command string
	// Dir is where the data really is. Hide, if set, is a directory in it that the command must not see into.
	Dir, Hide string
	From, To  int64
	Timeout   time.Duration
	Secret    bool
}

// mark is a variable that the command's processes inherit, by which they can be found.
func (m Migration) mark() string { return fmt.Sprintf("HOLDFAST_MIGRATION=%d:%s", m.To, m.Dir) }

// Migrate runs the command. Its failure is the release's.
func Migrate(ctx context.Context, s *System, m Migration) error {
	if m.Command == "" {
		return nil
	}
	c := proc.Command{Args: proc.Shell(m.Command), Timeout: cmp.Or(m.Timeout, migrateTimeout), Env: []string{
		"HOLDFAST_DATA=" + m.Dir, "HOLDFAST_FROM_SCHEMA=" + strconv.FormatInt(m.From, 10), "HOLDFAST_TO_SCHEMA=" + strconv.FormatInt(m.To, 10), m.mark(),
	}}
	if m.Hide != "" && s.Host.Rooted() {
		c.Hidden = []string{m.Hide} // a command under a root cannot mount for itself
	} else if m.Hide != "" {
		// A migration that walks the whole directory, as find and chown -R do, would change the snapshot too.
		hidden := slices.Concat([]string{"unshare", "--mount", "--propagation", "slave"}, proc.Shell(`mount -t tmpfs -o mode=755 holdfast "$1" && shift && exec "$@"`, m.Hide))
		if err := (proc.Command{Args: slices.Concat(hidden, []string{"true"})}).Run(ctx); err == nil {
			c.Args = slices.Concat(hidden, c.Args)
		} else {
			s.Note(report.Warnf("snapshot-visible", "the migration could see its own snapshot, in %s: %v", s.Host.HostPath(m.Hide), err))
		}
	}
	err := s.Run(ctx, c, m.Secret)
	if err == nil {
		s.FreeDaemons(ctx)
	}
	return report.BlameRelease(err)
}

// EndMigration kills what is left of a migration that failed or was interrupted, which could
// otherwise go on to change the restored data. Only the command's shell dies with holdfast.
func EndMigration(ctx context.Context, m Migration) error {
	report.Step(ctx, "ending the migration", strayPatience+time.Minute)
	mark := []byte("\x00" + m.mark() + "\x00")
	for end := time.Now().Add(strayPatience); ; time.Sleep(50 * time.Millisecond) {
		left := 0
		all, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is sound
		for _, path := range all {
			// A process that has ended, or is another user's, has nothing to read.
			if variables, _ := os.ReadFile(path); bytes.Contains(append([]byte{0}, variables...), mark) {
				if pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path))); pid > 0 && pid != os.Getpid() && syscall.Kill(pid, syscall.SIGKILL) == nil {
					left = pid
				}
			}
		}
		if left == 0 {
			return nil
		} else if time.Now().After(end) {
			return fmt.Errorf("process %d of the migration does not end", left)
		}
	}
}
