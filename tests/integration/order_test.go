//go:build integration

package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// makeDeb is a function of sh. It packs the tree /root/tree, with the given postinst, as DIR/NAME.deb.
const makeDeb = `deb() { # DIR NAME VERSION POSTINST
	mkdir -p "$1" /root/tree/DEBIAN
	printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: t <t@example.org>\nDescription: t\n' "$2" "$3" >/root/tree/DEBIAN/control
	[ -z "$4" ] || { printf '#!/bin/sh -e\n%s\n' "$4" >/root/tree/DEBIAN/postinst; chmod 755 /root/tree/DEBIAN/postinst; }
	dpkg-deb -Znone -b /root/tree "$1/$2.deb" >/dev/null; rm -r /root/tree
}
`

// shipShop writes the release /root/NAME. Its program logs what it starts on, and its package restarts the program.
func (h aptHost) shipShop(name string, program, schema int, postinst string, more ...string) {
	h.t.Helper()
	h.Write("/root/tree/usr/bin/shop", fmt.Sprintf("#!/bin/sh\necho program %d, $(cat /etc/shop.conf), $(cat /var/lib/shop/form) >>/run/starts\n"+
		"systemd-notify --ready\nexec sleep infinity\n", program))
	h.Must(makeDeb+`deb "/root/$1" shop "$2" "$3"; deb "/root/$1" shop-plugin "$2" 'deb-systemd-invoke try-restart shop.service || true'`,
		name, strconv.Itoa(program), postinst+"\ndeb-systemd-invoke restart shop.service || true")
	h.WriteTree("/root/"+name, map[string]string{
		"conf": "files " + name,
		"unit": "[Service]\nType=notify\nNotifyAccess=all\nExecStart=/usr/bin/shop\n" + wanted,
	})
	h.release(name, append([]string{
		"- {id: app, kind: package, debs: [shop.deb]}",
		"- {id: account, kind: user, name: shop-" + strings.ToLower(name) + ", system: true}",
		"- {id: plugin, kind: package, debs: [shop-plugin.deb]}",
		"- {id: conf, kind: render_from_state, template: conf, out: /etc/shop.conf}",
		"- {id: unit, kind: render_from_state, template: unit, out: /etc/systemd/system/shop.service, enable_unit: shop}",
		fmt.Sprintf(`- {id: db, kind: data, out: /var/lib/shop, schema: %d, stop: [shop.service], migrate: 'echo form %[1]d >$HOLDFAST_DATA/form'}`, schema),
	}, more...)...)
}

func TestAUserOfDataStartsOnlyOnOneRelease(t *testing.T) {
	t.Parallel()
	h := aptHost{bootBare(t)}
	// The old script refuses newer data, so in an undo it works only at its second try, once the data is back.
	const refuses, converts = "! grep -qs 2 /var/lib/shop/form || exit 1", "echo converted >/var/lib/shop/index"
	h.shipShop("A", 1, 1, refuses)
	h.Must(`holdfast converge --from /root/A`)
	const state = `dpkg --audit; dpkg-query -W shop shop-plugin; systemctl is-active shop; grep -r '' /var/lib/shop; ls /etc/systemd/system.control 2>&1 || true`
	const onA = "program 1, files A, form 1"
	before := h.Must(state)

	for name, schema := range map[string]int{"Migrates": 2, "Keeps": 1} {
		h.shipShop(name, 2, schema, map[int]string{2: converts}[schema], neverWell)
		h.Must(`: >/run/starts`)
		if o := h.holdfast("converge", name); !o.Undone {
			t.Fatalf("%s is not undone: %+v", name, o)
		}
		h.Want(fmt.Sprintf("program 2, files %s, form %d\n%s", name, schema, onA), `uniq /run/starts`)
		h.Want(before, state)
	}

	// The undo of a release that drops the service installs its package before its files are back.
	h.WriteTree("/root/Drops", map[string]string{"conf": "other"})
	h.release("Drops", "- {id: other, kind: render_from_state, template: conf, out: /etc/other.conf}",
		"- {id: unit, kind: render_from_state, template: unit, out: /etc/systemd/system/shop.service}", neverWell)
	h.Must(`cp /root/A/unit /root/Drops; : >/run/starts`)
	if o := h.holdfast("converge", "Drops"); !o.Undone {
		t.Fatalf("Drops is not undone: %+v", o)
	}
	h.Want(onA, `uniq /run/starts`)
	h.Want(before, state)

	// A package that has nothing to do with the service does not restart it.
	h.Must(makeDeb + `deb /root/A other 1 ''; echo '- {id: other, kind: package, debs: [other.deb]}' >>/root/A/manifest.yaml; : >/run/starts`)
	h.applies("A", "create package:other")
	h.Want("", `cat /run/starts`)
	// A service that was stopped starts if its package asks for that.
	h.Must(`systemctl stop shop; dpkg --remove shop`)
	h.applies("A", "create package:shop (drift)")
	h.Want(onA, `cat /run/starts`)
}

func TestAPackagesScriptMayUseTheServerOfDataThatIsMigrated(t *testing.T) {
	t.Parallel()
	h := aptHost{bootBare(t)}
	const sql = `runuser -u postgres -- psql -XAtq -v ON_ERROR_STOP=1 -c`
	version := h.Must(`ls /var/lib/postgresql`)
	unit := "postgresql@" + version + "-main.service"
	h.Must(`cd /; systemctl start "$1"; `+sql+` 'create table scripts (version int)'`, unit)
	ship := func(name, schema string, more ...string) {
		h.Must(makeDeb+`deb "/root/$1" shop "$2" "$3"`, name, schema, "cd /; "+sql+" 'insert into scripts values ("+schema+")'")
		h.release(name, append([]string{
			"- {id: app, kind: package, debs: [shop.deb]}",
			"- {id: db, kind: data, out: /var/lib/postgresql/" + version + "/main, schema: " + schema + ", stop: [" + unit + "], server: " + unit + ", migrate: 'true'}",
		}, more...)...)
	}
	ship("A", "1")
	ship("B", "2", neverWell)
	h.Must(`holdfast converge --from /root/A`)
	if o := h.holdfast("converge", "B"); !o.Undone || !strings.Contains(o.Error, "never") {
		t.Fatalf("want the check to undo it: %+v", o)
	}
	h.Want("1", `cd /; dpkg --audit; `+sql+` 'select * from scripts'`)
}

// aptRuns counts the runs of apt that have changed packages.
const aptRuns = `grep -c ^Start-Date /var/log/apt/history.log; : >/var/log/apt/history.log`

func TestPackageSurfacesAreOneRunOfApt(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.Must(`: >/var/log/apt/history.log`)
	h.release("src",
		`- {id: tool, for_each: tools, kind: package, packages: ["demo-{{ item }}"], notify: [log]}`,
		`- {id: lib, kind: package, packages: [demo-lib]}`,
		`- {id: spare, kind: package, packages: [nonesuch], fail_soft: true, notify: [never]}`,
		"vars: {tools: [old, helper, provider]}", "actions: {log: {run: 'echo ran >>/run/ran'}, never: {run: 'false'}}")
	o := h.applies("src", "create package:demo-helper, create package:demo-lib, create package:demo-old, create package:demo-provider")
	wantText(t, fmt.Sprint(o.Changes), "{tool[helper] package:demo-helper", "{lib package:demo-lib")
	wantText(t, findingsText(o), "spare keeps what it had")
	h.Want("1\nran", aptRuns+`; cat /run/ran`)

	// A package may bring the repository that the next comes from, and a prepare may need the package before it.
	h.Must(makeDeb + `mkdir -p /root/tree/etc/apt/sources.list.d; mv /etc/apt/sources.list.d/demo.list /root/tree/etc/apt/sources.list.d
		deb /root/src repo 1 ''; apt-get -qq update`)
	h.release("src",
		`- {id: repo, kind: package, debs: [repo.deb]}`,
		`- {id: extra, kind: package, packages: [demo-extra]}`,
		`- {id: rest, kind: package, packages: [demo-c++], prepare: 'test -d /usr/share/demo-extra'}`)
	h.Must(`holdfast converge --from /root/src`)
	h.has("c++=1.0 extra=1:1.0~rc1")
}

func TestBenchPackagesThroughForEach(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	const count = 300
	names := make([]string, count)
	for i := range names {
		names[i] = "item" + strconv.Itoa(i)
	}
	list := "[" + strings.Join(names, ", ") + "]"
	surfaces := [][]string{
		{"- {id: p, kind: package, packages: " + list + "}"},
		{`- {id: p, kind: package, for_each: items, packages: ["{{ item }}"]}`, "vars: {items: " + list + "}"},
	}
	best, peak := [2]time.Duration{time.Hour, time.Hour}, 0
	for run := range 3 * len(surfaces) {
		t.Run(strconv.Itoa(run), func(t *testing.T) {
			h := aptHost{bootBare(t)}
			h.Must(makeDeb+`for name; do deb /srv/repo "$name" 1 ''; done; cd /srv/repo; apt-ftparchive packages . >Packages
				echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/test; echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list; apt-get -qq update`, names...)
			h.release("src", append(surfaces[run%2], `health: {checks: [{id: peak, command: 'grep VmHWM /proc/$PPID/status >/run/peak'}]}`)...)
			began := time.Now()
			h.Must(`holdfast converge --from /root/src`)
			best[run%2] = min(best[run%2], time.Since(began))
			h.Want(strconv.Itoa(count), `dpkg-query -W 'item*' | wc -l`)
			peak = max(peak, testkit.Must(strconv.Atoi(h.Must(`tr -cd 0-9 </run/peak`)))>>10)
		})
	}
	ratio := best[1].Seconds() / best[0].Seconds()
	measured := fmt.Sprintf("%.2f (%.1f s against %.1f s)", ratio, best[1].Seconds(), best[0].Seconds())
	testkit.Target(t, ratio <= 1.2, "300 packages through for_each, over one surface", measured, "at most 1.2")
	testkit.Target(t, peak < 128, "their peak memory", fmt.Sprint(peak, " MiB"), "under 128 MiB")
}
