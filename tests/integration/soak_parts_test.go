//go:build integration

package integration

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"

	"holdfast/internal/testkit"
)

// soakParts make up every release of the soak. Each declares some surfaces, says what a
// host must then look like, and says how to damage that. One release in oneIn changes the
// part, so that the costly ones change seldom.
var soakParts = []struct {
	name  string
	oneIn int
	write func(*soakDraft)
}{
	{"packages", 12, soakPackages},
	{"accounts", 6, soakAccounts},
	{"page", 1, soakPage},
	{"sites", 4, soakSites},
	{"files", 3, soakFiles},
	{"secret", 4, soakSecret},
	{"paths", 3, soakPaths},
	{"blocks", 4, soakBlocks},
	{"firewall", 5, soakFirewall},
	{"settings", 4, soakSettings},
	{"unit", 8, soakUnit},
	{"data", 8, soakData},
	{"stack", 15, soakStack},
	{"image", 15, soakImage},
	{"components", 4, soakComponents},
	{"lock", 12, soakLock},
	{"order", 20, soakOrder},
	{"program", 40, func(d *soakDraft) { d.want("%s", d.programMark()) }},
}

// beforeSoak gives the host things of its own, which the releases take over or must not harm.
const beforeSoak = `mkdir -p /srv/soak/stack; cd /srv/soak
	echo '127.0.0.1 theirs' >hosts
	for name in stock1 stock2; do echo $name >$name; chown daemon:adm $name; chmod 640 $name; done
	sysctl -q net.ipv4.tcp_keepalive_probes=7
	` + buildLocked + `build_locked 0; dpkg -i /srv/locked/demo-locked.deb`

// buildLocked makes a repository that the host's apt does not know, with one version of a package.
const buildLocked = `build_locked() {
		tree=/srv/build/locked; mkdir -p /srv/locked $tree/DEBIAN $tree/usr/share/demo-locked
		printf 'Package: demo-locked\nVersion: %s\nArchitecture: all\nMaintainer: t <t@example.org>\nDescription: t\n' "$1" >$tree/DEBIAN/control
		echo "$1" >$tree/usr/share/demo-locked/version
		SOURCE_DATE_EPOCH=1 dpkg-deb -Znone -b $tree /srv/locked/demo-locked.deb >/dev/null
		(cd /srv/locked; apt-ftparchive packages . >Packages)
	}
	`

const rootsFile, rootsDirectory = "644 root:root", "755 root:root"

// programMark is the line that is added to the end of the program, to make it another one.
func (d soakDraw) programMark() string { return fmt.Sprintf("program %016x", d.seed) }

func soakPackages(d *soakDraft) {
	n, packages := 1+d.count%2, d.some("demo-old", "demo-provider")
	// A dependency goes only with a package that is dropped, and not with a version. So demo-user takes demo-helper away.
	if n == 2 {
		packages = append(packages, "demo-user")
	}
	version := fmt.Sprintf("%d.0", n)
	d.add("packages", "kind: package, packages: ["+strings.Join(append([]string{"demo-app=" + version}, packages...), ", ")+"]", "")
	if n == 2 {
		packages = append(packages, "demo-helper")
	}
	installed := func(name, version string) {
		d.want("package %s %s install ok installed", name, version)
		d.want("/usr/share/%s/version:%s", name, version)
	}
	installed("demo-app", version)
	installed("demo-lib", version)
	for _, name := range packages {
		installed(name, "1.0")
	}
	d.want("/etc/demo-app/app.conf:setting = %d", n)
	d.want("unit demo-app.service active")
	d.want("serves %s", version)
	d.costlyDamage("package", "dpkg -r demo-app")
}

func soakAccounts(d *soakDraft) {
	d.add("group", "kind: group, name: soak, gid: 4000", "")
	d.add("team", "kind: group, name: soak-team, gid: 4100", "")
	d.want("group soak 4000")
	d.want("group soak-team 4100")
	shell, home, groups := d.oneOf("/bin/sh", "/bin/false"), d.oneOf("/srv/home", "/srv/away"), append(d.some("adm", "mail"), "soak-team")
	d.add("user", fmt.Sprintf("kind: user, name: soak, uid: 4000, group: soak, shell: %s, home: %s, groups: [%s]", shell, home, strings.Join(groups, ", ")), "")
	d.want("user soak 4000 4000 %s %s", home, shell)
	for _, group := range groups {
		d.want("member soak %s", group)
	}

	var guests []string
	for _, n := range d.some("1", "2", "3") {
		guests = append(guests, fmt.Sprintf("{name: soak-%s, uid: 400%[1]s}", n))
		d.want("user soak-%s 400%[1]s 4000 /srv/guest /bin/sh", n)
		d.want("member soak-%s users", n)
	}
	d.vars = append(d.vars, "guests: ["+strings.Join(guests, ", ")+"]")
	d.add("guest", `kind: user, for_each: guests, name: "{{ item.name }}", uid: "{{ item.uid }}", group: soak, groups: [users], home: /srv/guest, shell: /bin/sh`, "")
	if d.doomed {
		d.add("doomed-group", "kind: group, name: soak-doomed, gid: 4200", "")
		d.add("doomed-user", "kind: user, name: soak-doomed, uid: 4200, group: soak-doomed", "")
	}
	d.damage("user", "usermod -s /bin/bash soak")
	d.damage("group", "groupdel soak-team")
}

const soakPageFile = "/srv/soak/www/index.html"

func soakPage(d *soakDraft) {
	d.add("page", "kind: render_from_state, out: "+soakPageFile, "<h1>release {{RELEASE_TAG}}</h1>\n")
	d.wantDirectory("/srv/soak", rootsDirectory)
	d.wantDirectory("/srv/soak/www", rootsDirectory)
	d.wantFile(soakPageFile, rootsFile, "<h1>release "+d.version+"</h1>\n")
	d.want("serves <h1>release %s</h1>", d.version)
	d.damage("render_from_state", "sed -i s/release/edited/ "+soakPageFile)
}

func soakSites(d *soakDraft) {
	// nginx follows a reload after a moment, and only the new configuration knows this path.
	healthz := fmt.Sprintf("/healthz/%x", d.seed)
	server := "server {\n listen 8080;\n access_log off;\n root /srv/soak/www;\n include soak.d/*.conf;\n location = " + healthz + " { try_files /index.html =503; }\n}\n"
	d.add("server", "kind: render_from_state, out: /etc/nginx/conf.d/soak.conf, enable_unit: nginx, notify: [nginx]", server)
	d.wantFile("/etc/nginx/conf.d/soak.conf", rootsFile, server)
	d.check("web", "http", "http://127.0.0.1:8080"+healthz)
	d.add("sites", "kind: directory, out: /etc/nginx/soak.d, exclusive: true", "")
	d.wantDirectory("/etc/nginx/soak.d", rootsDirectory)

	var sites []string
	for _, name := range append(d.some("blog", "wiki", "mail"), "shop") {
		n := d.IntN(1000)
		sites = append(sites, fmt.Sprintf("{name: %s, number: %d}", name, n))
		d.wantFile("/etc/nginx/soak.d/"+name+".conf", rootsFile, fmt.Sprintf("location = /%s { return 200 '%s %03d'; }\n", name, strings.ToUpper(name), n))
		d.want("serves %s %03d", strings.ToUpper(name), n)
	}
	d.vars = append(d.vars, "sites: ["+strings.Join(sites, ", ")+"]")
	d.add("site", `kind: render_from_state, syntax: jinja, for_each: sites, out: "/etc/nginx/soak.d/{{ item.name }}.conf", notify: [nginx]`,
		"location = /{{ item.name }} { return 200 '{{ item.name | upper }} {{ '%03d' % item.number }}'; }\n")
	d.want("unit nginx.service active")
	d.want("serves with 0 old workers")
	d.damage("directory", "echo stray >/etc/nginx/soak.d/stray")
	d.costlyDamage("render_from_state", "echo '# edit' >>/etc/nginx/soak.d/shop.conf")
}

func soakFiles(d *soakDraft) {
	mode, owner := d.oneOf("644", "640", "755"), d.oneOf("root", "soak")
	d.add("files", fmt.Sprintf("kind: sync_verified, source: assets/, out: /srv/soak/assets/, mode: '%s', owner: %s, group: soak", mode, owner), "")
	d.wantDirectory("/srv/soak/assets", "755 "+owner+":soak")
	// The large file changes only at its end.
	large := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	contents := map[string]string{"large": string(large) + d.in}
	for _, name := range d.some("a", "b", "c", "d") {
		contents[name] = fmt.Sprintln(name, d.IntN(3))
	}
	for name, content := range contents {
		d.files["assets/"+name] = content
		d.wantFile("/srv/soak/assets/"+name, mode+" "+owner+":soak", content)
	}
	d.damage("sync_verified", "rm /srv/soak/assets/large")
}

func soakSecret(d *soakDraft) {
	d.token = fmt.Sprintf("token-%x", d.Uint64())
	d.add("secret", "kind: render_from_state, secret_surface: true, out: /srv/soak/secret, owner: soak", "TOKEN={{TOKEN}}\n")
	d.wantFile("/srv/soak/secret", "600 soak:root", "TOKEN="+d.token+"\n")
	d.damage("render_from_state", "echo edit >/srv/soak/secret")
}

func soakPaths(d *soakDraft) {
	mode, owner, target := d.oneOf("700", "750", "755"), d.oneOf("root", "soak", "daemon"), d.oneOf("www", "assets", "/nowhere")
	d.add("home", fmt.Sprintf("kind: directory, out: /srv/soak/home, mode: '%s', owner: %s, group: soak", mode, owner), "")
	d.wantDirectory("/srv/soak/home", mode+" "+owner+":soak")
	d.add("current", "kind: link, out: /srv/soak/current, target: "+target, "")
	d.wantLink("/srv/soak/current", target)

	// One of the host's two files is kept away, and so the other has to come back.
	gone, back := fmt.Sprint("stock", 1+d.count%2), fmt.Sprint("stock", 2-d.count%2)
	d.add(gone, "kind: absent, out: /srv/soak/"+gone, "")
	d.wantFile("/srv/soak/"+back, "640 daemon:adm", back+"\n")

	const shifting = "/srv/soak/shifting"
	switch d.IntN(4) {
	case 0:
		d.add("shifting", "kind: render_from_state, out: "+shifting, "a file\n")
		d.wantFile(shifting, rootsFile, "a file\n")
	case 1:
		d.add("shifting", "kind: link, target: home, out: "+shifting, "")
		d.wantLink(shifting, "home")
	case 2:
		d.add("shifting", "kind: directory, out: "+shifting, "")
		d.wantDirectory(shifting, rootsDirectory)
	}
	d.damage("directory", "chmod 777 /srv/soak/home")
	d.damage("link", "ln -sfn elsewhere /srv/soak/current")
	d.damage("absent", "echo again >/srv/soak/"+gone)
}

func soakBlocks(d *soakDraft) {
	peers, text := append(d.some("db", "cache", "queue"), "peer"), "127.0.0.1 theirs\n# BEGIN holdfast peers\n"
	d.vars = append(d.vars, "peers: ["+strings.Join(peers, ", ")+"]")
	d.add("peers", "kind: block, syntax: jinja, out: /srv/soak/hosts", "{% for peer in peers %}\n10.0.0.{{ loop.index }} {{ peer }}\n{% endfor %}\n")
	for i, peer := range peers {
		text += fmt.Sprintf("10.0.0.%d %s\n", i+1, peer)
	}
	text += "# END holdfast peers\n"
	if d.count%2 == 1 {
		d.add("banner", "kind: block, at: start, out: /srv/soak/hosts", "# "+d.in+"\n")
		text = "# BEGIN holdfast banner\n# " + d.in + "\n# END holdfast banner\n" + text
	}
	d.wantFile("/srv/soak/hosts", rootsFile, text)
	d.damage("block", "sed -i 's/ peer$/ edited/' /srv/soak/hosts")
}

func soakFirewall(d *soakDraft) {
	// The rules are spelled as nft lists them.
	rules := "table inet app {\nchain input {\ntype filter hook input priority filter; policy accept;\n"
	for _, port := range append(d.some("7", "9", "13"), fmt.Sprint(2000+d.IntN(1000))) {
		rules += "tcp dport " + port + " drop\n"
	}
	rules += "}\n}\n"
	d.add("firewall", "kind: network_apply, applier: nftables, scope: inet app", rules)
	d.want("%s", strings.Join(strings.Fields(rules), " "))
	d.damage("network_apply", "nft flush chain inet app input")
}

func soakSettings(d *soakDraft) {
	settings, probes := fmt.Sprintf("net.ipv4.tcp_fin_timeout = %d", 20+d.IntN(30)), 7
	d.want("%s", settings)
	if d.count%2 == 1 {
		probes = 10 + d.IntN(10)
		settings += fmt.Sprintf("\nnet.ipv4.tcp_keepalive_probes = %d", probes)
	}
	d.want("net.ipv4.tcp_keepalive_probes = %d", probes)
	d.add("settings", "kind: network_apply, applier: sysctl, scope: net.ipv4", settings+"\n")
	d.damage("network_apply", "sysctl -q net.ipv4.tcp_fin_timeout=5")
}

// service declares a unit that is enabled and running.
func (d *soakDraft) service(name, lines string) {
	path := "/etc/systemd/system/" + name + ".service"
	unit := "[Unit]\nStartLimitIntervalSec=0\n[Service]\n" + lines + "\n[Install]\nWantedBy=multi-user.target\n"
	d.add(name, fmt.Sprintf("kind: render_from_state, out: %s, enable_unit: %s, restart_unit: %[2]s", path, name), unit)
	d.wantFile(path, rootsFile, unit)
	d.wantLink("/etc/systemd/system/multi-user.target.wants/"+name+".service", path)
	d.want("unit %s.service active", name)
}

func soakUnit(d *soakDraft) {
	for _, name := range d.some("soak-one", "soak-two") {
		command := fmt.Sprint("sleep ", 9_000_000+d.IntN(1_000_000))
		d.service(name, "ExecStart="+command)
		d.want("serves %s", command)
	}
}

// soakData raises the schema at each draw. The service answers with the release that did so.
func soakData(d *soakDraft) {
	schema := d.count + 1
	conf := fmt.Sprintf("%s c%d\n", d.in, schema)
	d.add("ledger-conf", "kind: render_from_state, out: /etc/ledger.conf, restart_unit: ledger", conf)
	d.wantFile("/etc/ledger.conf", rootsFile, conf)
	d.service("ledger", "User=daemon\nExecStart=python3 /usr/local/lib/ledger.py serve sqlite")
	d.files["migrate"] = ledgerMigration
	d.add("db", fmt.Sprintf("kind: data, schema: %d, migrate: sh -e migrate, %s", schema, sqliteInWALMode.fields), "")
	d.check("ledger", "http", "http://127.0.0.1:8400/")
	d.want("column c%d", schema)
	d.want("integrity ok")
	d.want("serves %s", d.in)
}

// soakCompose is the host's own compose file, with a tag.
func soakCompose(tag int) string {
	return "services:\n  web: {" + strings.Replace(plainContainer, "web:1", fmt.Sprint("web:", tag), 1) + "command: [sleep, 30d]} # the host's own\n"
}

func soakStack(d *soakDraft) {
	tag := 1 + d.count%2
	d.add("stack", fmt.Sprintf("kind: persist_rendered, out: /srv/soak/stack/compose.yml, secret_surface: true, images: {registry.example/app/web: '%d'}, restart_unit_compose_service: web", tag), "")
	d.wantDirectory("/srv/soak/stack", rootsDirectory)
	d.wantFile("/srv/soak/stack/compose.yml", rootsFile, soakCompose(tag))
	d.want("container registry.example/app/web:%d running", tag)
	d.costlyDamage("persist_rendered", "sed -i 's/web:[12]/web:3/' /srv/soak/stack/compose.yml")
}

// soakImage ships an image whose tag moves at each draw.
func soakImage(d *soakDraft) {
	const tag = "localhost/soak/tool:latest"
	image := testkit.ImageFiles(tag, runtime.GOARCH, map[string]string{"release": d.in})
	d.files["tool.tar"] = testkit.Tar(image)
	d.add("image", "kind: image, archive: tool.tar", "")
	d.want("image [%s] [sha256:%x]", tag, sha256.Sum256([]byte(image["layer.tar"])))
	d.costlyDamage("image", "docker rmi "+tag)
}

// soakComponents uses one component several times, of which some are nested in another.
func soakComponents(d *soakDraft) {
	d.files["note/manifest.yaml"] = `vars: {name: , text: }
surfaces: [{id: note, out: "/srv/soak/note-{{ name }}", syntax: jinja, content: "{{ text }}\n"}]`
	d.files["wrapper/manifest.yaml"] = `vars: {name: , text: }
use: [{id: inner, from: ../note, vars: {name: "{{ name }}", text: "{{ text }}"}}]`
	for _, name := range append(d.some("a", "b", "c"), "always") {
		text := fmt.Sprint("text-", d.IntN(3))
		d.uses = append(d.uses, fmt.Sprintf("{id: %s, from: %s, vars: {name: %[1]s, text: %[3]s}}", name, d.oneOf("note", "wrapper"), text))
		d.wantFile("/srv/soak/note-"+name, rootsFile, text+"\n")
	}
	d.damage("render_from_state", "rm /srv/soak/note-always")
}

// soakLock has the lock raise a package that no surface names, and that only the feed can give.
func soakLock(d *soakDraft) {
	d.locked = d.count
	d.want("package demo-locked %d install ok installed", d.count)
	d.want("/usr/share/demo-locked/version:%d", d.count)
}

// soakOrder renders a value that only orders from the fleet server set.
func soakOrder(d *soakDraft) {
	d.add("ordered", "kind: render_from_state, out: /srv/soak/ordered", "{{ORDERED}}\n")
	d.wantFile("/srv/soak/ordered", rootsFile, fmt.Sprintln(d.count))
}
