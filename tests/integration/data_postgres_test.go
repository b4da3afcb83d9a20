//go:build integration

package integration

import (
	"fmt"
	"testing"
)

// postgresHost has Debian's cluster with a tablespace on XFS, its WAL on a disk of its own, and an archive that replaces nothing.
type postgresHost struct{ bareHost }

func bootPostgres(t *testing.T) postgresHost {
	h := postgresHost{bootBare(t)}
	h.mountDisk("xfs", "300M", "/srv/fast")
	h.mountDisk("ext4", "600M", "/srv/wal")
	h.Write("/usr/local/bin/sql", "#!/bin/sh\ncd /; exec runuser -u postgres -- psql -XAtq -v ON_ERROR_STOP=1 -c \"$1\"\n")
	// The restore_command would replay the failed migration, if the recovery used it.
	h.Write(pg("/etc/postgresql/{pg}/main/conf.d/archive.conf"), `archive_mode = on
archive_command = 'test ! -f /srv/archive/%f && cp %p /srv/archive/%f'
restore_command = 'cp /srv/archive/%f %p'
`)
	h.Must(pg(`chmod +x /usr/local/bin/sql; cd /var/lib/postgresql/{pg}/main
		install -d -o postgres -m 700 /srv/fast/space /srv/archive
		mv pg_wal /srv/wal/{pg}; runuser -u postgres -- ln -s /srv/wal/{pg} pg_wal
		systemctl start postgresql@{pg}-main
		sql "ALTER SYSTEM SET work_mem = '5MB'"
		sql "CREATE TABLESPACE fast LOCATION '/srv/fast/space'"
		sql 'CREATE TABLE orders TABLESPACE fast AS SELECT generate_series(1, 1000) n'
		sql 'CREATE UNLOGGED TABLE carts AS SELECT 7 n; CREATE UNLOGGED TABLE visits TABLESPACE fast AS SELECT 8 n'`))
	return h
}

func (h postgresHost) release(schema int, also, statements string) {
	unit := pg("postgresql@{pg}-main.service")
	h.declare(fmt.Sprintf(pg(`- {id: db, kind: data, out: /var/lib/postgresql/{pg}/main, schema: %d, also: [%s], stop: [%s], server: %s, migrate: '%s'}`),
		schema, also, unit, unit, statements))
}

// goesOn fails unless the server takes writes, has the rows and its own settings, and archives on the given timeline.
func (h postgresHost) goesOn(sum, timeline string) {
	h.t.Helper()
	h.WaitFor("f", `sql 'SELECT pg_is_in_recovery()'`)
	h.Want(sum+"\n7|8\n5MB", `sql 'SELECT sum(n) FROM orders'; sql 'SELECT * FROM carts, visits'; sql 'SHOW work_mem'`)
	h.Want("_init _init", pg(`find /var/lib/postgresql/{pg}/main /srv/fast/space -name '*_init*' | grep -o '_init.*' | xargs`))
	segment := h.Must(`sql 'INSERT INTO orders VALUES (0)'; sql 'SELECT pg_walfile_name(pg_switch_wal())'`)
	h.Wait(`sql "SELECT last_archived_wal FROM pg_stat_archiver" | grep -x "$1"`, segment)
	h.Want("0 "+timeline, `echo $(sql 'SELECT failed_count FROM pg_stat_archiver') $(echo "$1" | cut -c8)`, segment)
	h.Want("", pg(`cd /var/lib/postgresql/{pg}/main; grep -l holdfast postgresql.auto.conf* || true; find . -maxdepth 1 -name '*.signal' -o -name '*.conf.*'`))
}

func TestPostgreSQLGoesBackWithItsTablespaceWALAndArchive(t *testing.T) {
	t.Parallel()
	h := bootPostgres(t)
	var (
		all     = pg("/srv/fast/space, /srv/wal/{pg}")
		rewrite = `sql "ALTER TABLE orders ALTER n TYPE bigint USING n * 2"`
	)
	started := h.Must(pg(`systemctl show -P MainPID postgresql@{pg}-main`))
	h.release(1, pg("/srv/wal/{pg}"), "true")
	h.refuses("", `leads out of the data, to "/srv/fast/space"`)
	h.release(1, "/srv/fast/space", "true")
	h.refuses("", pg(`pg_wal" leads out of the data, to "/srv/wal/{pg}"`))
	h.Want(started, pg(`systemctl show -P MainPID postgresql@{pg}-main`))
	h.release(1, all, "true")
	h.converges("")
	h.Must(`cp -a /src /old`)

	h.release(2, all, rewrite+"; false")
	out, _ := h.Run(`holdfast converge --from /src`)
	wantText(t, out, "the migration from schema 1 to 2 failed", "the change was undone")
	h.goesOn("500500", "2")

	h.release(2, all, rewrite)
	h.converges("")
	h.goesOn("1001000", "2")
	h.Must(`holdfast data restore db --from /old`)
	h.goesOn("500500", "3")

	// This copy is of timeline 2, and 3 is taken.
	h.Must(`holdfast data restore db "$(holdfast data list db | awk '$2 == "restore" {print $1}')" --from /src`)
	h.goesOn("1001000", "4")
	h.Must(`cd /; runuser -u postgres -- pg_basebackup -D /tmp/backup -Ft -X none -c fast; tar -tf /tmp/backup/base.tar | grep -x .holdfast.label`)
}

// The service makes its own cluster, at its first start.
func TestInitdbFindsNewDataEmpty(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare(`- {id: dir, kind: directory, out: /srv/db, owner: postgres, mode: "0700"}
- {id: db, kind: data, out: /srv/db, schema: 1}`)
	h.converges("")
	h.converges("")
	h.Must(pg(`cd /; runuser -u postgres -- /usr/lib/postgresql/{pg}/bin/initdb --no-sync /srv/db`))
	h.converges("")
	h.Want("postgres", `stat -c %U /srv/db/.holdfast.label`)
}
