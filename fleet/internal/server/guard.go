package server

import (
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"holdfast/fleet/internal/store"
	"holdfast/internal/feed/fleet"
)

const (
	wrongLimit = 20
	wrongSpan  = time.Minute
	// addressLimit bounds the memory that a flood from many addresses can take.
	addressLimit = 10_000
)

// wrongCredentials counts each address's wrong credentials in the current minute.
type wrongCredentials struct {
	mu     sync.Mutex
	since  time.Time
	counts map[netip.Prefix]int
}

// add counts one more, and reports whether the address is past the limit.
func (s *wrongCredentials) add(from netip.Addr, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.since) > wrongSpan {
		s.since = now
		s.counts = map[netip.Prefix]int{}
	}
	// One IPv6 machine has a whole /64.
	network, _ := from.Prefix(min(from.BitLen(), 64))
	if s.counts[network] == 0 && len(s.counts) >= addressLimit {
		return true
	}
	s.counts[network]++
	return s.counts[network] > wrongLimit
}

// address returns where a request came from. Of X-Forwarded-For, only the entry that the proxy itself added counts.
func (s *Server) address(r *http.Request) netip.Addr {
	if s.BehindProxy {
		list := strings.Join(r.Header.Values("X-Forwarded-For"), ",")
		last := strings.TrimSpace(list[strings.LastIndex(list, ",")+1:])
		if from, err := netip.ParseAddr(last); err == nil {
			return from.Unmap().WithZone("")
		}
	}
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	return from.Addr().Unmap()
}

// throttle counts err if it is a wrong credential, and turns it into a 429 once there have been too many.
// A right credential always works, so a flood cannot lock out the hosts that share its address.
func (s *Server) throttle(r *http.Request, err error) error {
	refusal, ok := errors.AsType[*fleet.Refusal](err)
	if !ok || refusal.Status != http.StatusUnauthorized {
		return err
	}
	s.refused.Add(1)
	if tooMany := s.wrong.add(s.address(r), time.Now()); !tooMany {
		return err
	}
	const message = "%s, and this address has sent more than %d wrong credentials in a minute"
	return store.Refuse(http.StatusTooManyRequests, message, refusal.Message, wrongLimit)
}

func (s *Server) throttled(h handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := h(w, r)
		return s.throttle(r, err)
	}
}

// guarded is a handler that runs only for a caller who has proved who it is.
type guarded func(w http.ResponseWriter, r *http.Request, who store.Token) error

func (s *Server) withToken(role store.Role, h guarded) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if bearer(r) == "" {
			return errNoToken
		}
		who, err := s.Store.TokenOf(r.Context(), bearer(r))
		if err != nil {
			return s.throttle(r, err)
		}
		if err := allowed(who, role); err != nil {
			return err
		}
		return h(w, r, who)
	}
}

var errNoToken = store.Refuse(http.StatusUnauthorized,
	"this needs a token: send it as Authorization: Bearer TOKEN, or log in at /login")

func allowed(who store.Token, role store.Role) error {
	if role == store.Operator && who.Role != store.Operator {
		return store.Refuse(http.StatusForbidden, "the token %s is a viewer's, and this needs an operator's", who.Name)
	}
	return nil
}
