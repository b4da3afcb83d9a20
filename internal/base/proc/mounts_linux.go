package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/layout"
)

// harmlessDevices are the only ones that a confined command can open, besides its own terminals.
var harmlessDevices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

// isolateMounts gives this thread a view of the machine in which only root and the temporary
// directories can be written, /run is empty, and so is each hidden directory.
func isolateMounts(root, tempDir string, hidden []string) error {
	workDir, err := unix.Getwd()
	if err != nil {
		return fmt.Errorf("find the working directory: %w", err)
	}
	// These two come first, and make sure that no mount below can reach the machine.
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("no mount namespace: %w", err)
	}
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	writable := writableDirs(root, tempDir)
	if err := replaceRun(append(slices.Clip(writable), workDir)); err != nil {
		return err
	}
	devices := existing(harmlessDevices...)
	for _, path := range slices.Concat(writable, devices) {
		if err := bind(path, path); err != nil {
			return err
		}
	}
	if err := replaceTerminals(); err != nil {
		return err
	}
	if err := separateProc(); err != nil {
		return err
	}
	open := slices.Concat(devices, []string{"/run", "/proc", "/dev/pts", "/dev/ptmx"})
	err = makeReadOnly(func(point string) bool { return !slices.Contains(open, point) && !withinAny(point, writable) })
	if err != nil {
		return err
	}
	for _, dir := range hidden {
		if err := mountEmpty(dir); err != nil {
			return err
		}
	}
	// The old working directory is on a mount that may now be covered.
	return os.Chdir(workDir)
}

// writableDirs returns the root and the temporary directories, with none inside another.
func writableDirs(root, tempDir string) []string {
	all := existing(root, "/tmp", "/var/tmp", "/dev/shm")
	// In /run, TMPDIR is usually the directory with the sockets of a user's services.
	for _, dir := range existing(tempDir) {
		if dir != "/" && !layout.Within(dir, "/run") {
			all = append(all, dir)
		}
	}
	slices.Sort(all)
	var dirs []string
	for _, dir := range all {
		if !withinAny(dir, dirs) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// existing returns where the absolute paths really lead, and leaves out those that lead nowhere.
func existing(paths ...string) []string {
	var found []string
	for _, path := range paths {
		if real, err := filepath.EvalSymlinks(path); err == nil && filepath.IsAbs(real) {
			found = append(found, real)
		}
	}
	return found
}

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return layout.Within(path, dir) })
}

// replaceRun puts an empty /run over the machine's, where its services have their sockets
// and pid files. The needed directories stay in sight, and names can still be resolved.
func replaceRun(needed []string) error {
	if len(existing("/run")) == 0 {
		return nil
	}
	old, err := os.Open("/run")
	if err != nil {
		return err
	}
	defer old.Close()
	resolver := existing("/etc/resolv.conf")
	nameServers, _ := os.ReadFile("/etc/resolv.conf") // what the user cannot read, the command does not need
	temporary := existing("/run/lock", os.TempDir())
	if err := mountEmpty("/run"); err != nil {
		return err
	}
	for _, dir := range inRun(slices.Concat(temporary, needed)) {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	for _, dir := range inRun(needed) {
		if err := bind(fmt.Sprint("/proc/self/fd/", old.Fd(), strings.TrimPrefix(dir, "/run")), dir); err != nil {
			return err
		}
	}
	for _, file := range inRun(resolver) {
		if len(existing(file)) > 0 {
			continue
		}
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(file, nameServers, 0o644); err != nil {
			return err
		}
	}
	// On most systems /var/run is a link to /run.
	if slices.Contains(existing("/var/run"), "/var/run") {
		return bind("/run", "/var/run")
	}
	return nil
}

func inRun(paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !strings.HasPrefix(path, "/run/") })
}

// replaceTerminals lets a command make terminals, and keeps it from those of the machine's users.
func replaceTerminals() error {
	if len(existing("/dev/pts", "/dev/ptmx")) < 2 {
		return nil
	}
	const options = "newinstance,ptmxmode=666"
	if err := mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, options); err != nil {
		return err
	}
	return bind("/dev/pts/ptmx", "/dev/ptmx")
}

// separateProc makes each of the kernel's settings in /proc a mount, which can be read-only
// while a process's own files are not. It also hides the machine's processes from root's pkill.
func separateProc() error {
	// Only root may do this. Another user cannot signal the machine's services anyway.
	_ = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "hidepid=ptraceable")
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err == nil || entry.Type() == fs.ModeSymlink {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if info.IsDir() || info.Mode()&0o222 != 0 {
			path := "/proc/" + entry.Name()
			if err := bind(path, path); err != nil {
				return err
			}
		}
	}
	return nil
}

// makeReadOnly closes the chosen mounts to writes, and their devices to all use.
func makeReadOnly(chosen func(point string) bool) error {
	mounts, err := Mounts()
	if err != nil {
		return err
	}
	for _, m := range mounts {
		if !chosen(m.At) {
			continue
		}
		if err := remountReadOnly(m.At); err != nil && !outOfReach(err) {
			return err
		}
	}
	return nil
}

func remountReadOnly(point string) error {
	// A user namespace may not clear these flags. statfs and mount give them the same numbers.
	var st unix.Statfs_t
	_ = unix.Statfs(point, &st) // if they were needed, the mount fails
	kept := uintptr(st.Flags) & (unix.MS_NOSUID | unix.MS_NOEXEC)
	return mount("", point, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NODEV|kept, "")
}

// outOfReach reports whether a mount is covered by another, or closed to this user, and so to the command too.
func outOfReach(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EINVAL, unix.EACCES}, errno)
}

func mountEmpty(dir string) error {
	return mount("holdfast", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755")
}

func bind(from, to string) error { return mount(from, to, "", unix.MS_BIND|unix.MS_REC, "") }

func mount(source, target, filesystem string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, filesystem, flags, options); err != nil {
		return &fs.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}
