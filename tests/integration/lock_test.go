//go:build integration

package integration

import (
	"strings"
	"testing"
)

// lockHost makes its own locks from the test repository, and publishes to a feed on its loopback.
type lockHost struct{ aptHost }

// lock locks the release /root/NAME, with more installed names.
func (h lockHost) lock(name, installed string) {
	h.t.Helper()
	h.Must(`. /etc/os-release; echo "$2" | holdfast lock "/root/$1" --for "$VERSION_CODENAME/$(dpkg --print-architecture)" \
		--source "$(cat /srv/demo.list)" --installed -`, name, installed)
}

// publish builds the release /root/NAME, and publishes it to /srv/feed.
func (h lockHost) publish(name string) {
	h.t.Helper()
	h.Must(`cd /root; [ -e release.key ] || holdfast release keygen --no-password
		holdfast release build "$1" --version "$1" --key release.key
		holdfast release publish "$1.tar.gz" --feed /srv/feed --key release.key`, name)
}

func (h lockHost) serveFeed() {
	h.t.Helper()
	h.Must(`mkdir -p /srv/feed; systemd-run --quiet --collect --unit feed busybox httpd -f -vv -p 127.0.0.1:8098 -h /srv/feed`)
	h.Wait(`curl -s http://127.0.0.1:8098/`)
}

// loseMirror leaves apt with no source at all.
func (h lockHost) loseMirror() {
	h.t.Helper()
	h.Must(`aptrepo vanish; rm /etc/apt/sources.list.d/demo.list`)
}

func (h lockHost) isQuiet(name string) {
	h.t.Helper()
	h.Must(`strace -f -qq -o /root/trace -e trace=execve,connect,rename,renameat,renameat2,unlinkat,fsync -e signal=none holdfast converge --from "/root/$1"`, name)
	h.Want("", `grep -E '^[0-9]+ +(execve|connect|rename|unlink|fsync)' /root/trace | tail -n +2`)
}

const lockedChanges = "create package:demo-helper, update package:demo-app, update package:demo-lib"

func TestALockBringsAnOldHostAndAFreshOneToTheSameVersionsWithNoMirror(t *testing.T) {
	t.Parallel()
	h := lockHost{bootApt(t)}
	h.installOld()
	h.release("src", "- {id: app, kind: package, packages: [demo-app], notify: [note]}", "actions: {note: {run: echo >>/root/notified}}")
	h.lock("src", "demo-old demo-rival demo-c++")
	h.publish("src")
	h.loseMirror()
	h.Must(`rm -r /root/.cache`)

	if got := h.holdfast("plan", "src"); got.changes() != lockedChanges {
		t.Errorf("the plan is %+v", got)
	}
	h.fails("release", "cannot download demo-app 2.0, demo-helper 1.0, demo-lib 2.0", "--offline")
	h.Write("/etc/holdfast/config.yaml", "feed: {url: 'http://127.0.0.1:8098'}\n")
	h.serveFeed()
	h.Must(`cd /srv/feed/debs; deb=$(awk '/^package demo-lib / { print $5 }' /root/src/locks/*.lock).deb
		cp "$deb" /root/sound.deb; printf x | dd of="$deb" bs=1 seek=900 conv=notrunc status=none; echo "$PWD/$deb" >/root/damaged`)
	h.fails("host", "demo-lib 2.0", "does not match its checksum")
	h.Must(`cp /root/sound.deb "$(cat /root/damaged)"`)

	// The old versions come from no mirror, and the undo has them all the same.
	h.hook("demo-app 2.0 postinst*", "exit 1")
	h.fails("release", "demo-app")
	h.Want("", `rm /root/hook; dpkg --verify demo-lib demo-old`)

	h.applies("src", lockedChanges)
	h.has("app=2.0 helper=1.0 lib=2.0 old=1.0")
	h.Want("1\ndemo-helper\ndemo-lib", `wc -l </root/notified; apt-mark showauto 'demo-.*'`)
	h.Want("3", `journalctl -u feed | grep -o 'debs/.*deb' | sort -u | wc -l`)
	h.isQuiet("src")

	// A fresh host, from a bundle on a stick.
	h.Must(`aptrepo start; cd /root; holdfast release build src --version usb --key release.key --offline; tar -xf usb.tar.gz
		aptrepo stop; systemctl stop feed; dpkg --purge demo-app demo-lib demo-helper; rm -r /var/lib/holdfast /root/src; mv release src`)
	h.Must(`cd /root/src/locks/debs; mv "$(basename "$(cat /root/damaged)")" /root/carried; echo text >"$(basename "$(cat /root/damaged)")"`)
	h.fails("release", "demo-lib 2.0, does not have the hash")
	h.Must(`mv /root/carried "/root/src/locks/debs/$(basename "$(cat /root/damaged)")"`)
	h.applies("src", "create package:demo-app, create package:demo-helper, create package:demo-lib")
	h.has("app=2.0 helper=1.0 lib=2.0 old=1.0")
}

func TestWhatStaysBesideALock(t *testing.T) {
	t.Parallel()
	h := lockHost{bootApt(t)}
	h.installOld()
	h.release("src")
	h.lock("src", "demo-app")

	h.Must(`apt-mark hold demo-app`)
	wantText(t, findingsText(h.applies("src", "")), "on hold, and stay behind the lock: demo-app 1.0 (locked: 2.0)", "demo-lib 1.0 (for demo-app)")
	h.isQuiet("src")
	h.Must(`apt-mark unhold demo-app`)

	h.release("src", "- {id: app, kind: package, packages: [demo-app=1.0]}")
	wantText(t, findingsText(h.applies("src", "")), "demo-lib 1.0 (for demo-app)")

	// With no feed, the host's mirror gives the files.
	h.release("src", "- {id: app, kind: package, packages: [demo-app]}")
	h.applies("src", strings.ReplaceAll(lockedChanges, "app, update package:demo-lib", "app (drift), update package:demo-lib (drift)"))

	// The exact version wins even where the lock knows nothing of it.
	h.release("src", "- {id: app, kind: package, packages: [demo-app=1.0]}")
	h.applies("src", "update package:demo-app, update package:demo-lib")
	h.has("app=1.0 helper=1.0 lib=1.0 old=1.0")
	h.applies("src", "")

	// The lock's demo-app needs a newer library than the one that the host holds.
	h.release("src", "- {id: app, kind: package, packages: [demo-app]}")
	h.Must(`dpkg --remove demo-app; apt-mark hold demo-lib; rm -r /var/lib/holdfast; aptrepo publish demo-old; apt-get -qq update`)
	h.fails("host", "demo-lib, which is on hold")
	h.Must(`apt-mark unhold demo-lib`)

	// A lock from before the mirror had anything newer.
	h.release("old", "- {id: app, kind: package, packages: [demo-app]}")
	h.Must(`aptrepo publish demo-app_1.0 demo-lib_1.0`)
	h.lock("old", "demo-lib")
	h.Must(`aptrepo publish demo-; apt-get -qq update; dpkg --purge demo-app demo-lib; rm -r /var/lib/holdfast`)
	h.applies("old", "create package:demo-app, create package:demo-lib")
	h.has("app=1.0 helper=1.0 lib=1.0 old=1.0")
	h.Must(`cd /srv/debs; dpkg -i demo-lib_2.0.deb demo-app_2.0.deb`)
	wantText(t, findingsText(h.applies("old", "")), "newer than the lock, and stay: demo-app 2.0 (locked: 1.0), demo-lib 2.0 (locked: 1.0)")
}

func TestBadLocksAreNamedBeforeTheFirstChange(t *testing.T) {
	t.Parallel()
	h := lockHost{bootApt(t)}
	h.installOld()
	h.release("src")
	h.lock("src", "demo-app demo-c++")
	h.Must(`cp -a /root/src /root/sound`)
	h.hook("*", "touch /root/ran")
	edit := func(script string) {
		h.Must(`rm -r /root/src; cp -a /root/sound /root/src; cd /root/src/locks; lock=$(echo *.lock); ` + script)
	}
	other := strings.Repeat("0", 64)
	for script, says := range map[string]string{
		`sed -i '$d' $lock`:                      "it is cut short",
		`sed -i 's/^for [a-z]*/for duke/' $lock`: "the lock is for duke",
		`sed -i '$i package base-files 99 all ` + other + ` 9 file:/a' $lock`:   "is for another suite",
		`sed -i -E '/^package demo-lib/s/[0-9a-f]{64}/` + other + `/' $lock`:    "demo-lib 2.0 does not have the hash that the lock gives",
		`sed -i 's/^package demo-helper 1.0/package demo-helper 1.5/' $lock`:    "cannot download demo-helper 1.5",
		`sed -i 's/Depends: demo-lib (= 2.0)/Depends: demo-lib (= 3.0)/' $lock`: "contradicts itself: demo-app 2.0 needs demo-lib = 3.0",
	} {
		edit(script)
		h.fails("release", says)
	}

	edit(`mv $lock duke-riscv64.lock`)
	wantText(t, findingsText(h.applies("src", "")), "the release has locks only for duke/riscv64")

	// demo-app needs the old demo-lib, and the lock does not list it.
	edit(`sed -i '/^package demo-app/,+1d' $lock; aptrepo publish demo-lib demo-app_1.0; apt-get -qq update`)
	h.fails("release", "apt would remove demo-app", "--installed")
	h.Must(`aptrepo publish demo-; aptrepo stop; rm -rf /var/lib/holdfast/packages/debs`)
	h.fails("host", "could not be refreshed")
	h.Must(`test ! -e /root/ran; aptrepo start`)
	if o := h.holdfast("converge", "src"); !o.OK {
		t.Fatal(o.Error)
	}
	h.has("app=2.0 helper=1.0 lib=2.0 old=1.0")
}
