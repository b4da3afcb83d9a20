//go:build integration

package integration

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// debianPackages are the servers and tools that `make test-packages` tries, unless TEST_PACKAGES names others.
var debianPackages = pg(`apache2 at bind9 cron dnsmasq dovecot-imapd emacs-nox exim4-daemon-light haproxy knot
	lighttpd locales logrotate mariadb-server memcached monit mosquitto munin-node nano nginx openssh-server openvpn
	php-fpm postfix postgresql-{pg} redis-server rsync rsyslog slapd snmpd squid sudo tinyproxy nsd vim vsftpd zsh`)

// inventory is what hoststate.py prints.
type inventory map[string]string

func parseInventory(text string) inventory {
	state := inventory{}
	for line := range strings.Lines(text) {
		what, value, _ := strings.Cut(strings.TrimSpace(line), "\t")
		state[what] = value
	}
	return state
}

// differing lists what is not the same in two states.
func (s inventory) differing(other inventory) (whats []string) {
	all := maps.Clone(s)
	maps.Copy(all, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(what string) bool { return s[what] == other[what] })
}

func (s inventory) describe(other inventory, whats []string) string {
	var text strings.Builder
	for _, what := range whats[:min(len(whats), 30)] {
		fmt.Fprintf(&text, "%s: want %.200q, got %.200q\n", what, s[what], other[what])
	}
	return text.String()
}

const printInventory = "python3 /root/hoststate.py"

func (h *Host) inventory() inventory {
	h.t.Helper()
	if h.Read("/root/hoststate.py") == "" {
		h.Copy(testkit.Source("tests", "integration", "testdata", "hoststate.py"), "/root/hoststate.py")
	}
	return parseInventory(h.Must(printInventory))
}

func (h *Host) wantInventory(want inventory, after string) {
	h.t.Helper()
	got := h.inventory()
	if whats := want.differing(got); len(whats) > 0 {
		h.t.Errorf("after %s, %d things differ:\n%s", after, len(whats), want.describe(got, whats))
	}
}

// debianPackage is a package that debmirror has fetched. older is empty if the mirrors have one version.
type debianPackage struct{ name, repository, newest, older string }

func fetchDebianPackage(t *testing.T, name string) debianPackage {
	t.Helper()
	if out, err := buildBase(); err != nil {
		t.Fatalf("testhost build: %v\n%s", err, out)
	}
	var complaints bytes.Buffer
	fetch := exec.Command(testkit.Source("tests", "integration", "debmirror"), name)
	fetch.Stderr = &complaints
	out, err := fetch.Output()
	if err != nil {
		t.Fatalf("debmirror: %v\n%s", err, &complaints)
	}
	words := append(strings.Fields(string(out)), "")
	return debianPackage{name, words[0], words[1], words[2]}
}

// boot returns a host that runs the release A, which names no package. It has the given version of the package, if any.
func (p debianPackage) boot(t *testing.T, version string) aptHost {
	t.Helper()
	h := bootSupervised(t, "demo-old")
	h.Copy(p.repository, "/srv/debian")
	h.Must(pg(`export DEBIAN_FRONTEND=noninteractive; hostname tested; echo '127.0.0.1 tested.example.org tested' >>/etc/hosts
		rm /srv/debs/*; mv /srv/debian/*.deb /srv/debs; aptrepo publish ''; apt-get -qq update
		if dpkg -s "$1" >/dev/null 2>&1; then
			echo 'postgresql-{pg} postgresql-{pg}/postrm_purge_data boolean true' | debconf-set-selections
			apt-get -qq purge "$1"
		fi`), p.name)
	if version != "" {
		// The host has edited one of the package's conffiles, in a way that no program minds.
		h.Must(`printf 'Package: /./\nPin: version %s\nPin-Priority: 1001\n' "$2" >/root/pins
			DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dir::Etc::Preferences=/root/pins --no-install-recommends --allow-downgrades install "$1=$2"
			for file in $(dpkg-query -W -f '${Conffiles}' "$1" | awk 'NR == 1 { print $1 }'); do echo >>"$file"; done`, p.name, version)
	}
	h.release("A")
	h.delivers("A")
	return h
}

// settled is a command that waits until systemd has started or stopped all that it was asked to.
const settled = `until [ -z "$(systemctl list-jobs --no-legend)" ]; do sleep 0.1; done`

// goesBackWhole takes a host through an undo, a rollback and a good release of the package's newest version.
// It returns the host's state in the first try, when it was fresh, and after the last.
func (p debianPackage) goesBackWhole(t *testing.T, from string) (first, last inventory) {
	h := p.boot(t, from)
	h.Must(settled)
	before := h.inventory()
	wantAsBefore := func(bad string) {
		// A large package takes longer than rollsBack waits.
		h.Must(`cd /var/lib/holdfast; until [ -s "failed/$1" ] && grep -q '"release": *"[^"]*/A/release"' record.json; do sleep 0.2; done`, bad)
		h.rollsBack(bad)
		h.Must(settled)
		h.wantInventory(before, "the way back from "+bad)
		if status, _ := h.Run(`holdfast status`); strings.Contains(status, "not as it was") {
			t.Errorf("after the way back from %s:\n%s", bad, status)
		}
		h.Must(`! systemctl is-active aptrepo; aptrepo start`)
	}

	h.Write("/root/fail", "#!/bin/sh\n[ -e /root/first ] || { "+settled+"; "+printInventory+" >/root/first; aptrepo vanish; }\nexit 1\n")
	h.release("undone", p.surface(), "health: {timeout: 1s, checks: [{id: c, command: /root/fail, timeout: 5m}]}")
	if out, _ := h.Run(`holdfast deliver /root/undone --version undone --wait`); h.Read("/root/first") == "" {
		t.Fatalf("the release failed before its check: %s", out)
	}
	wantAsBefore("undone")
	first = parseInventory(h.Read("/root/first"))
	for what, state := range first {
		if strings.HasPrefix(what, "unit ") && state != "active" && state != before[what] {
			t.Skipf("only the undo was tried, since no release with this package can pass: on a fresh host, the %s is %s", what, state)
		}
	}

	h.Write("/etc/holdfast/config.yaml", "settle: 1h\ninterval: 1s\n")
	h.release("trial", p.surface(), "health: {timeout: 5s, checks: [{id: c, command: 'test ! -e /root/sick'}]}")
	h.Must(`holdfast deliver /root/trial --version trial
		cd /var/lib/holdfast
		until grep -q '"release": *"[^"]*/trial/release"' record.json && [ -z "$(ls journal)" ]; do ! cat failed/trial 2>/dev/null || exit 1; sleep 0.2; done
		aptrepo vanish; touch /root/sick`)
	wantAsBefore("trial")

	return first, p.succeeds(h)
}

func (p debianPackage) surface() string {
	return fmt.Sprintf("- {id: p, kind: package, packages: ['%s=%s']}", p.name, p.newest)
}

// succeeds delivers a good release with the package, and returns the host's state.
func (p debianPackage) succeeds(h aptHost) inventory {
	h.t.Helper()
	h.Write("/etc/holdfast/config.yaml", "settle: 200ms\n")
	h.release("good", p.surface())
	h.delivers("good")
	h.Must(`aptrepo stop; ` + settled)
	return h.inventory()
}

func (p debianPackage) try(t *testing.T, from string) {
	var first, last inventory
	t.Run("back", func(t *testing.T) { first, last = p.goesBackWhole(t, from) })
	// debconf's answers are compared one by one. With this one, slapd moves aside the data that the failed tries have left.
	whats := slices.DeleteFunc(first.differing(last), func(what string) bool {
		return strings.Contains(what, "/debconf/config.dat") || what == "debconf slapd/move_old_database"
	})
	if last == nil || len(whats) == 0 {
		return
	}
	// Keys and the like differ between any two fresh hosts, but only in their bytes.
	t.Run("fresh", func(t *testing.T) {
		other := p.succeeds(p.boot(t, from))
		whats = slices.DeleteFunc(whats, func(what string) bool {
			shape := func(s inventory) string { return s[what][:max(0, strings.LastIndexByte(s[what], ' '))] }
			return other[what] == last[what] || (other[what] != first[what] && shape(first) == shape(last))
		})
		if len(whats) > 0 {
			t.Errorf("a later try gives %d things that a fresh host does not get:\n%s", len(whats), first.describe(last, whats))
		}
	})
}

func TestDebianPackagesGoBackWhole(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	testkit.Need(t, "root", "apt-get")
	names := strings.Fields(os.Getenv("TEST_PACKAGES"))
	if len(names) == 0 {
		names = strings.Fields(debianPackages)
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := fetchDebianPackage(t, name)
			t.Run("install", func(t *testing.T) { p.try(t, "") })
			if p.older != "" {
				t.Run("upgrade", func(t *testing.T) { p.try(t, p.older) })
			}
		})
	}
}
