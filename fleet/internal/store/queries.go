package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"holdfast/fleet/internal/waves"
	"holdfast/internal/feed/fleet"
)

// queries runs statements, in a transaction or outside one. After the first error
// it does nothing more, and read and write return that error whatever else happened.
type queries struct {
	*Store
	ctx  context.Context
	pool *pool
	tx   *sql.Tx
	now  time.Time
	err  error
	// neighbourhoods holds what neighbours has read.
	neighbourhoods map[neighbourhood][]waves.Neighbour
}

func (s *Store) read(ctx context.Context, do func(*queries) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	q := &queries{Store: s, ctx: ctx, pool: s.reading, now: s.Now()}
	return q.run(do)
}

// run calls do. A statement's error comes before the one that do returns, which may only follow from it.
func (q *queries) run(do func(*queries) error) error {
	err := do(q)
	if q.err != nil {
		return q.err
	}
	return err
}

// write runs do in a transaction, which it commits unless there is an error.
func (s *Store) write(ctx context.Context, do func(*queries) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	select {
	case s.turns <- struct{}{}:
		defer func() { <-s.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	tx, err := s.writing.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // after a commit it does nothing
	q := &queries{Store: s, ctx: ctx, pool: s.writing, tx: tx, now: s.Now()}
	if err := q.run(do); err != nil {
		return err
	}
	return tx.Commit()
}

func (q *queries) statement(query string) *sql.Stmt {
	if q.err != nil {
		return nil
	}
	cached, ok := q.pool.prepared.Load(query)
	if !ok {
		fresh, err := q.pool.PrepareContext(q.ctx, q.words.Replace(query))
		if err != nil {
			q.err = err
			return nil
		}
		var lostRace bool
		cached, lostRace = q.pool.prepared.LoadOrStore(query, fresh)
		if lostRace {
			fresh.Close()
		}
	}
	if q.tx != nil {
		return q.tx.StmtContext(q.ctx, cached.(*sql.Stmt))
	}
	return cached.(*sql.Stmt)
}

// exec returns how many rows the statement changed.
func (q *queries) exec(query string, args ...any) (changed int64) {
	stmt := q.statement(query)
	if stmt == nil {
		return 0
	}
	result, err := stmt.ExecContext(q.ctx, args...)
	if err != nil {
		q.err = err
		return 0
	}
	changed, q.err = result.RowsAffected()
	return changed
}

// script runs statements that are not worth preparing.
func (q *queries) script(text string) {
	if q.err == nil {
		_, q.err = q.tx.ExecContext(q.ctx, q.words.Replace(text))
	}
}

// into lists where a row's columns go.
type into []any

// each scans every row into dest, and calls visit, which must run no query.
func (q *queries) each(dest into, visit func(), query string, args ...any) {
	stmt := q.statement(query)
	if stmt == nil {
		return
	}
	rows, err := stmt.QueryContext(q.ctx, args...)
	if err != nil {
		q.err = err
		return
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			q.err = err
			return
		}
		visit()
	}
	q.err = rows.Err()
}

// one scans the row of a query that has at most one, and reports whether it had.
func (q *queries) one(dest into, query string, args ...any) (found bool) {
	q.each(dest, func() { found = true }, query, args...)
	return found
}

// setting scans one of the settings, which are JSON, and reports whether it is set.
func (q *queries) setting(name string, value scanner) bool {
	return q.one(into{value}, "SELECT value FROM settings WHERE name = $1", name)
}

func (q *queries) setSetting(name string, value any) {
	const query = "INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
	q.exec(query, name, encode(value))
}

// lockRollouts must come after the locks on hosts, and before any rollout or place is read.
func (q *queries) lockRollouts() {
	if q.lock != "" {
		q.script(q.lock)
		q.now = q.Now()
	}
}

// ms is how a time is stored. The zero time is 0.
func ms(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// scanner lets a function take a column's value.
type scanner func(any) error

func (f scanner) Scan(value any) error { return f(value) }

// at scans a stored time.
func at(t *time.Time) scanner {
	return func(value any) error {
		var n sql.NullInt64
		err := n.Scan(value)
		*t = time.Time{}
		if n.Int64 != 0 {
			*t = time.UnixMilli(n.Int64).UTC()
		}
		return err
	}
}

// doc scans a column of JSON.
func doc[T any](v *T) scanner {
	return func(value any) error {
		var zero T
		*v = zero // or the maps and slices of the row before would be reused
		var text sql.NullString
		if err := text.Scan(value); err != nil {
			return fmt.Errorf("a column of JSON holds a %T", value)
		}
		return json.Unmarshal([]byte(cmp.Or(text.String, "null")), v)
	}
}

// encode is for this package's own types, which always encode.
func encode(v any) string {
	data, _ := json.Marshal(v)
	return string(data)
}

// Refuse returns an error that is the caller's fault, with its HTTP status.
func Refuse(status int, format string, args ...any) error {
	return &fleet.Refusal{Status: status, Message: fmt.Sprintf(format, args...)}
}

func notFound(format string, args ...any) error { return Refuse(http.StatusNotFound, format, args...) }

func invalid(format string, args ...any) error { return Refuse(http.StatusBadRequest, format, args...) }

// text makes outside text fit to look up, since PostgreSQL refuses a NUL or bad UTF-8 even in a search.
func text(s string) string { return fleet.Clip(s, fleet.NameLimit) }

// Ping fails if the database does not answer.
func (s *Store) Ping(ctx context.Context) error {
	return s.read(ctx, func(q *queries) error {
		q.one(into{new(int)}, countMigrations)
		return nil
	})
}
