package store

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// sqliteFile is the origin of a SQLite database, by its path. A database in use has a write-ahead
// log, and what Backup writes has none. A copy of the file itself was made at another time.
type sqliteFile string

func (f sqliteFile) examine(q *queries) (copied, marked bool) {
	var mode, was string
	marked = q.setting("origin", doc(&was))
	q.one(into{&mode}, "PRAGMA journal_mode")
	now := f.created()
	otherFile := was != "" && now != "" && was != now
	return mode != "wal" || otherFile, marked
}

func (f sqliteFile) mark(q *queries) { q.setSetting("origin", f.created()) }

// created is "" on a filesystem that does not say.
func (f sqliteFile) created() string {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, string(f), 0, unix.STATX_BTIME, &st)
	if err != nil || st.Mask&unix.STATX_BTIME == 0 {
		return ""
	}
	return fmt.Sprintf("%d.%09d", st.Btime.Sec, st.Btime.Nsec)
}

// postgresRows is the origin of a PostgreSQL database. Each row there has, as xmin, the number
// of the transaction that wrote it. A replica and pg_upgrade keep that number, and a dump does not.
type postgresRows struct{}

func (postgresRows) examine(q *queries) (copied, marked bool) {
	// A restore makes this index after it has loaded the rows. Until then nothing may be written.
	var whole bool
	q.one(into{&whole}, "SELECT to_regclass('places_by_stage') IS NOT NULL")
	if !whole {
		return false, true
	}
	if q.one(into{&copied}, "SELECT value <> xmin::text FROM settings WHERE name = 'origin'") {
		return copied, true
	}
	q.one(into{&copied}, loadedInBulk)
	return copied, false
}

// loadedInBulk finds a restore in a database that has no mark yet. A server writes the log's entries
// one by one, each in the transaction that does what it says. A restore writes a table at a time.
const loadedInBulk = `WITH entries AS (SELECT time, action, xmin::text AS writer FROM audit), made AS (
		SELECT created, xmin::text AS writer FROM tokens
		UNION ALL SELECT created, xmin::text FROM invitations WHERE used = 0)
	SELECT EXISTS (SELECT 1 FROM entries GROUP BY writer HAVING min(time) < max(time))
	OR EXISTS (SELECT 1 FROM entries WHERE writer IN (SELECT xmin::text FROM migrations))
	OR EXISTS (SELECT 1 FROM made JOIN entries ON time = created AND action IN ('create', 'invite')
		GROUP BY made.writer HAVING NOT bool_or(made.writer = entries.writer))`

func (postgresRows) mark(q *queries) {
	q.exec(`INSERT INTO settings VALUES ('origin', (txid_current() % 4294967296)::text)
		ON CONFLICT (name) DO UPDATE SET value = excluded.value`)
}
