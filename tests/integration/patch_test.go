//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/release/debname"
	"holdfast/internal/release/lockfile"
	"holdfast/internal/testkit"
)

// These tests patch a whole host that was built from Debian's main suite alone. It has a base root of
// its own, so they run in a process of their own: see make test-patch.

// patch is a feed with the real security updates for such a host, made on this machine.
type patch struct {
	*testing.T
	dir  string
	lock *lockfile.Lock
	// was holds the versions that the host begins with.
	was map[string]string
}

// mustChange has a package of each source that the patch must include. What Debian has not updated is rebuilt.
var mustChange = []string{"libc6", "openssl", "systemd", "dpkg", "apt"}

func newPatch(t *testing.T) *patch {
	testkit.Long(t, "HOLDFAST_PATCH")
	testkit.Need(t, "root", "apt-get", "nsenter", "busybox")
	t.Setenv("TESTHOST_UNPATCHED", "1")
	p := &patch{T: t, dir: t.TempDir(), was: map[string]string{}}
	h := Boot(t)
	testkit.WriteTree(t, p.dir, map[string]string{
		"status":             h.Read("/var/lib/dpkg/status"),
		"site/manifest.yaml": patchManifest("true"),
	})
	sources := map[string]string{}
	for line := range strings.Lines(h.Must(`dpkg-query -W -f '${Package} ${Version} ${source:Package}\n'`)) {
		words := strings.Fields(line)
		p.was[words[0]] = words[1]
		sources[words[0]] = words[2]
	}
	platform := h.Must(`. /etc/os-release; echo "$VERSION_CODENAME/$(dpkg --print-architecture)"`)
	h.control("down", h.Name)

	p.shell(`holdfast lock site --for "$1" --installed status`, platform)
	p.lock = testkit.Must(lockfile.ReadAll(p.dir + "/site"))[0]
	var rebuilt []string
	for _, one := range p.lock.Packages {
		isUnchanged := func(name string) bool { return sources[name] == sources[one.Name] && p.locked(name) == p.was[name] }
		if slices.ContainsFunc(mustChange, isUnchanged) {
			rebuilt = append(rebuilt, one.URL)
		}
	}
	p.shell(`"$@"`, append([]string{testkit.Source("tests", "integration", "rebuild"), "rebuilt"}, rebuilt...)...)
	args := []string{"--source", "deb [trusted=yes] file:" + p.dir + "/rebuilt ./"}
	for _, line := range p.lock.Sources {
		args = append(args, "--source", line)
	}
	t.Log(p.shell(`holdfast lock site "$@"`, args...))
	p.lock = testkit.Must(lockfile.ReadAll(p.dir + "/site"))[0]
	for _, name := range mustChange {
		if debname.Compare(p.locked(name), p.was[name]) <= 0 {
			t.Fatalf("the lock has %s %s, and the host has %s", name, p.locked(name), p.was[name])
		}
	}
	p.shell(`holdfast release keygen --no-password`)
	return p
}

func patchManifest(check string) string {
	return `manifest_version: 1
surfaces: [{id: servers, kind: package, packages: [postgresql, nginx-light, openssh-server]}]
health:
  timeout: 5s
  checks:
    - {id: web, http: "http://127.0.0.1/"}
    - {id: ssh, tcp: "127.0.0.1:22"}
    - {id: database, command: pg_isready}
    - {id: more, command: "` + check + `"}
`
}

func (p *patch) locked(name string) string {
	i := slices.IndexFunc(p.lock.Packages, func(one lockfile.Package) bool { return one.Name == name })
	if i < 0 {
		return ""
	}
	return p.lock.Packages[i].Version
}

// shell runs a script on this machine. The downloads stay beside the test hosts, for the next run.
func (p *patch) shell(script string, args ...string) string {
	p.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = p.dir
	cmd.Env = append(os.Environ(),
		"PATH="+filepath.Dir(testkit.Build(p, "holdfast/supervisor"))+":"+os.Getenv("PATH"),
		"HOLDFAST_ROOT="+p.dir+"/root",
		"XDG_CACHE_HOME="+filepath.Dir(testkit.Must(testhost("", "root")))+"/patch")
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func (p *patch) publish(version, check string) {
	p.Helper()
	testkit.WriteTree(p, p.dir, map[string]string{"site/manifest.yaml": patchManifest(check)})
	p.shell(`holdfast release build site --version "$1" --key release.key
		holdfast release publish "$1.tar.gz" --feed feed --key release.key`, version)
}

// boot returns a host with its three servers running, no mirror, and the feed on its loopback.
func (p *patch) boot() *Host {
	h := Boot(p)
	h.Must(`systemctl enable --now nginx postgresql ssh; test ! -s /etc/apt/sources.list`)
	h.Wait(`pg_isready`)
	testkit.Check(p, os.MkdirAll(p.dir+"/feed", 0o755))
	server := exec.Command("nsenter", "-t", h.PID(), "--net", "busybox", "httpd", "-f", "-p", "127.0.0.1:8098", "-h", p.dir+"/feed")
	testkit.Check(p, server.Start())
	p.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	h.Wait(`curl -s http://127.0.0.1:8098/`)
	return h
}

const patchFeed = "feed: {url: 'http://127.0.0.1:8098', interval: 1s}\n"

// hasLockedVersions checks every package of a host against the lock.
func (p *patch) hasLockedVersions(h *Host) (changed int) {
	p.Helper()
	for line := range strings.Lines(h.Must(`dpkg --audit; dpkg-query -W -f '${Package} ${Version}\n'`)) {
		name, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		if version != p.locked(name) && name != "holdfast" {
			p.Errorf("%s is at %q, and locked at %q", name, version, p.locked(name))
		}
		if version != p.was[name] && name != "holdfast" {
			changed++
		}
	}
	return changed
}

// staleServices prints the units in which a process maps a program or a library that is deleted.
const staleServices = `for maps in $(grep -lE ' r-xp .* /(usr|lib|bin|sbin)/.* \(deleted\)$' /proc/[0-9]*/maps); do
	sed -n 's,^0::.*/,,p' "${maps%/maps}/cgroup"; done 2>/dev/null | sort -u`

// otherCode prints each deleted program or library that a process maps, unless the disk has the same bytes again.
const otherCode = `grep -sE ' r-xp .* /(usr|lib|bin|sbin)/.* \(deleted\)$' /proc/[0-9]*/maps |
	while read -r place _ _ _ _ path _; do
		cmp -s "${place%%/maps:*}/map_files/${place#*:}" "${path%.dpkg-*}" || echo "$path"
	done`

const notRestarted = "dbus.service\nsystemd-logind.service"

// awaitLong waits for longer than Wait does, since a whole patch takes minutes on a busy machine.
func awaitLong(h *Host, condition string) {
	h.t.Helper()
	for began := time.Now(); ; time.Sleep(time.Second) {
		out, status := h.Run(`cd /var/lib/holdfast; ` + condition)
		if status == 0 {
			return
		}
		if time.Since(began) > 30*time.Minute {
			h.t.Fatalf("%s: %s\n%s", condition, out, h.Must(`holdfast status`))
		}
	}
}

func TestPatchAWholeHost(t *testing.T) {
	p := newPatch(t)
	h := p.boot()
	h.Write("/etc/holdfast/keys/release.pub", string(testkit.Must(os.ReadFile(p.dir+"/release.pub"))))
	h.Install()
	h.Write("/root/A/manifest.yaml", patchManifest("true"))
	h.Must(`holdfast deliver /root/A --version A --wait; cd /; runuser -u postgres -- psql -c 'create table orders as select 7 as id'`)
	h.Write("/etc/holdfast/config.yaml", "settle: 1h\n"+patchFeed)
	h.Must(settled)
	before := h.inventory()
	serves := func() {
		h.WaitFor("7", `cd /; curl -fsS -o /dev/null http://127.0.0.1/; ssh-keyscan 127.0.0.1 >/dev/null 2>&1
			runuser -u postgres -- psql -Atc 'select id from orders'`)
	}
	isAsBefore := func(bad string) {
		awaitLong(h, `test -s failed/`+bad+`; grep -qx A last-started; grep -q '"release": *"[^"]*/A/release"' record.json
			[ -z "$(ls journal)" ]; holdfast status | grep '^running *A, known-good$'`)
		t.Logf("%s has failed: %s", bad, h.Marker("failed/"+bad))
		wantText(t, h.Marker("failed/"+bad), "health check more")
		h.Must(settled)
		// The bus and logind have kept their old files, whose bytes are those on the disk again.
		h.Want("", otherCode)
		after := h.inventory()
		delete(after, "program /usr/bin/dbus-daemon (deleted)")
		delete(after, "program /usr/lib/systemd/systemd-logind (deleted)")
		if whats := before.differing(after); len(whats) > 0 {
			t.Errorf("after the way back from %s:\n%s", bad, before.describe(after, whats))
		}
		serves()
		h.Want(notRestarted, staleServices)
		h.Want("", `holdfast status --json | grep -E 'still-differs|reboot-due' || true`)
	}

	p.publish("undone", "false")
	isAsBefore("undone")

	p.publish("late", "test ! -e /run/sick")
	awaitLong(h, `test -s failed/late || holdfast status | grep 'late, on trial until'`)
	p.hasLockedVersions(h)
	h.Must(`touch /run/sick`)
	isAsBefore("late")

	h.Write("/etc/holdfast/config.yaml", "settle: 2s\n"+patchFeed)
	p.publish("good", "true")
	awaitLong(h, `test -s failed/good || grep -x good known-good`)
	h.Want("good", `cat /var/lib/holdfast/known-good`)
	t.Logf("the release has changed %d packages", p.hasLockedVersions(h))
	serves()
	h.Want(notRestarted, staleServices)
	h.Must(`holdfast status | grep 'a reboot is due.*: dbus.service, systemd-logind.service$'`)
	h.Reboot()
	h.Want("", staleServices)
	h.Wait(`holdfast status | grep 'good, known-good'; ! holdfast status | grep 'reboot is due'`)
	serves()
}

func TestPatchBenchBesideAptGetUpgrade(t *testing.T) {
	p := newPatch(t)
	p.publish("1", "true")
	var list strings.Builder
	for _, one := range p.lock.Packages {
		list.WriteString(one.Entry(one.InFeed()))
	}
	testkit.WriteTree(t, p.dir, map[string]string{"feed/Packages": list.String()})
	timed := func(prepare, script string) time.Duration {
		h := p.boot()
		defer h.control("down", h.Name)
		h.Copy(testkit.Build(t, "holdfast/supervisor"), "/usr/local/bin/holdfast")
		h.Copy(p.dir+"/site", "/root/site")
		h.Write("/etc/holdfast/config.yaml", patchFeed)
		h.Must(prepare + "; sync -f /")
		began := time.Now()
		h.Must(script)
		took := time.Since(began)
		p.hasLockedVersions(h)
		return took
	}
	var apt, ours []time.Duration
	for range 3 {
		apt = append(apt, timed(`echo 'deb [trusted=yes] http://127.0.0.1:8098/ ./' >/etc/apt/sources.list; apt-get -qq update`,
			`DEBIAN_FRONTEND=noninteractive apt-get -qq upgrade --with-new-pkgs`))
		ours = append(ours, timed(`true`, `holdfast converge --from /root/site`))
	}
	ratio := slices.Min(ours).Seconds() / slices.Min(apt).Seconds()
	measured := fmt.Sprintf("%.1f s over %.1f s, or %.2f", slices.Min(ours).Seconds(), slices.Min(apt).Seconds(), ratio)
	testkit.Target(t, ratio <= 1.5, "a patch release, over apt-get upgrade", measured, "1.5")
}
