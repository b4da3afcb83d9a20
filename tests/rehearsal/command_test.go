//go:build linux

package rehearsal

import (
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

func TestBadInputIsRefusedWithWhatToDo(t *testing.T) {
	t.Parallel()
	v := newVendor(t, map[string]string{
		"new/manifest.yaml":    plain,
		"needy/manifest.yaml":  "surfaces: [{id: c, out: /etc/app.conf, content: '{{DOMAIN}} {{PORT}}'}]",
		"broken/manifest.yaml": "surfaces: [{id: c, out: /etc/app.conf, template: missing.tpl}]",
		"bare/etc/hostname":    "bare", "notes.txt": "no archive",
	})
	for args, want := range map[string][]string{
		"nowhere":                   {"nowhere", "give a release's directory"},
		"broken":                    {"missing.tpl"},
		"new --from notes.txt":      {"notes.txt"},
		"new --base warty":          {`"warty" is not a suite`, "--base trixie"},
		"new --base bare":           {"has no systemd", "install systemd"},
		"new --base notes.txt":      {"cannot be unpacked", "give a tar archive"},
		"new --seed nothing":        {"--seed", "nothing"},
		"new --identity notes.txt":  {"notes.txt"},
		"new --junit notes.txt/a":   {"notes.txt"},
		"needy --set PORT=80":       {"no value for DOMAIN", "--set DOMAIN=VALUE"},
		"new --from needy --site x": {"needy: no value for DOMAIN, PORT"},
	} {
		v.refuses(1, want, strings.Fields(args)...)
	}
	for args, want := range map[string]string{
		"new --only instal":         "give one of install, quiet",
		"new --junit bare":          "plain file",
		"new --base=":               "--base is empty",
		"new --set DOMAIN":          "KEY=VALUE",
		"new --settle=-1s":          "negative",
		"new --shell --json":        "shell",
		"new --site a --set SITE=b": "SITE is given two values",
	} {
		v.refuses(2, []string{want}, strings.Fields(args)...)
	}

	v.env = []string{"PATH=/nowhere"}
	v.refuses(1, []string{"systemd-nspawn", "apt-get install systemd-container"}, "new")
	v.refuses(1, []string{"apt-get install slirp4netns"}, "new", "--network")
	v.shell(`mkdir tools; ln -s "$(command -v systemd-nspawn)" "$(command -v nsenter)" tools`)
	v.env = []string{"PATH=" + v.dir + "/tools", "HOLDFAST_TEST_CACHE=" + t.TempDir()}
	v.refuses(1, []string{"apt-get install mmdebstrap"}, "new")

	v.shell(`chmod 755 .. . "$2"`)
	cmd := v.command("new")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	_, stderr, _ := run(t, cmd)
	wantText(t, stderr, "only root", "sudo")
}

// A shutdown stops every process for a moment. The script outlasts that, as deliver --wait does on a busy machine.
func TestACommandMayBeStoppedOnAHost(t *testing.T) {
	t.Parallel()
	v := newVendor(t, map[string]string{
		"new/manifest.yaml": "surfaces: []",
		"seed":              `(until grep -q '^State:.T' /proc/$$/status; do sleep 0.05; done; sleep 0.2; kill -CONT $$) & kill -STOP $$`,
	})
	v.rehearse(nil, "new", "--only", "upgrade", "--seed", "seed")
}

func TestASeedThatFailsOrHangsIsNamed(t *testing.T) {
	t.Parallel()
	v := newVendor(t, map[string]string{
		"new/manifest.yaml": plain, "fails": "echo no such table; exit 3", "hangs": "echo waiting; cat; sleep 1d",
	})
	v.rehearse(failures{"upgrade": {"the seed script has not ended after 1s", "--script-timeout"}},
		"new", "--only", "upgrade", "--seed", "hangs", "--script-timeout", "1s")

	// The same run shows the table, the shell and the report for CI.
	cmd := v.command("new", "--only", "upgrade,same", "--seed", "fails", "--shell", "--junit", "out/report.xml")
	cmd.Stdin = strings.NewReader("echo on $(hostname) at $(cat /var/lib/holdfast/known-good); false\n")
	stdout, _, status := run(t, cmd)
	wantText(t, stdout, "upgrade    FAILS  the seed script fails, with exit status 3\n                    no such table\n",
		"same       -      not run, since upgrade fails\n", "on rehearsal at empty")
	var report struct {
		Cases []struct {
			Name    string    `xml:"name,attr"`
			Failure string    `xml:"failure"`
			Skipped *struct{} `xml:"skipped"`
		} `xml:"testsuite>testcase"`
	}
	testkit.Check(t, xml.Unmarshal(testkit.Must(os.ReadFile(v.dir+"/out/report.xml")), &report))
	if status != 1 || len(report.Cases) != 2 || report.Cases[1].Skipped == nil {
		t.Fatalf("exit status %d, with %+v", status, report)
	}
	wantText(t, report.Cases[0].Failure, "no such table")
}

// stuck is a rehearsal whose seed script never ends.
type stuck struct {
	*exec.Cmd
	dir, cgroup string
	processes   []string
}

// stick starts one, and returns once that script runs.
func (v *vendor) stick(base, cache string) stuck {
	v.t.Helper()
	before := testkit.Must(filepath.Glob(cache + "/runs/*"))
	s := stuck{Cmd: v.command("new", "--base", base, "--only", "upgrade", "--seed", "seed", "--script-timeout", "1h")}
	testkit.Check(v.t, s.Start())
	testkit.Eventually(v.t, "the seed script", func() bool {
		for _, mark := range testkit.Must(filepath.Glob(cache + "/runs/*/host*/upper/seeding")) {
			if dir := filepath.Join(mark, "../../.."); !strings.Contains(strings.Join(before, " "), dir) {
				s.dir = dir
			}
		}
		return s.dir != ""
	})
	s.cgroup = string(testkit.Must(os.ReadFile(s.dir + "/cgroup")))
	list := testkit.Must(exec.Command("find", s.cgroup, "-name", "cgroup.procs", "-exec", "cat", "{}", "+").Output())
	s.processes = strings.Fields(string(list))
	if len(s.processes) < 4 {
		v.t.Fatalf("the host has only the processes %v", s.processes)
	}
	return s
}

func (s stuck) populated() bool {
	events, _ := os.ReadFile(s.cgroup + "/cgroup.events")
	return strings.Contains(string(events), "populated 1")
}

func (s stuck) wantGone(t *testing.T) {
	t.Helper()
	for _, path := range []string{s.dir, s.cgroup} {
		if _, err := os.Lstat(path); err == nil {
			t.Errorf("%s is left", path)
		}
	}
}

func TestNothingIsLeftAfterAnInterruptOrAKill(t *testing.T) {
	t.Parallel()
	base := builtBase(t)
	v := newVendor(t, map[string]string{"new/manifest.yaml": plain, "seed": "touch /seeding; chattr +i /seeding; exec sleep 1d"})
	cache := v.dir + "/cache"
	v.env = []string{"HOLDFAST_TEST_CACHE=" + cache}

	killed := v.stick(base, cache)
	interrupted := v.stick(base, cache)
	if mounts := string(testkit.Must(os.ReadFile("/proc/self/mountinfo"))); strings.Contains(mounts, cache) {
		t.Errorf("a host's mount shows on this machine:\n%s", mounts)
	}
	if !killed.populated() {
		t.Fatal("the second run has ended the first")
	}
	testkit.Check(t, killed.Process.Kill())
	_ = killed.Wait()
	testkit.Eventually(t, "the killed run's processes to end", func() bool { return !killed.populated() })

	v.rehearse(nil, "new", "--base", base, "--only", "install")
	killed.wantGone(t)
	if !interrupted.populated() {
		t.Fatal("the third run has ended the second")
	}
	testkit.Check(t, interrupted.Process.Signal(os.Interrupt))
	if err := interrupted.Wait(); interrupted.ProcessState.ExitCode() != 1 {
		t.Errorf("after Ctrl-C: %v", err)
	}
	interrupted.wantGone(t)
}

func TestAFullDiskIsNoFaultOfTheRelease(t *testing.T) {
	long(t)
	if !testkit.InOwnMounts(t) {
		return
	}
	base := builtBase(t)
	v := newVendor(t, map[string]string{"new/manifest.yaml": withAction("fill", "cat /dev/zero >/opt/filler")})
	for size, want := range map[string]string{"300M": "the hosts need 1 GiB", "1300M": "is full"} {
		disk, _ := testkit.Disk(t, "ext4", size)
		v.env = []string{"HOLDFAST_TEST_CACHE=" + disk}
		v.refuses(1, []string{want, "HOLDFAST_TEST_CACHE"}, "new", "--base", base, "--only", "install")
		if left := testkit.Must(os.ReadDir(disk + "/runs")); len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	}
}
