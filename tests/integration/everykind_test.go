//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"holdfast/internal/release/manifest"
	"holdfast/internal/testkit"
)

// everyKind writes release $1 to /rel/$1. Its number shows in every surface, and is the data's schema.
const everyKind = `mkdir -p "/rel/$1/tree/sub" "/pkg/$1/DEBIAN" "/pkg/$1/etc" "/pkg/$1/usr/share/app"; cd "/rel/$1"
printf 'Package: app\nVersion: %s\nArchitecture: all\nMaintainer: tests\nDescription: app\n' "$1" >"/pkg/$1/DEBIAN/control"
echo /etc/app-package.conf >"/pkg/$1/DEBIAN/conffiles"
echo "$1" | tee "/pkg/$1/etc/app-package.conf" "/pkg/$1/usr/share/app/version" "tree/sub/$1" >/dev/null
dpkg-deb -b "/pkg/$1" app.deb >/dev/null
echo "$1 {{WORD}}" >conf; echo "seeded by $1" >seed; echo "10.0.0.$1 app.test" >hosts
echo "net.ipv4.tcp_fin_timeout = 4$1" >settings
printf 'table inet app {\n chain input {\n type filter hook input priority 0;\n tcp dport 700%s reject\n }\n}\n' "$1" >rules
printf '[Service]\nUser=app\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n' >unit
printf '#!/bin/sh\necho "$HOLDFAST_FROM_SCHEMA>$HOLDFAST_TO_SCHEMA" >>"$HOLDFAST_DATA/rows"\n' >migrate; chmod +x migrate
cat >manifest.yaml <<END
manifest_version: 1
values: {WORD: {default: plain}}
surfaces:
  - {id: deb, kind: package, debs: [app.deb]}
  - {id: staff, kind: group, name: app, system: true}
  - {id: account, kind: user, name: app, group: app, groups: [adm], system: true}
  - {id: worker, kind: user, name: worker$1, system: true}
  - {id: theirs, kind: user, name: games, shell: /bin/sh}
  - {id: home, kind: directory, out: /srv/app, owner: app, mode: "0750"}
  - {id: conf, kind: render_from_state, template: conf, out: /srv/app.conf, restart_unit: app}
  - {id: seed, kind: persist_rendered, template: seed, out: /srv/seed, secret_surface: true}
  - {id: tree, kind: sync_verified, source: tree/, out: /srv/tree/}
  - {id: unit, kind: render_from_state, template: unit, out: /etc/systemd/system/app.service, enable_unit: app}
  - {id: current, kind: link, out: /srv/current, target: tree/sub/$1}
  - {id: stock, kind: absent, out: /srv/stock}
  - {id: hosts, kind: block, out: /srv/hosts, template: hosts}
  - {id: rules, kind: network_apply, applier: nftables, scope: inet app, template: rules}
  - {id: settings, kind: network_apply, applier: sysctl, scope: net.ipv4, template: settings}
  - {id: db, kind: data, out: /var/lib/app, schema: $1, migrate: ./migrate, stop: [app.service]}
health: {timeout: 2s, checks: [{id: app, unit: app}, {id: well, command: '! test -e /run/bad-$1'}]}
END
`

// managedState prints, by the host's own tools, all that those surfaces change but the data.
const managedState = `find /srv -printf '%p %M %u:%g %l\n' | sort; grep -rs '' /srv /etc/app-package.conf /usr/share/app | sort
	dpkg -l | grep '^ii  app ' || true; dpkg --audit
	for user in $(awk -F: '$8 != 1 && /^(app|worker|games)/ {print $1}' /etc/shadow); do id "$user"; getent passwd "$user"; done
	nft list ruleset; sysctl net.ipv4.tcp_fin_timeout; systemctl list-units --plain --no-legend 'app.*'`

func TestAHostOfTheLastReleaseComesForwardGoesBackAndComesForwardAgain(t *testing.T) {
	t.Parallel()
	for _, kind := range manifest.Kinds {
		cameLater := kind.Name == manifest.Image
		if !cameLater && !strings.Contains(everyKind, "kind: "+kind.Name+",") {
			t.Errorf("the release has no surface of the kind %s", kind.Name)
		}
	}
	s := nginxSite{Boot(t)}
	s.Must(`echo stock >/srv/stock; echo '127.0.0.1 mine' >/srv/hosts; echo original >/srv/app.conf
		mkdir /var/lib/app; echo old >/var/lib/app/rows`)
	untouched := s.Must(managedState)
	s.Settle(0)
	s.Copy(testkit.FirstFleetDeb(t), "/root/old.deb")
	const installOld = `dpkg --force-unsafe-io -i /root/old.deb`
	s.Must(installOld)
	s.Wait(`test -s /var/lib/holdfast/known-good`)

	wantRows, state := "old", ""
	delivers := func(number int) {
		t.Helper()
		s.Must(everyKind+`holdfast deliver . --version "r$1" --wait`, fmt.Sprint(number))
		wantRows += fmt.Sprintf(" %d>%d", number-1, number)
		state = s.Must(managedState)
		wantText(t, state, fmt.Sprintf("/usr/share/app/version:%d", number), fmt.Sprintf("dport 700%d", number), fmt.Sprintf("(worker%d)", number))
	}
	// unchanged follows a change of program. That must change nothing, restart nothing, and still repair all.
	const service = `systemctl show -P InvocationID app`
	unchanged := func(program string, change func()) {
		t.Helper()
		invocation := s.Must(service)
		change()
		s.runsProgram(program)
		s.Want(state, managedState)
		s.Want(invocation, service)
		s.Want(wantRows, rows)
		s.Must(`holdfast plan --exit-code; holdfast check`)
		s.Must(`systemctl stop holdfast; rm -r /srv/current /srv/tree; echo back >/srv/stock; gpasswd -d app adm
			nft delete table inet app; dpkg -r app; holdfast converge; systemctl start holdfast`)
		s.Want(state, managedState)
		s.Must(`echo row >>/var/lib/app/rows`)
		wantRows += " row"
	}
	delivers(1)
	s.Must(`holdfast set WORD=kept; echo edited >/srv/seed`)
	delivers(2)

	unchanged(PackageVersion, func() { s.Dpkg(PackageVersion) })
	upgraded := s.Marker("known-good")
	unchanged(testkit.FirstFleetVersion, func() { wantText(t, s.Must(`holdfast-rollback`), "r2 serves") })
	unchanged(PackageVersion, func() { s.Must(`holdfast retry "$1"`, upgraded) })

	// Each program migrates once, and the other takes up what it has left. The launcher and the script change too.
	delivers(3)
	unchanged(testkit.FirstFleetVersion, func() { s.Must(installOld) })
	delivers(4)
	unchanged(PackageVersion, func() { s.Dpkg(PackageVersion) })
	wantText(t, s.Must(`holdfast data list db`), "snapshot")

	// What the old program installed is there to go back to, from a failed converge and from a failed trial.
	good := s.Marker("known-good")
	s.Must(everyKind+`touch /run/bad-5; ! holdfast deliver . --version r5 --wait`, "5")
	s.runs(good)
	s.Want(state, managedState)
	s.Settle(time.Hour)
	s.Must(`rm /run/bad-5; holdfast retry r5`)
	s.awaitChecksPassing("r5")
	s.Must(`touch /run/bad-5`)
	s.Wait(`test -s /var/lib/holdfast/failed/r5`)
	s.runs(good)
	s.Want(state, managedState)
	s.Want(wantRows, rows)

	// The originals that the old program saved come back.
	s.Settle(0)
	s.Write("/rel/empty/manifest.yaml", "manifest_version: 1\nsurfaces: []\n")
	s.Must(`holdfast deliver /rel/empty --version empty --wait; rm -f /srv/seed /etc/app-package.conf`)
	s.Want(untouched, managedState)
	s.Want(wantRows, rows)
	s.Want("worker1 worker2 worker3 worker4 worker5 app", `echo $(awk -F: '$8 == 1 && /^worker/ {print $1}' /etc/shadow) $(awk -F: '$8 == 1 && /^app/ {print $1}' /etc/shadow)`)
}
