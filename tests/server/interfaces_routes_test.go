package server

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
	"holdfast/tests/bench/interfaces"
)

// timedRoute is one request, which must be answered with 200. Its texts may have the variables of estate.expand.
type timedRoute struct {
	route, note string
	// prepare is not timed, and returns the text of $MADE.
	prepare func(*estate) string
	// path is needed if the route has a parameter, or the request a query.
	path, body string
	// byHost sends the credential of $HOST in place of an operator's token.
	byHost bool
	// want is a regular expression for the answer.
	want string
}

func (r timedRoute) time(e *estate, _ int) (time.Duration, error) {
	e.begin(r.prepare)
	method, path, _ := strings.Cut(r.route, " ")
	address := e.url + e.expand(cmp.Or(r.path, path))
	request := testkit.Must(http.NewRequest(method, address, strings.NewReader(e.expand(r.body))))
	credential := e.operator.Credential
	if r.byHost {
		credential = e.own().Credential
	}
	request.Header.Set("Authorization", "Bearer "+credential)
	return interfaces.Send(e.operator.Transport, request, http.StatusOK, e.expand(r.want))
}

func asJSON[T any](value T) string { return string(testkit.Must(json.Marshal(value))) }

func (e *estate) enrolmentBody() string {
	name := e.expand("new-$N")
	return asJSON(fleet.Enrolment{
		Secret:     e.invitationSecret(),
		Credential: fleet.NewSecret("hfh"),
		Name:       name,
		Machine:    fleet.Hash(name)[:16],
	})
}

func (e *estate) reportBody() string {
	h := e.own()
	return asJSON(fleet.Report{
		Host:     h.Name,
		Serial:   time.Now().UnixMilli(),
		Machine:  h.Machine,
		Boot:     h.Boot,
		Interval: 7200,
		Status:   h.standing,
		Ask:      &fleet.Ask{Version: newest, Downloaded: true},
	})
}

func (e *estate) packagesBody() string { return asJSON(benchList(len(e.hosts) + e.calls)) }

func (e *estate) ordersBody() string { return asJSON(e.holds()) }

const nothingToTell = `^\{\}`

var timedRoutes = []timedRoute{
	{route: "GET /healthz", want: "ok"},
	{route: "GET /openapi.yaml", want: "openapi: 3"},
	{route: "GET /metrics", want: "holdfast_fleet_hosts"},
	{route: "GET /feed/{file}", path: "/feed/stable.index", byHost: true, want: "$VERSION"},
	{route: "POST /api/v1/enrol", prepare: (*estate).enrolmentBody, body: "$MADE", want: "new-$N"},
	{route: "POST /api/v1/report", prepare: (*estate).reportBody, body: "$MADE", byHost: true, want: "admitted"},
	{route: "POST /api/v1/packages", prepare: (*estate).packagesBody, body: "$MADE", byHost: true, want: nothingToTell},
	{route: "GET /api/v1/packages", want: "libpackage599"},
	{route: "GET /api/v1/hosts", want: "edge-"},
	{route: "GET /api/v1/hosts", note: "a search", path: "/api/v1/hosts?q=$HOST", want: "$HOST"},
	{route: "GET /api/v1/hosts", note: "by package", path: "/api/v1/hosts?package=libpackage599", want: "edge-"},
	{route: "GET /api/v1/hosts/{name}", path: "/api/v1/hosts/$HOST", want: "$HOST"},
	{route: "GET /api/v1/hosts/{name}/packages", path: "/api/v1/hosts/$HOST/packages", want: "libpackage599"},
	{route: "GET /api/v1/hosts/{name}/sbom", path: "/api/v1/hosts/$HOST/sbom", want: "libpackage599"},
	{
		route: "POST /api/v1/hosts/{name}/labels", path: "/api/v1/hosts/$HOST/labels",
		body: `{"set": {"rack": "r$N"}}`, want: "r$N",
	},
	{
		route: "POST /api/v1/hosts/{name}/rename", path: "/api/v1/hosts/$HOST/rename",
		body: `{"name": "renamed-$N"}`, want: nothingToTell,
	},
	{route: "DELETE /api/v1/hosts/{name}", path: "/api/v1/hosts/$HOST", want: "age1"},
	{route: "GET /api/v1/rollouts", want: "$VERSION"},
	{
		route: "GET /api/v1/rollouts/{channel}/{version}",
		path:  "/api/v1/rollouts/stable/$VERSION", want: `"passed":[1-9]`,
	},
	{
		route: "POST /api/v1/halt/{version}", prepare: (*estate).running,
		path: "/api/v1/halt/$VERSION", want: nothingToTell,
	},
	{
		route: "POST /api/v1/resume/{version}", prepare: (*estate).halted,
		path: "/api/v1/resume/$VERSION", want: nothingToTell,
	},
	{route: "GET /api/v1/orders", want: "hold"},
	{route: "POST /api/v1/orders", prepare: (*estate).ordersBody, body: "$MADE", want: "waiting"},
	{route: "DELETE /api/v1/orders/{id}", prepare: (*estate).newOrder, path: "/api/v1/orders/$MADE", want: "cancelled"},
	{route: "GET /api/v1/recipients", want: "age1"},
	{route: "GET /api/v1/log", want: "edge-"},
	{route: "GET /api/v1/tokens", want: "token-"},
	{route: "POST /api/v1/tokens", body: `{"name": "t$N", "role": "viewer"}`, want: "t$N"},
	{
		route: "DELETE /api/v1/tokens/{name}", prepare: (*estate).newToken,
		path: "/api/v1/tokens/$MADE", want: nothingToTell,
	},
	{route: "GET /api/v1/invitations", want: "stable"},
	{
		route: "POST /api/v1/invitations", want: "stable",
		body: `{"url": "$URL", "channel": "stable", "uses": 1, "lifetime_seconds": 60}`,
	},
	{
		route: "DELETE /api/v1/invitations/{id}", prepare: (*estate).newInvitation,
		path: "/api/v1/invitations/$MADE", want: nothingToTell,
	},
}
