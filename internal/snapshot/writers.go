package snapshot

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/durable"
	"holdfast/internal/report"
)

const (
	// writerPatience is how long a process gets to close the data after its users were stopped.
	writerPatience = 2 * time.Second
	writerHint     = "end that process, or add its unit to the surface's stop"
)

// writers holds, for each file that is open for writing, a process that has it so.
// It goes by inode, since a container has other names for the same files.
type writers map[durable.Inode]string

func findWriters() writers {
	open := writers{}
	pids, _ := entries("/proc", []string{strconv.Itoa(os.Getpid())})
	for _, pid := range pids {
		// A process may end at any moment, and only root sees into all of them.
		if pid[0] >= '0' && pid[0] <= '9' && open.addDescriptors(pid) {
			open.addMaps(pid)
		}
	}
	return open
}

func (w writers) addDescriptors(pid string) (visible bool) {
	fds, err := entries("/proc/"+pid+"/fd", nil)
	for _, fd := range fds {
		path := "/proc/" + pid + "/fd/" + fd
		// The link's own mode says how the file was opened.
		var link unix.Stat_t
		if unix.Lstat(path, &link) != nil || link.Mode&unix.S_IWUSR == 0 {
			continue
		}
		if file, ok := durable.InodeAt(path); ok {
			w[file] = pid
		}
	}
	return err == nil
}

// addMaps finds the files that a process can write through memory, which it may have closed.
func (w writers) addMaps(pid string) {
	f, err := os.Open("/proc/" + pid + "/maps")
	if err != nil {
		return
	}
	defer f.Close()
	for lines := bufio.NewScanner(f); lines.Scan(); {
		// ADDRESSES PERMISSIONS OFFSET MAJOR:MINOR INODE PATH
		if _, rest, _ := strings.Cut(lines.Text(), " "); len(rest) > 4 && rest[1] == 'w' && rest[3] == 's' {
			var major, minor uint32
			var offset, inode uint64
			if _, err := fmt.Sscanf(rest[5:], "%x %x:%x %d", &offset, &major, &minor, &inode); err == nil {
				w[durable.Inode{Device: unix.Mkdev(major, minor), Number: inode}] = pid
			}
		}
	}
}

// writerError says that a process has a file of the data open for writing.
type writerError struct{ pid, program string }

func (e *writerError) Error() string {
	return fmt.Sprintf("process %s (%s) has it open for writing", e.pid, e.program)
}

func (w writers) refuse(_ string, file durable.Inode) error {
	pid, ok := w[file]
	if !ok {
		return nil
	}
	program, _ := os.ReadFile("/proc/" + pid + "/comm")
	groups, _ := os.ReadFile("/proc/" + pid + "/cgroup")
	about := report.OneLine(string(program))
	if unit := filepath.Base(strings.TrimSpace(string(groups))); strings.HasSuffix(unit, ".service") {
		about += ", of " + report.OneLine(unit)
	}
	return report.Hint(&writerError{pid, about}, "%s", writerHint)
}

// untilNoWriters repeats do for as long as it meets a writer, within writerPatience.
func untilNoWriters(ctx context.Context, do func(writers) error) error {
	for end := time.Now().Add(writerPatience); ; time.Sleep(writerPatience / 20) {
		report.Step(ctx, "looking for writers of the data", stallLimit)
		err := do(findWriters())
		if _, busy := errors.AsType[*writerError](err); !busy || time.Now().After(end) {
			return err
		}
	}
}

// CheckWriters fails if any process has the data open for writing.
func (d *Data) CheckWriters(ctx context.Context) error {
	dir, err := d.host.Resolve(d.Out)
	if err != nil {
		return err
	}
	return d.checkWriters(ctx, dir)
}

func (d *Data) checkWriters(ctx context.Context, dir string) error {
	alive := progress(ctx)
	return untilNoWriters(ctx, func(open writers) error {
		return walk(dir, func(name string, st *syscall.Stat_t) error {
			file := durable.Inode{Device: st.Dev, Number: st.Ino}
			if err := open.refuse(name, file); err != nil {
				return fmt.Errorf("%q: %w", filepath.Join(d.Out, name), err)
			}
			return alive()
		})
	})
}
