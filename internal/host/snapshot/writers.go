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

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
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
		if !openedForWriting(path) {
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
		if m, shared := parseMapping(lines.Text()); shared && m.writable(pid) {
			w[m.inode(pid)] = pid
		}
	}
}

// mapping is a line of /proc/PID/maps.
type mapping struct {
	start, end  uint64
	permissions string
	file        durable.Inode
	path        string
}

// parseMapping returns false for a private mapping, through which no file can change.
func parseMapping(line string) (m mapping, shared bool) {
	// ADDRESSES PERMISSIONS OFFSET MAJOR:MINOR INODE PATH
	if _, rest, _ := strings.Cut(line, " "); len(rest) < 4 || rest[3] != 's' {
		return m, false
	}
	var major, minor uint32
	var offset uint64
	_, err := fmt.Sscanf(line, "%x-%x %s %x %x:%x %d",
		&m.start, &m.end, &m.permissions, &offset, &major, &minor, &m.file.Number)
	m.file.Device = unix.Mkdev(major, minor)
	if i := strings.IndexByte(line, '/'); i >= 0 {
		m.path = line[i:]
	}
	return m, err == nil
}

func (m mapping) link(pid string) string {
	return fmt.Sprintf("/proc/%s/map_files/%x-%x", pid, m.start, m.end)
}

// writable also holds for a mapping that is read-only now, and that the process may make writable.
func (m mapping) writable(pid string) bool {
	return m.permissions[1] == 'w' || openedForWriting(m.link(pid))
}

// inode asks the file itself, since on btrfs and overlayfs the line has another device than the file does.
func (m mapping) inode(pid string) durable.Inode {
	if file, ok := durable.InodeAt(m.link(pid)); ok {
		return file
	}
	// Only root may follow that link.
	if file, ok := durable.InodeAt("/proc/" + pid + "/root" + m.path); ok && file.Number == m.file.Number {
		return file
	}
	return m.file
}

// openedForWriting reads the mode of a link in /proc, which says how its file was opened.
func openedForWriting(link string) bool {
	var st unix.Stat_t
	return unix.Lstat(link, &st) == nil && st.Mode&unix.S_IWUSR != 0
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
	end := time.Now().Add(writerPatience)
	for {
		report.Step(ctx, "looking for writers of the data", stallLimit)
		err := do(findWriters())
		if _, busy := errors.AsType[*writerError](err); !busy || time.Now().After(end) {
			return err
		}
		time.Sleep(writerPatience / 20)
	}
}

// CheckWriters fails if any process has the data open for writing, or a directory that a restore of the copy replaces.
func (d *Data) CheckWriters(ctx context.Context, c Copy) error {
	dir, err := d.realDir()
	if err != nil {
		return err
	}
	return d.checkWriters(ctx, treesOf(d.dirsOf(dir, c)))
}

func (d *Data) checkWriters(ctx context.Context, trees []tree) error {
	alive := progress(ctx)
	return untilNoWriters(ctx, func(open writers) error {
		return walkAll(trees, func(path string, st *syscall.Stat_t) error {
			if err := open.refuse(path, durable.Inode{Device: st.Dev, Number: st.Ino}); err != nil {
				return fmt.Errorf("%q: %w", d.host.HostPath(path), err)
			}
			return alive()
		})
	})
}
