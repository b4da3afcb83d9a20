package proc

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/report"
)

// Go can run no code between fork and exec. So a command under a root begins as this
// very program, which confines itself and then becomes the command. Its arguments are
// confineFlag, the root, holdfast's TMPDIR, each hidden directory, "--" and the command.
const (
	confineFlag = "--holdfast-confine-command"
	// refusalFD is where that program says why it could not confine itself. The command does not inherit it.
	refusalFD = 3
)

// keptCapabilities let root own and change the root's files, and run a service
// as its user. Mounts, devices, the network's settings and the kernel are left out.
var keptCapabilities = []int{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETFCAP, unix.CAP_LINUX_IMMUTABLE,
	unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_SETPCAP, unix.CAP_SYS_CHROOT, unix.CAP_KILL, unix.CAP_AUDIT_WRITE,
	unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_RAW,
}

// This is in init so that it also works in another program that embeds the engine.
func init() {
	if len(os.Args) < 2 || os.Args[1] != confineFlag {
		return
	}
	syscall.CloseOnExec(refusalFD)
	err := becomeCommand(os.Args[2:])
	fmt.Fprint(os.NewFile(refusalFD, "refusal"), err)
	os.Exit(1)
}

// becomeCommand returns only if it fails.
func becomeCommand(args []string) error {
	// Namespaces and capabilities belong to a thread.
	runtime.LockOSThread()
	end := slices.Index(args, "--")
	if end < 2 || end == len(args)-1 {
		return errors.New("no root, or no command")
	}
	command := args[end+1:]
	program, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	if err := isolateMounts(args[0], args[1], args[2:end]); err != nil {
		return err
	}
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("give up privileges: %w", err)
	}
	return syscall.Exec(program, command, os.Environ())
}

// runConfined does what run does, to a command that is kept within root.
func runConfined(cmd *exec.Cmd, root string, hidden []string, run func() error) error {
	refusal, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer refusal.Close()
	cmd.Path = "/proc/self/exe"
	// The command's own TMPDIR may be a value of the release, which must not choose what it can change.
	cmd.Args = slices.Concat([]string{"holdfast", confineFlag, root, os.TempDir()}, hidden, []string{"--"}, cmd.Args)
	cmd.ExtraFiles = []*os.File{w}
	if !mayMount() {
		inUserNamespace(cmd.SysProcAttr)
	}
	err = run()
	_ = w.Close()
	if err == nil {
		return nil
	}
	if cmd.Process == nil && deniesNamespace(err) {
		return unconfined(fmt.Errorf("no user namespace: %w", err))
	}
	if why, _ := io.ReadAll(refusal); len(why) > 0 {
		return unconfined(errors.New(string(why)))
	}
	return err
}

// deniesNamespace tells the ways in which a kernel refuses a user namespace from a command's own failure to start.
func deniesNamespace(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	refusals := []syscall.Errno{unix.EPERM, unix.EACCES, unix.EINVAL, unix.ENOSPC, unix.EUSERS, unix.EROFS}
	return slices.Contains(refusals, errno)
}

func unconfined(cause error) error {
	return report.Hint(fmt.Errorf("%w: %w", report.ErrUnconfined, cause),
		"run holdfast as root (in a container, with CAP_SYS_ADMIN), or allow this user to make user namespaces")
}

// inUserNamespace lets the child mount, while it stays the same user.
func inUserNamespace(attributes *syscall.SysProcAttr) {
	attributes.Cloneflags = unix.CLONE_NEWUSER
	attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
	attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
	attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
}

func mayMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && os.Geteuid() == 0 && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// dropCapabilities decides what the next program has: keptCapabilities for root, and none for another user.
func dropCapabilities() error {
	// Without this, root would get every capability back with the next program.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held, kept [2]unix.CapUserData
	if err := unix.Capget(&header, &held[0]); err != nil {
		return err
	}
	for _, capability := range keptCapabilities {
		word := capability / 32
		bit := uint32(1) << (capability % 32)
		kept[word].Permitted |= held[word].Permitted & bit
		kept[word].Effective = kept[word].Permitted
	}
	return unix.Capset(&header, &kept[0])
}
