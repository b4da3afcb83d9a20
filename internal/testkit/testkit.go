// Package testkit holds what the tests of several packages share. No program imports it.
package testkit

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Patience bounds a wait. It is long because a test that passes never uses it up.
const Patience = 3 * time.Minute

// The tests' files must have the same modes whoever runs them, and many users have the umask 002.
func init() { syscall.Umask(0o022) }

// Need skips the test unless each thing is there: "root", or a program's name.
// With CI=true the test fails instead.
func Need(t testing.TB, what ...string) {
	t.Helper()
	for _, name := range what {
		if !has(name) {
			skipFor(t, name)
		}
	}
}

func has(name string) bool {
	if name == "root" {
		return os.Geteuid() == 0
	}
	_, err := exec.LookPath(name)
	return err == nil
}

// needCommit is Need for a released commit, which a shallow clone and a source archive lack.
func needCommit(t testing.TB, commit string) {
	t.Helper()
	Need(t, "git")
	if err := exec.Command("git", "-C", Source(), "cat-file", "-e", commit+"^{commit}").Run(); err != nil {
		skipFor(t, "the commit "+commit+", from a clone with all its history")
	}
}

func skipFor(t testing.TB, lacking string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("needs %s, and CI=true allows no skip", lacking)
	}
	t.Skipf("needs %s", lacking)
}

// Long skips the long form of a test, which runs only with the variable set.
// It is the one skip that CI=true allows.
func Long(t testing.TB, variable string) {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Skipf("long form: set %s=1", variable)
	}
}

// InShare picks one case in so many for a quick run, and every case with HOLDFAST_LONG set.
func InShare(index, oneIn int) bool { return os.Getenv("HOLDFAST_LONG") != "" || index%oneIn == 0 }

// Figure prints what a benchmark measured, beside its target.
func Figure(what, measured, target string) {
	fmt.Printf("%-48s %-44s target: %s\n", what, measured, target)
}

// Eventually waits until ok holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; !ok(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %s waiting for: %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// HasOpen reports whether a started command holds the file open, as it does a lock that it waits for.
func HasOpen(cmd *exec.Cmd, path string) bool {
	fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", cmd.Process.Pid))
	return slices.ContainsFunc(fds, func(fd string) bool {
		target, _ := os.Readlink(fd)
		return target == path
	})
}

// WriteTree writes files, named by their paths below dir. One that starts with "#!" is executable.
func WriteTree(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		mode := fs.FileMode(0o644)
		if strings.HasPrefix(content, "#!") {
			mode = 0o755
		}
		Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		Check(t, WithoutForks(func() error { return os.WriteFile(path, []byte(content), mode) }))
	}
}

// WithoutForks runs write while no other test starts a program. A new child holds
// every open file until its exec, and a file that is open for writing cannot be executed.
func WithoutForks(write func() error) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return write()
}

// ReadTree returns every regular file below dir, and each link as "-> TARGET".
// A dir that does not exist is empty.
func ReadTree(t testing.TB, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	if _, err := os.Stat(dir); os.IsNotExist(err) {
		return files
	}
	Check(t, filepath.WalkDir(dir+"/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, _ := filepath.Rel(dir, path)
		switch {
		case entry.Type().IsRegular():
			data, err := os.ReadFile(path)
			files[name] = string(data)
			return err
		case entry.Type() == fs.ModeSymlink:
			target, err := os.Readlink(path)
			files[name] = "-> " + target
			return err
		}
		return nil
	}))
	return files
}
