package service

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// fileLimit bounds each file that is installed.
const fileLimit = 256 << 20

const rollbackLink = "/usr/sbin/holdfast-rollback"

// layOut installs what `make build` leaves beside program. After `make install`
// the program is the installed one, and its companions are in place already.
func layOut(host layout.Layout, program string) error {
	from := filepath.Dir(program)
	copies := []struct{ from, to string }{
		{filepath.Join(from, "holdfast-launcher"), host.Libexec("launcher")},
		{filepath.Join(from, "rollback.sh"), host.Libexec("rollback.sh")},
		{program, host.Program()},
	}
	inPlace := durable.SameFile(program, host.Program())
	for _, c := range copies {
		needed := c.from
		if inPlace {
			needed = c.to
		}
		if !durable.Present(needed) {
			return report.Hint(fmt.Errorf("%s is missing", needed),
				"run the holdfast in an unpacked tarball or in bin/ after `make build`, or run `make install` first")
		}
	}
	if inPlace {
		return nil
	}
	for _, c := range copies {
		if err := copyFile(c.from, c.to); err != nil {
			return err
		}
	}
	link := host.Path(rollbackLink)
	target, err := filepath.Rel(filepath.Dir(link), host.Libexec("rollback.sh"))
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(filepath.Dir(link), 0o755); err != nil {
		return err
	}
	if err := durable.Remove(link); err != nil {
		return err
	}
	if err := durable.Symlink(target, link); err != nil {
		return err
	}
	if err := durable.SyncDir(filepath.Dir(link)); err != nil {
		return err
	}
	return copyShare(host, from)
}

// copyShare installs the manual and completions, which a host can do without.
func copyShare(host layout.Layout, from string) error {
	if !durable.Present(filepath.Join(from, "share")) {
		return nil
	}
	return fs.WalkDir(os.DirFS(from), "share", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return copyFile(filepath.Join(from, name), host.Path("/usr/"+name))
	})
}

// clearOut removes what layOut and `make install` put on the host.
func clearOut(host layout.Layout) error {
	paths := []string{host.Libexec("launcher"), host.Libexec("rollback.sh"), host.Path(rollbackLink), host.Program()}
	for _, pattern := range []string{
		"lib/systemd/system/holdfast.service",
		"share/holdfast", "share/doc/holdfast", "share/man/man[18]/holdfast*.gz",
		"share/bash-completion/completions/holdfast",
		"share/zsh/vendor-completions/_holdfast",
		"share/fish/vendor_completions.d/holdfast.fish",
	} {
		names, _ := fs.Glob(os.DirFS(host.Path("/usr")), pattern) // only a bad pattern is an error
		for _, name := range names {
			paths = append(paths, host.Path("/usr/"+name))
		}
	}
	var errs []error
	for _, path := range paths {
		errs = append(errs, durable.RemoveAll(path))
	}
	return errors.Join(errs...)
}

func copyFile(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	data, err := durable.ReadFile(from, fileLimit)
	if err != nil {
		return err
	}
	if info.Mode()&0o100 != 0 {
		return put(to, data, 0o755)
	}
	return put(to, data, 0o644)
}

func put(path string, data []byte, mode fs.FileMode) error {
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return durable.WriteFile(path, data, mode)
}
