//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"
)

// deb builds /srv/debs/NAME_VERSION.deb. The script fills the package's tree, which is its directory. It has the functions
// `put PATH TEXT`, `conffile PATH TEXT`, `field LINE`, and `script "NAME..." TEXT`, which adds to maintainer scripts.
func (h aptHost) deb(name, version, script string) {
	h.t.Helper()
	h.Must(`cd "$(mktemp -d)"; chmod 755 .; mkdir DEBIAN
		put() { mkdir -p ".${1%/*}"; printf '%s\n' "$2" >".$1"; }
		conffile() { put "$@"; echo "$1" >>DEBIAN/conffiles; }
		field() { echo "$1" >>DEBIAN/control; }
		script() { for s in $1; do [ -e DEBIAN/$s ] || echo '#!/bin/sh -e' >DEBIAN/$s; printf '%s\n' "$2" >>DEBIAN/$s; chmod 755 DEBIAN/$s; done; }
		printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: t <t@example.org>\nDescription: t\n' "$1" "$2" >DEBIAN/control
		put "/usr/share/$1/version" "$2"
		`+script+`
		dpkg-deb -Znone --build . "/srv/debs/$1_$(echo "$2" | tr : -).deb"`, name, version)
}

// ships writes a release with one surface that installs the given files of /srv/debs, and the further lines.
func (h aptHost) ships(release, debs string, lines ...string) {
	h.t.Helper()
	surface := "- {id: p, kind: package, debs: [" + strings.ReplaceAll(debs, " ", ".deb, ") + ".deb]}"
	h.release(release, append([]string{surface}, lines...)...)
	h.Must(`for deb in $2; do cp "/srv/debs/$deb.deb" "/root/$1"; done`, release, debs)
}

// reaches converges to a release, which must work and leave nothing that differs.
func (h aptHost) reaches(release string) outcome {
	h.t.Helper()
	o := h.holdfast("converge", release)
	if !o.OK || len(o.Differences) > 0 {
		h.t.Fatalf("converge of %s: %s %v", release, o.Error, o.Findings)
	}
	return o
}

// isUndone converges to a release, which must fail and be wholly undone.
func (h aptHost) isUndone(release string) {
	h.t.Helper()
	if o := h.holdfast("converge", release); !o.Undone {
		h.t.Fatalf("%s was not undone: %s %v", release, o.Error, o.Findings)
	}
}

const failingCheck = "health: {timeout: 100ms, checks: [{id: no, command: 'false'}]}"

// shopUnit is a service that goes on serving the version, and the setting, that it was started with.
const shopUnit = `put /lib/systemd/system/shop.service '[Unit]
StartLimitIntervalSec=0
[Service]
RuntimeDirectory=shop
ExecStartPre=sh -c "cat /usr/share/shop/version /etc/shop/generated >/run/shop/started"
ExecStart=sleep infinity
[Install]
WantedBy=multi-user.target'
`

// shopPackages builds shop 1 and 2, and a package that 2 needs. Their scripts do what those of Debian's helpers do.
func (h aptHost) shopPackages() {
	h.t.Helper()
	const restart = `script postinst 'deb-systemd-helper enable shop.service; systemctl daemon-reload; systemctl restart shop'`
	h.deb("shop", "1", shopUnit+`
		conffile /etc/shop/moved.conf default; conffile /etc/shop/retired.conf default
		put /usr/share/shop/static/index one; ln -s static usr/share/shop/www
		put /usr/share/shop/docs/page one; put /usr/share/shop/tool one
		script postinst '[ -e /etc/shop/generated ] || echo first >/etc/shop/generated'
		`+restart)
	h.deb("shop", "2", shopUnit+`
		field 'Depends: addon'
		conffile /etc/shop/moved2.conf default
		put /usr/share/shop/www/index two; put /usr/share/shop/static/page two; ln -s static usr/share/shop/docs
		put /usr/share/shop/tool two
		for step in 'rm_conffile /etc/shop/retired.conf' 'mv_conffile /etc/shop/moved.conf /etc/shop/moved2.conf' \
			'symlink_to_dir /usr/share/shop/www static' 'dir_to_symlink /usr/share/shop/docs static'; do
			script 'preinst postinst postrm' "dpkg-maintscript-helper $step 2~ -- \"\$@\""
		done
		script postinst 'echo second >/etc/shop/generated; chmod 600 /etc/shop/generated; setfacl -m u:daemon:r /etc/shells'
		`+restart)
	h.deb("addon", "1", `
		conffile /etc/addon/addon.conf default; put /usr/bin/tac diverted; put /usr/share/addon/template default
		put /lib/systemd/system/addon.service '[Service]
ExecStart=sleep infinity
[Install]
WantedBy=multi-user.target'
		put /DEBIAN/templates 'Template: addon/question
Type: string
Description: t'
		script preinst 'dpkg-divert --package addon --rename --add /usr/bin/tac'
		script postinst '. /usr/share/debconf/confmodule; db_set addon/question answer
			[ -z "$2" ] || echo "not a first install" >/etc/addon/wrong
			ucf --debconf-ok /usr/share/addon/template /etc/addon/ucf.conf; ucfr addon /etc/addon/ucf.conf; db_stop
			getent passwd addon >/dev/null || useradd --system addon
			mkdir -p /var/lib/addon /usr/lib/addon-made; echo row >>/var/lib/addon/data; echo made >/usr/lib/addon-made/file
			dpkg-statoverride --update --add addon addon 750 /var/lib/addon
			for file in /usr/sbin/pivot_root /usr/share/base-files/motd; do dpkg-divert --package addon --rename --add $file; done
			ln -s /usr/share/addon/template /usr/sbin/addon; ln -s /usr/share/addon/template /usr/local/bin/addon
			update-alternatives --install /usr/bin/pager pager /usr/share/addon/template 900
			echo secret >"/etc/addon/$(printf "key\351")"; echo "addon: files" >>/etc/nsswitch.conf; mv /etc/issue.net /etc/issue.old
			deb-systemd-helper enable addon.service; systemctl daemon-reload; systemctl start addon
			setsid busybox sleep 7654 >/dev/null 2>&1 3>&- </dev/null &
			[ ! -x /root/hook ] || /root/hook addon 1 postinst'`)
}

// bootShop returns a host on the release A, with shop 1 and edits of its own. B upgrades it.
func bootShop(t *testing.T) *killHost {
	t.Helper()
	h := &killHost{aptHost: bootApt(t)}
	h.shopPackages()
	h.ships("A", "shop_1")
	h.reaches("A")
	h.Must(`cd /etc/shop; echo site | tee moved.conf retired.conf /usr/share/shop/tool`)
	h.ships("B", "shop_2 addon_1")
	h.ships("bad", "shop_2 addon_1", failingCheck)
	return h
}

func (h *killHost) wantOldShop(before inventory, after string) {
	h.t.Helper()
	h.wantInventory(before, after)
	h.Want("1\nfirst", `cat /run/shop/started; id addon >/dev/null; test -s /var/lib/addon/data; ! pgrep -f 'sleep 765[4]'`)
}

func TestWhatPackageScriptsDidGoesBack(t *testing.T) {
	t.Parallel()
	h := bootShop(t)
	before := h.inventory()

	h.isUndone("bad")
	h.wantOldShop(before, "the undo")
	h.Want("secret", `cat /var/lib/holdfast/saved/etc/addon/key*/*; ! getfacl -p /etc/shells | grep daemon`)
	h.Want("", `ls /var/lib/holdfast/packages/footprints`)

	// A second try is a first install, and the way back leads across two more releases, one of which drops a package.
	h.Must(`echo ours >/root/B/t`)
	h.ships("B", "shop_2 addon_1", "- {id: f, kind: render_from_state, template: t, out: /etc/addon/ucf.conf}",
		"- {id: g, kind: render_from_state, template: t, out: /etc/addon/conf.d/ours}",
		"- {id: b, kind: block, template: t, out: /etc/nsswitch.conf}")
	h.reaches("B")
	h.Want("site", `test ! -e /etc/addon/wrong; cat /etc/shop/moved2.conf`)
	h.Want("700\n600", `cd /var/lib/holdfast/packages/footprints; stat -c %a . * | uniq`)
	h.deb("extra", "1", `conffile /etc/extra.conf default; script postinst 'echo more >>/etc/shop/generated'`)
	h.ships("C", "shop_2 addon_1 extra_1")
	h.reaches("C")
	h.ships("D", "shop_2 addon_1")
	h.reaches("D")
	h.reaches("A")
	h.wantOldShop(before, "the rollback")
}

func TestWhatAKilledScriptDidGoesBackAndWhatCameLaterStays(t *testing.T) {
	t.Parallel()
	h := bootShop(t)
	h.Must(`echo old >/etc/later`)
	before := h.inventory()
	h.hook("addon 1 postinst", killAll)
	if !h.killed("B") {
		t.Fatal("the script did not run")
	}
	h.Reboot()
	// What changes within a second of a run's last sign of life cannot be told from the run's own work.
	h.Wait(`[ "$(($(date +%s) - $(stat -c %Y /var/lib/holdfast/packages/footprints/*)))" -gt 2 ]`)
	h.Must(`echo new | tee /etc/later /etc/later.new`)
	h.reaches("A")
	h.Want("new\nnew", `cat /etc/later /etc/later.new; echo old >/etc/later; rm /etc/later.new`)
	h.wantOldShop(before, "a kill and a reboot")
}

func TestScriptsThatFillTheDiskAreUndone(t *testing.T) {
	t.Parallel()
	h := bootShop(t)
	h.mountDisk("ext4", "80M", "/srv/disk")
	h.Must(`for dir in /var/lib/holdfast /var/lib/dpkg /var/cache/debconf /etc/shop; do
		cp -a "$dir" /srv/disk; mount --bind "/srv/disk/${dir##*/}" "$dir"; done`)
	before := h.inventory()
	h.hook("addon 1 postinst", "cat /dev/zero >/srv/disk/filler")
	h.isUndone("B")
	h.wantOldShop(before, "a full disk")
}

func TestARollbackKeepsAndNamesWhatOthersChangedAfterTheScripts(t *testing.T) {
	t.Parallel()
	h := bootShop(t)
	h.reaches("B")
	h.Must(`echo mine | tee /etc/shop/generated /etc/addon/addon.conf /etc/unrelated
		dpkg-statoverride --add root root 700 /srv/other; echo 'other other/question string kept' | debconf-set-selections`)
	o := h.holdfast("converge", "A")
	got := strings.Join(o.Differences, "\n")
	wantText(t, got, "/etc/shop/generated is not as it was", "/etc/addon/addon.conf is not as it was")
	if !o.OK || strings.Contains(got, "unrelated") || strings.Contains(got, "/var/") {
		t.Errorf("got %s %v", o.Error, o.Differences)
	}
	h.Want("mine\nmine\nmine\naddon.conf", `cat /etc/shop/generated /etc/addon/addon.conf /etc/unrelated; ls /etc/addon`)
	h.Want("root root 700 /srv/other\nother/question", `dpkg-statoverride --list | grep -E 'addon|other'
		sed -n 's/^Name: //p' /var/cache/debconf/config.dat | grep -E '^(addon|other)/'`)
}

func TestAPackageThatStaysKeepsWhatItsScriptsMade(t *testing.T) {
	t.Parallel()
	h := bootShop(t)
	h.reaches("B")
	h.deb("hosts-own", "1", `field 'Depends: addon'`)
	h.Must(`dpkg -i /srv/debs/hosts-own_1.deb`)
	o := h.holdfast("converge", "A")
	wantText(t, fmt.Sprint(o.OK, o.Differences), "true", "addon stays at 1")
	h.Want("site\n1\nfirst\ndefault\nactive\nenabled\ndiverted", `cat /etc/shop/moved.conf /run/shop/started /etc/addon/ucf.conf
		systemctl is-active addon; systemctl is-enabled addon; cat /usr/bin/tac; grep -q addon /etc/nsswitch.conf /var/lib/dpkg/statoverride`)
}
