// Package store keeps a fleet's state in SQLite or PostgreSQL, with the same SQL for both.
//
// Any number of servers and commands may share one database, and none holds state
// of its own. SQLite has one writer at a time. On PostgreSQL a transaction first
// locks the rows of the hosts that it changes, in the order of their ids, and then
// one advisory lock if it reads or changes a rollout. That order rules out deadlock,
// and the lock keeps two servers from giving away the same place in a wave.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // registers the driver

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// FileName is the SQLite database's name in the data directory.
const FileName = "fleet.db"

// timeLimit bounds one query or transaction.
const timeLimit = 15 * time.Second

const countMigrations = "SELECT count(*) FROM migrations"

//go:embed migrations/*.sql
var migrations embed.FS

// dialect is all that differs between the two databases.
type dialect struct {
	// words spells out the placeholders in a query.
	words *strings.Replacer
	// lock takes the lock on all rollouts, for the rest of the transaction.
	lock string
	// writers is how many transactions may be under way at once.
	writers int
}

var (
	sqlite = dialect{
		words: strings.NewReplacer(
			"{key}", "INTEGER PRIMARY KEY AUTOINCREMENT",
			"{name}", "TEXT",
			"{for update}", "",
			"{find}", "instr",
			"{bytes}", "BLOB",
			"{elements}", "json_each",
			"{each label}", "json_each(hosts.labels)",
			"{doc as json}", "doc",
		),
		writers: 1,
	}
	postgres = dialect{
		words: strings.NewReplacer(
			"{key}", "BIGSERIAL PRIMARY KEY",
			"{name}", `TEXT COLLATE "C"`,
			"{for update}", "FOR UPDATE",
			"{find}", "strpos",
			"{bytes}", "BYTEA",
			"{elements}", "json_array_elements_text",
			"{each label}", "json_each_text(hosts.labels::json)",
			"{doc as json}", "doc::json",
		),
		lock:    "SELECT pg_advisory_xact_lock(7525352680829580148)", // "holdfast" in ASCII
		writers: 4,
	}
)

// Store is one fleet's database. It is safe for concurrent use.
type Store struct {
	dialect
	// Now is the clock.
	Now              func() time.Time
	origin           origin
	reading, writing *pool
	turns            chan struct{}
}

// pool is a set of connections, and the statements that were prepared on them.
type pool struct {
	*sql.DB
	prepared sync.Map
}

// PackagedDir is the data directory of the service that the package installs.
const PackagedDir = "/var/lib/holdfast-fleet"

// OpenSQLite opens the database in dir. Only with create does it make a new one.
func OpenSQLite(ctx context.Context, dir string, create bool) (*Store, error) {
	path, err := filepath.Abs(filepath.Join(dir, FileName))
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	isNew := err != nil || info.Size() == 0
	if errors.Is(err, fs.ErrNotExist) {
		err = makeFile(dir, path, create)
	}
	if err != nil {
		return nil, err
	}
	open := func(options string) (*sql.DB, error) {
		address := url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=busy_timeout(10000)&" + options}
		return sql.Open("sqlite", address.String())
	}
	options := "_txlock=immediate&_pragma=synchronous(full)" +
		"&_pragma=cache_size(-16000)&_pragma=wal_autocheckpoint(8000)&_pragma=journal_size_limit(67108864)"
	if isNew {
		options += "&_pragma=journal_mode(wal)"
	}
	reading, err := open("_pragma=query_only(1)")
	if err != nil {
		return nil, err
	}
	writing, err := open(options)
	if err != nil {
		return nil, err
	}
	s, err := start(ctx, sqlite, sqliteFile(path), reading, writing)
	if err != nil {
		return nil, err
	}
	// A backup is known by its lack of this mode, so it gets it only after the restore has been dealt with.
	if _, err := writing.ExecContext(ctx, "PRAGMA journal_mode = wal"); err != nil {
		s.Close()
		return nil, fmt.Errorf("cannot open the database: %w", err)
	}
	return s, nil
}

// makeFile makes an empty database, because SQLite would let everyone read one. Its other files take this one's mode.
func makeFile(dir, path string, allowed bool) error {
	if !allowed {
		const next = "give --data the directory that holdfast-fleet serve was started with; " +
			"the package's service uses %s"
		return report.Hint(fmt.Errorf("there is no fleet in %s", dir), next, PackagedDir)
	}
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return durable.Append(path, strings.NewReader(""), 0o600)
}

// OpenPostgres opens the database that a URL names. Its errors never quote the URL, which may hold a password.
func OpenPostgres(ctx context.Context, address string) (*Store, error) {
	config, err := pgx.ParseConfig(address)
	isURL := strings.HasPrefix(address, "postgres://") || strings.HasPrefix(address, "postgresql://")
	if err != nil || !isURL {
		return nil, errors.New("the database must be a URL like postgres://USER@HOST/NAME")
	}
	// A server that freezes in a transaction must not keep the others from their locks.
	guard := stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SET idle_in_transaction_session_timeout = '10s'")
		return err
	})
	return start(ctx, postgres, postgresRows{}, stdlib.OpenDB(*config), stdlib.OpenDB(*config, guard))
}

// isDuplicate reports whether PostgreSQL has refused a second row with a value that must be unique.
func isDuplicate(err error) bool {
	const uniqueViolation = "23505"
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == uniqueViolation
}

func start(ctx context.Context, d dialect, o origin, reading, writing *sql.DB) (*Store, error) {
	const readers = 6
	reading.SetMaxOpenConns(readers)
	reading.SetMaxIdleConns(readers)
	// Preparing a statement inside a transaction takes a second connection.
	writing.SetMaxOpenConns(d.writers + 1)
	writing.SetMaxIdleConns(d.writers + 1)
	s := &Store{
		dialect: d,
		Now:     time.Now,
		origin:  o,
		reading: &pool{DB: reading},
		writing: &pool{DB: writing},
		turns:   make(chan struct{}, d.writers),
	}
	err := s.migrate(ctx, migrations)
	if err == nil {
		err = s.NoticeRestore(ctx)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("cannot open the database: %w", err)
	}
	return s, nil
}

// Close closes the connections.
func (s *Store) Close() {
	s.reading.Close()
	s.writing.Close()
}

// Writers returns how many batches of reports are worth storing at once.
func (s *Store) Writers() int { return s.writers }

// migrate runs, in one transaction, the files that the database has not had. Their names give their order.
func (s *Store) migrate(ctx context.Context, files fs.FS) error {
	names, err := fs.Glob(files, "migrations/*.sql")
	if err != nil {
		return err
	}
	// A command that only looks must not wait for the writers. On a new database, this fails.
	had := 0
	err = s.read(ctx, func(q *queries) error {
		q.one(into{&had}, countMigrations)
		return nil
	})
	if err == nil && had == len(names) {
		return nil
	}
	return s.write(ctx, func(q *queries) error {
		q.lockRollouts()
		q.script("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")
		if q.err == nil {
			q.err = q.tx.QueryRowContext(q.ctx, countMigrations).Scan(&had)
		}
		if had > len(names) {
			err := fmt.Errorf("it has schema %d, and this program knows up to %d", had, len(names))
			return report.Hint(err, "upgrade holdfast-fleet, or restore a backup")
		}
		for i, name := range names[had:] {
			text, err := fs.ReadFile(files, name)
			if err != nil {
				return err
			}
			q.script(fmt.Sprintf("%s; INSERT INTO migrations VALUES (%d)", text, had+i+1))
		}
		return nil
	})
}

// Backup writes a consistent copy of a SQLite database to a new file, while servers run.
func (s *Store) Backup(ctx context.Context, path string) error {
	if s.lock != "" {
		return report.Hint(errors.New("backup is for SQLite"), "back PostgreSQL up with pg_dump")
	}
	if err := durable.Create(path, strings.NewReader(""), durable.Perm(0o600)); err != nil {
		return err
	}
	if _, err := s.writing.ExecContext(ctx, "VACUUM INTO $1", path); err != nil {
		return errors.Join(err, durable.Remove(path))
	}
	return nil
}
