package proc

import (
	"context"
	"os"
	"strings"
)

// BootID identifies this boot of the host, in one word. A container shares the
// kernel's own id across its boots, so the start time of its init is added.
func BootID() string {
	const startTime = 19                                    // its place in stat, after the command's name
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without /proc, all boots look alike
	stat, _ := os.ReadFile("/proc/1/stat")
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= startTime {
		return strings.TrimSpace(string(id)) + "/"
	}
	return strings.TrimSpace(string(id)) + "/" + fields[startTime]
}

// Reboot asks the init system for an orderly reboot, and does not wait for it.
func Reboot(ctx context.Context) error {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return Command{Args: []string{"reboot"}}.Run(ctx)
	}
	return Command{Args: []string{"systemctl", "reboot"}}.Run(ctx)
}
