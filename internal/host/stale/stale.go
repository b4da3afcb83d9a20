// Package stale finds the processes that still run a program or a library which has been replaced on the disk.
// It only reads /proc, and starts no program.
package stale

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/release"
)

// Process is a process that runs replaced code.
type Process struct {
	PID int
	// Start tells it from a later process with the same number.
	Start string
	// Program is the name of its program.
	Program string
	// Service is the system service that it belongs to, if any. Login says that it belongs to a user's session.
	Service string
	Login   bool
	// replaced maps the path of each such file to the name under which /proc still shows its old content.
	// That is empty for code which an interpreter has read.
	replaced map[string]string
}

// Find returns the stale processes, but for the caller. modules says when the modules of
// each interpreter last changed, by the start of its program's name, such as "python".
func Find(modules map[string]time.Time) (found []Process) {
	entries, _ := os.ReadDir("/proc") // without /proc, nothing can be told
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		if p := look(pid, modules); len(p.replaced) > 0 {
			found = append(found, p)
		}
	}
	return found
}

// read returns one of a process's files in /proc, which is empty once it has ended.
func read(pid int, name string) string {
	data, _ := os.ReadFile(inProc(pid, name))
	return string(data)
}

func inProc(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func look(pid int, modules map[string]time.Time) Process {
	p := Process{PID: pid, Start: StartOf(pid), replaced: map[string]string{}}
	program, err := os.Readlink(inProc(pid, "exe"))
	if err != nil { // it is a thread of the kernel, or has ended
		return p
	}
	p.Program = filepath.Base(originalName(strings.TrimSuffix(program, deleted)))
	p.Service, p.Login = placeOf(read(pid, "cgroup"))
	// A service may have mounts of its own and still run the host's files. Anything else that has is a container.
	if p.Service == "" && !p.Login && !sameLink(inProc(pid, "ns/mnt"), "/proc/1/ns/mnt") {
		return p
	}
	for path, addresses := range deletedIn(read(pid, "maps")) {
		p.replaced[path] = inProc(pid, "map_files/"+addresses)
	}
	started := timeOf(p.Start)
	for interpreter, changed := range modules {
		if strings.HasPrefix(p.Program, interpreter) && changed.After(started) {
			p.replaced[interpreter] = ""
		}
	}
	if script := scriptOf(pid); script != "" && ChangedAt(script).After(started) {
		p.replaced[script] = ""
	}
	return p
}

func sameLink(a, b string) bool {
	first, _ := os.Readlink(a)
	second, _ := os.Readlink(b)
	return first == second
}

const deleted = " (deleted)"

// originalName undoes what dpkg adds to the name of a file while it replaces it.
func originalName(path string) string {
	return strings.TrimSuffix(strings.TrimSuffix(path, ".dpkg-new"), ".dpkg-tmp")
}

// isInstalled reports whether a path lies where programs and libraries are installed.
// Elsewhere, a program may well run code from a file that it has deleted itself.
func isInstalled(path string) bool {
	dirs := []string{"/usr", "/lib", "/lib32", "/lib64", "/bin", "/sbin", "/opt"}
	return slices.ContainsFunc(dirs, func(dir string) bool { return layout.Within(path, dir) })
}

// deletedIn returns the deleted files of code in the text of /proc/PID/maps, with where each is mapped.
// Java maps its archives as data.
func deletedIn(maps string) map[string]string {
	files := map[string]string{}
	for line := range strings.Lines(maps) {
		// ADDRESSES PERMISSIONS OFFSET DEVICE INODE PATH
		line, isDeleted := strings.CutSuffix(line, deleted+"\n")
		at := strings.IndexByte(line, '/')
		if !isDeleted || at < 0 {
			continue
		}
		words := strings.Fields(line[:at])
		path := originalName(line[at:])
		isCode := len(words) > 1 && (strings.Contains(words[1], "x") || strings.HasSuffix(path, ".jar"))
		if isCode && isInstalled(path) {
			from, to, _ := strings.Cut(words[0], "-")
			files[path] = strings.TrimLeft(from, "0") + "-" + strings.TrimLeft(to, "0")
		}
	}
	return files
}

// scriptOf returns the installed script that a process runs, or "". The kernel puts it after the
// interpreter, which the script's first line names, and after at most one argument.
func scriptOf(pid int) string {
	args := strings.Split(read(pid, "cmdline"), "\x00")
	for _, path := range args[1:min(len(args), 3)] {
		if !isInstalled(path) {
			continue
		}
		interpreter := strings.TrimRight(filepath.Base(args[0]), "0123456789.")
		if line := firstLine(path); strings.HasPrefix(line, "#!") && strings.Contains(line, interpreter) {
			return path
		}
	}
	return ""
}

func firstLine(path string) string {
	f, err := durable.Open(path, release.FileLimit)
	if err != nil {
		return ""
	}
	defer f.Close()
	start := make([]byte, 256)
	n, _ := f.Read(start)
	line, _, _ := strings.Cut(string(start[:n]), "\n")
	return line
}

// placeOf reads the text of /proc/PID/cgroup.
func placeOf(cgroups string) (service string, login bool) {
	for line := range strings.Lines(cgroups) {
		if !strings.HasPrefix(line, "0::") && !strings.Contains(line, ":name=systemd:") {
			continue
		}
		for group := range strings.SplitSeq(strings.TrimSpace(line), "/") {
			switch {
			case group == "user.slice":
				return "", true
			case strings.HasSuffix(group, ".service"):
				return strings.TrimPrefix(group, "_"), false // systemd escapes a name that the kernel might use
			case strings.HasSuffix(group, ".scope"):
				return "", false
			}
		}
	}
	return "", false
}

// OwnService returns the system service that the caller belongs to, or "".
func OwnService() string {
	service, _ := placeOf(read(os.Getpid(), "cgroup"))
	return service
}

// StartOf returns when a process started, in the kernel's ticks since the boot. It is "" once the process has ended.
func StartOf(pid int) string {
	const startTime = 19 // its place in stat, after the command's name
	stat := read(pid, "stat")
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startTime || fields[0] == "Z" {
		return ""
	}
	return fields[startTime]
}

// timeOf turns what StartOf gave into a time of the present clock, rounded up to the next tick.
func timeOf(start string) time.Time {
	const tick = 10 * time.Millisecond
	ticks, _ := strconv.ParseInt(start, 10, 64)
	uptime, _ := os.ReadFile("/proc/uptime")
	seconds, _, _ := strings.Cut(string(uptime), " ")
	sinceBoot, _ := time.ParseDuration(seconds + "s")
	return time.Now().Add(time.Duration(ticks+1)*tick - sinceBoot)
}

// ChangedAt returns when a file was put in its place.
// dpkg gives a file the time of modification that it was built with.
func ChangedAt(path string) time.Time {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return time.Time{}
	}
	return time.Unix(st.Ctim.Unix())
}

// HasSameCode reports whether each file that the process runs has been replaced by one with the same bytes,
// as it has after a rollback.
func (p Process) HasSameCode() bool {
	for path, old := range p.replaced {
		if old == "" {
			continue // what an interpreter has read cannot be compared
		}
		was, oldErr := release.HashFile(old)
		is, newErr := release.HashFile(path)
		if oldErr != nil || newErr != nil || was != is {
			return false
		}
	}
	return true
}

// NewKernel reports whether a kernel has been installed since the boot.
func NewKernel() bool {
	booted := timeOf(StartOf(1))
	kernels, _ := filepath.Glob("/boot/vmlinu[xz]-*") // the pattern is sound
	return slices.ContainsFunc(kernels, func(path string) bool { return madeAt(path).After(booted) })
}
