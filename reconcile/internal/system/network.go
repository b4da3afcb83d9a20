package system

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/durable"
	"holdfast/internal/proc"
	"holdfast/internal/report"
)

// ListTable returns the live nftables table named by scope ("inet app"), without
// its counters, or "" if there is none.
func (s *System) ListTable(ctx context.Context, scope string) (string, error) {
	list := proc.Command{Args: append([]string{"nft", "--stateless", "list", "table"}, strings.Fields(scope)...), Env: []string{"LC_ALL=C"}}
	out, err := list.Output(ctx)
	if proc.ExitCode(err) == 1 && strings.Contains(err.Error(), "No such file or directory") {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("list the nftables table %s: %w", scope, s.hide(err))
	}
	return string(out), nil
}

// StaticRules returns a listing without the elements of its dynamic sets, which
// traffic changes and which are not drift.
func StaticRules(listing string) string {
	var out strings.Builder
	dynamic, inElements := false, false
	for line := range strings.Lines(listing) {
		text := strings.TrimSpace(line)
		switch {
		case inElements || dynamic && strings.HasPrefix(text, "elements = {"):
			inElements = !strings.HasSuffix(text, "}")
			continue
		case strings.HasPrefix(text, "flags "):
			dynamic = dynamic || strings.Contains(text, "dynamic") || strings.Contains(text, "timeout")
		case strings.HasPrefix(text, "timeout "):
			dynamic = true
		case text == "}":
			dynamic = false
		}
		out.WriteString(line)
	}
	return out.String()
}

// TableScript returns a script that replaces a table with rules in one
// transaction. Older nftables has no "destroy", so the table is added first.
// It all stands on the first line, so that errors give the rules' own line numbers.
func TableScript(scope, rules string) string {
	return fmt.Sprintf("add table %s; delete table %[1]s; %s\n", scope, rules)
}

// LoadTable runs a TableScript or, with check, only has the kernel judge it.
func (s *System) LoadTable(ctx context.Context, script string, check bool) error {
	args := []string{"nft", "--file", "-"}
	if check {
		args = []string{"nft", "--check", "--file", "-"}
	}
	if err := s.hide(proc.Command{Args: args, Stdin: strings.NewReader(script)}.Run(ctx)); err != nil {
		return report.BlameRelease(fmt.Errorf("nft refused the rules: %w", err))
	}
	return nil
}

// sysctlPath swaps dots and slashes, as sysctl(8) does for "net.ipv4.conf.eth0/100.forwarding".
func sysctlPath(key string) string {
	return "/proc/sys/" + strings.NewReplacer(".", "/", "/", ".").Replace(key)
}

// Sysctl returns a kernel setting, with single spaces between its fields.
func Sysctl(key string) (string, error) {
	data, err := durable.ReadFile(sysctlPath(key), 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return "", report.Hint(fmt.Errorf("this kernel has no setting %s: %w", key, fs.ErrNotExist), "load its module in prepare, or give the surface a when")
	}
	return strings.Join(strings.Fields(string(data)), " "), err
}

// SetSysctl changes a kernel setting.
func SetSysctl(key, value string) error {
	fd, err := unix.Open(sysctlPath(key), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("set %s: %w", key, err)
	}
	defer func() { _ = unix.Close(fd) }()
	if _, err := unix.Write(fd, []byte(value+"\n")); err != nil {
		return report.BlameRelease(fmt.Errorf("the kernel refused the value of %s: %w", key, err))
	}
	return nil
}
