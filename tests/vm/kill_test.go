//go:build integration

package vm

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// appliance is a release whose version shows in a file, a package, an account and the name of a column.
func appliance(t *testing.T, dir string, version int, check string) {
	v := strconv.Itoa(version)
	testkit.WriteTree(t, dir, map[string]string{
		"manifest.yaml": `manifest_version: 1
surfaces:
  - {id: app, kind: package, debs: [app.deb], restart_unit: app.service}
  - {id: account, kind: user, name: app, system: true}
  - {id: worker, kind: user, name: worker` + v + `, system: true}
  - {id: conf, kind: render_from_state, template: conf, out: /etc/app.conf}
  - {id: unit, kind: render_from_state, template: unit, out: /etc/systemd/system/app.service, enable_unit: app.service}
  - {id: home, kind: directory, out: /var/lib/app, owner: app}
  - {id: db, kind: data, out: /var/lib/app, schema: ` + v + `, migrate: ./migrate, stop: [app.service]}
health:
  timeout: 20s
  checks: [{id: app, command: '` + check + `', timeout: 60s}]
`,
		"conf": "column=note" + v + "\n",
		"unit": "[Service]\nUser=app\nExecStart=/bin/busybox httpd -f -p 127.0.0.1:8080 -h /usr/share/app\n[Install]\nWantedBy=multi-user.target\n",
		"migrate": `#!/bin/sh -e
cd "$HOLDFAST_DATA"
[ "$HOLDFAST_FROM_SCHEMA" != 0 ] || sqlite3 db 'pragma journal_mode=wal; create table notes(note0)'
sqlite3 db "alter table notes rename column note$HOLDFAST_FROM_SCHEMA to note$HOLDFAST_TO_SCHEMA"
chown app db
`,
		"deb/DEBIAN/control": "Package: app\nVersion: " + v + "\nArchitecture: all\nMaintainer: holdfast's tests\nDescription: counts notes\n",
		"deb/usr/share/app/cgi-bin/notes": `#!/bin/sh
. /etc/app.conf
printf 'Content-Type: text/plain\r\n\r\n'
[ -z "$QUERY_STRING" ] || sqlite3 /var/lib/app/db "pragma synchronous=full; insert into notes values('$QUERY_STRING')"
echo "package ` + v + `, $column: $(sqlite3 /var/lib/app/db "select count($column) from notes" 2>&1)"
`,
	})
	testkit.Shell(t, `cd "$1"; dpkg-deb --root-owner-group -Znone -b deb app.deb; rm -r deb`, dir)
}

const (
	ask = "busybox wget -qO - http://127.0.0.1:8080/cgi-bin/notes"
	// look asks the host itself, and not holdfast's records. A dropped account stays, but is expired.
	look = ask + `
		dpkg-query -W -f '${Status} ${Version}\n' app; dpkg --audit
		awk -F : '/^worker/ && $8 == "" {print $1}' /etc/shadow
		runuser -u app sqlite3 /var/lib/app/db 'pragma integrity_check'
		/proc/$(systemctl show -P MainPID holdfast)/exe version | grep -o '1[.][01][.]0' | head -n 1`
)

// atRest is the condition that the supervisor has finished with a version, one way or the other, or never got it.
func atRest(version int) string {
	return fmt.Sprintf(`cd /var/lib/holdfast && { [ ! -e /usr/lib/holdfast/versions/%d ] || [ -e failed/%[1]d ] || grep -qx %[1]d known-good; } &&
		grep -qs '"state":"good"' /run/holdfast/status.json && readlink /proc/$(systemctl show -P MainPID holdfast)/exe | grep -q "/$(cat known-good)/" &&
		! ls journal | grep -q . && %s >/dev/null`, version, ask)
}

// TestPowerCutsInAnUpgrade takes two machines through one upgrade after another, and cuts the power at a
// seeded moment of each. Every upgrade changes the program, a file, a package, an account and a database.
// Every third fails its health check, so that some cuts fall into an undo.
func TestPowerCutsInAnUpgrade(t *testing.T) {
	t.Parallel()
	cuts, err := strconv.Atoi(cmp.Or(os.Getenv("VM_CUTS"), "30"))
	if err != nil || cuts < 2 {
		t.Fatal("VM_CUTS must be a number, 2 or more")
	}
	for seed := range 2 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			cutUpgrades(newMachine(t), rand.New(rand.NewPCG(uint64(seed), 17)), (cuts+seed)/2)
		})
	}
}

func cutUpgrades(m *machine, r *rand.Rand, cuts int) {
	files, programs := m.TempDir(), []string{"1.0.0", "1.1.0"}
	for _, program := range programs {
		testkit.Shell(m, `dpkg-deb --fsys-tarfile "$1" | tar -xO ./usr/bin/holdfast >"$2"; chmod 755 "$2"`, testkit.Deb(m, program), files+"/"+program)
	}
	for version := 1; version <= cuts+2; version++ {
		appliance(m.T, fmt.Sprint(files, "/", version), version, map[bool]string{false: ask, true: "false"}[version%3 == 0])
	}
	m.bootWith(stockParameters)
	m.put(files, "/root")
	m.install("settle: 2s\n")
	deliver := func(version int, program string) {
		m.must(fmt.Sprintf(`holdfast deliver /root/%d --version %[1]d --program /root/%s >/run/delivery 2>&1 &`, version, program))
	}
	state := func(version, rows int, program string) string {
		return fmt.Sprintf("package %d, note%[1]d: %d\ninstall ok installed %[1]d\nworker%[1]d\nok\n%[3]s", version, rows, program)
	}
	// The second upgrade, which is not cut, shows how much of the processor's time one takes.
	var takes time.Duration
	for version := 1; version <= 2; version++ {
		began := m.worked()
		deliver(version, programs[version-1])
		m.await(fmt.Sprint("grep -qx ", version, " /var/lib/holdfast/known-good"))
		takes = m.worked() - began
	}
	running, program, outcomes := 2, 1, map[string]int{}
	for version := 3; version <= cuts+2; version++ {
		rows := version - 2
		m.want(state(running, rows, programs[program]), ask+"?row >/dev/null; "+look)
		deliver(version, programs[1-program])
		// One that fails also has its undo to go through.
		moment := time.Duration(r.Float64() * float64(takes) * map[bool]float64{false: 1, true: 1.6}[version%3 == 0])
		// The clock ends the wait for a machine that has finished early, and is idle.
		for began, end := m.worked(), time.Now().Add(10*moment); m.worked() < began+moment && time.Now().Before(end); {
			time.Sleep(5 * time.Millisecond)
		}
		m.cutPower()
		m.bootWith(stockParameters)
		m.await(atRest(version))
		outcome := "all old"
		switch got := m.must(look); {
		case got == state(version, rows, programs[1-program]) && version%3 != 0:
			running, program, outcome = version, 1-program, "all new"
		case got != state(running, rows, programs[program]):
			m.Fatalf("after a cut %s into the upgrade from %d to %d, the host has:\n%s", moment, running, version, got)
		}
		if m.must(`journalctl -b -u holdfast | grep -c 'did not finish' || true`) != "0" {
			outcome += ", after a recovery"
		}
		outcomes[outcome]++
		m.Logf("cut %s into the upgrade to %d: %s", moment.Round(time.Millisecond), version, outcome)
	}
	m.Logf("an upgrade takes %s; %d cuts: %v", takes.Round(time.Second), cuts, outcomes)
}
