package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
)

// Postgres is a PostgreSQL server of one test's own, on a socket in a temporary directory.
type Postgres struct {
	bin, dir  string
	databases atomic.Int64
}

// StartPostgres starts a server with the given settings, such as "fsync=off", and stops it when the test ends.
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	// Debian keeps the server's programs off the PATH.
	initdb := "initdb"
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		initdb = found[len(found)-1]
	}
	Need(t, initdb)
	initdb, _ = exec.LookPath(initdb)
	// It is not t.TempDir, whose path is too long for a socket and closed to other users.
	dir, err := os.MkdirTemp("", "postgres")
	Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	p := &Postgres{bin: filepath.Dir(initdb), dir: dir}
	if os.Geteuid() == 0 {
		Check(t, os.Chown(dir, nobody, nobody))
	}
	p.run(t, "initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C", "data")
	args := []string{"-D", "data", "-k", dir, "-c", "listen_addresses="}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	server := p.command("postgres", args...)
	Check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGQUIT)
		_ = server.Wait()
	})
	Eventually(t, "PostgreSQL to start", func() bool {
		return p.command("pg_isready", "-h", dir, "-U", "test", "-d", "postgres").Run() == nil
	})
	return p
}

const nobody = 65534

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, name), args...)
	cmd.Dir = p.dir
	cmd.Env = []string{"LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	// PostgreSQL refuses to run as root.
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

func (p *Postgres) run(t testing.TB, name string, args ...string) {
	t.Helper()
	if out, err := p.command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

// Database makes an empty database, and returns its URL.
func (p *Postgres) Database(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("db", p.databases.Add(1))
	p.run(t, "createdb", "-h", p.dir, "-U", "test", name)
	return "postgres://test@/" + name + "?host=" + p.dir
}
