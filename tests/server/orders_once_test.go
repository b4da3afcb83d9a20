package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

// bodyOf reads a request's body, and leaves it to be read again.
func bodyOf(req *http.Request) []byte {
	body, _ := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

// tally counts requests.
type tally struct{ atomic.Int64 }

// counting passes all requests on, and counts those that have some words.
func (n *tally) counting(r *relay, words string) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if bytes.Contains(bodyOf(req), []byte(words)) {
			n.Add(1)
		}
		r.toTheTruth.ServeHTTP(w, req)
	}
}

// kill ends the supervisor at once, and the launcher is started again.
func (h *host) kill() {
	h.t.Helper()
	var status struct{ PID int }
	h.check(json.Unmarshal([]byte(h.read("run/holdfast/status.json")), &status))
	h.check(syscall.Kill(status.PID, syscall.SIGKILL))
}

func (h *host) ordersInHistory(what string) int {
	return strings.Count(h.holdfast("history"), what+" (done)")
}

func TestEachOrderRunsOnceThroughTwoServersAndLostReplies(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.database = "--database=" + testkit.StartPostgres(t, "fsync=off").Database(t)
	s.publishTill("1", nil)
	servers := []*server{s.serve(), s.serve()}
	r := servers[0].relay()
	h := s.newTill("box").enrol(s.fleet("invite", "--url", r.url)).boot()
	h.awaitReport("1")
	s.publishTill("2", nil)
	h.awaitReport("2")
	s.publishTill("3", nil)
	h.awaitReport("3")

	// The servers take turns. Each order's first handover is lost, and so is the reply to its first result.
	var turn, handovers, results atomic.Int64
	r.does(t, 1, func(w http.ResponseWriter, req *http.Request) {
		hasResult := bytes.Contains(bodyOf(req), []byte(`"result":`))
		target, _ := url.Parse(servers[turn.Add(1)%2].url)
		answer := httptest.NewRecorder()
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(answer, req)
		lost := false
		if hasResult {
			lost = results.Add(1)%2 == 1
		}
		if !lost && strings.Contains(answer.Body.String(), `"ticket":`) {
			lost = handovers.Add(1)%2 == 1
		}
		if lost {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		w.WriteHeader(answer.Code)
		_, _ = w.Write(answer.Body.Bytes())
	})
	h.write("tmp/runs", "")
	for _, greeting := range []string{"a", "b", "a"} {
		s.give(signed("set", "box", "GREETING="+greeting)...)
	}
	s.give(signed("rollback", "box")...)
	s.ends(s.give("retry", "box"), 0, "forgot that 3 failed")
	h.runs("3", "3 a")
	s.orders(0, "done", "hold", "box")
	if got := h.read("tmp/runs"); got != "3 a\n3 b\n3 a\n2 a\n3 a" {
		t.Errorf("the host ran:\n%s", got)
	}
	if handovers.Load() < 12 || results.Load() < 10 {
		t.Errorf("only %d handovers and %d results, so few were lost", handovers.Load(), results.Load())
	}
	for _, o := range s.ordersOf("box") {
		if logged := strings.Count(s.fleet("log"), fmt.Sprintf(" %d for box, %s: done", o.ID, o.What)); logged != 1 {
			t.Errorf("%+v is done %d times in the log", o, logged)
		}
	}
	if n := h.ordersInHistory("set GREETING"); n != 3 {
		t.Errorf("the host's history has %d values set", n)
	}
}

// forgetResult leaves the host as a kill does that comes between an order's effect and the record of its result.
// It is given the host's record from while the order was under way.
func (h *host) forgetResult(underWay string) {
	h.stop()
	h.write("var/lib/holdfast/orders.json", underWay)
	h.boot()
	testkit.Eventually(h.t, "the order to end again", func() bool {
		return strings.Contains(h.read("var/lib/holdfast/orders.json"), `"reported":true`)
	})
	h.wantWords(h.read("var/lib/holdfast/orders.json"), `"state":"done"`)
}

// killedInTheMiddle gives an order, and kills the host while the page's action runs.
// It then has the host forget that the order was done, too.
func (h *host) killedInTheMiddle(words string, args ...string) {
	h.t.Helper()
	h.write("tmp/runs", "")
	h.write("tmp/slow", "")
	id := h.give(signed(args...)...)
	testkit.Eventually(h.t, "the order to be under way", func() bool { return h.read("tmp/runs") != "" })
	underWay := h.read("var/lib/holdfast/orders.json")
	h.refuses(h.command("fleet", "cancel", id, h.database), 1, "it has been sent")
	h.kill()
	h.remove("tmp/slow")
	h.ends(id, 0, words)
	runs := h.read("tmp/runs")
	h.forgetResult(underWay)
	if h.read("tmp/runs") != runs {
		h.t.Fatalf("%q took effect again:\n%s", args, h.read("tmp/runs"))
	}
}

func withRows(schema int) []string {
	const surface = `- {id: db, kind: data, out: /srv/db, schema: %d, migrate: 'echo "to $HOLDFAST_TO_SCHEMA" >>"$HOLDFAST_DATA/rows"'}`
	return []string{"#surfaces", fmt.Sprintf(surface, schema)}
}

func TestAHostThatIsKilledInAnOrderFinishesItOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publishTill("1", withRows(1))
	v := s.serve()
	h := s.newTill("box").enrol(v.invite()).boot()
	h.awaitReport("1")
	h.killedInTheMiddle("done", "set", "box", "GREETING=once")
	h.runs("1", "1 once")

	s.publishTill("2", withRows(2))
	h.awaitReport("2")
	s.publishTill("3", withRows(2))
	h.awaitReport("3")
	// A second rollback would go on to a release that cannot run on the data.
	h.killedInTheMiddle("rolled back from 3 to 2", "rollback", "box")
	h.runs("2", "2 once")

	s.publishTill("4", withRows(3))
	h.awaitReport("4")
	h.write("srv/db/rows", "to 1\nto 2\nto 3\nsold\n")
	s.orders(1, "holdfast data restore db", signed("rollback", "box")...)
	s.orders(1, "no data surface is named", signed("data", "restore", "box", "shop")...)
	h.killedInTheMiddle("restored copy", "data", "restore", "box", "db")
	h.runs("2", "2 once")
	type copies struct {
		Data []struct{ Copies []struct{ Number int } }
	}
	list := func() []struct{ Number int } {
		return decode[copies](s, h.holdfast("data", "list", "--json")).Data[0].Copies
	}
	kept := list()
	if got := h.read("srv/db/rows"); got != "to 1\nto 2" || len(kept) != 1 {
		t.Fatalf("the rows are %q, with the copies %v", got, kept)
	}
	number := fmt.Sprint(kept[0].Number)
	s.orders(0, "removed copy "+number, signed("data", "remove", "box", "db", number)...)
	s.orders(1, "there is no copy "+number, signed("data", "remove", "box", "db", number)...)
	if left := list(); len(left) != 0 {
		t.Errorf("the copies are %v", left)
	}
}

func TestARetryThatWasKilledDoesNotTryTheVersionTwice(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publishTill("1", nil)
	h := s.newTill("box").enrol(s.serve().invite()).boot()
	h.awaitReport("1")
	h.write("tmp/printer-off", "")
	s.publishTill("2", nil)
	failed := func(times int) {
		t.Helper()
		testkit.Eventually(t, "the failure", func() bool {
			return h.has("var/lib/holdfast/failed/2") && strings.Count(h.read("tmp/runs"), "2 hello") == times
		})
		h.runs("1", "1 hello")
	}
	failed(1)
	s.orders(0, "forgot that 2 failed", "retry", "box")
	failed(2)
	book := decode[map[string]json.RawMessage](s, h.read("var/lib/holdfast/orders.json"))
	target := decode[map[string]json.RawMessage](s, string(book["last"]))["target"]
	h.forgetResult(fmt.Sprintf(`{"last":{"ticket":"killed","order":{"kind":"retry"},"tries":1,"target":%s}}`, target))
	if !h.has("var/lib/holdfast/failed/2") || strings.Count(h.read("tmp/runs"), "2 hello") != 2 {
		t.Errorf("the version was tried again:\n%s", h.read("tmp/runs"))
	}
}
