package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"filippo.io/age"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// These are the usual sizes. A channel keeps only so many rollouts, so a larger estate has more channels.
const (
	usualHosts    = 500
	usualRollouts = 10
	usualOrders   = 20
	usualTokens   = 10
	// The label "group" divides the hosts into this many, so that no host reaches its limit of open orders.
	hostGroups = 10
)

// estate is a running server with a fleet of some multiple of the usual size.
type estate struct {
	*server
	scale    int
	hosts    []*simulated
	operator fleet.Caller
	// calls counts the timed calls, which gives each a number for a new name and a host of its own.
	calls int
	// made is what the call's preparation has made for it, such as an id.
	made string
}

func newEstate(t *testing.T, scale int) *estate {
	s := newSite(t)
	for channel := range scale {
		name := strings.TrimSuffix(fmt.Sprint("stable", channel), "0")
		for i := range usualRollouts {
			version := fmt.Sprintf("%d.%d", channel+2, i)
			s.publish(version, version, "--channel", name, "--waves", "50%,100%", "--bake", "24h", "--deltas", "0")
		}
	}
	e := &estate{server: s.serve(), scale: scale}
	transport := pace(t, &http.Transport{})
	e.operator = fleet.Caller{Server: e.url, Credential: e.token("operator"), Transport: transport}
	e.hosts = e.crowd(usualHosts*scale, transport)
	e.inTurn(e.hosts, 1, e.settle)
	e.inTurn(e.hosts[:len(e.hosts)/5], 1, e.pass)
	e.call("POST", "/api/v1/orders", e.holds(), new([]order))
	for range usualTokens * scale {
		e.newToken()
		e.newInvitation()
	}
	s.must("holdfast", "identity", "--root", "admin")
	return e
}

// newest is the last release of the channel that the hosts follow.
const newest = "2.9"

// settle gives a host labels, facts, packages and a recipient that a value can be encrypted to.
func (e *estate) settle(i int, h *simulated) error {
	var change struct {
		Set map[string]string `json:"set"`
	}
	change.Set = map[string]string{"group": fmt.Sprint(i % hostGroups)}
	path := "/api/v1/hosts/" + h.Name + "/labels"
	if err := e.operator.Call(e.t.Context(), "POST", path, change, &struct{}{}, 1<<10); err != nil {
		return err
	}
	h.standing.TakesOrders = true
	h.standing.Recipient = testkit.Must(age.GenerateX25519Identity()).Recipient().String()
	if err := h.describe(e.t, i); err != nil {
		return err
	}
	_, err := h.send(e.t, nil)
	return err
}

// pass has a host take the newest release, if the rollout admits it.
func (e *estate) pass(_ int, h *simulated) error {
	admitted, err := h.send(e.t, &fleet.Ask{Version: newest, Downloaded: true})
	if admitted {
		_, err = h.send(e.t, nil, h.end(newest, ""))
	}
	return err
}

func (e *estate) call(method, path string, in, out any) {
	e.t.Helper()
	e.check(e.operator.Call(e.t.Context(), method, path, in, out, 1<<20))
}

// begin starts a round of a row, and runs its preparation if it has one.
func (e *estate) begin(prepare func(*estate) string) {
	e.calls++
	if prepare != nil {
		e.made = prepare(e)
	}
}

// own returns a host that no other call has, and that may be renamed or forgotten.
func (e *estate) own() *simulated { return e.hosts[len(e.hosts)-e.calls] }

// expand fills in $N, which is new in each call, and $HOST, $GROUP, $MADE, $VERSION and $URL.
func (e *estate) expand(text string) string {
	variables := strings.NewReplacer(
		"$N", fmt.Sprint(e.calls),
		"$HOST", e.own().Name,
		"$GROUP", fmt.Sprint("group=", e.calls%hostGroups),
		"$MADE", e.made,
		"$VERSION", newest,
		"$URL", e.url,
	)
	return variables.Replace(text)
}

type unsignedOrder struct {
	Host    string `json:"host"`
	Kind    string `json:"kind"`
	Seconds int    `json:"lifetime_seconds"`
}

func (e *estate) holds() (list []unsignedOrder) {
	for _, h := range e.hosts[:usualOrders*e.scale] {
		list = append(list, unsignedOrder{Host: h.Name, Kind: "hold", Seconds: 3600})
	}
	return list
}

func (e *estate) newOrder() string { return e.give("hold", e.own().Name) }

// newToken returns the token's name.
func (e *estate) newToken() string {
	token := struct {
		Name string `json:"name"`
		Role string `json:"role"`
	}{Name: "token-" + fleet.Hash(fleet.NewSecret("name"))[:8], Role: "viewer"}
	e.call("POST", "/api/v1/tokens", token, &struct{}{})
	return token.Name
}

// newInvitation returns the invitation's id.
func (e *estate) newInvitation() string {
	ask := struct {
		URL     string `json:"url"`
		Channel string `json:"channel"`
		Uses    int    `json:"uses"`
		Seconds int    `json:"lifetime_seconds"`
	}{URL: e.url, Channel: "stable", Uses: 1, Seconds: 3600}
	var made struct{ ID int64 }
	e.call("POST", "/api/v1/invitations", ask, &made)
	return fmt.Sprint(made.ID)
}

func (e *estate) invitationSecret() string {
	return testkit.Must(fleet.ParseInvitation(e.invite())).Secret
}

func (e *estate) halted() string {
	if e.rollout(newest).State != "halted" {
		e.fleet("halt", newest)
	}
	return ""
}

func (e *estate) running() string {
	if e.rollout(newest).State == "halted" {
		e.fleet("resume", newest)
	}
	return ""
}
