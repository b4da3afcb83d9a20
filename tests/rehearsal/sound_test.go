//go:build linux

package rehearsal

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// busyApp has a service that keeps writing, in places that no data surface names.
const busyApp = `
values: {KEY: {generate: openssl rand -hex 16}}
unmanaged: [{path: /etc/app/local/}]
surfaces:
  - {id: account, kind: user, name: app, system: true, groups: [adm]}
  - {id: home, kind: directory, out: /var/lib/app, owner: app}
  - {id: opt, kind: directory, out: /opt/app, owner: app}
  - {id: local, kind: directory, out: /etc/app, owner: app}
  - {id: env, out: /etc/app/env, content: "KEY={{KEY}}\nRELEASE={{RELEASE_TAG}}\n", secret_surface: true, restart_unit: app}
  - id: tls
    kind: persist_rendered
    out: /etc/app/tls.pem
    secret_surface: true
    generate: openssl req -x509 -newkey ed25519 -nodes -subj /CN=app -keyout - >"$HOLDFAST_CANDIDATE"
  - {id: wall, kind: network_apply, applier: nftables, scope: inet app, content: "table inet app { chain in { tcp dport 7 counter drop; }; }"}
` + appUnit

const busyUnit = `[Service]
User=app
WorkingDirectory=/var/lib/app
ExecStart=/bin/sh -c 'mkdir -p /opt/app/__pycache__ /etc/app/local; \
  while date +%%N | tee -a state /opt/app/app.log /opt/app/__pycache__/a /etc/app/local/b >/dev/null; do mktemp -p .; sleep 0.5; done'
[Install]
WantedBy=multi-user.target
`

func TestASoundReleaseComesOutClean(t *testing.T) {
	busyFiles := map[string]string{
		"old/app.service": busyUnit, "new/app.service": busyUnit,
		// These are as an editor on Windows saves them.
		"seed":   "\ufeff#!/bin/sh\r\nmkdir /opt/uploads\r\necho photo >/opt/uploads/1\r\nuseradd customer\r\n",
		"verify": "grep -qx photo /opt/uploads/1\r\n",
	}
	packages := func(names string) string { return "surfaces: [{id: p, kind: package, packages: [" + names + "]}]" }
	for _, c := range []trial{{
		name: "with generated secrets and a busy service", quick: true, old: busyApp, new: busyApp, files: busyFiles,
	}, {
		name: "the same from nothing", new: busyApp, files: map[string]string{"new/app.service": busyUnit},
	}, {
		name: "that drops all that the earlier one had", old: busyApp, files: busyFiles,
		new: "surfaces: [{id: conf, out: /etc/other.conf, content: x}]",
	}, {
		name: "on Debian 13", old: busyApp, new: busyApp, files: busyFiles, args: []string{"--base", "trixie"},
	}, {
		name: "that swaps packages", old: packages("redis-server, openssh-server, tree"), new: packages("cron, memcached, tree"),
	}, {
		name: "with packages from a list, a condition and a site", args: []string{"--site", "lisbon"},
		new: "vars: {tools: []}\nsurfaces:\n  - {id: p, kind: package, for_each: tools, packages: ['{{ item }}']}\n" +
			"  - {id: q, kind: package, packages: [no-such-package], when: {value: SITE, in: [porto]}}\n" +
			"  - {id: r, kind: package, packages: [bc], when: {exists: /etc/debian_version}}\n" +
			"health: {checks: [{id: tools, command: 'tree --version && bc --version'}]}",
		files: map[string]string{"new/sites/lisbon.yaml": "tools: [tree]"},
	}, {
		name: "whose data stays after the rollback",
		old:  firstSchema, new: withData(`schema: 2, readable_by: 1, migrate: 'echo name >>/var/lib/app/rows'`, "name"),
	}, {
		name: "that names a file after a secret", args: []string{"--only", "same"},
		new: withAction("id", "touch /etc/app/$(openssl rand -hex 8).id"),
	}, {
		name: "that changes the kernel and reboots",
		new: "surfaces:\n  - {id: boot, out: /etc/default/grub.d/app.cfg, content: x, notify: [boot]}\n" +
			"  - {id: vm, kind: network_apply, applier: sysctl, scope: vm, content: 'vm.swappiness = 7'}\n" +
			"  - {id: net, kind: network_apply, applier: sysctl, scope: net, content: 'net.ipv4.tcp_fin_timeout = 31'}\n" +
			"actions: {boot: {run: update-grub, reboot: true}}\n" +
			"health: {checks: [{id: net, command: grep -x 31 /proc/sys/net/ipv4/tcp_fin_timeout}]}",
	}, {
		name: "with a unit that sets the host up once", args: []string{"--only", "boot"}, new: "surfaces:\n" + appUnit,
		files: map[string]string{"new/app.service": "[Unit]\nConditionPathExists=!/var/lib/set-up\n" + oneshot},
	}, {
		name:  "that ships a container image",
		new:   "surfaces: [{id: web, kind: image, archive: web.tar}]\nhealth: {checks: [{id: c, command: 'docker inspect web:1'}]}",
		files: map[string]string{"new/web.tar": testkit.Tar(testkit.ImageFiles("web:1", runtime.GOARCH, map[string]string{"a": "b"}))},
	}, {
		name: "that manages holdfast's own settings",
		new:  `surfaces: [{id: own, out: /etc/holdfast/config.yaml, content: "settle: 1h\n"}]`,
	}} {
		t.Run(c.name, c.run)
	}
}

func TestEveryExampleComesOutClean(t *testing.T) {
	long(t)
	values := []string{"DOMAIN=edge.example.org", "APP_TOKEN=any", "DB_PASSWORD=any", "PORT=8080", "TOWN=Lisbon"}
	found := 0
	testkit.Check(t, filepath.WalkDir(testkit.Source("examples"), func(path string, entry fs.DirEntry, err error) error {
		if path == testkit.Source("examples", "common") {
			return fs.SkipDir // it holds components
		}
		if err != nil || entry.Name() != "manifest.yaml" {
			return err
		}
		found++
		dir := filepath.Dir(path)
		for _, suite := range []string{"bookworm", "trixie"} {
			t.Run(testkit.Must(filepath.Rel(testkit.Source("examples"), dir))+"/"+suite, func(t *testing.T) {
				args := []string{dir, "--base", suite}
				for _, value := range values {
					args = append(args, "--set", value)
				}
				// Each is also an upgrade of itself, with a new tag.
				if suite == "trixie" {
					args = append(args, "--from", dir)
				}
				newVendor(t, nil).rehearse(nil, args...)
			})
		}
		return fs.SkipDir
	}))
	if found < 5 {
		t.Errorf("found only %d examples", found)
	}
}

// The shop has PostgreSQL, nginx with TLS, Redis, a Python service and sshd. Its second release adds a column.
func TestARealApplianceComesOutClean(t *testing.T) {
	long(t)
	v := newVendor(t, map[string]string{
		"seed":   `curl -fsS --cacert /etc/shop/tls.pem -d 'a blue kettle' https://localhost/orders`,
		"verify": `curl -fsS --cacert /etc/shop/tls.pem https://localhost/orders | grep 'a blue kettle'`,
	})
	testkit.Check(t, os.CopyFS(v.dir+"/shop", os.DirFS("testdata/shop")))
	v.shell(`holdfast release keygen key --no-password; holdfast release build shop --version 1.4 --key key.key
		echo 'ALTER TABLE orders ADD paid boolean;' >shop/migrations/2.sql
		sed -i 's/schema: 1/schema: 2\n    readable_by: 1/' shop/manifest.yaml`)
	t.Run("from nothing", func(t *testing.T) { (&vendor{t, v.dir, v.program, nil}).rehearse(nil, "shop", "--base", "bookworm") })
	v.rehearse(nil, "shop", "--base", "bookworm", "--from", "1.4.tar.gz", "--seed", "seed", "--verify", "verify")
}

func TestSeveralEarlierReleasesWithTheirOwnProgramsAndSecrets(t *testing.T) {
	long(t)
	t.Parallel()
	const sealed = "values: {TOKEN: {encrypted: token.age}}\nsurfaces:\n" +
		"  - {id: env, out: /etc/app.env, content: '{{TOKEN}}', secret_surface: true}\n" +
		"  - {id: www, kind: sync_verified, source: www/, out: /srv/www/}\n" +
		"health: {checks: [{id: c, command: 'grep -x hunter2 /etc/app.env >/dev/null && test -L /srv/www/link -a -d /srv/www/empty'}]}"
	v := newVendor(t, map[string]string{
		"new/manifest.yaml": sealed, "new/www/page": "page",
		"first/manifest.yaml": "health: {settle: 0s}\nsurfaces: [{id: p, kind: package, packages: [cron]}]",
		"bad/manifest.yaml":   withAction("index", "touch /etc/plugins.idx"),
	})
	v.shell(`ln -s page new/www/link; mkdir new/www/empty
		holdfast --root admin identity >new/.age-recipients; echo hunter2 | holdfast secret set new/token.age
		holdfast release keygen key --no-password; holdfast release build new --version 2 --key key.key
		holdfast release build new --version 3 --key key.key --program "$(command -v holdfast)"
		holdfast release build first --version 1 --key key.key --program ` + testkit.FirstFleet(t, "holdfast"))
	const identity = "admin/etc/holdfast/identities/host.key"
	v.rehearse(failures{"install": {"--identity"}}, "3.tar.gz", "--only", "install")
	// A host keeps its program for a bundle that has none, and that program cannot read this release.
	v.rehearse(failures{"upgrade": {"content"}}, "2.tar.gz", "--identity", identity, "--from", "1.tar.gz", "--only", "upgrade")
	out := v.rehearse(failures{"same": {"from bad: the upgraded host differs", "/etc/plugins.idx"}},
		"3.tar.gz", "--identity", identity, "--from", "1.tar.gz", "--from", "bad", "--from", "new")
	wantText(t, out, "from 1, and from bad, and from new")
	if strings.Contains(out, "from 1:") || strings.Contains(out, "hunter2") {
		t.Error("it blames the release 1, or shows the secret")
	}
}

func TestPackagesComeFromTheVendorsOwnRepositoryAndRelease(t *testing.T) {
	long(t)
	t.Parallel()
	repository := testkit.NewRepository(t)
	repository.Add("shop", "shop-lib", "1")
	repository.Add("shop", "shop-lib", "2")
	deb := testkit.NewRepository(t).Add("none", "shop", "1", "Depends: shop-lib, tree")
	with := func(packages string) string {
		return "surfaces:\n  - {id: source, out: /etc/apt/sources.list.d/shop.list, content: '" + repository.Source("shop") + "'}\n" +
			"  - {id: p, kind: package, debs: [shop.deb], packages: [" + packages + "]}"
	}
	v := newVendor(t, map[string]string{
		"old/manifest.yaml": with("shop-lib=1"), "new/manifest.yaml": with("shop-lib=2"), "bare/manifest.yaml": with("shop-lib"),
	})
	v.shell(`for dir in old new bare; do cp '` + deb + `' $dir/shop.deb; done`)
	v.rehearse(nil, "new", "--from", "old")
	want := failures{"same": {"the package shop-lib is 1 on the upgraded host, and is 2 on the fresh one"}}
	v.rehearse(want, "bare", "--from", "old", "--only", "same")
}

func TestAVendorsOwnRootIsUsedAndNotChanged(t *testing.T) {
	long(t)
	t.Parallel()
	base := builtBase(t)
	v := newVendor(t, map[string]string{"new/manifest.yaml": plain + "health: {checks: [{id: c, command: cat /etc/brand}]}"})
	v.env = []string{"HOLDFAST_TEST_CACHE=" + v.dir + "/a cache, with: signs"}
	v.shell(`cp -a '` + base + `' 'my, root'; echo shop >'my, root/etc/brand'; tar -cf root.tar 'my, root'
		holdfast --root 'my, root' service install`)
	before := testkit.Describe(t, v.dir+"/my, root")
	v.rehearse(nil, "new", "--base", "my, root")
	if testkit.Describe(t, v.dir+"/my, root") != before {
		t.Error("the base has changed")
	}
	v.rehearse(nil, "new", "--base", "root.tar", "--only", "install")
}
