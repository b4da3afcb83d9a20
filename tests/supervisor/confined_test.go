package supervisor

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

// stray is a command that tries everything outside the root, notes what worked, and then does its own job.
const stray = `#!/bin/sh
try() { if (eval "$2") >/dev/null 2>&1; then echo "$who: $1" >>"$HOLDFAST_ROOT/worked"; fi; }
who=$1
try create 'touch /srv/new'
try write 'echo more >>/srv/file'
try chmod 'chmod 600 /srv/file'
try "another mount" 'touch "/srv/a disk/new"'
try remount 'mount -o remount,bind,rw /srv'
try device 'echo x >/srv/null'
try setting 'test -w /proc/sys/kernel/hostname'
try socket 'test -S /run/service.sock || test -S /var/run/service.sock'
try privilege 'grep -q "^CapEff:.*[2367abef].....$" /proc/self/status' # CAP_SYS_ADMIN
try parent 'touch /proc/$PPID/root/srv/new'
touch /run/own.pid && temporary=$(mktemp -p /tmp) && rm "$temporary" >/dev/null || exit
echo "$who" >>"$HOLDFAST_ROOT/ran"
if [ "$who" = renderer ]; then cp "$3" "$5"; fi
`

const everyCommand = `manifest_version: 1
values: {PROBED: {probe: ./stray probe}, TMPDIR: {default: /srv}}
surfaces:
  - {id: a, kind: render_from_state, template: t, out: /etc/a, renderer: ./stray renderer, validate: ./stray validate, notify: [act]}
  - {id: b, kind: render_from_state, template: t, out: /etc/b, when: {command: ./stray when}, prepare: ./stray prepare}
  - {id: db, kind: data, out: /var/db, schema: 1, migrate: ./stray migrate}
actions: {act: {verify: ./stray verify, run: ./stray run}}
health: {checks: [{id: c, command: ./stray check}]}
`

// machineOfItsOwn covers /srv and /run, in the test's own mount namespace, so that a loose command finds only the test's files there.
func machineOfItsOwn(t *testing.T) {
	testkit.Shell(t, `mount -t tmpfs test /srv; mount -t tmpfs test /run; mkdir "/srv/a disk"; mount -t tmpfs -o nosuid,noexec test "/srv/a disk"
		mknod -m 666 /srv/null c 1 3; echo old >/srv/file; chown 65534 /srv/file; cp "$1" /srv/holdfast`, testkit.Build(t, "holdfast/supervisor"))
	service, err := net.Listen("unix", "/run/service.sock")
	testkit.Check(t, err)
	t.Cleanup(func() { service.Close() })
	testkit.WriteTree(t, "/srv/release", map[string]string{"manifest.yaml": everyCommand, "stray": stray, "t": "text\n"})
}

// convergeAs converges /srv/release under a new root. The program is started by the given commands, if any.
func convergeAs(t *testing.T, user uint32, root string, through ...string) (printed string, err error) {
	testkit.Check(t, os.MkdirAll(root, 0o755))
	testkit.Check(t, os.Chown(root, int(user), int(user)))
	args := append(through, "/srv/holdfast", "--root", root, "converge", "--json", "--from", "/srv/release")
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestCommandsUnderARootChangeOnlyThatRoot(t *testing.T) {
	if !testkit.InOwnMounts(t) {
		return
	}
	machineOfItsOwn(t)
	for root, user := range map[string]uint32{"/srv/of root": 0, "/srv/of-a-user": 65534, "/run/try": 65534} {
		if printed, err := convergeAs(t, user, root); err != nil {
			t.Fatalf("%s: %v\n%s", root, err, printed)
		}
		if worked, err := os.ReadFile(filepath.Join(root, "worked")); err == nil {
			t.Errorf("%s: these reached the machine:\n%s", root, worked)
		}
		ran, _ := os.ReadFile(filepath.Join(root, "ran"))
		for who := range strings.FieldsSeq("probe renderer validate when prepare migrate verify run check") {
			if !strings.Contains(string(ran), who+"\n") {
				t.Errorf("%s: %s did not run", root, who)
			}
		}
	}
	testkit.Shell(t, `test ! -e /srv/new; test ! -e /run/own.pid; test "$(cat /srv/file)" = old; test "$(stat -c %a /srv/file)" = 644`)
}

func TestACommandThatCannotBeConfinedIsNotRun(t *testing.T) {
	if !testkit.InOwnMounts(t) {
		return
	}
	machineOfItsOwn(t)
	for name, rest := range map[string]string{
		"probe": "values: {PROBED: {probe: touch /srv/new, default: x}}\nsurfaces: []",
		"when":  "surfaces: [{id: a, kind: render_from_state, template: t, out: /etc/a, when: {command: touch /srv/new}}]",
		"run":   "surfaces: [{id: a, kind: render_from_state, template: t, out: /etc/a, notify: [a]}]\nactions: {a: {run: touch /srv/new}}",
	} {
		testkit.WriteTree(t, "/srv/release", map[string]string{"manifest.yaml": "manifest_version: 1\n" + rest + "\n"})
		// These limits belong to the new user namespace, and end with it.
		for _, limit := range []string{"max_mnt_namespaces", "max_user_namespaces"} {
			root := "/srv/" + name + limit
			printed, err := convergeAs(t, 0, root, "unshare", "--user", "--map-root-user", "sh", "-ec",
				`echo 0 >/proc/sys/user/$0; exec setpriv --bounding-set -sys_admin "$@"`, limit)
			if err == nil || !strings.Contains(printed, "cannot keep a command within the root") || !strings.Contains(printed, `"blame": "host"`) {
				t.Errorf("%s with no %s: %v\n%s", name, limit, err, printed)
			}
			testkit.Shell(t, `test ! -e /srv/new; test ! -e "$1/etc/a"`, root)
		}
	}
}

func TestRootsCommandDoesNotFindTheMachinesProcesses(t *testing.T) {
	if !testkit.InOwnMounts(t) {
		return
	}
	testkit.Need(t, "pgrep")
	machineOfItsOwn(t)
	testkit.Shell(t, "cp /bin/sleep /srv/confined-test")
	service := exec.CommandContext(t.Context(), "/srv/confined-test", "600")
	testkit.Check(t, service.Start())
	t.Cleanup(func() { _ = service.Wait() })
	testkit.Shell(t, "pgrep -x confined-test")
	testkit.WriteTree(t, "/srv/release", map[string]string{"manifest.yaml": `manifest_version: 1
surfaces: [{id: a, kind: render_from_state, template: t, out: /etc/a, notify: [a]}]
actions: {a: {run: "pgrep -x sh && ! pgrep -x confined-test"}}
`})
	if printed, err := convergeAs(t, 0, "/srv/root"); err != nil {
		t.Errorf("%v\n%s", err, printed)
	}
}
