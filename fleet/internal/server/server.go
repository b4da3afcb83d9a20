// Package server is the fleet server: the routes for hosts, the API, the pages, and the work that paces rollouts.
//
// There are four kinds of credential, and none opens another's routes. A host's
// credential opens its reports and the feed, and an invitation's secret opens the feed too. A token,
// sent as a bearer, opens the API and the metrics. A session's cookie opens the pages. Only /healthz
// and the login need none. Everything that a host says is kept and shown as text.
package server

import (
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"holdfast/fleet/internal/store"
	"holdfast/internal/base/durable"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
)

// requestLimit is for every request's body but a report's and a list of packages.
const requestLimit = 64 << 10

// Options say how a server runs.
type Options struct {
	Store *store.Store
	// Feed is followed. FeedDir, if set, is served at /feed/.
	Feed    *feed.Reader
	FeedDir string
	// PublicFeed has it served to anyone.
	PublicFeed bool
	// Setup is what invitations pass on. The server keeps its keys up to date.
	Setup       store.Setup
	Webhook     string
	BehindProxy bool
}

// Server answers requests at once, but takes reports and paces rollouts only while Run runs.
type Server struct {
	Options
	mux   *http.ServeMux
	wrong wrongCredentials
	queue chan *queued
	// listening is since when, in Unix milliseconds, the server has been able to take reports without a break.
	listening atomic.Int64
	// leftOpen is whether the database, when it was last asked, had the feed open since before an upgrade.
	leftOpen atomic.Bool
	// feedFault is why the feed could not be read last time, or "".
	feedFault                 atomic.Pointer[string]
	reports, refused, dropped atomic.Int64
}

// New returns a server with all its routes.
func New(o Options) *Server {
	s := &Server{Options: o, mux: http.NewServeMux(), queue: make(chan *queued, queueLimit)}
	s.feedFault.Store(new(""))
	s.noteOutage()
	s.mux.Handle("GET /healthz", handler(s.health))
	s.mux.Handle("GET /feed/{file...}", handler(s.feedFile))
	s.mux.Handle("POST "+fleet.EnrolPath, s.throttled(s.enrol))
	s.mux.Handle("POST "+fleet.ReportPath, s.throttled(s.report))
	s.mux.Handle("POST "+fleet.PackagesPath, s.throttled(s.takePackages))
	s.mux.Handle("GET /metrics", s.withToken(store.Viewer, s.metrics))
	s.mux.Handle("GET /openapi.yaml", s.withToken(store.Viewer, serveOpenAPI))
	for _, r := range apiRoutes {
		s.mux.Handle(r.pattern, s.withToken(r.role, r.on(s.Store)))
	}
	s.addPages()
	return s
}

var crossOrigin = http.NewCrossOriginProtection()

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if crossOrigin.Check(r) != nil {
		refuse(w, r, store.Refuse(http.StatusForbidden, "the request came from another site"))
		return
	}
	s.mux.ServeHTTP(w, r)
}

// handler answers a request, or returns why not.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		refuse(w, r, err)
	}
}

// refusalOf returns what the caller is told of an error. The server's own faults go only to its log.
func refusalOf(r *http.Request, err error) *fleet.Refusal {
	if refusal, ok := errors.AsType[*fleet.Refusal](err); ok {
		return refusal
	}
	if r.Context().Err() == nil {
		slog.Error("cannot answer", "route", r.Pattern, "error", err)
	}
	const message = "the server cannot use its database just now; its log says why"
	return &fleet.Refusal{Status: http.StatusServiceUnavailable, Message: message}
}

func refuse(w http.ResponseWriter, r *http.Request, err error) {
	refusal := refusalOf(r, err)
	switch refusal.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "60")
	}
	writeJSON(w, refusal.Status, refusal)
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // it fails only if the caller has gone
}

// readJSON decodes a request's body of at most limit bytes.
func readJSON(w http.ResponseWriter, r *http.Request, limit int64, v any) error {
	tooLarge := func() error {
		const message = "the request is larger than the limit of %s"
		return store.Refuse(http.StatusRequestEntityTooLarge, message, durable.Size(limit))
	}
	if r.ContentLength > limit {
		return tooLarge()
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge()
	}
	if err == nil {
		err = json.Unmarshal(body, v)
	}
	if err != nil {
		why := fleet.Clip(err.Error(), fleet.NameLimit)
		return store.Refuse(http.StatusBadRequest, "the request is malformed: %s", why)
	}
	return nil
}

func bearer(r *http.Request) string {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(secret)
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) error {
	if err := s.Store.Ping(r.Context()); err != nil {
		return err
	}
	_, _ = io.WriteString(w, "ok\n")
	return nil
}

// noteOutage notes that the server may have missed reports until now, so no host is blamed for silence before now.
func (s *Server) noteOutage() { s.listening.Store(time.Now().UnixMilli()) }
