//go:build integration

package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// hostState prints the host as its own tools show it. Tables are listed by name, since a replaced one moves to the end.
// It leaves out groups and expired users, which keep their numbers.
// systemd reports a service as started once it has forked, so first each must have come up.
const hostState = `
until [ -z "$(systemctl list-jobs --no-legend)" ]; do sleep 0.05; done
for pid in $(systemctl show -P MainPID 'p-*.service'); do while grep -qsv '^sleep$' "/proc/$pid/comm"; do sleep 0.05; done; done
while systemctl -q is-active demo-app && ! curl -so /dev/null http://127.0.0.1:8090/; do sleep 0.05; done
	files() { find /etc /srv /usr/share/demo-* -regextype egrep -regex '/etc/(holdfast|(passwd|group|g?shadow|sub.id)-?)|/srv/gnupg' -prune -o "$@"; }
	files -printf '%p %y %m %U:%G %l\n' | sort
	files -type f -print0 | sort -z | xargs -0 md5sum
	for user in $(awk -F: '$8 != 1 { print $1 }' /etc/shadow); do echo "$(id "$user") $(getent passwd "$user")"; done
	dpkg-query -W -f '${Package} ${Version} ${Status}\n' 'demo-*' | grep -v not-installed; dpkg --audit; apt-mark showauto 'demo-*'
	systemctl list-units --plain --no-legend 'p-*' 'demo-*' 'holdfast*' | awk '{print $1, $2, $3}'
	systemctl list-unit-files --no-legend 'p-*' || true
	ps -eo args | grep '^sleep 9' | sort
	ss -Hltn | awk '{print $4}' | sort
	nft list tables | sort | while read -r table; do nft list $table; done
	` + netSettings

// beforeHoldfast gives the host packages of its own too.
const beforeHoldfast = thingsOfTheHost + "; dpkg -i /srv/debs/demo-old_1.0.deb /srv/debs/demo-lib_1.0.deb"

// thingsOfTheHost gives the host things of its own, which releases then take over or must not harm.
const thingsOfTheHost = `
	mkdir -p /srv/p /etc/systemd/system/theirs.target.wants
	echo theirs >/srv/p/f0; chown daemon:adm /srv/p/f0; chmod 640 /srv/p/f0
	mkdir -p /srv/conf.d /srv/junk/deep; echo stray >/srv/conf.d/stray; echo junk >/srv/junk/deep/file; chown -R games /srv/junk; ln -s f0 /srv/p/link
	ln -s /etc/systemd/system/p-0.service /etc/systemd/system/theirs.target.wants/
	nft 'table inet theirs { chain c { type filter hook input priority 5; tcp dport 9 drop; }; }'
	ip link add v0 type veth peer name v1; cd /proc/sys/net/ipv4
	echo 0 >ip_forward; echo 1 >conf/v0/forwarding; echo 0 >conf/all/accept_redirects`

// randomRelease is a release that is being made up.
type randomRelease struct {
	*rand.Rand
	files    map[string]string
	surfaces []string
}

func (r *randomRelease) oneOf(choices ...string) string { return choices[r.IntN(len(choices))] }

// maybe adds a surface two times in three, with a template unless that is empty.
func (r *randomRelease) maybe(id, fields, template string) bool {
	if r.IntN(3) == 0 {
		return false
	}
	r.add(id, fields, template)
	return true
}

func (r *randomRelease) add(id, fields, template string) {
	if template != "" {
		r.files[id], fields = template, fields+", template: "+id
	}
	r.surfaces = append(r.surfaces, "- {id: "+id+", "+fields+"}")
}

// randomKinds holds a generator for each thing that a release can change.
var randomKinds = []func(*randomRelease){randomPackages, randomAccounts, randomPaths, randomFiles, randomUnits, randomTables, randomSettings}

func randomPackages(r *randomRelease) {
	r.maybe("packages", "kind: package, "+r.oneOf("packages: [demo-app=1.0]", "packages: [demo-app=2.0], remove: [demo-old]", "packages: [demo-old, demo-user]"), "")
}

func randomAccounts(r *randomRelease) {
	groups := r.oneOf("[]", "[adm]", "[adm, mail]")
	if r.maybe("group", "kind: group, name: p-group, system: true", "") {
		groups = r.oneOf(groups, "[p-group]")
	}
	if r.maybe("user", "kind: user, name: p-user, groups: "+groups+", shell: "+r.oneOf("/bin/sh", "/bin/false")+", home: "+r.oneOf("/srv/home", "/srv/away"), "") {
		r.add("home", "kind: directory, out: /srv/home, owner: p-user, mode: "+r.oneOf("700", "750"), "")
	}
	r.maybe("their-user", "kind: user, name: games, "+r.oneOf("shell: /bin/sh", "groups: [news], group: users", "home: /srv/games"), "")
}

func randomPaths(r *randomRelease) {
	switch r.IntN(4) { // one path is each kind in turn
	case 0:
		r.add("shape", "kind: render_from_state, out: /srv/p/shape", "a file")
	case 1:
		r.add("shape", "kind: link, out: /srv/p/shape, target: "+r.oneOf("f0", "/nowhere"), "")
	case 2:
		r.add("shape", "kind: directory, out: /srv/p/shape", "")
		r.maybe("inside", "kind: render_from_state, out: /srv/p/shape/inside", "inside")
	}
	r.maybe("their-link", "out: /srv/p/link, kind: "+r.oneOf("absent", "link, target: f1"), "")
	r.maybe("junk", "kind: absent, recursive: true, out: "+r.oneOf("/srv/junk", "/srv/junk/deep"), "")
	r.maybe("conf", "kind: directory, out: /srv/conf.d, "+r.oneOf("exclusive: true", "exclusive: true, mode: 700", "owner: daemon"), "")
	r.maybe("dropped-in", "kind: render_from_state, out: /srv/conf.d/ours", "ours")
	for _, at := range []string{"start", "end"} {
		r.maybe("block-"+at, "kind: block, out: "+r.oneOf("/etc/hosts", "/srv/p/blocks")+", at: "+at, "192.0.2."+r.oneOf("1", "2")+" "+at+"\n")
	}
}

func randomFiles(r *randomRelease) {
	for i, out := range []string{"/srv/p/f0", "/srv/p/f1", "/srv/new/deep/f2"} {
		attributes := r.oneOf(", mode: 644, owner: root, group: root", ", mode: 600, owner: nobody, group: adm", ", mode: 755, owner: root, group: adm, in_place: true")
		r.maybe("f"+strconv.Itoa(i), "kind: render_from_state, out: "+out+attributes, r.oneOf("one\n", "two\n", "three"))
	}
}

func randomUnits(r *randomRelease) {
	const unit = "kind: render_from_state, out: /etc/systemd/system/"
	service := func() string { return "[Service]\nExecStart=sleep 9" + r.oneOf("0001", "0002") + "\n" }
	for _, name := range []string{"p-0", "p-1"} {
		install := "[Install]\n" + r.oneOf("WantedBy=multi-user.target", "WantedBy=graphical.target\nAlias="+name+"-too.service", "RequiredBy=nginx.service")
		enable, wants := r.oneOf("", ", enable_unit: "+name, ", enable_unit: "+name), r.oneOf("", "[Unit]\nWants="+name+"-helper.service\n")
		if enable == "" {
			wants = ""
		}
		if !r.maybe(name, unit+name+".service, restart_unit: "+name+enable, wants+service()+install) {
			continue
		}
		if wants != "" {
			r.add(name+"-helper", unit+name+"-helper.service, restart_unit: "+name+"-helper", service())
		}
		r.maybe(name+"-extra", unit+name+".service.d/extra.conf, restart_unit: "+name, r.oneOf("[Install]\nWantedBy=sockets.target\n", "[Service]\nExecStart=\nExecStart=sleep 90003\n"))
	}
	if r.maybe("socket", unit+"p-s.socket, enable_unit: p-s.socket, restart_unit: p-s.socket", "[Socket]\nListenStream=127.0.0.1:700"+r.oneOf("1", "2")+"\n"+wanted) {
		r.add("served", unit+"p-s.service", service())
	}
}

func randomTables(r *randomRelease) {
	for _, name := range []string{"a", "b"} {
		r.maybe("table-"+name, "kind: network_apply, applier: nftables, scope: inet "+name, fmt.Sprintf(
			"table inet %s {\n set s { type ipv4_addr; %s elements = { 192.0.2.%s } }\n chain c { type filter hook input priority 0; ip saddr @s tcp dport %s drop; }\n}\n",
			name, r.oneOf("", "flags timeout;", "flags interval;"), r.oneOf("1", "2, 192.0.2.9"), r.oneOf("7", "8")))
	}
}

func randomSettings(r *randomRelease) {
	r.maybe("settings", "kind: network_apply, applier: sysctl, scope: net", "net.ipv4.tcp_fin_timeout = "+r.oneOf("20\n", "30\n")+
		r.oneOf("", "net.ipv4.ip_forward = 1\n")+r.oneOf("", "net.ipv6.conf.all.forwarding = 1\n")+
		r.oneOf("", "net.ipv4.ip_local_port_range = 1000 60000\nnet.ipv4.ip_unprivileged_port_start = 80\n"))
}

// ship writes a random release to dir. Its last surface always changes, and runs the action last, which ending declares.
func (h bareHost) ship(random *rand.Rand, dir, ending string) {
	h.t.Helper()
	r := &randomRelease{Rand: random, files: map[string]string{}}
	for _, kind := range randomKinds {
		kind(r)
	}
	r.add("name", "kind: render_from_state, out: /srv/name, notify: [last], restart_unit: p-0", dir)
	r.files["manifest.yaml"] = "manifest_version: 1\nsurfaces:\n" + strings.Join(r.surfaces, "\n") + "\n" + ending + "\n"
	local := h.t.TempDir()
	testkit.WriteTree(h.t, local, r.files)
	h.Copy(local, dir)
}

// failures lists the ways in which a release fails, and what its converge then exits with.
// The last passes its converge, and is rolled back as after a failed trial.
var failures = []struct {
	ending string
	status int
}{
	{"actions: {last: {run: 'true'}}" + neverWell, 1},
	{"actions: {last: {run: 'true'}}\nhealth: {checks: [{id: kill, command: 'kill -9 $PPID'}]}", 137},
	{"actions: {last: {verify: 'grep -q good /srv/name'}}", 1},
	{"actions: {last: {run: 'grep -q good /srv/name'}}", 1},
	{"actions: {last: {run: 'true'}}", 0},
}

func TestAFailedRandomReleaseChangesNothingOnTheHost(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		if !testkit.InShare(int(seed), 4) {
			continue
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			h, random := bootBare(t), rand.New(rand.NewPCG(seed, 0))
			withRepository(h.Host, "demo-")
			h.Must(beforeHoldfast)
			good := ""
			for round := range runs(len(failures)) {
				if round%2 == 0 {
					good = fmt.Sprint("/root/good", round)
					h.ship(random, good, "actions: {last: {run: 'true'}}")
					h.Must(`holdfast converge --from "$1"`, good)
				}
				state, bad, failure := hostState, fmt.Sprint("/root/bad", round), failures[round%len(failures)]
				if failure.status != 0 {
					state += "\n" + accountFiles
				}
				before := h.Must(state)
				h.ship(random, bad, failure.ending)
				out, status := h.Run(`holdfast converge --from "$1" || exit`, bad)
				if status != failure.status || status == 1 && !strings.Contains(out, "undone") {
					t.Fatalf("%s exits %d, want %d:\n%s", bad, status, failure.status, out)
				}
				if status != 1 {
					out += "\n" + h.Must(`holdfast converge --from "$1"`, good)
				}
				after := withoutNewAccounts(h.Must(state), before)
				if changed := differingLines(before, after); changed != "" {
					t.Fatalf("%s changed the host:\n%s\n%s\n%s", bad, changed, out, h.Must(`cat "$1"/manifest.yaml "$2"/manifest.yaml`, good, bad))
				}
			}
		})
	}
}

// withoutNewAccounts leaves out the entries of the release's accounts that an earlier state lacks. Those stay on purpose,
// so that their numbers are not given out again. A user that is not expired still shows among the other lines.
func withoutNewAccounts(state, earlier string) string {
	isNew := func(line string) bool {
		name, _, _ := strings.Cut(line, ":")
		return (name == "p-user" || name == "p-group") && !strings.Contains(earlier, "\n"+name+":")
	}
	return strings.Join(slices.DeleteFunc(strings.Split(state, "\n"), isNew), "\n")
}

// differingLines returns the lines that one text has more often than the other.
func differingLines(before, after string) (diff string) {
	count := map[string]int{}
	for line := range strings.SplitSeq(before, "\n") {
		count[line]--
	}
	for line := range strings.SplitSeq(after, "\n") {
		count[line]++
	}
	for _, line := range slices.Sorted(maps.Keys(count)) {
		if count[line] != 0 {
			diff += fmt.Sprintf("%+d %s\n", count[line], line)
		}
	}
	if diff == "" && before != after {
		return "the same lines, in another order"
	}
	return diff
}
