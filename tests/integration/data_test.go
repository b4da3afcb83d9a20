//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

func onEachDatabase(t *testing.T, test func(*testing.T, ledger)) {
	t.Parallel()
	for _, d := range []database{sqliteInWALMode, postgreSQL} {
		t.Run(d.name, func(t *testing.T) {
			if strings.HasSuffix(t.Name(), "/postgres") {
				testkit.Long(t, "HOLDFAST_LONG")
			}
			t.Parallel()
			test(t, bootLedger(t, d))
		})
	}
}

func TestDataGoesBackWithAFailedRelease(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, l ledger) {
		l.upgrade("B", ledgerRelease{schema: 2})
		l.serves("B")
		l.holds(2, "A", "B")
		l.Want("0>1\n1>2", `holdfast converge >/dev/null; cat /root/migrations`)
		wentBack := func(version string) {
			t.Helper()
			l.rolledBack(version, "B")
			l.holds(2, "A", "B")
		}

		out, _ := l.deliver("bad-migration", ledgerRelease{schema: 3, afterMigration: `echo 'DELETE FROM ledger; nonsense;' | sql`}, "--wait")
		wantText(t, out, "the migration from schema 2 to 3 failed")
		wentBack("bad-migration")

		out, _ = l.deliver("unhealthy", ledgerRelease{schema: 3, unhealthy: true}, "--wait")
		wantText(t, out, "health check more")
		wentBack("unhealthy")
		l.setAside("unhealthy")

		l.Settle(time.Hour)
		onTrial := func(version string) {
			t.Helper()
			l.serves(version)
			l.Wait(`grep '"trial_ends"' /run/holdfast/status.json`)
		}
		l.deliver("service-crashes", ledgerRelease{schema: 3})
		onTrial("service-crashes")
		l.Must(`systemctl kill -s KILL ledger`)
		wentBack("service-crashes")
		l.setAside("service-crashes")

		l.deliver("program-crashes", ledgerRelease{schema: 3})
		onTrial("program-crashes")
		for _, attempt := range []string{"1", "2", "3"} {
			l.WaitMarker("start-attempts", attempt)
			l.Wait(`systemctl is-active holdfast`)
			l.Must(`kill -KILL "$(systemctl show -P MainPID holdfast)"`)
		}
		wentBack("program-crashes")
		l.setAside("program-crashes")

		// This host has none of the releases between.
		l.Settle(200 * time.Millisecond)
		l.upgrade("F", ledgerRelease{schema: 7})
		l.serves("F")
		l.holds(7, "A", "B", "F")
		l.Want("0>1 1>2 2>3 2>3 2>3 2>3 2>7", `xargs </root/migrations`)

		// After the trial, the newer release serves until a person decides.
		out, status := l.Run(`holdfast-rollback`)
		if wantText(t, out, "F still serves", "holdfast data restore db"); status == 0 {
			t.Error("holdfast-rollback exited 0, though B cannot run")
		}
		l.serves("F")
		l.holds(7, "A", "B", "F")
		l.Must(`holdfast data restore db`)
		l.rolledBack("F", "B")
		l.holds(2, "A", "B")
		l.setAside("F")
	})
}

func TestDataBadInputLosesNoRow(t *testing.T) {
	t.Parallel()
	l := bootLedger(t, sqliteInWALMode)
	pid := l.Must(`systemctl show -P MainPID ledger`)
	for version, schema := range map[string]int{"misspelt": 2, "misspelt-for-later": 1} {
		misspelt := l
		misspelt.fields = "out: /srv/disk/db, stop: [legder.service]"
		out, _ := misspelt.deliver(version, ledgerRelease{schema: schema}, "--wait")
		wantText(t, out, "db: stop names legder.service, and there is no such unit")
		l.rolledBack(version, "A")
	}
	l.Want(pid, `systemctl show -P MainPID ledger`)

	out, _ := l.deliver("hangs", ledgerRelease{schema: 2, fields: "timeout: 2s,", afterMigration: "setsid sleep 12345 & sleep 12345"}, "--wait")
	wantText(t, out, "timed out after 2s")
	l.rolledBack("hangs", "A")
	l.Must(`! pgrep -f 'sleep 1234[5]'`)
	l.holds(1, "A")

	l.Must(`systemd-run -q -u backup -p Type=exec -p StandardOutput=append:/srv/disk/db/backup.log sleep infinity`)
	out, _ = l.deliver("B", ledgerRelease{schema: 2}, "--wait")
	wantText(t, out, `"backup.log": process `, "(sleep, of backup.service) has it open for writing")
	l.serves("A")
	l.Must(`test ! -e /var/lib/holdfast/failed/B; systemctl stop backup`)
	l.WaitMarker("known-good", "B")
	l.serves("B")

	out, _ = l.deliver("lower", ledgerRelease{schema: 1}, "--wait")
	wantText(t, out, "a later release cannot lower the schema")
	l.rolledBack("lower", "B")
	l.holds(2, "A", "B")
	l.Want("", `strace -f -y -o /root/trace holdfast converge >/dev/null; grep -e /srv/disk/db/ -e 'getdents.*/srv/disk/db' -e 'open.*/srv/disk/db' /root/trace | grep -vF .holdfast.label || true`)
}

// A socket would start the service again, and so would the next boot.
func TestNothingStartsOnHalfMigratedData(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/systemd/system/app.socket", "[Socket]\nListenStream=127.0.0.1:8400\n[Install]\nWantedBy=sockets.target\n")
	h.Write("/etc/systemd/system/app.service", "[Service]\nExecStartPre=sh -c 'cat /srv/db/rows >>/root/seen'\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n")
	h.Must(`mkdir /srv/db; echo old >/srv/db/rows; systemctl enable -q --now app.socket app.service`)
	h.declare(`- {id: db, kind: data, out: /srv/db, schema: 1, stop: [app], migrate: 'echo half >$HOLDFAST_DATA/rows; ! curl -m 5 127.0.0.1:8400; systemctl start app; kill -KILL $PPID'}`)
	h.Must(`! holdfast converge --from /src`)
	h.Reboot()
	h.Want("half\ninactive\ninactive", `cat /srv/db/rows; systemctl is-active app.socket app.service || true`)
	h.Must(`holdfast converge`)
	h.Want("old\nold\nactive\nactive\nno", `cat /root/seen; systemctl is-active app.socket app.service; systemctl show -P NeedDaemonReload app`)

	// A service that the operator has stopped stays stopped.
	h.Must(`systemctl stop app.socket app.service`)
	h.declare(`- {id: db, kind: data, out: /srv/db, schema: 1, stop: [app], server: app, migrate: 'systemctl is-active app'}`)
	h.Must(`holdfast converge --from /src; ! systemctl is-active app`)
}

// The package's own script restarts the service, before the snapshot is taken.
func TestDataNeverMeetsTheProgramOfAnotherSchema(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/systemd/system/app.service", "[Service]\nExecStartPre=sh -c 'echo $$(cat /usr/share/app/schema /srv/db/schema) >>/root/seen'\nExecStart=sleep infinity\n")
	release := func(schema, rest string) {
		h.WriteTree("/root/app", map[string]string{
			"DEBIAN/control":       "Package: app\nVersion: " + schema + "\nArchitecture: all\nMaintainer: test\nDescription: test\n",
			"DEBIAN/postinst":      "#!/bin/sh\nsystemctl try-restart app\n",
			"usr/share/app/schema": schema + "\n",
		})
		h.Must(`mkdir -p /src; dpkg-deb -b /root/app /src/app.deb`)
		h.declare(`- {id: app, kind: package, debs: [app.deb], enable_unit: app}
- {id: db, kind: data, out: /srv/db, schema: ` + schema + `, stop: [app], migrate: 'echo $HOLDFAST_TO_SCHEMA >/srv/db/schema'}` + rest)
	}
	release("1", "")
	h.converges("")
	release("2", "\nhealth: {timeout: 1ms, checks: [{id: never, command: 'false'}]}")
	h.refuses("", "health check never")
	release("2", "")
	h.converges("")
	h.Want("1 1\n2 2\n1 1\n2 2", `systemctl -q is-active app; uniq /root/seen`)
}

func TestDataOfAContainerGoesBack(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`systemctl start docker
		tar -hcf - /bin/busybox $(ldd /bin/busybox | grep -o '/[^ ]*') 2>/dev/null | docker import -c 'ENTRYPOINT ["/bin/busybox"]' - registry.example/app:1`)
	// The container keeps its file open, and notes its release in it again and again.
	compose := func(release string) string {
		return `services: {app: {image: "registry.example/app:1", network_mode: none, stop_signal: SIGKILL, restart: always, volumes: ["/srv/db:/data"],
  command: [sh, -c, "exec >>/data/rows; while :; do echo ` + release + `; /bin/busybox sleep 0.1; done"]}}`
	}
	declare := func(schema int, fields, rest string) {
		h.declare(fmt.Sprintf("%sout: /opt/app/compose.yml, restart_unit_compose_service: app}\n- {id: db, kind: data, out: /srv/db, schema: %d, %s}\ncompose_file: /opt/app/compose.yml\n%s", fileSurface, schema, fields, rest))
	}
	const migrates = `stop: ["compose:app"], migrate: 'test -z "$(docker ps -q)" && echo "to$HOLDFAST_TO_SCHEMA" >>/srv/db/rows'`
	writes := func(want string) {
		t.Helper()
		h.Wait(`[ "$(wc -l </srv/db/rows)" -gt "$1" ]`, h.Must(`wc -l </srv/db/rows`))
		h.Want(want, `uniq /srv/db/rows | xargs`)
		h.Want("always", `docker inspect -f '{{.HostConfig.RestartPolicy.Name}}' $(docker ps -q)`)
	}
	declare(1, migrates, "")
	h.converges(compose("one"))
	writes("to1 one")

	declare(2, `stop: ["compose:ap"]`, "")
	h.refuses(compose("two"), "stop names compose:ap, and /opt/app/compose.yml has no such service")
	declare(2, `stop: ["compose:app"], migrate: 'rm /srv/db/rows; false'`, "")
	h.refuses(compose("two"), "the migration from schema 1 to 2 failed")
	writes("to1 one")
	declare(2, migrates, `health: {timeout: 1ms, checks: [{id: never, command: 'until grep -q two /srv/db/rows; do sleep 0.1; done; false'}]}`)
	h.refuses(compose("two"), "health check never")
	writes("to1 one")
	h.Want("to1 one to2 two", `uniq "$(holdfast data list db | awk 'END {print $NF}')/rows" | xargs`)
	declare(2, migrates, "")
	h.converges(compose("two"))
	writes("to1 one to2 two")

	// The container is stopped for a release that no longer names it, and so is not recreated.
	declare(3, `migrate: 'test -z "$(docker ps -q)"'`, "")
	h.converges(compose("two"))
	writes("to1 one to2 two")
}

// The release has no checks, so only the service itself shows that readable_by was a mistake.
func TestAServiceThatCannotRunOnTheKeptDataGetsTheSnapshot(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.Write("/etc/systemd/system/app.service", "[Service]\nRestart=always\nExecStart=sh -c 'sleep 1; grep -qxf /etc/app.reads /srv/db/form && exec sleep infinity'\n")
	deliver := func(version, schema, reads string) {
		h.WriteTree("/src", map[string]string{"t": reads, "manifest.yaml": `manifest_version: 1
surfaces:
- {id: conf, kind: render_from_state, template: t, out: /etc/app.reads, enable_unit: app}
- {id: db, kind: data, out: /srv/db, schema: ` + schema + `, readable_by: 1, stop: [app], migrate: 'echo $HOLDFAST_TO_SCHEMA >/srv/db/form'}
health: {timeout: 2s}
`})
		h.Must(`holdfast deliver /src --version "$1"`, version)
	}
	failsAfterAWrite := func(version, schema string) {
		deliver(version, schema, schema+"\n")
		h.Wait(`holdfast status | grep "$1, on trial until"`, version)
		h.Must(`echo "$1" >>/srv/db/rows; systemctl kill -s KILL app`, version)
		h.Wait(`test -s "/var/lib/holdfast/failed/$1" && holdfast status | grep 'running *A, known-good$'`, version)
	}
	deliver("A", "1", "1\n2\n")
	h.WaitMarker("known-good", "A")
	h.Settle(time.Hour)

	failsAfterAWrite("B", "2")
	h.Want("2\nB\nactive", `cat /srv/db/form /srv/db/rows; systemctl is-active app`)
	failsAfterAWrite("C", "3")
	h.Want("2\nB\nactive", `cat /srv/db/form /srv/db/rows; systemctl is-active app`)
	h.Want("B\nC", `cat "$(holdfast data list db | awk '/ written / {print $NF}')/rows"`)
	h.Want("", `holdfast status | grep -i 'was running\|differs\|unhealthy' || true`)
}

func TestTheApplianceExample(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.Copy(testkit.Source("examples", "notes"), "/src")
	h.Must(`sed -i 's/^health:/&\n  timeout: 1m/' /src/manifest.yaml; holdfast deliver /src --version 1 --wait; curl -fsS -d 'my first note' http://localhost/notes`)
	h.Want("notes\nnotes 750", `ps -o user= -p "$(systemctl show -P MainPID notes)"; stat -c '%U %a' /var/lib/notes/db`)

	// The program still uses the column's old name.
	h.Write("/src/migrations/3.sql", "ALTER TABLE notes RENAME body TO text;\n")
	out, _ := h.Run(`sed -i 's/schema: 2/schema: 3/; s/timeout: 1m/timeout: 2s/' /src/manifest.yaml; holdfast deliver /src --version 2 --wait`)
	wantText(t, out, "health check notes")
	h.Wait(`test -s /var/lib/holdfast/failed/2; curl -fsS http://localhost/notes | grep 'my first note'`)
	h.Reboot()
	h.Wait(`curl -fsS http://localhost/notes | grep 'my first note'`)
	h.Wait(`holdfast check`)
}

func TestTheFirstMigrationWaitsForADiskInFstab(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/fstab", "# none /srv tmpfs defaults\nnone none swap sw\nnone /srv tmpfs noauto\n  none\t/srv/my\\040disk/ tmpfs nofail 0 0\n")
	h.declare(`- {id: db, kind: data, out: /srv/my disk/db, schema: 1, migrate: 'touch "$HOLDFAST_DATA/migrated"'}`)
	h.refuses("", "which is not mounted")
	h.Must(`mkdir -p '/srv/my disk/db'; touch '/srv/my disk/db/written-by-the-service'`)
	h.refuses("", "belongs on the filesystem at /srv/my disk, which is not mounted")
	h.Must(`mount '/srv/my disk'; mkdir '/srv/my disk/db'; touch '/srv/my disk/db/rows'`)
	h.converges("")
	h.Want("migrated\nrows", `ls '/srv/my disk/db'`)
}

// With no supervisor, the converge that fails is also the one that judges the data.
func TestAnUndoKeepsTheDataOnlyIfTheServiceRunsOnIt(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/systemd/system/app.service", "[Service]\nExecStartPre=grep -qxf /etc/app.reads /srv/db/form\nExecStart=sleep infinity\n")
	declare := func(schema, check string) {
		h.declare(fileSurface + `out: /etc/app.reads, enable_unit: app}
- {id: db, kind: data, out: /srv/db, schema: ` + schema + `, readable_by: 1, stop: [app], migrate: 'echo $HOLDFAST_TO_SCHEMA >/srv/db/form'}
health: {timeout: 1s, checks: [{id: app, command: '` + check + `'}]}`)
	}
	declare("1", "true")
	h.converges("1\n2\n")
	for _, schema := range []string{"2", "3"} {
		declare(schema, "echo "+schema+" >/srv/db/row; false")
		h.Write("/src/t", schema+"\n")
		out, _ := h.Run(`holdfast converge --from /src`)
		wantText(t, out, "health check app", "the change was undone")
		h.Want("2\n2\nactive", `cat /srv/db/form /srv/db/row; systemctl is-active app`)
	}
	h.Want("3", `cat "$(holdfast data list db | awk '/ written / {print $NF}')/row"`)
}
