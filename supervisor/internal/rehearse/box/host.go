package box

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// Where a host sees what it is given.
const (
	// Shared is Host.Shared, which both sides may write.
	Shared = "/run/holdfast-test"
	// Common is the directory that all hosts of a run can read.
	Common = "/run/holdfast-test-common"
)

const (
	// Name is every host's name, so that no file differs by it.
	Name = "rehearsal"
	// bootLimit is as long as the supervisor waits for a boot. shutdownLimit is above the stop timeout of its unit.
	bootLimit     = 5 * time.Minute
	shutdownLimit = 15 * time.Minute
	lifeLimit     = 24 * time.Hour
	// rebooted is the exit status of systemd-nspawn for a container that has asked for a reboot.
	rebooted = 133
	// outsideCapabilities would reach this machine. systemd-nspawn withholds them, and nsenter does not.
	outsideCapabilities = "-sys_module,-sys_time,-sys_rawio,-syslog,-wake_alarm,-mac_admin,-mac_override"
)

// bootScript runs in the host's directory. An empty /run and a plain cgroup v2 make every machine look the same
// to systemd-nspawn, whether or not systemd runs on it. A volatile overlay skips the syncs,
// and needs a new work directory.
const bootScript = `
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/root /run/shared /run/common
rm -rf work
mkdir work
mount -t overlay -o lowerdir=base,upperdir=upper,workdir=work,redirect_dir=on,volatile overlay /run/root ||
	exit 99
mount --bind shared /run/shared
mount --bind common /run/common
mount -t tmpfs tmpfs /sys/fs/cgroup # the kernel mounts no filesystem directly on itself
mount -t cgroup2 cgroup2 /sys/fs/cgroup
exec systemd-nspawn --quiet --directory=/run/root --register=no --keep-unit --private-network --settings=no \
	--link-journal=no --resolv-conf=off --timezone=off --console=read-only \
	--system-call-filter='add_key keyctl bpf' "$@"
`

// noOverlay is the exit status of bootScript if the overlay cannot be mounted.
const noOverlay = 99

// Config is what a host starts from.
type Config struct {
	Base Base
	// Common is the directory that the host sees at Common.
	Common string
	// Env is added to the environment of each command.
	Env []string
	// Network gives the host a way out, through this machine.
	Network bool
}

// Host is one throw-away host. It boots again by itself after a reboot.
type Host struct {
	// Shared is the directory that the host sees at Shared.
	Shared string

	config      Config
	dir, cgroup string
	// life ends, with the reason as its cause, when the host has ended for good or is to end.
	life  context.Context
	end   context.CancelCauseFunc
	ended sync.WaitGroup

	mu sync.Mutex
	// init is the process of the latest boot that was seen, as this machine numbers it.
	init int
	// offline is set while the way out is to stay closed, and disconnect closes it.
	offline    bool
	disconnect func()
}

// NewHost makes a host that has not booted yet.
func (p *Place) NewHost(c Config) (*Host, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	name := "host" + strconv.Itoa(len(p.hosts)+1)
	h := &Host{config: c, dir: filepath.Join(p.Dir, name), cgroup: filepath.Join(p.cgroup, name), disconnect: func() {}}
	h.Shared = filepath.Join(h.dir, "shared")
	h.life, h.end = context.WithCancelCause(context.Background())
	p.hosts = append(p.hosts, h)
	for _, dir := range []string{h.Shared, filepath.Join(h.dir, "upper")} {
		if err := durable.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	// These links keep commas and colons out of the options of mount.
	baseErr := durable.Symlink(c.Base.Dir, filepath.Join(h.dir, "base"))
	commonErr := durable.Symlink(c.Common, filepath.Join(h.dir, "common"))
	return h, errors.Join(baseErr, commonErr)
}

// Start boots the host, and returns once the boot has finished.
func (h *Host) Start(ctx context.Context) error {
	h.ended.Go(func() { h.end(h.live()) })
	return h.AwaitBoot(ctx)
}

// live runs one boot after the other, and returns why there is no further one.
func (h *Host) live() error {
	nspawn := []string{"--machine=" + Name, "--bind=/run/shared:" + Shared, "--bind-ro=/run/common:" + Common, "--boot"}
	// apt's daily jobs would take its lock at some random moment.
	for _, unit := range []string{"console-getty.service", "apt-daily.timer", "apt-daily-upgrade.timer"} {
		nspawn = append(nspawn, "systemd.mask="+unit)
	}
	args := slices.Concat(isolated(), []string{"--cgroup", "sh", "-ec", bootScript, "sh"}, nspawn)
	for {
		err := proc.Command{Args: inCgroup(h.cgroup, args...), Dir: h.dir, Timeout: lifeLimit}.Run(h.life)
		h.mu.Lock()
		h.disconnect()
		h.mu.Unlock()
		if err := removeCgroup(h.cgroup); err != nil {
			return err
		}
		switch proc.ExitCode(err) {
		case rebooted:
			continue
		case noOverlay:
			const hint = "set %s to a directory on ext4, XFS or btrfs; the kernel must be 5.10 or later"
			return report.Hint(fmt.Errorf("cannot make a host's overlay: %w", err), hint, CacheVar)
		}
		if err == nil {
			return errors.New("the host has powered off")
		}
		if h.PID() == 0 {
			return needsPrivileges(fmt.Errorf("a host cannot boot: %w", err))
		}
		return fmt.Errorf("the host has ended: %w", err)
	}
}

// End kills the host. It is safe to repeat.
func (h *Host) End() {
	h.end(errors.New("the host was ended"))
	h.ended.Wait()
}

// PID returns the process of the host's init in the boot that was last awaited.
func (h *Host) PID() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.init
}

// Root returns a path that leads to the host's files in this boot.
func (h *Host) Root() string { return rootOf(h.PID()) }

func rootOf(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/root" }

// Await polls until done says so, the host ends, or the limit has passed.
func (h *Host) Await(ctx context.Context, what string, limit time.Duration, done func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("waited %s for %s", limit, what))
	defer cancel()
	for !done() {
		if h.life.Err() != nil {
			return context.Cause(h.life)
		}
		if !proc.Pause(ctx, 20*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// Up reports whether the boot that was last awaited goes on, with no shutdown in sight.
func (h *Host) Up(ctx context.Context) bool {
	return slices.Contains([]string{"running", "degraded", "starting"}, h.systemState(ctx))
}

func (h *Host) systemState(ctx context.Context, flags ...string) string {
	query := proc.Command{Args: append([]string{"systemctl", "is-system-running"}, flags...), Timeout: bootLimit}
	state, _ := h.Output(ctx, query) // it fails for every state but "running"
	return strings.TrimSpace(string(state))
}

// AwaitBoot waits until a later boot than the one that it last saw has finished.
func (h *Host) AwaitBoot(ctx context.Context) error {
	earlier := h.PID()
	var pid int
	answers := func() bool {
		// Later, init's own children pass through its cgroup too.
		for _, pid = range processesIn(filepath.Join(h.cgroup, "payload", "init.scope")) {
			if pid != earlier && isInit(pid) {
				return durable.Present(rootOf(pid) + "/run/systemd/private")
			}
		}
		return false
	}
	if err := h.Await(ctx, "the host to boot", shutdownLimit, answers); err != nil {
		return err
	}
	h.mu.Lock()
	h.init = pid
	h.mu.Unlock()
	if err := h.connect(ctx); err != nil {
		return err
	}
	h.systemState(ctx, "--wait") // that ends at its limit too, or with the host
	switch h.systemState(ctx) {
	case "running", "degraded":
		return nil
	case "initializing", "starting", "maintenance":
		const list = `systemctl list-jobs --no-legend |
			while read -r _ unit _ state; do [ "$state" != running ] || echo "$unit"; done`
		units, _ := h.Output(ctx, proc.Command{Args: proc.Shell(list)}) // they are only for the message
		return fmt.Errorf("after %s, the host's boot still waits for: %s", bootLimit, report.OneLine(string(units)))
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return h.AwaitBoot(ctx) // it is rebooting again
}

// isInit reports whether a process is the first of its PID namespace.
func isInit(pid int) bool {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status") // it may have ended
	_, numbers, _ := strings.Cut(string(status), "\nNSpid:")
	numbers, _, _ = strings.Cut(numbers, "\n")
	return strings.HasSuffix(numbers, "\t1")
}

// Reboot shuts the host down in order, and returns once it has booted again.
func (h *Host) Reboot(ctx context.Context) error {
	const rebootSignal = unix.Signal(34 + 5) // systemd takes SIGRTMIN+5 for a reboot
	if err := unix.Kill(h.PID(), rebootSignal); err != nil {
		return fmt.Errorf("reboot the host: %w", err)
	}
	return h.AwaitBoot(ctx)
}

// enter returns the command that runs args inside, as root, with nothing of this process's environment.
// The shell forks in place of nsenter, which stops itself for good when a shutdown stops its child for a moment.
func (h *Host) enter(env, args []string) []string {
	return inCgroup(filepath.Join(h.cgroup, "payload", "rehearsal"), slices.Concat(
		[]string{"setpriv", "--bounding-set", outsideCapabilities},
		[]string{"nsenter", "--target", strconv.Itoa(h.PID()), "--all", "--root", "--wd", "--no-fork"},
		[]string{"/usr/bin/env", "-i", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
		[]string{"HOME=/root", "LANG=C.UTF-8"}, h.config.Env, env,
		[]string{"/bin/sh", "-c", `umask 022; "$@"; exit $?`, "sh"}, args,
	)...)
}

// running reports whether the process that was last seen as init still is. Its number may be another's by now.
func (h *Host) running() bool {
	return slices.Contains(processesIn(filepath.Join(h.cgroup, "payload", "init.scope")), h.PID())
}

// Run runs a command inside.
func (h *Host) Run(ctx context.Context, c proc.Command) error {
	return h.inside(c, func(c proc.Command) error { return c.Run(ctx) })
}

// Output runs a command inside, and returns its standard output even if it fails.
func (h *Host) Output(ctx context.Context, c proc.Command) (out []byte, err error) {
	err = h.inside(c, func(c proc.Command) error {
		out, err = c.Output(ctx)
		return err
	})
	return out, err
}

func (h *Host) inside(c proc.Command, run func(proc.Command) error) error {
	if !h.running() {
		return errors.New("the host is down")
	}
	c.Args = h.enter(c.Env, c.Args)
	c.Env = nil
	err := run(c)
	// The command is not init's child, so a shutdown would not learn of its end, and would wait for it.
	if h.running() {
		_ = unix.Kill(h.PID(), unix.SIGCHLD)
	}
	return err
}

// Shell gives the user a shell inside.
func (h *Host) Shell() error {
	if !h.running() {
		return errors.New("the host is down, so there is no shell to open")
	}
	const start = `cd; if command -v bash >/dev/null; then exec bash -l; else exec sh -l; fi`
	err := proc.Interactive(h.enter([]string{"TERM=" + os.Getenv("TERM")}, proc.Shell(start))...)
	if proc.ExitCode(err) >= 0 {
		return nil // that is the status of whatever was typed last
	}
	return err
}

// Daemons returns the names of the processes that run outside every service and container.
func (h *Host) Daemons() (names []string) {
	for _, dir := range cgroupsBelow(filepath.Join(h.cgroup, "payload", "system.slice")) {
		unit := filepath.Base(dir)
		if !strings.HasSuffix(unit, ".scope") || strings.HasPrefix(unit, "docker-") {
			continue
		}
		for _, pid := range processesIn(dir) {
			// A daemon's own children come and go, so only those that init has adopted count.
			stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
			_, rest, _ := strings.Cut(string(stat), "(")
			end := strings.LastIndex(rest, ") ")
			if end >= 0 && strings.Fields(rest[end:])[2] == strconv.Itoa(h.PID()) {
				names = append(names, rest[:end])
			}
		}
	}
	return names
}
