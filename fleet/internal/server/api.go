package server

import (
	"cmp"
	_ "embed"
	"net/http"
	"net/url"
	"strconv"

	"holdfast/fleet/internal/store"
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
	{"GET /api/v1/hosts", store.Viewer, call.hosts},
	{"GET /api/v1/hosts/{name}", store.Viewer, call.host},
	{"DELETE /api/v1/hosts/{name}", store.Operator, call.forget},
	{"GET /api/v1/hosts/{name}/packages", store.Viewer, call.installed},
	{"GET /api/v1/hosts/{name}/sbom", store.Viewer, call.sbom},
	{"POST /api/v1/hosts/{name}/labels", store.Operator, call.relabel},
	{"POST /api/v1/hosts/{name}/rename", store.Operator, call.rename},
	{"GET /api/v1/packages", store.Viewer, call.packageNames},
	{"GET /api/v1/rollouts", store.Viewer, call.rollouts},
	{"GET /api/v1/rollouts/{channel}/{version}", store.Viewer, call.rollout},
	{"POST /api/v1/halt/{version}", store.Operator, call.halt},
	{"POST /api/v1/resume/{version}", store.Operator, call.resume},
	{"GET /api/v1/orders", store.Viewer, call.orders},
	{"POST /api/v1/orders", store.Operator, call.giveOrders},
	{"DELETE /api/v1/orders/{id}", store.Operator, call.cancelOrder},
	{"GET /api/v1/recipients", store.Viewer, call.recipients},
	{"GET /api/v1/log", store.Viewer, call.log},
	{"GET /api/v1/tokens", store.Operator, call.tokens},
	{"POST /api/v1/tokens", store.Operator, call.createToken},
	{"DELETE /api/v1/tokens/{name}", store.Operator, call.revokeToken},
	{"GET /api/v1/invitations", store.Operator, call.invitations},
	{"POST /api/v1/invitations", store.Operator, call.invite},
	{"DELETE /api/v1/invitations/{id}", store.Operator, call.revokeInvitation},
}

func (c call) hosts() (any, error) {
	f, err := filterOf(c.URL.Query())
	if err != nil {
		return nil, err
	}
	return c.store.Hosts(c.Context(), f)
}

func (c call) host() (any, error) { return c.store.Host(c.Context(), c.PathValue("name")) }

func (c call) forget() (any, error) {
	exposure, err := c.store.Exposure(c.Context(), c.PathValue("name"))
	if err != nil {
		return nil, err
	}
	return exposure, c.store.Forget(c.Context(), c.who, c.PathValue("name"))
}

func (c call) rollouts() (any, error) { return c.store.Rollouts(c.Context()) }

func (c call) rollout() (any, error) {
	return c.store.Rollout(c.Context(), c.PathValue("channel"), c.PathValue("version"))
}

func (c call) halt() (any, error) {
	return done{}, c.store.Halt(c.Context(), c.who, c.URL.Query().Get("channel"), c.PathValue("version"))
}

func (c call) resume() (any, error) {
	return done{}, c.store.Resume(c.Context(), c.who, c.URL.Query().Get("channel"), c.PathValue("version"))
}

func (c call) log() (any, error) {
	before, err := number(c.URL.Query(), "before")
	if err != nil {
		return nil, err
	}
	limit, err := number(c.URL.Query(), "limit")
	if err != nil {
		return nil, err
	}
	return c.store.Log(c.Context(), int64(before), limit)
}

func (c call) tokens() (any, error) { return c.store.Tokens(c.Context()) }

func (c call) createToken() (any, error) {
	var t store.Token
	if err := readJSON(c.w, c.Request, requestLimit, &t); err != nil {
		return nil, err
	}
	return c.store.CreateToken(c.Context(), c.who, t.Name, t.Role)
}

func (c call) revokeToken() (any, error) {
	return done{}, c.store.RevokeToken(c.Context(), c.who, c.PathValue("name"))
}

func (c call) invitations() (any, error) { return c.store.Invitations(c.Context()) }

func (c call) invite() (any, error) {
	var i store.Invite
	if err := readJSON(c.w, c.Request, requestLimit, &i); err != nil {
		return nil, err
	}
	return c.store.Invite(c.Context(), c.who, i)
}

func (c call) revokeInvitation() (any, error) {
	id, err := strconv.ParseInt(c.PathValue("id"), 10, 64)
	if err != nil {
		return nil, store.Refuse(http.StatusBadRequest, "an invitation's id is a number")
	}
	return done{}, c.store.RevokeInvitation(c.Context(), c.who, id)
}

func (route apiRoute) on(db *store.Store) guarded {
	return func(w http.ResponseWriter, r *http.Request, who store.Token) error {
		answer, err := route.answer(call{Request: r, w: w, store: db, who: who.Name})
		if err != nil {
			return err
		}
		writeJSON(w, http.StatusOK, answer)
		return nil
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

func truth(query url.Values, name string) (bool, error) {
	is, err := strconv.ParseBool(cmp.Or(query.Get(name), "false"))
	if err != nil {
		return false, store.Refuse(http.StatusBadRequest, "%s must be true or false", name)
	}
	return is, nil
}

func filterOf(query url.Values) (store.Filter, error) {
	attention, err := truth(query, "attention")
	if err != nil {
		return store.Filter{}, err
	}
	packagesUnknown, err := truth(query, "packages_unknown")
	if err != nil {
		return store.Filter{}, err
	}
	rebootDue, err := truth(query, "reboot_due")
	if err != nil {
		return store.Filter{}, err
	}
	limit, err := number(query, "limit")
	return store.Filter{
		Search:          query.Get("q"),
		State:           query.Get("state"),
		Version:         query.Get("version"),
		Channel:         query.Get("channel"),
		Label:           query.Get("label"),
		Package:         query.Get("package"),
		PackagesUnknown: packagesUnknown,
		Attention:       attention,
		RebootDue:       rebootDue,
		After:           query.Get("after"),
		Limit:           limit,
	}, err
}
