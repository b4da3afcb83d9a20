package server

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// liar is a relay that keeps the orders which the operator gives, and hands its host whatever the test says.
type liar struct {
	*relay
	*host
}

// intercepts runs the command of a signed order against the relay, and returns its file. The true server never has it.
func (l liar) intercepts(args ...string) string {
	l.t.Helper()
	files := make(chan string, 1)
	l.does(l.t, 0, func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodPost || req.URL.Path != "/api/v1/orders" {
			l.toTheTruth.ServeHTTP(w, req)
			return
		}
		files <- decode[[]struct{ Signed string }](l.site, string(bodyOf(req)))[0].Signed
		_, _ = w.Write([]byte(`[{"id":1,"state":"waiting"}]`))
	})
	cmd := l.command("fleet", append(args, "--server", l.url)...)
	cmd.Env = append(cmd.Env, "HOLDFAST_FLEET_TOKEN="+l.token("operator"))
	l.refuses(cmd, 0, "")
	return <-files
}

// hands admits the host and gives it an order in every answer, and checks the result that it reports.
func (l liar) hands(kind fleet.OrderKind, file string, state fleet.OrderState, words string) {
	l.t.Helper()
	handover := &fleet.Handover{Ticket: rand.Text(), Kind: kind, Signed: file}
	results := make(chan fleet.Result, 100)
	l.does(l.t, 0, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path != fleet.ReportPath {
			l.toTheTruth.ServeHTTP(w, req)
			return
		}
		var r fleet.Report
		if json.Unmarshal(bodyOf(req), &r) == nil && r.Result != nil && r.Result.Ticket == handover.Ticket && len(results) == 0 {
			results <- *r.Result
		}
		_ = json.NewEncoder(w).Encode(fleet.Answer{Admitted: true, Order: handover})
	})
	testkit.Eventually(l.t, "a result", func() bool { return len(results) > 0 })
	if got := <-results; got.State != state || !strings.Contains(got.Message, words) {
		l.t.Fatalf("want %s and %q, got %+v", state, words, got)
	}
}

func TestALyingServerChangesNoValueAndReadsNoSecret(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publishTill("1", nil)
	v := s.serve()
	r := v.relay()
	h := s.newTill("box").enrol(s.fleet("invite", "--url", r.url, "--feed-url", "file://"+s.dir+"/feed")).boot()
	s.newTill("other").enrol(v.invite()).boot().awaitReport("1")
	h.awaitReport("1")
	l := liar{r, h}
	s.must("holdfast", "release", "keygen", "stranger", "--no-password")
	s.must("holdfast", "release", "keygen", "next", "--no-password")
	testkit.WriteTree(t, s.dir, map[string]string{"token": "a-private-token"})

	older := l.intercepts(signed("set", "box", "GREETING=older")...)
	genuine := l.intercepts(signed("set", "box", "GREETING=genuine", "--secret-file", "TOKEN=token")...)
	expired := l.intercepts(signed("set", "box", "GREETING=expired", "--expires", "1ms")...)
	elsewhere := l.intercepts(signed("set", "other", "GREETING=elsewhere")...)
	forged := l.intercepts("set", "box", "GREETING=forged", "--key", "stranger.key")
	retired := l.intercepts(signed("set", "box", "GREETING=retired")...)
	content := string(testkit.Must(bundle.IndexContent([]byte(genuine))))
	payload := decode[fleet.Order](s, content).Payload
	for _, private := range []string{"genuine", "a-private-token"} {
		encoded := strings.Trim(string(testkit.Must(json.Marshal([]byte(private)))), `"=`)
		if strings.Contains(content+string(payload), private) || bytes.Contains(payload, []byte(encoded)) {
			t.Fatalf("the server can read %q", private)
		}
	}

	l.hands(fleet.Set, genuine, fleet.Done, "converged")
	h.runs("1", "1 genuine")
	etc := testkit.ReadTree(t, h.path("etc"))
	index := testkit.ReadTree(t, filepath.Join(s.dir, "feed"))["stable.index"]
	for _, lie := range []struct {
		kind        fleet.OrderKind
		file, words string
	}{
		{fleet.Set, genuine, "replayed"},
		{fleet.Set, older, "out of order"},
		{fleet.Set, expired, "it expired"},
		{fleet.Set, elsewhere, "for another host"},
		{fleet.Set, forged, "not trusted"},
		{fleet.Set, strings.Replace(retired, `"kind":"set"`, `"kind":"why"`, 1), "changed or cut short"},
		{fleet.Set, content, "no signature"},
		{fleet.Set, index, "not made for an order"},
		{fleet.Rollback, "", "unsigned"},
		{fleet.Why, "", "unsigned"},
		{"sh -c reboot", "", "unsigned"},
	} {
		l.hands(lie.kind, lie.file, fleet.Refused, lie.words)
	}
	// An order's file counts for nothing beside a kind that needs none.
	l.hands(fleet.Unhold, retired, fleet.Done, "in waves again")
	// Neither a restart nor damage to the record lets an order run again.
	h.stop()
	h.boot()
	l.hands(fleet.Set, older, fleet.Refused, "out of order")
	if !maps.Equal(etc, testkit.ReadTree(t, h.path("etc"))) || h.read("tmp/runs") != "1 hello\n1 genuine" {
		t.Fatal("the server has changed the host")
	}

	// A thief signs a serial that no later order could exceed, and then the key is retired.
	stolen := decode[fleet.Order](s, content)
	stolen.Serial = fleet.SerialLimit
	stolen.Expires = time.Now().Add(time.Hour)
	key := testkit.Must(bundle.LoadKey(filepath.Join(s.dir, "release.key"), nil))
	l.hands(fleet.Set, testkit.Must(stolen.Sign(key)), fleet.Done, "")
	s.release("rotate", "--to", "next.key")
	testkit.Eventually(t, "the host to follow the rotation", func() bool { return h.has("var/lib/holdfast/feed/keys.chain") })
	l.hands(fleet.Set, retired, fleet.Refused, "is retired")
	testkit.Eventually(t, "the server to follow the rotation", func() bool {
		out, _ := run(s.command("fleet", signed("why", "other", "--wait=false", s.database)...))
		return strings.Contains(out, "it is retired")
	})
	next := l.intercepts("set", "box", "GREETING=next", "--key", "next.key")
	l.hands(fleet.Set, next, fleet.Done, "converged")
	h.stop()
	h.write("var/lib/holdfast/orders.json", `{"serials":`)
	h.boot()
	l.hands(fleet.Set, next, fleet.Refused, "replayed")
	h.runs("1", "1 next")
}

func TestAnOrderFromANewKeyWaitsForTheKeyChain(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publishTill("1", nil)
	v := s.serve("--public-feed")
	reports := v.relay()
	feed := v.relay()
	h := s.newTill("box").enrol(s.fleet("invite", "--url", reports.url, "--feed-url", feed.url+"/feed")).boot()
	h.awaitReport("1")

	// The host's polls get no index, so they follow no rotation.
	var chainReads tally
	var chainServed atomic.Bool
	feed.does(t, 1, func(w http.ResponseWriter, req *http.Request) {
		isChain := strings.HasSuffix(req.URL.Path, bundle.ChainName)
		if isChain {
			chainReads.Add(1)
		}
		if isChain && chainServed.Load() {
			feed.toTheTruth.ServeHTTP(w, req)
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	s.must("holdfast", "release", "keygen", "next", "--no-password")
	s.release("rotate", "--to", "next.key")
	testkit.Eventually(t, "the server to take the new key", func() bool {
		_, status := run(s.command("fleet", "set", "box", "GREETING=next", "--key", "next.key", s.database))
		return status == 0
	})
	id := fmt.Sprint(s.ordersOf("box")[0].ID)
	testkit.Eventually(t, "a second try of the chain", func() bool { return chainReads.Load() >= 2 })
	if o := s.ordersOf("box")[0]; o.State != "sent" {
		t.Fatalf("while the feed is down, the order is %+v", o)
	}
	chainServed.Store(true)
	s.ends(id, 0, "converged")
	if !h.has("var/lib/holdfast/feed/keys.chain") {
		t.Error("the host has not kept the rotation")
	}

	// A server that hands over a stranger's order in every answer has the chain read once.
	s.must("holdfast", "release", "keygen", "stranger", "--no-password")
	l := liar{reports, h}
	forged := l.intercepts("set", "box", "GREETING=forged", "--key", "stranger.key")
	h.stop()
	h.write("etc/holdfast/config.yaml", "settle: 0s\nfeed: {interval: 1h}\n")
	chainReads.Store(0)
	reports.does(t, 0, func(w http.ResponseWriter, _ *http.Request) {
		handover := &fleet.Handover{Ticket: rand.Text(), Kind: fleet.Set, Signed: forged}
		_ = json.NewEncoder(w).Encode(fleet.Answer{Next: 0.01, Order: handover})
	})
	h.boot()
	reports.does(t, 6, *reports.misbehave.Load())
	if got := chainReads.Load(); got != 1 || h.read("srv/page") != "1 next" {
		t.Errorf("the chain was read %d times, and the page is %q", got, h.read("srv/page"))
	}
}

func TestALyingServerBringsBackNoOlderOrRevokedRelease(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publishTill("1", nil)
	r := s.serve().relay()
	h := s.newTill("box").enrol(s.fleet("invite", "--url", r.url, "--feed-url", "file://"+s.dir+"/feed")).boot()
	h.awaitReport("1")
	l := liar{r, h}
	h.write("tmp/printer-off", "")
	s.publishTill("2", nil)
	testkit.Eventually(t, "2 to fail", func() bool { return h.has("var/lib/holdfast/failed/2") })
	h.remove("tmp/printer-off")
	s.publishTill("3", nil)
	h.awaitReport("3")
	delayed := l.intercepts(signed("rollback", "box")...)
	s.publishTill("4", nil)
	h.runs("4", "4 hello")

	l.hands(fleet.Rollback, delayed, fleet.Failed, "has gone from 3 to 4")
	l.hands(fleet.Retry, "", fleet.Done, "no version awaits a retry")
	h.runs("4", "4 hello")
	s.release("revoke", "4")
	h.runs("3", "3 hello")
	// This one is revoked after it has failed, and is still on the host.
	s.publishTill("5", []string{"default: hello", "default: broken"})
	testkit.Eventually(t, "5 to fail", func() bool { return h.has("var/lib/holdfast/failed/5") })
	h.runs("3", "3 hello")
	s.release("revoke", "5")
	h.holdfast("update")
	l.hands(fleet.Retry, "", fleet.Failed, "version 5 is not tried again")
	for _, version := range []string{"2", "4", "5"} {
		if h.read("srv/page") != "3 hello" || !h.has("var/lib/holdfast/failed/"+version) {
			t.Fatalf("the server has brought %s back", version)
		}
	}
}

func TestALyingServerPutsNoValueIntoAnInvitation(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := s.serve().relay()
	r.does(t, 0, func(w http.ResponseWriter, req *http.Request) {
		if bytes.Contains(bodyOf(req), []byte("faro")) {
			t.Error("the server is told the value")
		}
		answer := httptest.NewRecorder()
		r.toTheTruth.ServeHTTP(answer, req)
		line := decode[struct{ Invitation string }](s, answer.Body.String()).Invitation
		i := testkit.Must(fleet.ParseInvitation(line))
		i.Values = map[string]string{"SITE": "false", "PROXY": "false"}
		_, _ = w.Write([]byte(strings.Replace(answer.Body.String(), line, i.Line(), 1)))
	})
	for _, values := range []map[string]string{nil, {"SITE": "faro"}} {
		invite := s.command("fleet", "invite", "--url", r.url, "--server", r.url)
		invite.Env = append(invite.Env, "HOLDFAST_FLEET_TOKEN="+s.token("operator"))
		for key, value := range values {
			invite.Args = append(invite.Args, "--set", key+"="+value)
		}
		line, _ := run(invite)
		if i := testkit.Must(fleet.ParseInvitation(line)); !maps.Equal(i.Values, values) {
			t.Errorf("the invitation has %v, want %v", i.Values, values)
		}
	}
}
