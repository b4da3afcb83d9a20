//go:build integration

package integration

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// mountDisk gives the host a new filesystem, "ext4" or "xfs", on a loop image.
func (h *Host) mountDisk(filesystem, size, at string) {
	h.t.Helper()
	testkit.Need(h.t, "losetup", "mkfs."+filesystem)
	image := filepath.Join(h.t.TempDir(), "image")
	testkit.Shell(h.t, `truncate -s "$3" "$1"; "mkfs.$2" -q "$1"`, image, filesystem, size)
	found, err := exec.Command("losetup", "--find", "--show", image).Output()
	if err != nil {
		h.t.Fatal("losetup: ", err)
	}
	device := strings.TrimSpace(string(found))
	// While it is mounted, this only has the device detached once the host is gone.
	defer testkit.Shell(h.t, `losetup --detach "$1"`, device)
	numbers, err := exec.Command("stat", "--format=%Hr %Lr", device).Output()
	if err != nil {
		h.t.Fatal("stat: ", err)
	}
	h.Must(`mknod /dev/disk0 b $1; mkdir -p "$2"; mount /dev/disk0 "$2"; rm /dev/disk0`, strings.TrimSpace(string(numbers)), at)
}

// database is what differs between SQLite and PostgreSQL in these tests. Its scripts are for sh.
type database struct {
	name, filesystem, setUp string
	// fields are those of the data surface, and unit the lines of the service's unit.
	fields, unit string
	// sql runs the statements on standard input, check fails unless the database is
	// sound, and rowsOfCopy lists the rows in the directory /tmp/copy.
	sql, check, rowsOfCopy string
}

var sqliteInWALMode = database{
	name: "sqlite", filesystem: "xfs",
	setUp:      `install -d -o daemon /srv/disk/db; echo 'PRAGMA journal_mode = WAL;' | sql`,
	fields:     "out: /srv/disk/db, stop: [ledger.service]",
	unit:       "[Service]\nUser=daemon\n",
	sql:        `runuser -u daemon -- sqlite3 -bail -cmd '.timeout 60000' /srv/disk/db/ledger.db`,
	check:      `[ "$(echo 'PRAGMA integrity_check; PRAGMA journal_mode;' | sql | xargs)" = "ok wal" ]`,
	rowsOfCopy: `sqlite3 /tmp/copy/ledger.db 'SELECT * FROM ledger'`,
}

var postgreSQL = database{
	name: "postgres", filesystem: "ext4",
	setUp: pg(`cp -a /var/lib/postgresql/{pg} /srv/disk; mount --bind /srv/disk/{pg} /var/lib/postgresql/{pg}
		systemctl start postgresql@{pg}-main`),
	fields: pg("out: /var/lib/postgresql/{pg}/main, stop: [ledger.service, postgresql@{pg}-main.service], server: postgresql@{pg}-main.service"),
	unit:   pg("[Unit]\nAfter=postgresql@{pg}-main.service\n[Service]\nUser=postgres\n"),
	sql:    `cd /; runuser -u postgres -- psql -qAt -v ON_ERROR_STOP=1`,
	check:  pg(`cd /; runuser -u postgres -- /usr/lib/postgresql/{pg}/bin/pg_amcheck --install-missing --heapallindexed postgres`),
	rowsOfCopy: pg(`cd /tmp/copy; touch postgresql.conf
		echo 'SELECT * FROM ledger' | runuser -u postgres -- /usr/lib/postgresql/{pg}/bin/postgres --single -D . postgres 2>/dev/null | sed -n 's/.* 1: c[0-9]* = "\([0-9]*\)".*/\1/p'`),
}

// ledger is a host whose service stores numbered rows in a column that each schema renames, while a client writes without a pause.
type ledger struct {
	*Host
	database
}

// ledgerRelease says how a release differs from a good one.
type ledgerRelease struct {
	schema int
	// afterMigration is more of the migration, and fields are more of the data surface's.
	afterMigration, fields string
	// unhealthy has a check fail, once the release has acknowledged a row.
	unhealthy bool
}

// installLedger gives the host the service's program, an empty database, and the command sql.
func (h *Host) installLedger(d database) {
	h.t.Helper()
	h.Copy(testkit.Source("tests", "integration", "testdata", "ledger.py"), "/usr/local/lib/ledger.py")
	h.Write("/usr/local/bin/sql", "#!/bin/sh\n"+d.sql+"\n")
	h.Must(d.setUp)
}

const ledgerMigration = `echo "$HOLDFAST_FROM_SCHEMA>$HOLDFAST_TO_SCHEMA" >>/root/migrations
	if [ "$HOLDFAST_FROM_SCHEMA" = 0 ]; then echo 'CREATE TABLE ledger (c1 int PRIMARY KEY);'
	else echo "ALTER TABLE ledger RENAME c$HOLDFAST_FROM_SCHEMA TO c$HOLDFAST_TO_SCHEMA;"; fi | sql
`

func bootLedger(t *testing.T, d database) ledger {
	l := ledger{Boot(t), d}
	l.mountDisk(d.filesystem, "400M", "/srv/disk")
	l.installLedger(d)
	l.Install()
	l.upgrade("A", ledgerRelease{schema: 1})
	l.Must(`systemd-run -q -u client -p StandardOutput=append:/root/acknowledged python3 /usr/local/lib/ledger.py write`)
	l.serves("A")
	return l
}

// deliver returns what the delivery printed, and its exit status.
func (l ledger) deliver(version string, r ledgerRelease, flags ...string) (string, int) {
	l.t.Helper()
	unhealthy := "true"
	if r.unhealthy {
		unhealthy = "until grep -q ' " + version + "$' /root/acknowledged; do sleep 0.1; done; false"
	}
	l.WriteTree("/root/release", map[string]string{
		"conf":    fmt.Sprintf("%s c%d\n", version, r.schema),
		"unit":    l.unit + "ExecStart=python3 /usr/local/lib/ledger.py serve " + l.name + "\nRestart=always\n[Install]\nWantedBy=multi-user.target\n",
		"migrate": ledgerMigration + r.afterMigration,
		"manifest.yaml": fmt.Sprintf(`manifest_version: 1
surfaces:
  - {id: conf, kind: render_from_state, template: conf, out: /etc/ledger.conf, restart_unit: ledger}
  - {id: unit, kind: render_from_state, template: unit, out: /etc/systemd/system/ledger.service, enable_unit: ledger}
  - {id: db, kind: data, schema: %d, migrate: sh -e migrate, %s %s}
health:
  timeout: %s
  checks: [{id: web, http: "http://127.0.0.1:8400/", timeout: 1m}, {id: more, command: "%s"}]
`, r.schema, r.fields, l.fields, map[bool]string{false: "1m", true: "1s"}[r.unhealthy], unhealthy),
	})
	return l.Run(`holdfast deliver /root/release "$@"`, append([]string{"--version", version}, flags...)...)
}

func (l ledger) upgrade(version string, r ledgerRelease) {
	l.t.Helper()
	if out, status := l.deliver(version, r, "--wait"); status != 0 {
		l.t.Fatalf("delivering %s: exit status %d\n%s", version, status, out)
	}
}

// serves waits until the release acknowledges a new row.
func (l ledger) serves(version string) {
	l.t.Helper()
	l.Wait(`tail -n "+$(($2 + 1))" /root/acknowledged | grep " $1$"`, version, l.Must(`wc -l </root/acknowledged`))
}

// acknowledged returns the rows that the given releases have acknowledged.
func (l ledger) acknowledged(versions ...string) (rows []string) {
	l.t.Helper()
	for line := range strings.Lines(l.Read("/root/acknowledged")) {
		if row, version, _ := strings.Cut(line, " "); slices.Contains(versions, strings.TrimSuffix(version, "\n")) {
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		l.t.Fatalf("%q acknowledged no row", versions)
	}
	return rows
}

func (l ledger) wantRows(where string, want []string, script string, args ...string) {
	l.t.Helper()
	got := strings.Fields(l.Must(script, args...))
	if lost := slices.DeleteFunc(slices.Clone(want), func(row string) bool { return slices.Contains(got, row) }); len(lost) > 0 {
		l.t.Fatalf("of %d acknowledged rows, %s lacks %v", len(want), where, lost)
	}
}

// holds fails unless the database is sound, has the schema, and has every row that the releases acknowledged.
func (l ledger) holds(schema int, versions ...string) {
	l.t.Helper()
	l.wantRows("the database", l.acknowledged(versions...), fmt.Sprintf(`echo 'SELECT c%d FROM ledger;' | sql`, schema))
	l.Must(l.check)
}

// setAside fails unless the latest copy has every row that the release acknowledged.
func (l ledger) setAside(version string) {
	l.t.Helper()
	l.wantRows("the set-aside copy", l.acknowledged(version), `rm -rf /tmp/copy; cp -a "$(holdfast data list db | awk 'END {print $NF}')" /tmp/copy; `+l.rowsOfCopy)
}

// rolledBack waits until a version has failed, and the good one is back and has converged.
func (l ledger) rolledBack(bad, good string) {
	l.t.Helper()
	l.Wait(`test -s "/var/lib/holdfast/failed/$1"`, bad)
	nginxSite{l.Host}.runs(good)
	l.serves(good)
	l.Wait(`test -z "$(ls /var/lib/holdfast/journal)"`)
	l.Want("", `find /etc/systemd -name 'holdfast-data*'`)
}
