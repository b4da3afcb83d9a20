//go:build integration

package integration

import (
	"fmt"
	"testing"
)

func TestALostCacheBlocksNeitherTheWayBackNorALaterRelease(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	for _, version := range []string{"1", "2", "3"} {
		h.deb("lib", version, "")
		h.deb("app", version, "field 'Depends: lib (= "+version+")'")
	}
	const versions = `echo $(dpkg-query -W -f '${Version} ${db:Status-Status} ' app lib)`
	losing := func(command string) string {
		return "health: {timeout: 100ms, checks: [{id: no, command: '" + command + "; false'}]}"
	}
	const lose = "rm -f /var/lib/holdfast/packages/debs/*"

	// The old app is in the old release, and the old lib on the mirror.
	h.Must(`aptrepo publish lib_1`)
	h.ships("A", "app_1")
	h.reaches("A")
	h.ships("B", "app_2 lib_2", losing(lose))
	h.isUndone("B")
	h.Want("1 installed 1 installed", versions)

	// Of the releases that were undone, only the last one's packages are kept for another try.
	h.ships("B3", "app_3 lib_3", failingCheck)
	h.isUndone("B3")
	h.ships("B2", "app_2 lib_2", failingCheck)
	h.isUndone("B2")
	h.Want("app_1_all.deb app_2_all.deb lib_1_all.deb lib_2_all.deb", `echo $(ls /var/lib/holdfast/packages/debs)`)

	// A rollback finds the old ones there too, and does not trust a file that is cut short.
	h.ships("C", "app_2 lib_2")
	h.reaches("C")
	h.Must(`truncate -s 100 /var/lib/holdfast/packages/debs/*`)
	h.reaches("A")
	h.Want("1 installed 1 installed", versions)

	// Now the old lib is nowhere, so the app that needs the new one stays too.
	h.Must(`aptrepo vanish`)
	h.ships("D", "app_2 lib_2", losing(lose))
	o := h.holdfast("converge", "D")
	wantText(t, fmt.Sprint(o.Undone, o.Differences), "false", "lib 1 is in no cache")
	h.Want("2 installed 2 installed", versions+`; ls /var/lib/holdfast/journal`)
	h.ships("E", "app_3 lib_3")
	h.reaches("E")
	h.Want("3 installed 3 installed", versions)
}

func TestAnOldVersionThatCannotBeSetUpKeepsNoReleaseOut(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.installOld()
	h.hook("demo-app 1.0 postinst configure*", "exit 1")
	h.release("B", upgradeSurface, failingCheck)
	wantText(t, fmt.Sprint(h.holdfast("converge", "B").Differences), "demo-app")
	h.release("C", "- {id: p, kind: package, packages: [demo-provider]}")
	h.reaches("C")
	h.Must(`test -e /usr/share/demo-provider/version`)
}

func TestWhatIsDeclaredIsMarkedManualForThatLong(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.installOld()
	const automatic = `apt-mark showauto 'demo-.*'`
	h.release("src", "- {id: p, kind: package, packages: [demo-lib], notify: [note]}", "- {id: v, kind: package, packages: [demo-virtual]}",
		"actions: {note: {run: touch /root/notified}}")
	h.reaches("src")
	h.Want("", automatic)
	h.applies("src", "")
	h.Must(`apt-mark auto demo-lib`)
	h.applies("src", "update package:demo-lib (drift)")
	h.Want("", automatic+`; test ! -e /root/notified`)
	h.release("src")
	h.reaches("src")
	h.Want("demo-lib", automatic)
	h.has("app=1.0 lib=1.0 old=1.0")
}

func TestChangedSourcesRefreshTheLists(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	for _, name := range []string{"one", "two", "three"} {
		h.deb(name, "1", "")
		h.deb(name, "2", "")
	}
	h.Must(`aptrepo publish one_1 two_1 three_1; apt-get -qq update; mkdir /root/src
		for name in one two three; do mkdir /srv/$name; cd /srv/$name; cp /srv/debs/${name}_2.deb .; apt-ftparchive packages . >Packages; done
		printf 'Types: deb\nURIs: copy:/srv/one\nSuites: ./\nTrusted: yes\n' >/root/src/vendor; mv /srv/one /srv/away`)
	const source = "- {id: s, kind: render_from_state, template: vendor, out: /etc/apt/sources.list.d/vendor.sources}"

	// While the release's own repository is down, the older package of the same name is not taken instead.
	h.release("src", source, "- {id: p, kind: package, packages: [one]}")
	h.fails("host", "vendor.sources")
	h.Must(`mv /srv/away /srv/one`)
	h.reaches("src")

	// A command may add a repository too, and so may the package of an earlier surface.
	h.release("src", source, `- {id: p, kind: package, packages: [one, two],
    prepare: "echo 'deb [trusted=yes] copy:/srv/two ./' >/etc/apt/sources.list.d/two.list"}`)
	h.reaches("src")
	h.deb("vendor-release", "1", `conffile /etc/apt/sources.list.d/three.list 'deb [trusted=yes] copy:/srv/three ./'`)
	h.ships("src", "vendor-release_1", source, "- {id: q, kind: package, packages: [one, two, three]}")
	h.reaches("src")
	h.Want("2\n2\n2", `cd /usr/share; cat one/version two/version three/version`)

	// The release's own .deb needs no mirror, so none is asked.
	h.Must(`aptrepo vanish; rm -r /srv/one`)
	h.ships("src", "demo-old_1.0", source)
	h.reaches("src")
}

func TestARebuiltDebWithTheInstalledVersionIsRefused(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	const content = "put /usr/bin/app one; conffile /etc/app.conf one; ln -s app usr/bin/app-link; "
	h.deb("app", "1", content)
	h.ships("A", "app_1")
	h.reaches("A")
	for change, says := range map[string]string{
		"put /usr/bin/app two": "/usr/bin/app", "put /etc/app.conf two": "/etc/app.conf", "chmod 755 usr/bin/app": "/usr/bin/app",
		"ln -sf other usr/bin/app-link": "/usr/bin/app-link", "put /usr/bin/added x": "/usr/bin/added", "rm usr/bin/app": "/usr/bin/app",
		"script postinst true": "postinst", "field 'Depends: dpkg'": "dependencies",
	} {
		h.deb("app", "1", content+change)
		h.ships("B", "app_1")
		o := h.holdfast("converge", "B")
		wantText(t, o.Blame+": "+o.Error, "release: ", "app 1 is installed already", says)
	}
	// The same content in other bytes is no change, whatever the host has made of the conffile.
	h.Must(`echo mine >/etc/app.conf`)
	h.deb("app", "1", content+"touch -d yesterday usr/bin/app")
	h.ships("B", "app_1")
	h.applies("B", "")
}

func TestAptsOwnSettingsAndSpellingsWork(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.deb("zero", "0:1.0", "")
	h.deb("zero", "0:2.0", "")
	h.deb("padded", "01:1.0", "")
	h.Must(`aptrepo publish zero padded demo-old demo-rival; rm /etc/apt/sources.list.d/demo.list; cd /srv/repo
		mkdir -p dists/stable/main/binary-all; mv Packages dists/stable/main/binary-all; rm InRelease
		apt-ftparchive -o APT::FTPArchive::Release::Codename=stable -o APT::FTPArchive::Release::Architectures="all $(dpkg --print-architecture)" release dists/stable >Release
		mv Release dists/stable; echo 'deb [trusted=yes] copy:/srv/repo stable main' >/etc/apt/sources.list; apt-get -qq update
		printf '%s\n' 'APT::Default-Release "stable";' 'APT::Get::Assume-No "true";' 'APT::Solver "3.0";' >/etc/apt/apt.conf.d/99ours`)
	const versions = `echo $(dpkg-query -W -f '${Version} ' padded zero)`
	h.release("A", "- {id: p, kind: package, packages: ['zero=0:1.0', padded, demo-old]}")
	h.reaches("A")
	h.applies("A", "")
	h.Want("1:1.0 1.0", versions)

	// The way back is fetched from the mirror.
	h.Must(`rm /var/lib/holdfast/packages/debs/*`)
	h.release("B", "- {id: p, kind: package, packages: [zero=2.0, padded, demo-rival]}")
	h.applies("B", "create package:demo-rival, remove package:demo-old, update package:zero")
	h.reaches("A")
	h.Want("1:1.0 1.0", versions)
	h.has("old=1.0")
}

func TestADroppedPackageThatRefusesToGoStays(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.deb("protected", "1", `field 'Protected: yes'`)
	h.deb("essential", "1", `field 'Essential: yes'; field 'Depends: demo-lib'`)
	h.deb("stubborn", "1", `field 'Depends: demo-helper'; script prerm 'echo Refusing to go; exit 1'`)
	h.deb("willing", "1", "")
	h.ships("A", "protected_1 essential_1 stubborn_1 willing_1")
	h.reaches("A")
	h.release("B", "- {id: d, kind: directory, out: /srv/two}")
	wantText(t, findingsText(h.reaches("B")), "protected is no longer managed, and stays", "essential is no", "stubborn is no", "Refusing to go")
	h.Want("demo-helper demo-lib essential protected stubborn",
		`test -d /srv/two; dpkg --audit; echo $(dpkg -l | awk '$1 == "ii" { print $2 }' | grep -E '^(demo-|protected|essential|stubborn|willing)')`)
	h.applies("B", "")
}

func TestAnotherBuildInAptsCacheIsNotInstalled(t *testing.T) {
	t.Parallel()
	h := aptHost{bootBare(t)}
	h.Must(makeDeb + `deb /root/src app 1 'echo ours >/root/ran'; deb /root/other app 1 'echo else >/root/ran'
		cp /root/other/app.deb /var/cache/apt/archives/app_1_all.deb`)
	h.release("src", "- {id: p, kind: package, debs: [app.deb]}")
	h.Want("ours", `holdfast converge --from /root/src >/dev/null; cat /root/ran`)
}
