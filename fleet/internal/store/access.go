package store

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/feed/fleet"
)

// SessionLife is how long a login lasts.
const SessionLife = 12 * time.Hour

const sessionsPerToken = 100

// Role is what a token may do.
type Role string

// A viewer may only look. An operator may also change things.
const (
	Viewer   Role = "viewer"
	Operator Role = "operator"
)

// Token is a person's or a program's access. Secret is set only when it is made.
type Token struct {
	Name    string    `json:"name"`
	Role    Role      `json:"role"`
	Created time.Time `json:"created"`
	Secret  string    `json:"token,omitempty"`
}

var errUnknownToken = Refuse(http.StatusUnauthorized, "the token is wrong, or was revoked")

// CreateToken makes a token. Without a name, it gets one after its role.
func (s *Store) CreateToken(ctx context.Context, who, name string, role Role) (t Token, err error) {
	t = Token{Name: name, Role: role, Secret: fleet.NewSecret("hft")}
	if name == "" {
		t.Name = fmt.Sprintf("%s-%s", role, fleet.Hash(t.Secret)[:6])
	}
	if role != Viewer && role != Operator {
		return Token{}, invalid("the role must be viewer or operator")
	}
	if !layout.ValidName(t.Name) {
		return Token{}, invalid("a token's name is up to 128 letters, digits and . _ + ~ -")
	}
	err = s.write(ctx, func(q *queries) error {
		t.Created = q.now.UTC()
		const query = "INSERT INTO tokens (name, hash, role, created) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
		added := q.exec(query, t.Name, fleet.Hash(t.Secret), string(role), ms(q.now))
		if added == 0 {
			return Refuse(http.StatusConflict, "there is already a token named %s", t.Name)
		}
		q.audit(who, "create", "token %s, for the role %s", t.Name, role)
		return nil
	})
	return t, err
}

// Tokens lists the tokens by name.
func (s *Store) Tokens(ctx context.Context) ([]Token, error) {
	list := []Token{}
	err := s.read(ctx, func(q *queries) error {
		var t Token
		add := func() { list = append(list, t) }
		q.each(into{&t.Name, &t.Role, at(&t.Created)}, add, "SELECT name, role, created FROM tokens ORDER BY name")
		return nil
	})
	return list, err
}

// RevokeToken ends a token, and with it every login that was made with it.
func (s *Store) RevokeToken(ctx context.Context, who, name string) error {
	return s.write(ctx, func(q *queries) error {
		deleted := q.exec("DELETE FROM tokens WHERE name = $1", text(name))
		if deleted == 0 {
			return notFound("there is no token named %q", name)
		}
		q.audit(who, "revoke", "token %s", name)
		return nil
	})
}

// TokenOf returns the token that has a secret.
func (s *Store) TokenOf(ctx context.Context, secret string) (t Token, err error) {
	err = s.read(ctx, func(q *queries) error {
		if !q.one(into{&t.Name, &t.Role}, "SELECT name, role FROM tokens WHERE hash = $1", fleet.Hash(secret)) {
			return errUnknownToken
		}
		return nil
	})
	return t, err
}

// LogIn trades a token for a session, so that no browser keeps the token itself. previous is the session
// that the browser has, if any. It goes on if it is this token's, so that other tabs still work, and ends otherwise.
func (s *Store) LogIn(ctx context.Context, secret, previous, from string) (session string, err error) {
	t, err := s.TokenOf(ctx, secret)
	if err != nil {
		return "", err
	}
	session = fleet.NewSecret("hfs")
	err = s.write(ctx, func(q *queries) error {
		var id int64
		if !q.one(into{&id}, "SELECT id FROM tokens WHERE hash = $1", fleet.Hash(secret)) {
			return errUnknownToken
		}
		var held int64
		var expires time.Time
		const takeOut = "DELETE FROM sessions WHERE hash = $1 RETURNING token, expires"
		q.one(into{&held, at(&expires)}, takeOut, fleet.Hash(previous))
		if held == id && expires.After(q.now) {
			session = previous
		}
		const dropOldest = `DELETE FROM sessions WHERE token = $1
			AND expires < (SELECT expires FROM sessions WHERE token = $1 ORDER BY expires DESC LIMIT 1 OFFSET $2)`
		q.exec(dropOldest, id, sessionsPerToken-2)
		q.exec("INSERT INTO sessions VALUES ($1, $2, $3)", fleet.Hash(session), id, ms(q.now.Add(SessionLife)))
		q.audit(t.Name, "login", "from %s", from)
		return nil
	})
	return session, err
}

// SessionOf returns the token with which a session was made.
func (s *Store) SessionOf(ctx context.Context, session string) (t Token, err error) {
	err = s.read(ctx, func(q *queries) error {
		const query = `SELECT name, role FROM sessions JOIN tokens ON tokens.id = token
			WHERE sessions.hash = $1 AND expires > $2`
		if !q.one(into{&t.Name, &t.Role}, query, fleet.Hash(session), ms(q.now)) {
			return Refuse(http.StatusUnauthorized, "the login has ended")
		}
		return nil
	})
	return t, err
}

// LogOut ends a session.
func (s *Store) LogOut(ctx context.Context, session string) error {
	return s.write(ctx, func(q *queries) error {
		q.exec("DELETE FROM sessions WHERE hash = $1", fleet.Hash(session))
		return nil
	})
}
