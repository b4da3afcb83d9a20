package overrides_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

// spoilers each make the override web/site.tpl unusable. They run in the overrides directory.
var spoilers = []struct{ name, script, want string }{
	{"group-writable file", "chmod g+w web/site.tpl", "overrides/web/site.tpl is writable by its group or by others"},
	{"world-writable file", "chmod o+w web/site.tpl", "mend it with: chmod go-w /"},
	{"group-writable directory", "chmod g+w web", "overrides/web is writable"},
	{"group-writable top", "chmod g+w .", "overrides is writable"},
	{"hard link", "ln web/site.tpl ../second", "site.tpl has 2 hard links"},
	{"linked file", "mv web/site.tpl ..; ln -s ../../site.tpl web/site.tpl", "site.tpl is a symbolic link"},
	{"dangling link", "rm web/site.tpl; ln -s gone web/site.tpl", "site.tpl is a symbolic link"},
	{"linked directory", "mv web ..; ln -s ../web web", "overrides/web is a symbolic link"},
	{"linked top", "cd ..; mv overrides real; ln -s real overrides", "overrides is a symbolic link"},
	{"directory", "rm web/site.tpl; mkdir web/site.tpl", "site.tpl is a directory"},
	{"FIFO", "rm web/site.tpl; mkfifo web/site.tpl", "site.tpl is not a regular file"},
}

func TestUnusableOverrideFailsByNameAndChangesNothing(t *testing.T) {
	t.Parallel()
	a, b := newRelease(t, "a", nil), newRelease(t, "b", files{"routes/app.yml": "app 2\n"})
	try := func(t *testing.T, script, want string) {
		h := newHost(t)
		h.override(files{"web/site.tpl": mark})
		h.converge(a)
		sh(t, h.path(overridesDir), script)
		// The surface is fail_soft, which must not soften this.
		h.refused(b, "the override web/site.tpl is unusable", want)
	}
	for _, c := range spoilers {
		t.Run(c.name, func(t *testing.T) { try(t, c.script, c.want) })
	}
	t.Run("too large", func(t *testing.T) { try(t, "truncate -s 16777217 web/site.tpl", "larger than the limit of 16 MiB") })
	t.Run("another owner", func(t *testing.T) {
		testkit.Need(t, "root")
		try(t, "chown 65534 web/site.tpl", "site.tpl is owned by user 65534")
		try(t, "chown 65534 web", "overrides/web is owned by user 65534")
	})
}

// user is an ordinary user's shell, under umask 002, with holdfast and a release source in its home.
type user struct {
	t    *testing.T
	home string
}

func newUser(t *testing.T) user {
	// t.TempDir lies in a directory that only its owner may enter.
	home, err := os.MkdirTemp("", "holdfast-user-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(home)) })
	testkit.WriteTree(t, filepath.Join(home, "source"), source(nil))
	sh(t, home, `cp "$1" holdfast; [ "$(id -u)" != 0 ] || chown -R 65534:65534 .`, testkit.Build(t, "holdfast/supervisor"))
	return user{t, home}
}

func (u user) run(wantStatus int, script string) string {
	u.t.Helper()
	cmd := exec.Command("sh", "-ec", "umask 002; "+script)
	cmd.Dir, cmd.Env = u.home, []string{"PATH=" + u.home + ":" + os.Getenv("PATH"), "HOME=" + u.home, "HOLDFAST_ROOT=" + u.home + "/root"}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != wantStatus || strings.Contains(string(out), mark) {
		u.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestOrdinaryUserUnderUmask002(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	h := &host{t: t, root: u.home + "/root"}
	const edit = "rm -rf root; EDITOR='echo MINE >' holdfast overrides edit web/site.tpl --from source; holdfast converge --from source"
	for _, c := range spoilers {
		u.run(0, edit)
		h.want(files{"srv/site.conf": "MINE\n"})
		u.run(0, "echo >>source/routes/app.yml; cd root/"+overridesDir+"; "+c.script)
		before := h.state()
		contains(t, u.run(1, "holdfast converge --from source"), "the override web/site.tpl is unusable", c.want)
		if after := h.state(); !maps.Equal(before, after) {
			t.Fatalf("%s: the host changed from %q to %q", c.name, before, after)
		}
	}

	// One made by hand breaks the rule three times, and the errors' own commands mend it.
	u.run(0, "rm -rf root; mkdir -p root/"+overridesDir+"/web; echo MINE >root/"+overridesDir+"/web/site.tpl")
	for range 3 {
		_, mend, _ := strings.Cut(u.run(1, "holdfast converge --from source"), "mend it with: ")
		mend, _, _ = strings.Cut(mend, "\n")
		u.run(0, mend)
	}
	u.run(0, "holdfast converge --from source")
	h.want(files{"srv/site.conf": "MINE\n"})

	// A checkout file that this user cannot read stops the import.
	u.run(0, `rm -rf root; mkdir -p root/etc/holdfast; echo 'checkout: /checkout' >root/etc/holdfast/config.yaml
		echo '{"files": {}}' >source/history.json; cp -r source root/checkout; echo MINE >root/checkout/routes/auth.yml`)
	contains(t, u.run(1, "chmod 0 root/checkout/routes/auth.yml; holdfast converge --from source"), "checkout/routes/auth.yml: permission denied")
	u.run(0, "chmod 600 root/checkout/routes/auth.yml; test ! -e root/"+importRecord)
	contains(t, u.run(1, "chmod 300 root/checkout/routes; trap 'chmod 700 root/checkout/routes' EXIT; holdfast converge --from source"), "routes: permission denied")
	u.run(0, "test ! -e root/"+importRecord+"; holdfast converge --from source")
	h.wantOverrides(files{"routes/auth.yml": "MINE\n"})
}
