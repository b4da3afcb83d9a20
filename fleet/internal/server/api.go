package server

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"holdfast/fleet/internal/store"
	"holdfast/internal/fleet"
)

//go:embed openapi.yaml
var openAPI []byte

func serveOpenAPI(w http.ResponseWriter, _ *http.Request, _ store.Token) error {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(openAPI)
	return nil
}

// call is one request to the API, by a caller who may make it.
type call struct {
	*http.Request
	w     http.ResponseWriter
	store *store.Store
	who   string
}

type apiRoute struct {
	pattern string
	role    store.Role
	answer  func(call) (any, error)
}

// done is the answer of a route that has nothing to tell.
type done struct{}

var apiRoutes = []apiRoute{
	{"GET /api/v1/hosts", store.Viewer, func(c call) (any, error) {
		f, err := filterOf(c.URL.Query())
		if err != nil {
			return nil, err
		}
		return c.store.Hosts(c.Context(), f)
	}},
	{"GET /api/v1/hosts/{name}", store.Viewer, func(c call) (any, error) { return c.store.Host(c.Context(), c.PathValue("name")) }},
	{"DELETE /api/v1/hosts/{name}", store.Operator, func(c call) (any, error) {
		return done{}, c.store.Forget(c.Context(), c.who, c.PathValue("name"))
	}},
	{"GET /api/v1/rollouts", store.Viewer, func(c call) (any, error) { return c.store.Rollouts(c.Context()) }},
	{"GET /api/v1/rollouts/{channel}/{version}", store.Viewer, func(c call) (any, error) {
		return c.store.Rollout(c.Context(), c.PathValue("channel"), c.PathValue("version"))
	}},
	{"POST /api/v1/halt/{version}", store.Operator, func(c call) (any, error) {
		return done{}, c.store.Halt(c.Context(), c.who, c.URL.Query().Get("channel"), c.PathValue("version"))
	}},
	{"POST /api/v1/resume/{version}", store.Operator, func(c call) (any, error) {
		return done{}, c.store.Resume(c.Context(), c.who, c.URL.Query().Get("channel"), c.PathValue("version"))
	}},
	{"GET /api/v1/log", store.Viewer, func(c call) (any, error) {
		before, err1 := number(c.URL.Query(), "before")
		limit, err2 := number(c.URL.Query(), "limit")
		if err := errors.Join(err1, err2); err != nil {
			return nil, err
		}
		return c.store.Log(c.Context(), int64(before), limit)
	}},
	{"GET /api/v1/tokens", store.Operator, func(c call) (any, error) { return c.store.Tokens(c.Context()) }},
	{"POST /api/v1/tokens", store.Operator, func(c call) (any, error) {
		var t store.Token
		if err := readJSON(c.w, c.Request, requestLimit, &t); err != nil {
			return nil, err
		}
		return c.store.CreateToken(c.Context(), c.who, t.Name, t.Role)
	}},
	{"DELETE /api/v1/tokens/{name}", store.Operator, func(c call) (any, error) {
		return done{}, c.store.RevokeToken(c.Context(), c.who, c.PathValue("name"))
	}},
	{"GET /api/v1/invitations", store.Operator, func(c call) (any, error) { return c.store.Invitations(c.Context()) }},
	{"POST /api/v1/invitations", store.Operator, func(c call) (any, error) {
		var i store.Invite
		if err := readJSON(c.w, c.Request, requestLimit, &i); err != nil {
			return nil, err
		}
		return c.store.Invite(c.Context(), c.who, i)
	}},
	{"DELETE /api/v1/invitations/{id}", store.Operator, func(c call) (any, error) {
		id, err := strconv.ParseInt(c.PathValue("id"), 10, 64)
		if err != nil {
			return nil, store.Refuse(http.StatusBadRequest, "an invitation's id is a number")
		}
		return done{}, c.store.RevokeInvitation(c.Context(), c.who, id)
	}},
}

func (route apiRoute) on(db *store.Store) guarded {
	return func(w http.ResponseWriter, r *http.Request, who store.Token) error {
		answer, err := route.answer(call{r, w, db, who.Name})
		if err == nil {
			writeJSON(w, http.StatusOK, answer)
		}
		return err
	}
}

func number(query url.Values, name string) (int, error) {
	if query.Get(name) == "" {
		return 0, nil
	}
	n, err := strconv.Atoi(query.Get(name))
	if err != nil || n < 1 {
		return 0, store.Refuse(http.StatusBadRequest, "%s must be a number above 0", name)
	}
	return n, nil
}

func filterOf(query url.Values) (store.Filter, error) {
	attention, err := strconv.ParseBool(cmp.Or(query.Get("attention"), "false"))
	if err != nil {
		return store.Filter{}, store.Refuse(http.StatusBadRequest, "attention must be true or false")
	} else if label := query.Get("label"); label != "" && !strings.Contains(label, "=") {
		return store.Filter{}, store.Refuse(http.StatusBadRequest, "a label is given as K=V, such as canary=true")
	}
	limit, err := number(query, "limit")
	return store.Filter{
		Search: query.Get("q"), State: query.Get("state"), Version: query.Get("version"), Channel: query.Get("channel"),
		Label: query.Get("label"), Attention: attention, After: query.Get("after"), Limit: limit,
	}, err
}

// Local answers the API from a database, with no server and no token. So a
// command does the same on --data as on --server. who is its name in the log.
func Local(db *store.Store, who string) http.RoundTripper {
	mux := http.NewServeMux()
	for _, route := range apiRoutes {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			err := route.on(db)(w, r, store.Token{Name: who})
			if _, refused := errors.AsType[*fleet.Refusal](err); err != nil && !refused {
				err = store.Refuse(http.StatusServiceUnavailable, "%v", err) // there is no log to tell it to
			}
			if err != nil {
				refuse(w, r, err)
			}
		})
	}
	return local{mux}
}

type local struct{ http.Handler }

func (l local) RoundTrip(r *http.Request) (*http.Response, error) {
	w := &recorder{header: http.Header{}, status: http.StatusOK}
	l.ServeHTTP(w, r.Clone(r.Context()))
	return &http.Response{StatusCode: w.status, Header: w.header, Body: io.NopCloser(w)}, nil
}

type recorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.status = status }
